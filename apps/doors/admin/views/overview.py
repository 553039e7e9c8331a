"""The landing page."""

from collections import Counter
from datetime import date, timedelta

import msgspec
from django.http import HttpResponse

from apps.audit.searching import REFUSED
from apps.doors.admin.selectors.health import EXPIRING_DAYS, SHOWN_ROWS, read_health
from apps.doors.admin.visits import Visit, link

# In the units of the chart's viewBox.
BAR_PITCH = 10
CHART_HEIGHT = 80


class Bar(msgspec.Struct, frozen=True):
    day: date
    value: int
    url: str
    x: int
    y: int
    height: int


class Chart(msgspec.Struct, frozen=True):
    label: str
    total: int
    peak: int
    bars: list[Bar]


def overview(visit: Visit) -> HttpResponse:
    health = read_health(caller=visit.caller, project_id=visit.project_id)
    activity = health.activity
    executions = link(
        "audit", project=visit.project_id, operation="prompt.execute", outcome="allowed"
    )
    denials = link("audit", project=visit.project_id, outcome=REFUSED)
    charts = [
        _chart("Executions", activity.executions, health.days, executions),
        _chart("Failures", activity.failures, health.days, executions),
        _chart("Denials", health.refusals, health.days, denials),
        _chart("Model tokens", activity.tokens, health.days, executions),
    ]
    return visit.show(
        "overview",
        "Overview",
        health=health,
        charts=charts,
        expiring=health.expiring[:SHOWN_ROWS],
        expiring_days=EXPIRING_DAYS,
    )


def _chart(label: str, counts: Counter[int], days: range, url: str) -> Chart:
    peak, bars = max(counts[day] for day in days), []
    for place, day in enumerate(days):
        # A small day still shows beside a large one.
        height = counts[day] and max(2, round(CHART_HEIGHT * counts[day] / peak))
        when = date(1970, 1, 1) + timedelta(days=day)
        of_that_day = f"{url}&since={when}&until={when}"
        bars.append(
            Bar(when, counts[day], of_that_day, place * BAR_PITCH, CHART_HEIGHT - height, height)
        )
    return Chart(label, sum(counts[day] for day in days), peak, bars)
