"""The SQL of an execution, for both databases. It fetches and stores; the rules lie elsewhere."""

from collections.abc import Callable
from typing import NamedTuple

from django.db import connection

from apps.prompts.models import Budget, Price, Run, Tally
from apps.prompts.planning import Plan
from apps.secrets.models import ProviderBinding, ProviderRoute
from qinglong.core.clock import MINUTE_MS
from qinglong.core.statements import Columns, Row, changes_a_row, queue_statement, run_statement

_GLANCE = """
    SELECT EXISTS (SELECT 1 FROM prompts_run WHERE project_id = %s AND request_id = %s),
           (SELECT min(deadline_at_ms) FROM prompts_run WHERE status = 'running')
"""

_JOINED = Columns(binding=ProviderBinding, route=ProviderRoute, price=Price, budget=Budget)
_TERMS = f"""
    SELECT {_JOINED}
    FROM packages_head head
    LEFT JOIN secrets_providerbinding binding
           ON binding.project_id = head.project_id AND binding.provider = %s
    LEFT JOIN secrets_providerroute route ON route.provider = binding.provider
    LEFT JOIN prompts_price price ON price.provider = binding.provider AND price.model = %s
    LEFT JOIN prompts_budget budget ON budget.project_id = head.project_id
    WHERE head.project_id = %s AND head.package_name = %s AND head.publication_id = %s
    ORDER BY budget.id
"""

_OUTCOME_COLUMNS = (
    "status",
    "spent",
    "lost",
    "finished_at_ms",
    "finish_reason",
    "echoed_model",
    "input_tokens",
    "output_tokens",
    "cached_tokens",
    "charged_tokens",
    "cost_micros",
    "reason",
    "message",
)
# Not `status = 'running'`, which could have the planner search every open run, and not the key.
_SETTLE = f"""
    UPDATE prompts_run SET {", ".join(f"{column} = %s" for column in _OUTCOME_COLUMNS)}
    WHERE id = %s AND finished_at_ms IS NULL
"""

_TALLIES_OF_RUN = f"""
    FROM prompts_tally
    WHERE project_id = %s AND caller_id IN ({Tally.WHOLE_PROJECT}, %s)
      AND starts_at_ms <= %s AND ends_at_ms > %s
"""

# One statement, so that a run which settles meanwhile is counted exactly once. Every window
# begins on a minute, so the open runs of one minute can be summed. The || keeps a planner to
# the index of open runs, and off that of all the project's.
_USE = f"""
    SELECT caller_id, starts_at_ms, ends_at_ms, calls, tokens, cost_micros {_TALLIES_OF_RUN}
    UNION ALL
    SELECT identity_id, min(admitted_at_ms), NULL,
           count(*), sum(charged_tokens), coalesce(sum(cost_micros), 0)
    FROM prompts_run WHERE status = 'running' AND project_id || '' = %s
    GROUP BY identity_id, admitted_at_ms / {MINUTE_MS}
"""

# Locked in one order, so that two settlings cannot deadlock.
_ADD_TO_TALLIES = f"""
    UPDATE prompts_tally
    SET calls = calls + 1, tokens = tokens + %s, cost_micros = cost_micros + %s
    WHERE id IN (SELECT id {_TALLIES_OF_RUN} ORDER BY id {{locked}})
"""


class Glance(NamedTuple):
    id_was_used: bool
    # Of any project's open runs.
    earliest_deadline_ms: int | None


class Terms(NamedTuple):
    """What a call is made under."""

    binding: ProviderBinding | None
    route: ProviderRoute | None
    price: Price | None
    budgets: list[Budget]


def glance(project_id: str, request_id: str) -> Glance:
    [row] = run_statement(_GLANCE, project_id, request_id)
    return Glance(*row)


def ask_for_terms(plan: Plan) -> Callable[[], Terms | None]:
    """The question travels with the next statement. None means that the head has moved on."""
    call, target = plan.call, plan.request.target
    head = (target.project_id, target.package_name, plan.publication.publication_id)
    rows = queue_statement(_TERMS, call.provider.name, call.model, *head)
    return lambda: _terms_from(rows()) if rows() else None


def settle_if_running(run: Run) -> bool:
    outcome = [getattr(run, column) for column in _OUTCOME_COLUMNS]
    return changes_a_row(_SETTLE, *outcome, run.id)


def read_use(run: Run) -> list[Row]:
    """The run's tallies, and with no end the project's open runs, as the columns of Tally."""
    return run_statement(_USE, *_finding_tallies(run), run.project_id)


def add_to_tallies(run: Run) -> None:
    sql = _ADD_TO_TALLIES.format(locked="FOR UPDATE" if connection.vendor == "postgresql" else "")
    queue_statement(sql, run.charged_tokens, run.cost_micros or 0, *_finding_tallies(run))


def _finding_tallies(run: Run) -> tuple[object, ...]:
    return run.project_id, run.identity_id, run.admitted_at_ms, run.admitted_at_ms


def _terms_from(rows: list[Row]) -> Terms:
    return Terms(
        _JOINED.read(ProviderBinding, rows[0]),
        _JOINED.read(ProviderRoute, rows[0]),
        _JOINED.read(Price, rows[0]),
        [budget for row in rows if (budget := _JOINED.read(Budget, row))],
    )
