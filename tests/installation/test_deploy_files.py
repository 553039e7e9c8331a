"""The files that we ship for other programs, judged by those programs."""

from pathlib import Path

from tests.support.programs import run_program
from tests.support.site import CHECKOUT, SCRIPTS

DEPLOY = CHECKOUT / "examples/deploy"


def test_systemd_has_no_complaint_about_the_unit(tmp_path):
    unit = tmp_path / "qinglong-prompts.service"
    unit.write_text((DEPLOY / unit.name).read_text().replace("/opt/qinglong/bin", str(SCRIPTS)))

    assert run_program("systemd-analyze", "verify", unit) == b""


def test_each_alert_fires_in_its_trouble_and_none_before():
    run_program("promtool", "check", "rules", DEPLOY / "alerts.yml")
    run_program("promtool", "test", "rules", Path(__file__).with_name("alerts_test.yml"))
