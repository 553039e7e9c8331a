import pytest

pytestmark = pytest.mark.sqlite


def with_settings(site, text):
    (site.root / ".env").write_bytes(text.encode())
    return site.spawn("access", "list", "--json").finish()


@pytest.mark.parametrize(
    "text",
    [
        "QL3_PROJECT=other \r\n",
        "\ufeff  export QL3_PROJECT = other",
        "  # Ours\nQL3_PROJECT=other  # was default\nQL3_DATABASE_URL= # none\n",
        "QL3_PROJECT='other' # it's ours\n",
        'QL3_PROJECT="other"\t\n',
    ],
)
def test_a_setting_as_people_type_it_means_the_same(bare_site, text):
    bare_site.ok("access", "add-project", "other")

    assert with_settings(bare_site, text).json["projectId"] == "other"


def test_a_line_that_is_no_setting_is_refused_by_number_and_never_shown(bare_site):
    finished = with_settings(bare_site, "# Ours\nQL3_DATABASE_URL: postgresql://u:marker@db/x\n")

    assert "Line 2" in finished.json["message"]
    assert "marker" not in finished.stderr


def test_init_fills_a_secret_that_was_left_empty(bare_site):
    (bare_site.root / ".env").write_text("QL3_SECRET_KEY=\n")

    bare_site.ok("init")

    assert len((bare_site.root / ".env").read_text().rpartition("KEY=")[2].split()[0]) == 64
