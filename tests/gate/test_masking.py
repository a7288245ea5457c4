import json
from pathlib import Path
from urllib.parse import quote

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dagqa.config.settings import Settings
from dagqa.judging.masking import Masker, mask_code
from dagqa.phrases import program_of
from dagqa.project import Deployment, Project
from tests.support.gate import dag, team_project
from tests.support.projects import lint


def masker(**values):
    return Masker(Project(Path(), Settings(), None, (Deployment(Path(), Path(), (), **values),), {}))


def test_secrets_are_masked_wherever_they_come_from_and_other_values_are_not(monkeypatch):
    monkeypatch.setenv("DEPLOY_TOKEN", "from-shell")
    mask = masker(
        variables={"API_KEY": "by-name", "shop": json.dumps({"auth": {"password": "nested"}, "town": "Valletta"})},
        connections={
            "a": "postgres://reader:in%2Furi@warehouse/db?sslpassword=in-query",
            "b": {"host": "files-host", "password": "airflow", "extra": '{"private_key": "in-extra"}'},
        },
        env={"DB_PASS": "in-env", "TOKEN_FILE": "/run/token", "AIRFLOW__SECRETS__USE_CACHE": "maybe"},
    ).mask
    assert set(mask(["from-shell", "by-name", "nested", "in/uri", "in%2Furi", "in-query", "in-extra", "in-env"])) == {
        "***"
    }
    harmless = ["Valletta", "reader", "warehouse", "files-host", "from airflow import DAG", "/run/token", "maybe"]
    assert mask(harmless) == harmless


@given(st.text(st.characters(exclude_categories=["Cs"]), min_size=5).map(lambda text: f"Q{text}Z"))
def test_a_secret_is_masked_however_a_message_spells_it(secret):
    spellings = [secret, repr(secret)[1:-1], json.dumps(secret)[1:-1], quote(secret, safe="")]
    assert masker(variables={"token": secret}).mask(spellings) == ["***"] * 4


def test_no_secret_reaches_the_results(tmp_path):
    lines = ['BAD = "hunter22"', 'BAD = dict(password="inline1", conn_id="warehouse")', 'BAD = "ftp://me:in-url@host"']
    results = lint(team_project(tmp_path, {"dags/a.py": dag("a", *lines)}, 'variables.db_password = "hunter22"'))
    assert [finding.code for finding in results.findings] == [
        'BAD = "***"',
        'BAD = dict(password="***", conn_id="warehouse")',
        'BAD = "ftp://me:***@host"',
    ]
    assert b"hunter22" not in msgspec.json.encode(results)


@pytest.mark.parametrize(
    "line",
    [
        'password: str = "%s"',
        'os.environ["API_TOKEN"] = "%s"',
        'requests.get("https://shop.invalid/a?page=1&api_key=%s&n=2")',
        'headers = {"Authorization": "Bearer %s"}',
        'connect(Variable.get("db_password", default_var="%s"))',
        'PASSWORD = os.getenv("PW", "%s")',
        'bash_command="PGPASSWORD=%s psql -f a.sql"',
        'bash_command="mysql --user me --password %s shop"',
    ],
)
def test_a_secret_that_a_line_spells_out_is_masked(line):
    assert mask_code(line % "s3cr3tvalue") == mask_code(line % "***") == line % "***"


@pytest.mark.parametrize(
    "line",
    [
        "connect(password=stored_password, TOKEN=stored_token, host=host)",
        'PASSWORD = Variable.get("db_password")',
        'region = Variable.get("region", "eu-west-1")',
        'requests.get(f"https://shop.invalid/a?token={token}&day=2025-01-01")',
        'headers = {"Authorization": f"Bearer {token}"}  # Not Basic authentication.',
        'bash_command="PGPASSWORD=$STORED psql --password-file /run/stored --password --verbose"',
    ],
)
def test_a_line_that_only_names_a_secret_is_left_as_it_is(line):
    assert mask_code(line) == line


@pytest.mark.parametrize(
    "command",
    ["psql -v A=1", " /usr/bin/psql", "PW=a/b psql", "A=1 PW='a b' psql", "export PW=a && psql", "PW=a; psql"],
)
def test_a_command_is_named_by_its_program_and_not_by_what_is_set_for_it(command):
    assert program_of(command) == "psql"
