"""Faulty DAG files and their clean look-alikes, checked by the real engine.

A table in cases/ holds many files. `--- name` starts a DAG file, which gets the imports below, and `--- a/path.ext`
any other file. `only 2` or `only 3` after the name limits it to that Airflow. `# expect: rule` marks each line at
which a finding stands, and `# via: rule` each DAG file's line that leads to one. Nothing else may be found.
"""

import re
from importlib.metadata import version
from pathlib import Path

import pytest

from tests.support.projects import check, findings_in, lint, write_project

MAJOR = version("apache-airflow")[0]
CHECKS = ("load", "cycles", "wiring", "top-level", "catchup", "variables", "templates")
STANDARD = "airflow.providers.standard" if MAJOR == "3" else "airflow"
IMPORTS = {
    "3": "from airflow.sdk import DAG, Asset, BaseOperator, Param, TaskGroup, Variable, chain, dag, task; "
    "from airflow.hooks.base import BaseHook\n",
    "2": "from airflow import DAG; from airflow.datasets import Dataset as Asset; from airflow.hooks.base import "
    "BaseHook; from airflow.models import BaseOperator, Param, Variable; from airflow.decorators import dag, task; "
    "from airflow.utils.task_group import TaskGroup; from airflow.models.baseoperator import chain\n",
}[MAJOR] + (
    f"from {STANDARD}.operators.bash import BashOperator\n"
    f"from {STANDARD}.operators.empty import EmptyOperator\n"
    f"from {STANDARD}.operators.python import PythonOperator\n"
    f"from {STANDARD}.operators.trigger_dagrun import TriggerDagRunOperator\n"
    f"from {STANDARD}.sensors.external_task import ExternalTaskSensor\n"
    "from datetime import date, datetime, timedelta\n"
    "START = datetime(2024, 1, 1)\n"
    'DAILY = {"schedule": "@daily", "start_date": START, "catchup": False}\n'
)


def read_tables():
    files = {}
    for table in sorted(Path(__file__).with_name("cases").glob("*.txt")):
        parts = re.split(r"^--- (\S+)(?: only (\d))?\n", table.read_text(encoding="utf-8"), flags=re.M)[1:]
        for name, only, text in zip(parts[::3], parts[1::3], parts[2::3], strict=True):
            if only in (None, MAJOR):
                text = text.replace("# imports\n", IMPORTS) if "." in name else IMPORTS + text.replace("ID", name)
                files[name if "." in name else f"dags/{name}.py"] = text
    return files


FILES = read_tables()


def marked(path, marker):
    lines = enumerate(FILES[path].splitlines(), 1)
    return {(rule, number) for number, line in lines for rule in re.findall(rf"(?:#|--) {marker}: ([\w-]+)", line)}


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    settings = {"dagqa.toml": f'airflow-version = "{version("apache-airflow")}"\n[limits]\nparse-seconds = 120'}
    return write_project(tmp_path_factory.mktemp("cases"), FILES | settings)


@pytest.fixture(scope="module")
def results(root):
    return check(root, select=CHECKS)


@pytest.mark.airflow
@pytest.mark.smoke
@pytest.mark.parametrize("path", FILES)
def test_exactly_the_marked_lines_are_reported(results, path):
    found = findings_in(results, path)
    assert {(each.rule, each.line) for each in found if each.path == path} == marked(path, "expect"), found
    reached = {(each.rule, place.line) for each in found for place in each.via if place.path == path}
    assert marked(path, "via") <= reached
    assert {rule for rule, _ in reached} <= {rule for rule, _ in marked(path, "via") | marked(path, "expect")}


def test_the_source_alone_raises_no_false_alarm(root):
    findings = lint(root, select=CHECKS).findings
    faulty = {path for path, text in FILES.items() if re.search(r"(#|--) (expect|via): ", text)}
    assert [each for each in findings if not each.paths <= faulty] == []
    assert len(findings) > len(faulty) / 2


@pytest.mark.airflow
@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("loop_of_three", "a → b → c → a"),
        ("provider_missing", "apache-airflow-providers-apache-kylin"),
        ("own_module_misspelt", "ledger_tools is the project's own package"),
        ("method_misspelt", "rendered: ti has no attribute"),
        ("environment_key", "LEDGER_REGION is not set"),
        ("environment_unset", "variable LEDGER_ZONE is not set"),
        ("placeholder_as_schedule", "placeholder for the Variable cadence"),
        ("weekly_backlog", "covers 2020-01-06 06:00 UTC to 2020-01-13 06:00 UTC"),
        ("param_misspelt", "params.region"),
        ("sensor_other_hour", "execution_delta=timedelta(hours=2, minutes=30)"),
        ("sensor_of_yesterday", "execution_delta=timedelta(days=1, hours=2)"),
        ("sensor_fn_misses", "execution_delta=timedelta(hours=2)"),
        ("sensor_group_as_task", "pass it as `external_task_group_id`"),
        ("sensor_on_weekdays", "in some of its runs"),
        ("branch_without_prefix", "return load.full"),
        ("template_sliced", "{{ ds[:4] }}"),
        ("pull_without_group", "load.rows"),
    ],
)
def test_a_finding_says_what_matters(results, name, words):
    said = " ".join(f"{each.message} {each.fix} {each.detail}" for each in findings_in(results, f"dags/{name}.py"))
    assert words in said


@pytest.mark.airflow
def test_a_helpers_fault_is_one_finding(results):
    [finding] = findings_in(results, "dags/shared/owners.py")
    assert {place.path for place in finding.via} == {"dags/owner_a.py", "dags/owner_b.py"}
