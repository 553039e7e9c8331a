import stat

import pytest

from tests.support.site import Site


@pytest.mark.sqlite
def test_everything_in_the_root_is_private(bare_site):
    modes = {
        path.name: stat.S_IMODE(path.stat().st_mode)
        for path in [bare_site.root, *bare_site.root.iterdir()]
    }

    files = [
        "qinglong.sqlite3",
        "credential.json",
        "secret-keyring.json",
        "output-keyring.json",
        ".env",
    ]
    assert modes == {"root": 0o700, "peppers": 0o700} | dict.fromkeys(files, 0o600)


def test_repeating_init_keeps_everything(site):
    site.ok("feature", "deactivate")
    files = [*site.root.rglob("*.json"), site.root / ".env"]
    before = [path.read_bytes() for path in files]

    finished = site.spawn("init").finish()

    assert (finished.status, finished.stdout) == (0, f"{site.root}\n")
    assert [path.read_bytes() for path in files] == before
    assert site.ok("feature", "status")["state"] == "inactive"


def test_racing_inits_make_one_installation(tmp_path):
    site = Site(tmp_path)
    processes = [site.spawn("init", "--no-ai", "--json") for _ in range(3)]

    assert sorted(process.finish().json["created"] for process in processes) == [False, False, True]
    assert site.ok("feature", "status")["state"] == "inactive"


def test_only_init_creates_a_database(tmp_path):
    site = Site(tmp_path)
    site.root.mkdir()

    for words in (["prompt", "inspect", "notes"], ["migrate"]):
        assert site.run(*words, "--json").json["hint"].endswith(": ql3 init")
    assert list(site.root.iterdir()) == []


def test_a_root_refuses_a_strangers_database(bare_site, tmp_path_factory):
    stranger = Site(tmp_path_factory.mktemp("stranger"))
    stranger.ok("init")
    if bare_site.database_url:
        stranger.environment["QL3_DATABASE_URL"] = bare_site.database_url
    else:
        (stranger.root / "qinglong.sqlite3").write_bytes(
            (bare_site.root / "qinglong.sqlite3").read_bytes()
        )

    for words in (["init"], ["migrate"], ["package", "list"]):
        assert "different installations" in stranger.run(*words).stderr
    assert bare_site.count("audit_securityaudit") == 1


@pytest.mark.sqlite
def test_the_environment_beats_dot_env(bare_site):
    bare_site.ok("access", "add-project", "other")
    (bare_site.root / ".env").write_bytes("QL3_PROJECT=other\r\n".encode("utf-8-sig"))

    def project(**variables):
        process = bare_site.spawn("access", "list", "--json", env=bare_site.environment | variables)
        return process.finish().json["projectId"]

    assert (project(), project(QL3_PROJECT="default")) == ("other", "default")


def test_migrate_puts_back_missing_triggers(bare_site):
    bare_site.drop_triggers("audit_securityaudit")

    assert bare_site.spawn("migrate", "--json").finish().json["applied"] == []

    with pytest.raises(Exception, match="append-only"):
        bare_site.sql("DELETE FROM audit_securityaudit")


@pytest.mark.sqlite
def test_a_lost_database_does_not_silently_forget_used_ids(site, provider):
    site.execute()
    for path in site.root.glob("qinglong.sqlite3*"):
        path.unlink()
    fresh = Site(site.folder)

    assert "ql3 restore" in fresh.run("package", "list", "--json").json["hint"]
    assert "knows no earlier request id" in fresh.ok("init")["warning"]
    assert fresh.execute().reason == "ai_inactive"
    assert len(provider.calls) == 1


@pytest.mark.sqlite
def test_init_says_when_it_replaces_a_lost_keyring(bare_site):
    (bare_site.root / "output-keyring.json").unlink()

    assert "Made a new output-keyring.json" in bare_site.spawn("init").finish().stderr


@pytest.mark.sqlite
@pytest.mark.parametrize(
    "setting", [{"QL3_CLUSTER_AI_ENABLED": "ture"}, {"QL3_PUBLIC_URL": "prompts.example.com"}]
)
def test_a_mistyped_setting_is_refused_by_name(bare_site, setting):
    finished = bare_site.spawn("doctor", env=bare_site.environment | setting).finish()

    assert finished.status == 1
    assert next(iter(setting)) in finished.stderr
