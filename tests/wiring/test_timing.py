"""A sensor gets the same verdict on whatever day it is checked."""

from datetime import UTC, datetime

import pytest

from dagqa.checks.wiring.timing import sensor_misses_run
from dagqa.discovery import discover
from dagqa.facts import Facts
from dagqa.source import read_project
from tests.support.projects import lint, write_project

PAIR = """
    import pendulum
    from airflow import DAG
    from airflow.sensors.external_task import ExternalTaskSensor

    other = DAG("other", schedule={!r}, start_date=pendulum.datetime(2025, 1, 1, tz={!r}), catchup=False)
    with DAG("own", schedule={!r}, start_date=pendulum.datetime(2025, 1, 1), catchup=False):
        ExternalTaskSensor(task_id="wait", external_dag_id="other")
"""


@pytest.mark.parametrize(
    ("schedules", "day"),
    [
        pytest.param(("0 * * * 1-5", "UTC", "0 * * * *"), "2026-01-03", id="on a Saturday"),
        pytest.param(("0 * * * 1-5", "UTC", "0 * * * *"), "2026-01-05", id="on a Monday"),
        pytest.param(("*/5 8-18 * * *", "UTC", "*/5 * * * *"), "2026-01-05", id="at night"),
        pytest.param(("0 2 * * *", "America/New_York", "0 7 * * *"), "2026-03-15", id="before half a year of summer"),
    ],
)
def test_a_sensor_that_meets_some_runs_is_a_warning(tmp_path, schedules, day):
    project = discover(write_project(tmp_path, {"dags/a.py": PAIR.format(*schedules)}))
    facts = Facts(project, *read_project(project), now=datetime.fromisoformat(day).replace(tzinfo=UTC))
    assert [fault.severity for fault in sensor_misses_run.find(facts)] == ["warning"]


@pytest.mark.parametrize(("zone", "findings"), [("utc", 1), ("Asia/Tokyo", 0)])
def test_a_naive_start_date_has_the_projects_default_zone(tmp_path, zone, findings):
    text = PAIR.format("0 2 * * *", "Asia/Tokyo", "0 2 * * *").replace("1, 1)", "1, 1, tz=None)")
    files = {"dags/a.py": text, ".env": f"AIRFLOW__CORE__DEFAULT_TIMEZONE={zone}"}
    assert len(lint(tmp_path, files, select=("wiring",)).findings) == findings
