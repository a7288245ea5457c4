import base64
import json
from pathlib import Path
from urllib.parse import quote

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dagqa.config.settings import Settings
from dagqa.judging.masking import Masker
from dagqa.phrases import program_of, shortened
from dagqa.project import Deployment, Project
from dagqa.secrets import is_secret, mask_code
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


SECRET_VALUES = [
    ("STRIPE_KEY", "{}", "StripeValue12345"),
    ("exchange_key", "{}", "0f3a9c1e77b2d4"),
    ("s3_key", "{}", "wJalrXUtn/K7MDENG/bPxRfiCY0"),
    ("gh_pat", "{}", "PatValue12345"),
    ("db_password_readonly", "{}", "sunshine"),
    ("warehouse", "host=db user=me password={}", "two(2)words"),
    ("warehouse", "host=db password='{}' user=me", "two words"),
    ("warehouse", "Driver={{ODBC}};PWD={{{}}};UID=me", "semi;colon"),
    ("warehouse", "jdbc:sqlserver://db;user=me;password={}", "JdbcValue"),
    ("storage", "AccountName=shop;AccountKey={};Suffix=x", "QWNjb3VudA=="),
    ("warehouse", "postgres://me:{}@db/shop", "at@and/slash"),
    ("rates", "https://rates.invalid/v6/{}/latest", "0f3a9c1e77b2d40f3a9c1e77"),
    ("github", "{}", "ghp_" + "a1" * 18),
    ("header", "Bearer {}", "abcdefgh1"),
]


@pytest.mark.parametrize(("name", "value", "secret"), SECRET_VALUES)
def test_a_secret_is_known_by_its_name_or_its_shape(name, value, secret):
    for source in ("variables", "env"):
        assert masker(**{source: {name: value.format(secret)}}).mask(f"It said {secret}.") == "It said ***."


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("partition_key", "order_date"),
        ("partition_key", "tenant42x7"),
        ("s3_key", "exports/2025/03/part-00000.parquet"),
        ("s3_key", "raw/DailyOrders/dt=2025-03-01/"),
        ("s3_key", "orders_2025"),
        ("lookup_key", "customer_id"),
        ("date_key", "2025-03-01"),
        ("next_page_token", "CiAKGjBp1"),
        ("auth", "kerberos"),
        ("file_pat", "orders_*.csv"),
        ("warehouse", "host=warehouse user=reader"),
        ("commit", "0f3a9c1e77b2d40f3a9c1e77"),
    ],
)
def test_an_ordinary_value_is_no_secret(name, value):
    assert masker(variables={name: value}).mask(f"It said {value}") == f"It said {value}"


def test_the_working_directory_is_no_password(monkeypatch):
    monkeypatch.setenv("PWD", "/home/shop")
    assert (is_secret("pwd"), masker().mask("/home/shop/a.py")) == (True, "/home/shop/a.py")


@pytest.mark.parametrize(
    "text",
    [
        "could not connect: host=db password=%s port=5432",
        '+ {"id": 1, "access_token": "%s"}',
        "sent {'Authorization': 'Basic %s'}",
        "POST https://hooks.slack.com/services/%s failed",
    ],
)
def test_a_secret_that_nobody_supplied_is_masked_by_where_it_stands(text):
    assert masker().mask(text % "bWUtbWUtbWUtbWU6YWJj") == text % "***"


@pytest.mark.parametrize(
    "token", ["xoxb-" + "1a" * 8, "sk_live_" + "a" * 16, "AKIA" + "A" * 16, "eyJhbGciOiJ9.eyJzdWIiOiJ9.abc"]
)
def test_a_token_that_its_issuer_marks_is_masked_anywhere(token):
    assert (masker().mask(f"got {token}!"), mask_code(f"x = '{token}'")) == ("got ***!", "x = '***'")


@given(st.text(max_size=9), st.text(max_size=4), st.sampled_from([base64.b64encode, base64.urlsafe_b64encode]))
def test_a_secret_is_masked_within_base64(before, after, encode):
    text = encode(f"{before}Hunter?>2Pass{after}".encode()).decode()
    assert masker(variables={"token": "Hunter?>2Pass"}).mask(f'{{"auth": "{text}"}}') == '{"auth": "***"}'


def test_the_start_of_a_secret_is_masked_in_a_shortened_text():
    assert masker(variables={"token": "Hunter2Pass9"}).mask(shortened("it is Hunter2Pass9", 16)) == "it is ***…"


def test_the_rule_knows_a_secret_by_the_value_that_the_project_gives(tmp_path):
    values = {"exchange_key": "0f3a9c1e77b2d4", "warehouse": "host=db password=abcdef", "s3_key": "raw/orders.csv"}
    values |= {"webhook_channel": "data-alerts", "sheet": "https://a.invalid/d/0f3a9c1e77b2d40f3a9c1e77"}
    lines = ["from airflow.sdk import Variable, task", "@task(dag=dag)", "def work():"]
    lines += [*(f"    print(Variable.get({key!r}))" for key in values), "work()"]
    files = {"dags/a.py": dag("a", *lines), "variables.json": json.dumps(values)}
    assert [finding.line for finding in lint(tmp_path, files, select=("secret-logged-unmasked",)).findings] == [6, 7]


def test_no_secret_reaches_the_results(tmp_path):
    lines = ['BAD = "hunter22"', 'BAD = dict(password="inline1", conn_id="warehouse")', 'BAD = "ftp://me:in-url@host"']
    results = lint(team_project(tmp_path, {"dags/a.py": dag("a", *lines)}, 'variables.db_password = "hunter22"'))
    assert [finding.code for finding in results.findings if finding.rule != "secret-in-source"] == [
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
        'connect("host=db user=me password=%s")',
        'connect("password=%s host=db")',
        'connect("Server=db;Uid=me;Pwd=%s;Encrypt=yes")',
        'EXCHANGE_KEY = "%s"',
    ],
)
def test_a_secret_that_a_line_spells_out_is_masked(line):
    assert mask_code(line % "s3cr3tvalue") == mask_code(line % "***") == line % "***"


@pytest.mark.parametrize(
    "line",
    [
        "connect(password=stored_password, TOKEN=stored_token, host=host)",
        'PASSWORD = Variable.get("db_password")',
        'connect(host="db", password=stored_password)',
        'copy(s3_key="exports/orders.csv", partition_key="order_date", key="return_value")',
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
