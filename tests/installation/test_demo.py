from tests.support.provider import ANSWER
from tests.support.site import KEY, Site


def test_the_tour_labels_its_stand_in_and_leaves_nothing(tmp_path):
    site = Site(tmp_path, "postgresql://127.0.0.1:9/the-users-own")
    site.environment["TMPDIR"] = str(tmp_path)

    finished = site.run("demo")

    assert finished.status == 0
    for shown in ("$ ql3 package publish", "[stand-in, not a model]", "role_grant,replay"):
        assert shown in finished.stdout
    assert list(tmp_path.iterdir()) == []


def test_the_tour_uses_the_provider_that_the_user_names(tmp_path, provider):
    finished = Site(tmp_path).run(
        "demo", "--base-url", provider.url, "--model", "m", "--key-stdin", stdin=KEY
    )

    assert ANSWER in finished.stdout
    assert KEY not in finished.stdout
    assert [call.headers["authorization"] for call in provider.calls] == [f"Bearer {KEY}"]
