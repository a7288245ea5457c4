import json

import pytest

from dagqa.discovery import discover
from dagqa.errors import UsageError
from tests.support.projects import write_project

DAG = "from airflow import DAG\ndag = DAG('a')\n"
OLD, NEW = "from airflow.operators.dummy import DummyOperator  # dag\n", "from airflow.sdk import DAG\n"


def deployment(root, files):
    return discover(write_project(root, {"dags/a.py": DAG} | files)).deployments[0]


@pytest.mark.parametrize(
    ("files", "version"),
    [
        ({}, None),
        ({"dagqa.toml": 'airflow-version = "2.9"', "requirements.txt": "apache-airflow==3.1.0"}, (2, 9)),
        ({"requirements.txt": "apache-airflow-providers-http==3.0.0\nApache_Airflow[celery] == 2.10.2"}, (2, 10, 2)),
        ({"requirements.txt": "# apache-airflow==2.1.0\napache-airflow>=3.0"}, (3,)),
        ({"requirements.txt": "apache-airflow>=2.9"}, None),
        ({"requirements.txt": "apache-airflow>=2.9,<3"}, (2,)),
        ({"requirements.txt": "-c https://example.invalid/apache/airflow/constraints-2.9.3/c.txt"}, (2, 9, 3)),
        ({"pyproject.toml": '[tool.poetry.dependencies]\napache-airflow = "^2.8"'}, (2,)),
        ({"uv.lock": '[[package]]\nname = "apache-airflow"\nversion = "3.0.6"'}, (3, 0, 6)),
        ({"Dockerfile": "FROM apache/airflow:slim-2.11.0-python3.11"}, (2, 11, 0)),
        ({"Dockerfile": "ARG AIRFLOW_VERSION=3.1.2\nFROM apache/airflow:${AIRFLOW_VERSION}"}, (3, 1, 2)),
        ({"Dockerfile": "FROM registry.invalid/astronomer/astro-runtime:12.6.0"}, (2, 10)),
        ({"dockerfile": "from apache/airflow:2.9.2"}, (2, 9, 2)),
        ({"docker/airflow.Dockerfile": "FROM apache/airflow:2.9.2"}, (2, 9, 2)),
        ({"Dockerfile": "FROM registry.invalid/runtime:3.0-4"}, (3, 0)),
        ({"compose.yaml": "services: {web: {image: '${IMAGE:-apache/airflow:2.9.1}'}}"}, (2, 9, 1)),
        ({"dags/b.py": NEW, "dags/c.py": NEW, "dags/d.py": OLD}, (3,)),
        ({"dags/b.py": NEW, "dags/c.py": OLD, "dags/d.py": OLD}, (2,)),
        ({"dags/b.py": "try:\n    " + NEW + "except ImportError:\n    pass"}, None),
    ],
)
def test_version(tmp_path, files, version):
    assert deployment(tmp_path, files).airflow_version == version


COMPOSE = """
x-common: &common
  image: apache/airflow:3.1.0
  environment:
    AIRFLOW__SCHEDULER__CATCHUP_BY_DEFAULT: "true"
    AIRFLOW__DATABASE__SQL_ALCHEMY_CONN: postgresql://db/airflow
    PYTHONPATH: /opt/airflow/lib
    REGION: ${REGION:-eu}
  volumes:
    - ${PROJECT:-.}/dags:/opt/airflow/dags
    - ./transform:/dbt:ro
    - /var/run:/var/run
services:
  scheduler: *common
  postgres: {image: "postgres:16", environment: {POSTGRES_USER: airflow}}
"""


def test_environment_keeps_what_shapes_a_dag_and_drops_the_installation(tmp_path):
    config = "[core]\ndefault_timezone = Europe/Paris\nexecutor = CeleryExecutor\nparallelism = 4\n[shop]\nrate = 5%"
    files = {"compose.yaml": COMPOSE, "airflow.cfg": config, ".env": "\ufeffexport REGION='us'\r\nPATH=/x\r\n"}
    found = deployment(tmp_path, files | {"transform/a.sql": "", "lib/a.py": "", "Dockerfile": 'ENV A=1 B="x y"'})
    assert found.env == {
        "AIRFLOW__SCHEDULER__CATCHUP_BY_DEFAULT": "true",
        "AIRFLOW__CORE__DEFAULT_TIMEZONE": "Europe/Paris",
        "AIRFLOW__CORE__EXECUTOR": "CeleryExecutor",
        "AIRFLOW__SHOP__RATE": "5%",
        "REGION": "us",
        "A": "1",
        "B": "x y",
    }
    assert (found.mounts["/opt/airflow"], found.mounts["/dbt"]) == (tmp_path, tmp_path / "transform")
    assert "/var/run" not in found.mounts
    assert tmp_path / "lib" in found.import_paths


@pytest.mark.parametrize("name", ["compose.yaml", "airflow.cfg"])
def test_a_broken_file_that_nobody_named_is_passed_over(tmp_path, name):
    found = deployment(tmp_path, {name: b"[: {\xff"})
    assert (found.env, found.variables) == ({}, {})


def test_values_from_an_export_win_over_the_environment(tmp_path, monkeypatch):
    monkeypatch.setenv("AIRFLOW_VAR_SHELL_ONLY", "s")
    export = {"bucket": "b", "limits": {"rows": 5}, "noted": {"value": 7, "description": "why"}}
    files = {
        "v.json": b"\xef\xbb\xbf" + json.dumps(export).encode(),
        "c.yaml": "db: {conn_type: postgres, host: localhost, port: null}",
        ".env": "AIRFLOW_VAR_BUCKET=old\nAIRFLOW_CONN_API=http://localhost",
        "dagqa.toml": 'variables = "v.json"\nconnections = "c.yaml"',
    }
    found = deployment(tmp_path, files)
    assert found.variables == {"bucket": "b", "limits": '{"rows": 5}', "noted": "7", "shell_only": "s"}
    assert found.connections == {"api": "http://localhost", "db": {"conn_type": "postgres", "host": "localhost"}}
    assert found.variables_file == "v.json"
    assert "AIRFLOW_VAR_BUCKET" not in found.env


def test_values_found_by_name_are_not_taken_to_be_all(tmp_path):
    astro = """
        airflow:
          connections: [{conn_id: db, conn_type: sqlite, conn_host: x.db}]
          variables: [{variable_name: a, variable_value: "1"}, {variable_name: null}]
    """
    found = deployment(tmp_path, {"airflow_settings.yaml": astro, "config/variables.json": '{"b": "2"}'})
    assert (found.variables, found.variables_file) == ({"a": "1", "b": "2"}, None)
    assert found.connections == {"db": {"conn_type": "sqlite", "host": "x.db"}}


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"config/variables.json": '{\n"a": 1,\n}'}, "config/variables.json: .* line [23] "),
        ({"variables.json": b'{\n"a": "\xe9"}'}, "variables.json: line 2 is not UTF-8"),
        ({"airflow_settings.yaml": "a: b\nc: d: e"}, "airflow_settings.yaml: it is not valid YAML at line 2"),
        ({"dagqa.toml": 'variables = "v.json"'}, "v.json: No such file"),
        ({"dagqa.toml": 'variables = "v.json"', "v.json": '{"a": }'}, "v.json: Expecting value: line 1"),
        ({"dagqa.toml": 'variables = "v.json"', "v.json": "[1]"}, "expected an object"),
        ({"dagqa.toml": 'connections = "c.yml"', "c.yml": "a: b\nc: hunter2: x"}, r"not valid YAML at line 2\.$"),
        ({"dagqa.toml": "connections = {db = 5}"}, "'db' must be a URI"),
        ({"dagqa.toml": 'airflow-version = "latest"'}, "airflow-version"),
    ],
)
def test_bad_values_name_their_cause(tmp_path, files, message):
    with pytest.raises(UsageError, match=message):
        deployment(tmp_path, files)


@pytest.mark.parametrize(
    "files",
    [
        {"variables.json": ""},
        {"variables.json": "[1]"},
        {"variables.json": "{{ x", "dagqa.toml": 'exclude = ["*.json"]'},
    ],
)
def test_a_file_that_only_shares_the_name_is_passed_over(tmp_path, files):
    assert deployment(tmp_path, files).variables == {}


@pytest.mark.parametrize("written", ["2025-03-01", "2025-03-01T06:00:00Z", "", "01234", "1.10", "12:30", "NO", "true"])
def test_a_yaml_value_is_the_text_that_was_written(tmp_path, written):
    astro = f"airflow:\n  variables:\n  - variable_name: a\n    variable_value: {written}\n"
    found = deployment(tmp_path, {"airflow_settings.yaml": astro, "variables.yaml": f"b: {written}"})
    assert found.variables == {"a": written, "b": written}


def test_dates_and_numbers_within_values(tmp_path):
    files = {
        "dagqa.toml": "variables = {day = 2025-03-01, at = 2025-03-01T06:00:00, span = {from = 2025-03-01}}",
        "variables.yaml": "limits: {since: 2025-03-01, share: 0.50, cap: }",
        "connections.yaml": "db: {password: 012345, login: 42, port: 5432, extra: {since: 2025-03-01}}",
    }
    found = deployment(tmp_path, files)
    assert found.variables == {
        "day": "2025-03-01",
        "at": "2025-03-01T06:00:00",
        "span": '{"from": "2025-03-01"}',
        "limits": '{"since": "2025-03-01", "share": 0.5, "cap": null}',
    }
    extra = {"since": "2025-03-01"}
    assert found.connections == {"db": {"password": "012345", "login": "42", "port": 5432, "extra": extra}}
