"""Finding the prompts that cannot run, and the fallbacks that a run would skip."""

from collections.abc import Iterable, Iterator
from functools import partial
from typing import NamedTuple

from apps.installation.doctor.findings import Finding, Findings
from apps.packages.content import Package
from apps.packages.models import Head, State
from apps.packages.publications import open_publication
from apps.providers.manifest import Manifest, Policy, read_manifest
from apps.providers.readiness import obstacles
from apps.providers.routing import choose
from qinglong.core.refusals import Refusal


class PromptFindings(NamedTuple):
    # Only notes, since a caller may name another model or limit.
    obstacles: list[Finding]
    skipped_fallbacks: list[Finding]


def examine_prompts() -> PromptFindings:
    """Both in one pass, since opening a package is what takes the time."""
    manifest, found = read_manifest(), PromptFindings([], [])
    for entry in (each for each in manifest.projects if each.policy.allowed_providers):
        project_id = entry.project_id
        skipped = partial(_skipped_fallbacks, manifest, entry.policy, project_id)
        found.skipped_fallbacks.extend(skipped(f"project {project_id}", entry.policy.fallback))
        for package in _live_packages(project_id):
            for problem, fix in obstacles(manifest, project_id, package):
                found.obstacles.append(Finding(problem, fix, is_note=True))
            for prompt in package.prompts:
                owner = f"{package.name}/{prompt.id} in project {project_id}"
                found.skipped_fallbacks.extend(skipped(owner, prompt.fallback or ()))
    return found


def _skipped_fallbacks(
    manifest: Manifest, policy: Policy, project_id: str, owner: str, names: Iterable[str]
) -> Findings:
    for name in names:
        try:
            choose(manifest, policy, prompt_model=name)
        except Refusal as refusal:
            yield Finding(
                f"Fallback {name} of {owner} is skipped. {refusal.message}",
                f"Take it out, or allow it. {refusal.hint_text(project_id)}",
            )


def _live_packages(project_id: str) -> Iterator[Package]:
    heads = Head.objects.filter(
        project_id=project_id, project__archived=False, publication__state=State.ACTIVE
    )
    for head in heads.select_related("publication").order_by("package_name").iterator(10):
        yield open_publication(head.publication).package
