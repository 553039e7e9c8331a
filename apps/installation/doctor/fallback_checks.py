"""Finding the fallbacks that a run would skip."""

from collections.abc import Iterator

from apps.installation.doctor.findings import Finding, Findings
from apps.packages.models import Head, State
from apps.packages.publications import open_publication
from apps.providers.manifest import Policy, read_manifest
from apps.providers.routing import choose
from qinglong.core.refusals import Refusal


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
    heads = Head.objects.filter(
        project_id=project_id, project__archived=False, publication__state=State.ACTIVE
    )
    for head in heads.select_related("publication").order_by("package_name").iterator(10):
        for prompt in open_publication(head.publication).package.prompts:
            for name in prompt.fallback or ():
                yield f"{head.package_name}/{prompt.id} in project {project_id}", name
