"""Rows that are made up must pass the queries that they are made for."""

import sqlite3
from contextlib import closing
from datetime import UTC, date, datetime

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dagqa.inputs import Database, SqlFailed
from dagqa.inputs.conditions import Conditions, only_excludes, tables_in
from dagqa.inputs.drafts import draft_table
from dagqa.inputs.rows import ROWS, RowMaker, columns_of
from dagqa.services.bigquery.catalog import TableId
from dagqa.services.bigquery.declarations import find_declaration
from dagqa.sql import parse_sql
from tests.support.projects import check, write_project
from tests.support.services import found, needs_postgres, outcome, task_file

duckdb = pytest.importorskip("duckdb")

MOMENT = datetime(2025, 1, 2, tzinfo=UTC)
SCHEMA = """
    CREATE TABLE orders (id INTEGER PRIMARY KEY, buyer TEXT NOT NULL, state TEXT, total DECIMAL(8, 2), day DATE,
        seen TIMESTAMP, stamp TEXT, epoch BIGINT, paid BOOLEAN);
    CREATE TABLE people (name TEXT PRIMARY KEY, land VARCHAR(2));
    CREATE TABLE lands (code TEXT);
    INSERT INTO lands VALUES ('NL');
"""
QUERIES = [
    "SELECT * FROM orders WHERE day = '2025-01-02' AND paid",
    "SELECT * FROM orders WHERE seen >= '2025-01-01 23:00:00' AND seen < '2025-01-02 00:00:00'",
    "SELECT * FROM orders WHERE state IN ('new', 'open') AND total > 100 AND id BETWEEN 50 AND 60",
    "SELECT * FROM orders WHERE buyer LIKE '%@example.com' AND NOT paid AND state IS NOT NULL",
    "SELECT * FROM orders WHERE substr(stamp, 1, 10) = '2025-01-02' AND epoch > 1735776000",
    "SELECT * FROM orders WHERE state = 'late' OR total < 0",
    "SELECT * FROM orders o JOIN people p ON o.buyer = p.name JOIN lands l ON l.code = p.land",
    "SELECT * FROM orders WHERE buyer IN (SELECT name FROM people WHERE land = 'DE')",
    "WITH a AS (SELECT lower(state) AS s, max(day) AS d FROM orders GROUP BY 1) "
    "SELECT * FROM a WHERE s = 'x' AND d < '2025-01-01'",
    "SELECT * FROM orders WHERE CAST(stamp AS INTEGER) > 0",
]


def filled(dialect, query, runs=(0,), moment=MOMENT):
    """The rows that a query gives once the empty tables are filled for it."""
    connection = (duckdb if dialect == "duckdb" else sqlite3).connect(":memory:")

    def execute(sql):
        try:
            return connection.execute(sql).fetchall()
        except (duckdb.Error, sqlite3.Error) as error:
            raise SqlFailed(str(error)) from None

    with closing(connection):
        for statement in SCHEMA.split(";")[:-1]:
            execute(statement)
        database = Database(dialect, execute)
        schemas = {name: columns_of(database, name) for name in ("orders", "people", "lands")}
        conditions = Conditions(dialect, schemas)
        conditions.read(*parse_sql(query, dialect))
        for maker in (RowMaker(database, schemas, conditions, ["lands"], moment, number) for number in runs):
            for table, row in ((name, row) for name in ("orders", "people") for row in maker.rows(name)):
                execute(f"INSERT OR IGNORE INTO {table} ({', '.join(row)}) VALUES ({', '.join(row.values())})")
        return execute(query)


@pytest.mark.parametrize("dialect", ["sqlite", "duckdb"])
@pytest.mark.parametrize("query", QUERIES)
def test_made_up_rows_pass_the_query(dialect, query):
    assert filled(dialect, query)


def test_a_table_that_only_rules_rows_out_is_told_apart():
    sql = "SELECT * FROM a LEFT JOIN b ON x LEFT JOIN c ON x WHERE b.k IS NULL AND c.k IS NOT NULL"
    sql += " AND NOT EXISTS (SELECT 1 FROM d)"
    assert {table.name for table in tables_in(*parse_sql(sql, "duckdb")) if only_excludes(table)} == {"b", "d"}


def test_the_rows_are_always_the_same_and_each_run_has_keys_of_its_own():
    rows = filled("duckdb", "SELECT * FROM orders", runs=(0, 1))
    assert rows == filled("duckdb", "SELECT * FROM orders", runs=(0, 1))
    assert len(rows) == 2 * ROWS


@settings(max_examples=25)
@given(
    st.dates(date(1990, 1, 1), date(2090, 1, 1)),
    st.sampled_from(["<", "<=", "=", ">", ">=", "<>"]),
    st.integers(-999, 999),
)
def test_any_bound_is_met(day, operator, number):
    assert filled("sqlite", f"SELECT * FROM orders WHERE day {operator} '{day}' AND epoch {operator} {number}")


@pytest.mark.parametrize(
    ("sql", "columns"),
    [
        (
            "SELECT o.shop, SUM(total) AS sales FROM a.b o JOIN a.c x ON x.id = o.id "
            "WHERE DATE(o.seen) = '2025-01-02' AND o.n > 1 AND o.paid GROUP BY 1 ORDER BY sales",
            "shop STRING, total NUMERIC, id STRING, seen TIMESTAMP, n INT64, paid BOOL",
        ),
        ("INSERT a.b (day, n) SELECT DATE '2025-01-02', COUNT(*) FROM a.c", "day DATE, n INT64"),
        ("DELETE FROM a.b WHERE day = '2025-01-02'", "day DATE"),
    ],
)
def test_a_draft_has_the_columns_that_the_sql_uses(sql, columns):
    assert draft_table(sql, "bigquery", "p.a.b") == f"CREATE TABLE `p.a.b` ({columns})"


FIELDS = '[{"name": "n", "type": "INTEGER"}]'


@pytest.mark.parametrize(
    ("files", "columns"),
    [
        (
            {"ddl/all.sql": "CREATE TABLE x (a DATE);\nCREATE TABLE IF NOT EXISTS `{{ p }}.raw.t_1` (n INT64);"},
            "(n INT64)",
        ),
        ({"schemas/t_1.json": "\ufeff" + FIELDS}, "(`n` INT64)"),
        (
            {"a.py": f'F = {FIELDS}\nLoad(destination_project_dataset_table=f"{{P}}.raw.t_{{n}}", schema_fields=F)'},
            "(`n` INT64)",
        ),
        ({"a.sql": "CREATE TABLE mart.t_1 (n INT64)"}, None),
        ({"a.sql": "CREATE TABLE raw.t_1 (n INT64)", "b.sql": "CREATE TABLE raw.t_1 (m DATE)"}, None),
    ],
)
def test_a_declaration_is_found_anywhere_in_the_project(tmp_path, files, columns):
    declaration = find_declaration(write_project(tmp_path, files), TableId("p", "raw", "t_1"))
    assert declaration == (columns and f"CREATE TABLE `p.raw.t_1` {columns}")


HOOK = "from airflow.providers.postgres.hooks.postgres import PostgresHook"
COPY = "INSERT INTO copy SELECT id, day FROM source WHERE day = '{ds}' AND kind = 'sale'"
COPY += " AND id NOT IN (SELECT id FROM blocked)"
TASKS = {
    "appends": f'PostgresHook("db").run(f"{COPY}")',
    "replaces": f"""PostgresHook("db").run(f"DELETE FROM copy WHERE day = '{{ds}}'; {COPY}")""",
    "gate": """
        assert not PostgresHook("db").get_records("SELECT * FROM blocked")
        Path(ds).write_text("all is well")
    """,
    "chokes": 'PostgresHook("db").get_first("SELECT kind FROM source")[0] + 1',
}


@needs_postgres
@pytest.mark.airflow
def test_verdicts_rest_on_made_up_rows_and_say_so(tmp_path):
    files = {f"dags/{name}.py": task_file(name, body, HOOK) for name, body in TASKS.items()}
    files["dagqa.toml"] = 'postgres.db.seed = "schema.sql"'
    files["schema.sql"] = (
        "CREATE TABLE source (id serial PRIMARY KEY, day date, kind text); CREATE TABLE copy (id int, day date);"
    )
    files["schema.sql"] += "CREATE TABLE blocked (id int);"
    results = check(tmp_path, files, select=("run", "rerun"))
    assert found(results, "appends")[0].detail[-1] == "This rests on made-up rows in source."
    assert (outcome(results, "replaces").rerun, outcome(results, "replaces").evidence.made_up) == (
        "idempotent",
        ["source"],
    )
    assert (outcome(results, "gate").rerun, outcome(results, "gate").evidence.made_up) == ("idempotent", [])
    assert (found(results, "chokes"), outcome(results, "chokes").rerun) == ([], "not-verified")
    assert "made-up rows in source" in outcome(results, "chokes").reason
