from tests.support.admin import words
from tests.support.provider import ANSWER
from tests.support.server import events
from tests.support.site import TEMPLATE_MARKER

VALUE = "Marker-of-a-value"


def test_a_trial_is_an_ordinary_execution_and_stores_nothing(
    site, server, api, provider, signed_in
):
    site.ok("provider", "price", "acme", "m1", "--input", "1", "--output", "4")
    site.publish(name="hidden")
    api.execute("of-another")
    operator, viewer = signed_in("operator"), signed_in("viewer")
    site.ok("access", "grant", "the-operator", "operator", "--only", "notes")

    (_, admitted), *deltas, (_, done) = events(operator.try_prompt("notes/digest", text=VALUE))

    assert [name for name, _ in deltas] == ["delta"] * 3
    assert (done["text"], done["cost"]) == (ANSWER, "0.000027")
    assert VALUE in provider.calls[-1].text
    assert "Caller the-operator" in words(operator.get(admitted["url"]))
    for marker in (VALUE, ANSWER):
        assert (site.places_holding(marker), marker in server.log) == ([], False)
    for page in operator.crawl().values():
        assert not [
            each for each in (TEMPLATE_MARKER, "of-another", "hidden/") if each in page.text
        ]
    assert operator.page("execution/", request_id="of-another").status_code == 404

    refused = [
        operator.try_prompt("notes/digest"),
        operator.try_prompt("hidden/digest", text=VALUE),
        viewer.try_prompt("notes/digest", text=VALUE),
    ]
    reasons = [response.json()["reason"] for response in refused]
    assert reasons == ["missing_parameter", "package_not_found", "forbidden"]
    forged = operator.post("/admin/try/run/?target=notes/digest", json={"parameters": {"text": ""}})
    assert (forged.status_code, len(provider.calls)) == (403, 2)
