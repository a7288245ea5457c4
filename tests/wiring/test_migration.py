"""What `airflow-migration` finds before an upgrade, and whether its replacements hold on the installed Airflow."""

import pkgutil
import re
from datetime import timedelta

import pytest

from dagqa.source.versions import NEIGHBOUR_NAMES, replacement_on_3
from dagqa.worker.host.version import VERSION
from tests.load_rules.test_cases import IMPORTS
from tests.support.projects import check, findings_in, lint

HEADER = """from datetime import datetime, timedelta
from airflow import DAG
from airflow.decorators import task
from airflow.models import DagRun, Variable
from airflow.operators.bash import BashOperator
from airflow.operators.python import get_current_context
"""
ON_2 = {"dagqa.toml": "airflow-version = '2.11'"}


def dag(body, schedule="None", above=""):
    return f"{HEADER}{above}\nwith DAG('a', schedule={schedule}, start_date=datetime(2025, 1, 1)):\n    {body}\n"


def bash(template, **more):
    return dag(f"BashOperator(task_id='a', bash_command={template!r})", **more)


def python(signature, *lines, above="", **more):
    return dag("work()", above=f"{above}\n@task\ndef work({signature}):\n    " + "\n    ".join(lines), **more)


def callback(line):
    return dag("BashOperator(task_id='a', bash_command='true', on_failure_callback=f)", above=f"def f(c):\n    {line}")


BREAKS = {
    "template": (bash("echo {{ prev_ds }}"), "use {{ macros.ds_add(ds, -1) }}"),
    "in_a_condition": (bash("echo {% if ds %}{{ execution_date }}{% endif %}"), "use {{ logical_date }}"),
    "conf": (bash("echo {{ conf.get('core', 'x') }}"), "airflow.configuration.conf"),
    "attribute": (bash("echo {{ dag_run.execution_date }}"), "use {{ logical_date }}"),
    "parameter": (python("execution_date=None", "print(execution_date)"), "use `logical_date`"),
    "in_a_branch": (python("**c", "if c['params']:", "    print(c['tomorrow_ds'])"), "timedelta(days=1)"),
    "current": (python("", "print(get_current_context().get('execution_date'))"), "which the task uses"),
    "callback": (callback("print(c['ti'].execution_date)"), "which the callback uses"),
    "database": (python("params", "if params:", "    DagRun.find(dag_id='a')"), "metadata database"),
    "database_in_callback": (callback("c.get('dag_run').get_task_instances()"), "metadata database"),
    "key_error": (python("", "try:", "    Variable.get('a')", "except KeyError:", "    pass"), "AirflowRuntimeError"),
    "some_key": (
        python("params", "try:", "    Variable.get(str(params))", "except KeyError:", "    pass"),
        "If the Variable … is missing",
    ),
    "number": (python("", "Variable.set('a', 1)"), "takes only text"),
    "day": (python("ds", "print(ds)", schedule="'0 2 * * *'"), "has 2025-01-15 today, and 2025-01-16 there"),
    "hour": (bash("echo {{ ts }}", schedule="timedelta(hours=1)"), "DeltaDataIntervalTimetable"),
    "dataset": (
        bash("echo {{ ds }}", schedule="[Dataset('a')]", above="from airflow.datasets import Dataset"),
        "Asset",
    ),
    "days_ago": (bash("true", above="from airflow.utils.dates import days_ago\ndays_ago(1)"), "use a fixed date"),
    "unused_import": (bash("true", above="from airflow.hooks.S3_hook import S3Hook"), "amazon.aws.hooks.s3"),
}
TIMETABLE = "from airflow.timetables.interval import CronDataIntervalTimetable as Cron"
WORKS_ON = {
    "no_dates": bash("true", schedule="'@daily'"),
    "only_the_end": bash("echo {{ data_interval_end }}", schedule="'@daily'"),
    "own_timetable": bash("echo {{ ds }}", schedule="Cron('@daily', 'UTC')", above=TIMETABLE),
    "run_conf": bash("echo {{ dag_run.conf.get('a') }} {% set next_ds = 1 %}{{ next_ds }}"),
    "guarded": bash("echo {{ execution_date if execution_date is defined else logical_date }}"),
    "own_argument": dag("task(task_id='a')(lambda execution_date: execution_date)('2025')"),
    "for_both": callback("print(c.get('logical_date') or c.get('execution_date'))"),
    "keyword": python("", "Variable.get('a', default_var=1)"),
}


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    files = {f"dags/{name}.py": text for name, text in ({k: v[0] for k, v in BREAKS.items()} | WORKS_ON).items()}
    return lint(tmp_path_factory.mktemp("upgrade"), files | ON_2, select=("airflow-migration",))


def errors_in(results, name):
    return [each for each in findings_in(results, f"dags/{name}.py") if each.severity == "error"]


@pytest.mark.parametrize("name", BREAKS)
def test_what_breaks_is_one_error(results, name):
    [error] = errors_in(results, name)
    assert BREAKS[name][1] in f"{error.message} {error.fix}"


@pytest.mark.parametrize("name", WORKS_ON)
def test_what_works_on_is_no_error(results, name):
    assert errors_in(results, name) == []


def test_deprecations_come_last_and_once_for_each_file(results):
    severities = [each.severity for each in results.findings]
    assert severities == sorted(severities)
    paths = [each.path for each in results.findings if "still work" in each.message]
    assert len(paths) == len(set(paths))
    assert any("default_var" in each.message for each in findings_in(results, "dags/keyword.py"))


def test_the_setting_that_keeps_intervals_keeps_the_dates(tmp_path):
    files = {"dags/day.py": BREAKS["day"][0], ".env": "AIRFLOW__SCHEDULER__CREATE_CRON_DATA_INTERVALS=True"}
    assert errors_in(lint(tmp_path, files | ON_2, select=("airflow-migration",)), "day") == []


def test_a_removed_key_in_a_callback_is_reported_on_airflow_3_by_default(tmp_path):
    results = lint(tmp_path, {"dags/a.py": callback("print(c['execution_date'])"), "dagqa.toml": "airflow-version='3'"})
    assert [each.rule for each in results.findings] == ["removed-in-airflow-3"]


@pytest.mark.airflow
def test_each_replacement_renders_the_same_date_as_the_old_key(tmp_path):
    """A template divides by zero unless it does. On Airflow 2 it is compared with the old key as well."""
    periods, files = {"0 2 * * *": timedelta(days=1), "0 */6 * * *": timedelta(hours=6), "@weekly": timedelta(7)}, {}
    for number, (schedule, period) in enumerate(periods.items()):
        names = [*NEIGHBOUR_NAMES, "execution_date"]
        old = {"dags/a.py": bash(" ".join(f"{{{{ {name} }}}}" for name in names), schedule=repr(schedule))}
        findings = lint(tmp_path / str(number), old | ON_2, select=("airflow-migration",)).findings
        fixes = {each.message.split("`")[1]: each.fix[7:-4] for each in findings if each.fix.startswith("use {{")}
        assert fixes.keys() == {*names}
        tasks = ""
        for name, fix in fixes.items():
            sign, shown = NEIGHBOUR_NAMES.get(name, (0, ""))
            step = timedelta(days=1) if name.startswith(("tomorrow", "yesterday")) else period
            expected = f"(logical_date + macros.timedelta(seconds={(sign * step).total_seconds()}))"
            test = f"({fix}) == {expected}{' | ' + shown if shown else ''}"
            test += f" and ({fix}) | string == {name} | string" if VERSION < (3,) else ""
            tasks += f"    BashOperator(task_id={name!r}, bash_command='{{{{ 1 / ({test}) }}}}')\n"
        files[f"dags/d{number}.py"] = (
            f"{IMPORTS}with DAG('d{number}', schedule={schedule!r}, start_date=START):\n{tasks}"
        )
    files["dags/wrong.py"] = files["dags/d0.py"].replace("'d0'", "'wrong'").replace("ds_add(ds, 1)", "ds_add(ds, 0)")
    assert {each.path for each in check(tmp_path / "all", files, select=("templates",)).findings} == {"dags/wrong.py"}


@pytest.mark.airflow
@pytest.mark.skipif(VERSION < (3, 1), reason="the replacements are Airflow 3's")
@pytest.mark.parametrize(
    "name",
    [
        *("operators.dummy", "operators.dagrun_operator", "operators.bash_operator", "operators.latest_only_operator"),
        *("sensors.external_task_sensor", "sensors.base_sensor_operator", "sensors.sql_sensor", "hooks.base_hook"),
        *("hooks.dbapi_hook", "operators.postgres_operator", "contrib.sensors.file_sensor", "operators.email_operator"),
    ],
)
def test_the_replacement_of_an_import_is_there(name):
    thing, module = re.search(r"(\w+) from ([\w.]+\w)", replacement_on_3(f"airflow.{name}")).groups()
    assert pkgutil.resolve_name(module if thing == "it" else f"{module}:{thing}")
