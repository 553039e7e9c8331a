"""Planning an execution, from stored authority alone."""

import msgspec

from apps.access.reach import Reach
from apps.gateway.calls import Call
from apps.packages import publications
from apps.packages.content import Package, Prompt
from apps.packages.models import State
from apps.packages.publications import Current
from apps.packages.rendering import render
from apps.prompts.requests import Request, Target, prompt_in
from apps.prompts.retries import retry_digest
from apps.providers.manifest import DEFAULT_OUTPUT_TOKENS, Policy, read_manifest
from apps.providers.routing import choose, project_policy
from qinglong.core.hints import suggest_in_project
from qinglong.core.keyrings import KeyringFile
from qinglong.core.refusals import Reason, Refusal


class Plan(msgspec.Struct, frozen=True, kw_only=True):
    request: Request
    publication: Current
    policy: Policy
    call: Call
    digest_key_id: int
    request_digest: str
    retry_digest: str | None
    digest: str


def plan_execution(request: Request, publication: Current, reach: Reach) -> Plan:
    target = request.target
    package, prompt = _active_prompt(target, publication, reach)
    # First, since a pipe may take hours, and the policy may change meanwhile.
    values = request.values(lambda: prompt.parameters)
    manifest = read_manifest()
    policy = project_policy(manifest, target.project_id)
    if request.keep_ms is not None:
        KeyringFile.OUTPUTS.read()  # Without it, refuse now: the answer could not be kept.
    provider, model = choose(
        manifest, policy, provider=request.provider, model=request.model, prompt_model=prompt.model
    )
    call = Call(
        provider=provider,
        model=model,
        messages=render(package, prompt, values, max_bytes=policy.max_input_bytes),
        max_output_tokens=_token_limit(request, prompt, policy),
        max_output_bytes=policy.max_output_bytes,
        temperature=prompt.temperature if request.temperature is None else request.temperature,
        output_schema=prompt.output_schema,
        stream=request.stream,
    )
    keys = KeyringFile.DIGESTS.read()
    request_digest = keys.mac(request.fingerprint(values), keys.active)
    choices = [provider.name, model, call.max_output_tokens, call.temperature, policy.revision]
    planned = msgspec.json.encode(["plan@v1", request_digest, publication.digest, *choices])
    return Plan(
        request=request,
        publication=publication,
        policy=policy,
        call=call,
        digest_key_id=keys.active,
        request_digest=request_digest,
        retry_digest=None if request.earlier_sends is None else retry_digest(request),
        digest=keys.mac(planned, keys.active),
    )


def _active_prompt(target: Target, current: Current, reach: Reach) -> tuple[Package, Prompt]:
    project_id, name = target.project_id, target.package_name
    published = publications.load(current, project_id, name)
    if published.state is State.WITHDRAWN:
        message = f"Package {name} has been withdrawn."
        raise Refusal(
            Reason.PACKAGE_WITHDRAWN, message, hint=suggest_in_project("package history", name)
        )
    return published.package, prompt_in(published.package, target, reach)


def _token_limit(request: Request, prompt: Prompt, policy: Policy) -> int:
    usual = min(DEFAULT_OUTPUT_TOKENS, policy.max_output_tokens)
    limit = request.max_output_tokens or prompt.max_output_tokens or usual
    if limit > policy.max_output_tokens:
        raise Refusal(
            Reason.POLICY_REJECTED,
            f"The project allows {policy.max_output_tokens} output tokens, not {limit}.",
            hint=suggest_in_project("provider policy --max-output-tokens", limit),
        )
    return limit
