"""Planning an execution, from stored authority alone."""

import msgspec

from apps.access.reach import Reach
from apps.gateway.calls import Call
from apps.packages import publications
from apps.packages.choosing import Wanted
from apps.packages.content import Message, Package, Prompt, Sampling
from apps.packages.models import State
from apps.packages.operations import GRADER_ID, LIVE
from apps.packages.publications import Current
from apps.packages.rendering import render
from apps.prompts.fitting import shorten, text_bytes
from apps.prompts.requests import Fit, Request, Values, prompt_in
from apps.prompts.retries import retry_digest
from apps.providers.manifest import DEFAULT_OUTPUT_TOKENS, Manifest, Policy, read_manifest
from apps.providers.models import Outage
from apps.providers.routing import Choice, allowed_choices, choose, project_policy
from qinglong.core.hints import suggest_in_project
from qinglong.core.keyrings import KeyringFile
from qinglong.core.refusals import Reason, Refusal


class Plan(msgspec.Struct, frozen=True, kw_only=True):
    """Of a run, and of the step that it is to take next."""

    request: Request
    publication: Current
    package: Package
    prompt: Prompt
    values: Values
    # The model that was asked for, and then the fallbacks that the project may use.
    choices: list[Choice]
    digest_key_id: int
    request_digest: str
    retry_digest: str | None
    digest: str

    policy: Policy
    call: Call
    # The values as `call` holds them, which `fit` may have cut.
    sent_values: Values
    # The outage that this step would probe.
    probe: Outage | None = None

    def __repr__(self) -> str:
        return f"Plan({self.request.request_id})"

    @property
    def choice(self) -> Choice:
        return Choice(self.call.provider.name, self.call.model)

    @property
    def left_out_bytes(self) -> int | None:
        if self.sent_values is self.values:
            return None
        return text_bytes(self.values) - text_bytes(self.sent_values)


def wanted_by(request: Request) -> Wanted:
    target = request.target
    return Wanted(
        target.project_id,
        target.package_name,
        target.label or LIVE,
        request.sticky_key or request.request_id,
        request.generation,
        request.is_test,
    )


def plan_execution(request: Request, publication: Current, reach: Reach) -> Plan:
    target = request.target
    package, prompt = _active_prompt(request, publication, reach)
    # First, since a pipe may take hours, and the policy may change meanwhile.
    values = request.values(lambda: prompt.parameters)
    manifest = read_manifest()
    policy = project_policy(manifest, target.project_id)
    if request.keep_ms is not None:
        KeyringFile.OUTPUTS.read()  # Without it, refuse now: the answer could not be kept.
    provider, model = choose(
        manifest, policy, provider=request.provider, model=request.model, prompt_model=prompt.model
    )
    if prompt.locked:
        _check_lock(request, prompt, manifest, policy, Choice(provider.name, model))
    sent_values, messages = _render_within(policy, package, prompt, values, request.fit)
    call = Call(
        provider=provider,
        model=model,
        messages=messages,
        max_output_tokens=_token_limit(request, prompt, policy),
        max_output_bytes=policy.max_output_bytes,
        temperature=prompt.temperature if request.temperature is None else request.temperature,
        sampling=prompt.sampling or Sampling(),
        output_schema=prompt.output_schema,
        stream=request.stream,
    )
    keys = KeyringFile.DIGESTS.read()
    request_digest = keys.mac(request.fingerprint(values), keys.active)
    settings = [provider.name, model, call.max_output_tokens, call.temperature, policy.revision]
    planned = msgspec.json.encode(["plan@v1", request_digest, publication.digest, *settings])
    fallbacks = allowed_choices(manifest, policy, _fallback_names(request, prompt, policy))
    return Plan(
        request=request,
        publication=publication,
        package=package,
        prompt=prompt,
        values=values,
        choices=list(dict.fromkeys([Choice(provider.name, model), *fallbacks])),
        policy=policy,
        call=call,
        sent_values=sent_values,
        digest_key_id=keys.active,
        request_digest=request_digest,
        retry_digest=None if request.earlier_sends is None else retry_digest(request),
        digest=keys.mac(planned, keys.active),
    )


def plan_step(plan: Plan, choice: Choice, values: Values, probe: Outage | None = None) -> Plan:
    """The same run's plan for another model or other values, under the policy as it is now."""
    request, manifest = plan.request, read_manifest()
    policy = project_policy(manifest, request.target.project_id)
    provider, model = choose(manifest, policy, provider=choice.provider, model=choice.model)
    values, messages = _render_within(policy, plan.package, plan.prompt, values, request.fit)
    call = msgspec.structs.replace(
        plan.call,
        provider=provider,
        model=model,
        messages=messages,
        max_output_tokens=_token_limit(request, plan.prompt, policy),
        max_output_bytes=policy.max_output_bytes,
    )
    return msgspec.structs.replace(plan, policy=policy, call=call, sent_values=values, probe=probe)


def _fallback_names(request: Request, prompt: Prompt, policy: Policy) -> list[str]:
    if request.provider or request.model or not request.may_fall_back:
        return []
    return policy.fallback if prompt.fallback is None else prompt.fallback


def _check_lock(
    request: Request, prompt: Prompt, manifest: Manifest, policy: Policy, asked_for: Choice
) -> None:
    """A client may repeat the prompt's own settings, as many must."""
    provider, model = choose(manifest, policy, prompt_model=prompt.model)
    is_changed = {
        "model": asked_for != (provider.name, model),
        "token limit": request.max_output_tokens not in (None, _own_token_limit(prompt, policy)),
        "temperature": request.temperature not in (None, prompt.temperature),
    }
    if changed := [name for name, differs in is_changed.items() if differs]:
        message = f"Prompt {request.target} is locked: a caller cannot change its {changed[0]}."
        raise Refusal(Reason.POLICY_REJECTED, message, hint=f"Leave the {changed[0]} out.")


def _render_within(
    policy: Policy, package: Package, prompt: Prompt, values: Values, fit: Fit | None
) -> tuple[Values, list[Message]]:
    while True:
        try:
            return values, render(package, prompt, values, max_bytes=policy.max_input_bytes)
        except Refusal as refusal:
            if not fit or refusal.reason is not Reason.INPUT_TOO_LARGE:
                raise
            share = min(1, policy.max_input_bytes / max(1, text_bytes(values)))
            if (shorter := shorten(values, fit, share)) is None:
                raise
            values = shorter


def _active_prompt(request: Request, current: Current, reach: Reach) -> tuple[Package, Prompt]:
    target = request.target
    if current.canary_of:  # A prompt that the catalog lacks must not run now and then.
        _active_prompt(request, current.canary_of, reach)
    published = publications.load(current, target.project_id, target.package_name)
    if published.state is State.WITHDRAWN:
        raise publications.package_withdrawn(target.package_name)
    package = published.package
    if request.is_test and target.prompt_id == GRADER_ID and not package.prompt(GRADER_ID):
        from apps.packages.grader import grader_prompt

        return package, grader_prompt()
    return package, prompt_in(package, target, reach)


def _own_token_limit(prompt: Prompt, policy: Policy) -> int:
    return prompt.max_output_tokens or min(DEFAULT_OUTPUT_TOKENS, policy.max_output_tokens)


def _token_limit(request: Request, prompt: Prompt, policy: Policy) -> int:
    limit = request.max_output_tokens or _own_token_limit(prompt, policy)
    if limit > policy.max_output_tokens:
        raise Refusal(
            Reason.POLICY_REJECTED,
            f"The project allows {policy.max_output_tokens} output tokens, not {limit}.",
            hint=suggest_in_project("provider policy --max-output-tokens", limit),
        )
    return limit
