"""How the pages show times, numbers, states and links."""

from datetime import UTC, datetime

from django import template
from django.utils.html import format_html
from django.utils.timesince import timesince, timeuntil

from apps.access.credentials import credential_state
from apps.doors.admin.visits import link
from apps.review.operations import Charges
from qinglong.core.clock import SECOND_MS
from qinglong.core.money import format_money
from qinglong.core.terminal import printable

register = template.Library()
register.simple_tag(link)
register.filter("token_state", credential_state)
register.filter("money", format_money)

_LISTS = {"audit", "members", "tokens", "packages", "providers", "budgets"}
_TONES = {
    "good": ["allowed", "succeeded", "active", "bound"],
    "quiet": ["withdrawn", "absent", "replaced", "expired", "cancelled", "running"],
}
_TONE_OF = {state: tone for tone, states in _TONES.items() for state in states}


@register.simple_tag
def narrowed(query: dict[str, str], **further: str) -> str:
    """The audit list as it is now filtered, and by this too."""
    return link("audit", **query | further)


@register.simple_tag
def same_list(page: str, *, project: str) -> str:
    """Where the project switcher leads from this page."""
    return link(page if page in _LISTS else "index", project=project)


@register.filter
def source_text(source: str) -> str:
    """A template's hidden characters are spelled out, but for Windows' line ends."""
    return printable(source.replace("\r\n", "\n").removesuffix("\r"))


@register.filter
def text(value: object) -> str:
    """Other people's text. A direction override in a name could pass it off as another."""
    return "\N{EM DASH}" if value in (None, "") else printable(str(value))


@register.filter
def moment(epoch_ms: int | None) -> str:
    return text(epoch_ms and f"{_datetime(epoch_ms):%Y-%m-%d %H:%M:%S}")


@register.filter
def exact_moment(epoch_ms: int) -> str:
    return f"{moment(epoch_ms)}.{epoch_ms % SECOND_MS:03}"


@register.filter
def iso_moment(iso_time: str) -> str:
    return f"{datetime.fromisoformat(iso_time):%Y-%m-%d %H:%M:%S}"


@register.filter
def relative(epoch_ms: int) -> str:
    when, now = _datetime(epoch_ms), datetime.now(UTC)
    if abs((now - when).total_seconds()) < 60:
        return "just now" if when <= now else "within a minute"
    return f"{timesince(when, depth=1)} ago" if when < now else f"in {timeuntil(when, depth=1)}"


@register.filter
def iso_relative(iso_time: str) -> str:
    return relative(int(datetime.fromisoformat(iso_time).timestamp()) * SECOND_MS)


@register.filter
def number(value: int | None) -> str:
    return text(None if value is None else f"{value:,}")


@register.filter
def cost_in_column(charges: Charges) -> str:
    if charges.unpriced_calls:
        return charges.cost
    return "{:,}.{:06}".format(*divmod(charges.cost_micros, 10**6))


@register.filter
def badge(state: str) -> str:
    tone = _TONE_OF.get(state, "bad")
    return format_html('<span class="badge {}">{}</span>', tone, state.replace("_", " "))


def _datetime(epoch_ms: int) -> datetime:
    return datetime.fromtimestamp(epoch_ms // SECOND_MS, UTC)
