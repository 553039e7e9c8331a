"""What failures are charged, and taking estimates back."""

import pytest

from tests.support.provider import Exchange, completion

OVERLOADED = {"error": {"type": "overloaded_error"}}


@pytest.fixture
def site(site):
    site.ok("provider", "price", "acme", "m1", "--input", "15", "--output", "75")
    site.ok("budget", "set", "--window", "month", "--cost", "5.00")
    return site


def total(site):
    return site.ok("budget", "show")["total"]


def test_an_outage_costs_nothing(site, provider):
    for status in (503, 500):
        provider.sends(OVERLOADED, status)
        reasons = {site.execute(request_id=f"{status}-{n}").reason for n in range(100)}
        assert reasons == {"provider_overloaded" if status == 503 else "outcome_unknown"}

    assert total(site) == {"calls": 100, "tokens": 0, "costMicros": 0}
    provider.answers()
    assert [site.execute(request_id=each).status for each in ("503-0", "500-0", "new")] == [0, 1, 0]


@pytest.mark.parametrize(("before", "is_charged"), [({}, False), ({"reasoning": "Hm"}, True)])
def test_an_error_inside_a_200_is_charged_only_after_output(site, provider, before, is_charged):
    def script(exchange):
        exchange.begin()
        exchange.event({"choices": [{"delta": before}]})
        exchange.event({"error": {"code": 502}})

    provider.script = script

    assert site.execute("--stream").json["spent"] == "maybe"
    assert (total(site)["calls"], total(site)["costMicros"] > 0) == (1, is_charged)


def test_forgiving_takes_only_estimates_out_of_the_budget(site, provider):
    site.execute(request_id="answered")
    answered = total(site)
    provider.script = Exchange.reset
    reasons = [site.execute(request_id=f"lost-{n}").reason for n in range(17)]
    assert reasons == ["outcome_unknown"] * 16 + ["budget_exhausted"]
    provider.answers()

    assert site.ok("budget", "forgive", "--since", "2d")["calls"] == 16

    assert total(site) == answered | {"calls": 17}
    assert site.ok("budget", "forgive", "--since", "2d")["calls"] == 0
    assert site.execute(request_id="lost-0").reason == "outcome_unknown"
    assert site.execute(request_id="lost-16").status == 0
    site.ok("budget", "set", "--window", "day", "--cost", "1.00", "--per-caller")
    assert site.execute(request_id="under-a-new-budget").status == 0
    assert site.audit("budget.forgive")[0][0] == "allowed"


def test_forgiven_calls_with_no_price_leave_tallies_both_old_and_new(site, provider):
    site.ok("budget", "clear")
    site.ok("budget", "set", "--window", "month", "--calls", 9)
    site.execute("--model", "m2", request_id="answered")
    provider.script = Exchange.reset
    site.execute("--model", "m2", request_id="lost")

    assert site.ok("budget", "forgive", "--since", "2d")["unpricedCalls"] == 1

    site.ok("budget", "set", "--window", "month", "--calls", 9, "--per-caller")
    site.ok("budget", "set", "--window", "month", "--calls", 9, "--per-user")
    used = [each["used"] for each in site.ok("budget", "show")["budgets"]]
    assert [(each["calls"], each["unpricedCalls"]) for each in used] == [(2, 1)] * 3


def test_only_who_manages_policy_forgives(site):
    member = site.add_member("member", "operator")

    assert site.refused("budget", "forgive", "--since", "2d", *member.flags) == "forbidden"


@pytest.mark.sqlite
def test_a_call_that_no_budget_could_fit_is_not_told_to_wait(site, api):
    site.ok("budget", "set", "--window", "day", "--tokens", 100_000)

    response = api.execute(text="x" * 200_000)

    assert (response.status_code, response.json()["reason"]) == (422, "input_too_large")
    assert "retry-after" not in response.headers


def test_cached_input_has_its_own_price(site, provider):
    site.ok("provider", "price", "acme", "m1", "--input", 10, "--output", 20, "--cached-input", 1)
    usage = {"prompt_tokens": 100, "completion_tokens": 5}
    provider.sends(completion(usage=usage | {"prompt_tokens_details": {"cached_tokens": 80}}))

    assert site.execute().json["result"]["usage"]["costMicros"] == 20 * 10 + 80 * 1 + 5 * 20


def test_a_call_with_no_price_is_not_shown_as_free(site):
    site.ok("budget", "clear")

    executed = site.run(*site.execute_words(), "--model", "m2", "--usage")

    shown = site.run("budget", "show").stdout
    assert ("unpriced" in executed.stderr, "unpriced" in shown, "0.00" in shown) == (
        True,
        True,
        False,
    )
