from contextlib import closing

import pytest

from dagqa.discovery import discover
from dagqa.errors import UsageError
from dagqa.services import ServiceContext
from dagqa.services.postgres import cluster
from dagqa.services.registry import StandIns
from tests.support.projects import check, write_project
from tests.support.services import dag_file, found, needs_postgres, outcome, task_file

pytestmark = pytest.mark.airflow

HOOK = """
    from functools import cache
    from airflow.providers.postgres.hooks.postgres import PostgresHook
    db = PostgresHook("warehouse")
"""
TASKS = {
    "reloads": """
        with db.get_conn() as connection, connection.cursor() as cursor:
            cursor.execute("TRUNCATE staging")
            cursor.execute("DELETE FROM sales WHERE day = %s", (ds,))
            cursor.execute("INSERT INTO sales (day, amount) SELECT %s, rate FROM rates", (ds,))
    """,
    "appends": """
        with db.get_conn() as connection, connection.cursor() as cursor:
            cursor.execute("DELETE FROM staging")
            query = "INSERT INTO sales (day) VALUES (%s)"
            cursor.execute(query, (ds,))  # here
            connection.commit()
    """,
    "reads_the_clock": """
        db.run("INSERT INTO totals VALUES (current_date, 1) ON CONFLICT DO NOTHING")  # here
    """,
    "marks_first": """
        if not db.get_first("SELECT 1 FROM totals WHERE day = %s", (ds,)):
            db.run("INSERT INTO totals VALUES (%s, 1)", parameters=(ds,))  # here
            db.run("INSERT INTO sales (day) VALUES (%s)", parameters=(ds,))
    """,
    "stamps": """
        db.run(["DELETE FROM staging", "INSERT INTO staging VALUES (now())"])
    """,
    "unset": """
        other = PostgresHook("undeclared")
        other.run(["CREATE TABLE IF NOT EXISTS days (day date)", f"INSERT INTO days VALUES ('{ds}')"])  # here
    """,
    "own_client": """
        import psycopg2
        with psycopg2.connect(host="db.invalid", dbname="warehouse", password="x") as connection:
            connection.cursor().execute("INSERT INTO sales (amount) SELECT rate FROM rates")  # here
    """,
    "unseeded_table": 'PostgresHook("undeclared").run("DELETE FROM orders")',
    "invalid": 'db.run(f"INSERT INTO sales (day) SELEC {ds!r}")',
    "empty_list": """db.run(f"DELETE FROM sales WHERE id IN ({','.join(db.get_records('TABLE staging'))})")""",
    "bad_seed": 'PostgresHook("broken").run("SELECT 1")',
    "no_seed": 'PostgresHook("unseeded").run("SELECT 1")',
}
SHARED_ENGINE = """
    engine = cache(lambda: db.get_sqlalchemy_engine())
    @task
    def upsert(ds=None):
        with engine().begin() as connection:
            connection.exec_driver_sql(f"INSERT INTO totals VALUES ('{ds}', 1) ON CONFLICT DO NOTHING")
    upsert() >> upsert()
"""
FILES = {
    "sql/01.sql": """
        CREATE SCHEMA shop;
        ALTER DATABASE warehouse SET search_path = shop, public;
        CREATE TABLE shop.sales (id serial PRIMARY KEY, day date, amount numeric);
        CREATE TABLE staging (t text);
        CREATE TABLE totals (day date PRIMARY KEY, total int);
        CREATE TABLE rates (rate numeric);
    """,
    "sql/02.sql": "\ufeffCOPY rates FROM stdin;\r\n1.5\r\n2.5\r\n\\.\r\n",
    "broken.sql": "SELECT 1;\nCREATE TABEL x ();",
    "dagqa.toml": """
        env.AIRFLOW_CONN_WAREHOUSE = "postgres://app@warehouse.invalid/shop"
        postgres.warehouse.seed = "sql/*.sql"
        postgres.broken.seed = ["broken.sql"]
        postgres.unseeded.seed = ["absent.sql"]
    """,
}


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    files = {f"dags/{name}.py": task_file(name, body, HOOK) for name, body in TASKS.items()}
    files["dags/shared_engine.py"] = dag_file("shared_engine", SHARED_ENGINE, HOOK)
    return check(tmp_path_factory.mktemp("postgres"), files | FILES, select=("rerun", "task-fails"))


@needs_postgres
@pytest.mark.parametrize("dag_id", ["reloads", "shared_engine"])
def test_sound_loads_are_verified(results, dag_id):
    assert (outcome(results, dag_id).rerun, outcome(results, dag_id).reason) == ("idempotent", None)


@needs_postgres
@pytest.mark.parametrize(
    ("dag_id", "words"),
    [
        ("appends", "again changed table shop.sales of Postgres warehouse: 1 row became 2"),
        ("unset", "again changed table days of Postgres undeclared"),
        ("own_client", "again changed table shop.sales of Postgres warehouse: 2 rows became 4"),
        ("reads_the_clock", "a day later changed table totals"),
        ("marks_first", "Killing it just after"),
    ],
)
def test_flawed_loads_are_refuted_at_their_statement(results, dag_id, words):
    [finding] = found(results, dag_id)
    assert outcome(results, dag_id).rerun == "not-idempotent"
    assert words in finding.message
    assert finding.code.endswith("# here")


@needs_postgres
@pytest.mark.parametrize(
    ("dag_id", "why"),
    [
        ("bad_seed", "broken.sql:2: ERROR"),
        ("no_seed", "absent.sql matches no"),
        ("unseeded_table", "`postgres.undeclared.seed = "),
    ],
)
def test_a_bad_seed_names_the_cause(results, dag_id, why):
    assert outcome(results, dag_id).rerun == "not-verified"
    assert why in outcome(results, dag_id).reason


@needs_postgres
def test_invalid_sql_is_the_dags_fault_unless_an_empty_table_explains_it(results):
    assert [finding.rule for finding in found(results, "invalid")] == ["task-fails"]
    assert found(results, "empty_list") == []
    assert "syntax error" in outcome(results, "empty_list").reason


@needs_postgres
def test_a_column_that_holds_the_servers_time_is_only_a_warning(results):
    assert [finding.severity for finding in found(results, "stamps")] == ["warning"]


def test_without_postgres_the_reason_says_what_to_install(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(cluster, "_FOLDERS", [])
    project = discover(write_project(tmp_path, {"dags/a.py": task_file("a", "pass"), **FILES}))
    with closing(StandIns(ServiceContext(project, tmp_path, -1))) as databases, databases.serving():
        assert databases.connection("other", {"conn_type": "mysql"}) is None
        with pytest.raises(UsageError, match="apt install postgresql"):
            databases.connection("warehouse", {})


def test_the_newest_installed_server_is_chosen(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(cluster, "_FOLDERS", [f"{tmp_path}/*"])
    assert cluster.find_programs() is None
    for version in ("9.6", "15"):
        (tmp_path / version).mkdir()
        (tmp_path / version / "initdb").touch()
    assert cluster.find_programs() == tmp_path / "15"
