"""dagqa's patches to Airflow fail when their target is gone, and those for speed change no result."""

import json
import re
from pathlib import Path
from types import SimpleNamespace

import pytest

from dagqa.patching import patched
from dagqa.worker.host import version
from tests.support.projects import check, run_module, write_project
from tests.support.services import dag_file

TASKS = """
    @task
    def numbers(ti=None):
        for value in (0, {"last": 1}):
            ti.xcom_push("twice", value)
        return [1, 2]

    @task
    def double(number):
        return 2 * number

    @task_group
    def twice(number):
        return double(double(number))

    @task.branch(retries=1)
    def choose(ti=None):
        assert ti.xcom_pull("choose", key="of_the_last_try") is None
        ti.xcom_push("of_the_last_try", 1)
        if ti.try_number == 1:
            raise TimeoutError
        return "save" if ti.try_number > 1 else "no_task"

    @task
    def save(values, ds=None, ti=None, prev_start_date_success=None):
        assert ti.xcom_pull("numbers", key="twice") == {"last": 1}
        assert ti.xcom_pull("numbers", key="absent", map_indexes=-1, default=7) == 7
        assert ti.xcom_pull("each", map_indexes=1) == 4
        with open(f"{ds}_MODE.json", "MODE") as file:
            file.write(f"{sum(values)}\\n")

    given = numbers()
    twice.expand(number=given)
    ends = [save(double.override(task_id="each").expand(number=given)), double.override(task_id="unchosen")(1)]
    choose() >> ends >> double.override(task_id="last", trigger_rule="one_success")(1)
"""
GROUPS = "from airflow.providers.common.compat.sdk import task_group"


def test_a_missing_target_is_an_error_and_undoes_the_rest():
    owner = SimpleNamespace(kept=1)
    with pytest.raises(AttributeError, match="dagqa replaces gone"), patched([(owner, "kept", 2), (owner, "gone", 3)]):
        pass
    assert vars(owner) == {"kept": 1}


@pytest.mark.airflow
def test_the_speed_patches_change_no_finding(tmp_path):
    files = {f"dags/{mode}.py": dag_file(mode, TASKS.replace("MODE", mode), GROUPS) for mode in "wa"}
    root, reports = write_project(tmp_path / "project", files), []
    for off in ("", "1"):
        report = tmp_path / f"report{off}.json"
        run_module(root, "dagqa", "check", "--no-cache", f"--report={report}", env={"DAGQA_NO_SHORTCUTS": off})
        found = json.loads(report.read_text())
        reports.append(({dag["dag_id"]: dag["rerun"] for dag in found["dags"]}, found["findings"]))
    assert reports[0] == reports[1]
    assert reports[0][0] == {"w": "idempotent", "a": "not-idempotent"}


def test_an_untested_release_is_noted_once(tmp_path, monkeypatch):
    monkeypatch.setattr(version, "TESTED", ((2, 0),))
    notes = check(tmp_path, {f"dags/{name}.py": dag_file(name, "pass") for name in "ab"}, select=("load",)).notes
    assert sum("has not been tested with Airflow" in note for note in notes) == 1


def test_the_older_tested_releases_are_those_of_ci():
    script = (Path(__file__).parents[2] / ".ci/run").read_text()
    in_ci = {tuple(map(int, found)) for found in re.findall(r"(?:on_airflow |AIRFLOW=)(\d+)\.(\d+)", script)}
    assert in_ci == set(version.TESTED[:-1])  # The last is the newest, which CI installs without a pin.
