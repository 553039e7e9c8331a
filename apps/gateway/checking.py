"""Trying a provider with a tiny real call, to tell a wrong URL, key and model apart."""

import msgspec

from apps.access.callers import Caller
from apps.access.feature import require_ai_active
from apps.access.guard import Action
from apps.access.roles import Permission
from apps.gateway.calls import Call, Failure, Reply
from apps.gateway.client import Exchange
from apps.gateway.editing import as_target, declared_provider
from apps.gateway.lines import close_lines
from apps.gateway.manifest import read_manifest
from apps.gateway.routing import choose, project_policy
from apps.packages.content import Message
from apps.secrets.provider_keys import open_key, usable_binding
from apps.secrets.routes import find_route, open_route
from qinglong.core.clock import SECOND_MS, now_ms
from qinglong.core.refusals import Reason, Refusal, Spent

_TIMEOUT_MS = 30 * SECOND_MS


class Checked(msgspec.Struct, frozen=True):
    model: str
    reply: Reply
    elapsed_ms: int


def check_provider(*, caller: Caller, project_id: str, name: str, model: str | None) -> Checked:
    # Not for operators: this call is outside every budget.
    action = Action(
        caller, "provider.check", project_id, Permission.SECRET_MANAGE, target=as_target(name)
    )
    with action.reading() as decision:
        require_ai_active(decision)
        manifest = read_manifest()
        origin = declared_provider(manifest, name).origin
        binding = usable_binding(project_id=project_id, provider=name, origin=origin)
        route = open_route(find_route(name))
        policy = project_policy(manifest, project_id)
        provider, model = choose(manifest, policy, provider=name, model=model)
    call = Call(
        provider=provider,
        model=model,
        messages=[Message("user", "Say OK.")],
        max_output_tokens=16,
        max_output_bytes=64 * 1024,
    )
    started_at_ms = now_ms()
    exchange = Exchange(
        call, key=open_key(binding), route=route, deadline_at_ms=started_at_ms + _TIMEOUT_MS
    )
    try:
        list(exchange.pieces())
    except Failure as failure:
        # A model that reasons spends these few tokens on that, yet has proved all three right.
        if failure.spent is not Spent.YES:
            raise _diagnosis(failure, name) from None
    finally:
        close_lines()
    return Checked(model, exchange.reply, now_ms() - started_at_ms)


def _diagnosis(failure: Failure, name: str) -> Refusal:
    if failure.reason is not Reason.PROVIDER_BAD_REPLY:
        return failure
    return Refusal(
        failure.reason,
        f"Something answers at the URL of provider {name}, but not as a model's API does.",
        hint=f"ql3 provider update {name} --base-url URL",
    )
