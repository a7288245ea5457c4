"""Rules whose verdict depends on the project's settings."""

import pytest

from tests.support.projects import check, lint

DAG = """
from datetime import datetime
from airflow import DAG
from airflow.operators.bash import BashOperator

with DAG("orders", schedule="@daily", start_date=datetime(2020, 1, 1), {arguments}):
    BashOperator(task_id="load", bash_command="echo {command}")
"""


def findings(root, settings, arguments="catchup=False", command="", **files):
    files |= {"dagqa.toml": settings, "dags/orders.py": DAG.format(arguments=arguments, command=command)}
    return [each for each in lint(root, files).findings if not each.rule.startswith("ruff")]


@pytest.mark.parametrize(
    ("version", "setting", "catches_up"),
    [("2.10", None, True), ("2.10", "False", False), ("3.1", None, False), ("3.1", "True", True)],
)
def test_catchup_follows_the_version_and_the_projects_setting(tmp_path, version, setting, catches_up):
    env = f'env.AIRFLOW__SCHEDULER__CATCHUP_BY_DEFAULT = "{setting}"' if setting else ""
    found = findings(tmp_path, f'airflow-version = "{version}"\nselect = ["catchup"]\n{env}', arguments="")
    assert [each.rule for each in found] == ["unbounded-catchup"] * catches_up


def test_a_backlog_is_counted(tmp_path):
    [found] = findings(tmp_path, 'airflow-version = "2.10"', arguments="end_date=datetime(2020, 12, 31)")
    assert found.detail == (
        "Switching it on starts 366 runs, 16 at once.",
        "The first run is due at 2020-01-02 00:00 UTC and covers 2020-01-01 00:00 UTC to 2020-01-02 00:00 UTC.",
    )


@pytest.mark.parametrize(
    ("command", "fixes"),
    [
        ("{{ var.value.buckt }}", ["use bucket, or add it to variables.json."]),
        ("{{ var.value.bucket }} {{ var.value.get('other', 'x') }} var.value.prose", []),
    ],
)
def test_a_key_that_the_project_does_not_list(tmp_path, command, fixes):
    settings = 'airflow-version = "2.10"\nvariables = "variables.json"'
    found = findings(tmp_path, settings, command=command, **{"variables.json": '{"bucket": "b"}'})
    assert [each.fix for each in found] == fixes


@pytest.mark.parametrize(
    ("arguments", "rules"),
    [
        ("tags=['sales'], default_args={'owner': 'ann', 'retries': 2}", []),
        ("tags=['x'], default_args={'owner': 'bo', 'retries': 1}", ["policy-owner", "policy-retries", "policy-tags"]),
        ("", ["policy-owner", "policy-retries", "policy-tags"]),
    ],
)
def test_team_policy(tmp_path, arguments, rules):
    policy = 'policy = { owner = ["ann"], tags = ["sales"], min-retries = 2, dag-id-pattern = "[a-z]+" }'
    found = findings(tmp_path, f'airflow-version = "2.10"\n{policy}', f"catchup=False, {arguments}")
    assert sorted(each.rule for each in found) == rules


@pytest.mark.parametrize(("pattern", "rules"), [("[a-z]+", []), ("order", ["policy-dag-id"])])
def test_the_whole_id_must_match_the_teams_pattern(tmp_path, pattern, rules):
    found = findings(tmp_path, f'airflow-version = "2.10"\npolicy.dag-id-pattern = "{pattern}"')
    assert [each.rule for each in found] == rules


@pytest.mark.airflow
def test_an_xcom_is_measured_against_the_limit(tmp_path):
    text = """
        from airflow import DAG
        from airflow.decorators import task

        with DAG("sizes", schedule=None):
            task(lambda: "x" * 3000, task_id="large")()
            task(lambda: "x" * 1000, task_id="small")()
    """
    results = check(tmp_path, {"dags/sizes.py": text, "dagqa.toml": "limits.xcom-kb = 2"})
    assert [each.task_id for each in results.findings if each.rule == "oversized-xcom"] == ["large"]
