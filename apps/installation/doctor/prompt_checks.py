"""Finding the prompts that cannot run, and the fallbacks that a run would skip."""

from collections.abc import Iterator

from apps.installation.doctor.findings import Finding, Findings
from apps.packages.content import Package
from apps.packages.models import Head, State
from apps.packages.publications import open_publication
from apps.providers.manifest import Policy, read_manifest
from apps.providers.readiness import obstacles
from apps.providers.routing import choose
from qinglong.core.refusals import Refusal


def check_prompts() -> Findings:
    """Only notes, since a caller may name another model or limit."""
    manifest = read_manifest()
    for entry in manifest.projects:
        for package in _live_packages(entry.project_id):
            for problem, fix in obstacles(manifest, entry.project_id, package):
                yield Finding(problem, fix, is_note=True)


def check_fallbacks() -> Findings:
    manifest = read_manifest()
    for entry in (each for each in manifest.projects if each.policy.allowed_providers):
        for owner, name in _fallbacks_in(entry.project_id, entry.policy):
            try:
                choose(manifest, entry.policy, prompt_model=name)
            except Refusal as refusal:
                yield Finding(
                    f"Fallback {name} of {owner} is skipped. {refusal.message}",
                    f"Take it out, or allow it. {refusal.hint_text(entry.project_id)}",
                )


def _fallbacks_in(project_id: str, policy: Policy) -> Iterator[tuple[str, str]]:
    for name in policy.fallback:
        yield f"project {project_id}", name
    for package in _live_packages(project_id):
        for prompt in package.prompts:
            for name in prompt.fallback or ():
                yield f"{package.name}/{prompt.id} in project {project_id}", name


def _live_packages(project_id: str) -> Iterator[Package]:
    heads = Head.objects.filter(
        project_id=project_id, project__archived=False, publication__state=State.ACTIVE
    )
    for head in heads.select_related("publication").order_by("package_name").iterator(10):
        yield open_publication(head.publication).package
