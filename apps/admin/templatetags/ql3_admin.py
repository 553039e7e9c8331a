"""How the pages show times, numbers, states and links."""

from datetime import datetime
from typing import Any

from django import template
from django.http import HttpRequest
from django.utils import timezone
from django.utils.html import escape, format_html
from django.utils.safestring import mark_safe
from django.utils.timesince import timesince, timeuntil
from django.utils.translation import gettext as _

from apps.access.selectors import Membership
from apps.admin import wording
from apps.admin.diffs import Line
from apps.admin.filtering import without_secret
from apps.admin.refusals import translated
from apps.admin.sections import SPANNING_SECTIONS, sections_for
from apps.admin.visits import link
from apps.prompts.models import Run
from qinglong.core.clock import SECOND_MS, local_time
from qinglong.core.concurrency import in_turns
from qinglong.core.money import format_money
from qinglong.core.terminal import printable
from qinglong.core.text import INVISIBLE, spell_out, unlike_a_spelling

register = template.Library()
register.simple_tag(link)
register.filter(translated)
register.filter("money", format_money)
register.filter("abs", lambda number: abs(number))
register.filter("budget_scope", wording.budget_scope)

# A place in one project's list means nothing in another's.
_PLACES = {"project", "before", "after", "p"}


@register.simple_tag
def narrowed(page: str, query: dict[str, str], **further: str) -> str:
    """The list as it is now filtered, and by this too."""
    return link(page, **query | further)


@register.simple_tag
def in_project(
    request: HttpRequest, section: str, project: str | None, membership: Membership | None
) -> str:
    """Where the project switcher leads: to the same list with the same filters, if it opens."""
    if section not in (dict(sections(membership)) if membership else SPANNING_SECTIONS):
        return link("index", project=project)
    is_the_list = request.path == link(section)
    filters = {
        name: without_secret(request.GET[name]) for name in request.GET if name not in _PLACES
    }
    return link(section, project=project, **filters if is_the_list else {})


@register.filter
def sections(membership: Membership) -> list[tuple[str, Any]]:
    return sections_for(membership.permissions)


@register.filter
def source_text(source: str) -> str:
    """Part of a template, with each invisible character spelled out and marked."""
    marked = '<mark class="invisible">{}</mark>'
    return mark_safe(
        INVISIBLE.sub(
            lambda found: marked.format(spell_out(found[0])), escape(unlike_a_spelling(source))
        )
    )


@register.filter
def diff_lines(lines: list[Line]) -> str:
    """There may be tens of thousands, and a template's loop is slow and cannot pause."""
    html = []
    for line in in_turns(lines):
        pieces = (
            f"<mark>{source_text(piece)}</mark>" if has_changed else source_text(piece)
            for piece, has_changed in line.pieces
        )
        html.append(f'<span class="{line.kind}">{"".join(pieces)}\n</span>')
    return mark_safe("".join(html))


@register.filter
def text(value: object) -> str:
    """Other people's text. A direction override in a name could pass it off as another."""
    return "\N{EM DASH}" if value in (None, "") else printable(str(value))


@register.filter
def moment(when: int | str | None) -> str:
    """Of epoch milliseconds or an ISO time, as are the filters below."""
    return text(when and f"{_local(when):%Y-%m-%d %H:%M:%S}")


@register.filter
def exact_moment(epoch_ms: int) -> str:
    return f"{moment(epoch_ms)}.{epoch_ms % SECOND_MS:03}"


@register.filter
def relative(when: int | str) -> str:
    then, now = _local(when), timezone.now()
    if abs((now - then).total_seconds()) < 60:
        return _("just now") if then <= now else _("within a minute")
    if then < now:
        return _("%(duration)s ago") % {"duration": timesince(then, depth=1)}
    return _("in %(duration)s") % {"duration": timeuntil(then, depth=1)}


@register.filter
def number(value: int | None) -> str:
    return text(None if value is None else f"{value:,}")


@register.filter
def amount(cost_micros: int) -> str:
    """A sum of costs: to the cent, or with three significant digits if it is small."""
    decimals = min(6, max(2, 9 - len(str(cost_micros)))) if cost_micros else 2
    return f"{cost_micros / 10**6:,.{decimals}f}"


@register.filter
def exact_amount(cost_micros: int) -> str:
    return "{:,}.{:06}".format(*divmod(cost_micros, 10**6))


@register.filter
def quantity(value: int, is_money: bool) -> str:
    return amount(value) if is_money else number(value)


@register.filter
def took_ms(run: Run) -> int | None:
    return None if run.lost or not run.finished_at_ms else run.finished_at_ms - run.admitted_at_ms


@register.filter
def percent(share: float) -> str:
    return f"{share:.1%}"


@register.filter
def score(value: float) -> str:
    return f"{value:.2f}"


@register.filter
def pairs(mapping: dict[str, Any]) -> list[tuple[str, Any]]:
    """For keys that users choose: a template's `.items` would find a key of that name first."""
    return list(mapping.items())


@register.filter
def badge(state: str) -> str:
    tone, name = wording.TONES.get(state, "quiet"), wording.STATES.get(state, state)
    return format_html('<span class="badge {}">{}</span>', tone, name)


@register.filter
def worded(value: str, table: str) -> Any:
    """Look a value up in one of the tables of wording.py."""
    return getattr(wording, table).get(value, value)


def _local(when: int | str) -> datetime:
    if isinstance(when, str):
        return timezone.localtime(datetime.fromisoformat(when))
    return local_time(when)
