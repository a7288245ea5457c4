"""The Snowflake stand-in through the real connector, against what Snowflake's SQL reference says."""

import datetime
from contextlib import closing
from decimal import Decimal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dagqa.discovery import discover
from dagqa.services import ServiceContext
from dagqa.services.hosting import unmet
from dagqa.services.registry import StandIns
from dagqa.services.snowflake import REQUIREMENTS, syntax
from tests.support.projects import check, write_project
from tests.support.services import dag_file, found, outcome, task_file

needs_fakesnow = pytest.mark.skipif(bool(unmet(REQUIREMENTS)), reason="There is no recent fakesnow here.")

SEED = """\ufeff-- A dump; with CRLF.\r
    USE WAREHOUSE small; CREATE DATABASE shop; CREATE SCHEMA shop.raw;\r
    CREATE TABLE items (id INT PRIMARY KEY, name VARCHAR(11) NOT NULL);
    INSERT INTO items VALUES (1, 'a;b');
    CREATE PROCEDURE tidy() RETURNS INT AS $$ BEGIN RETURN 1; END $$;
    CREATE FILE FORMAT headed TYPE = CSV SKIP_HEADER = 1 FIELD_OPTIONALLY_ENCLOSED_BY = '"';
    CREATE STAGE inbox FILE_FORMAT = headed;
    CREATE STAGE lake URL = 's3://lake/in/'
        STORAGE_INTEGRATION = aws FILE_FORMAT = (TYPE = JSON STRIP_OUTER_ARRAY = TRUE);
"""
FILES = {
    "seed.sql": SEED,
    "buckets/lake/in/a.json": '[{"id": 2, "name": "x", "tags": ["t"]}]',
    "buckets/lake/in/b.txt": "other",
    "one/rows.csv": 'id,name\n2,"x,y"\n',
    "buckets/lake/long.csv": "2,much too long a name",
    "two/rows.csv": "id,name\n3,z\n",
    "dagqa.toml": 'snowflake.seed = "seed.sql"\ns3.seed = "buckets"',
}
SEEDED = (1, "a;b")
PUT = "PUT file://{root}/one/rows.csv @inbox"
COPY = "COPY INTO items FROM @inbox"
MERGE = """
    MERGE INTO items t USING (SELECT * FROM VALUES {} AS v (id, name)) s ON t.id = s.id
    WHEN MATCHED THEN UPDATE SET t.name = s.name WHEN NOT MATCHED THEN INSERT (id, name) VALUES (s.id, LOWER(s.name))
"""
# Statements, and what `items` holds after them.
BEHAVIOURS = {
    "keys are not enforced": (["INSERT INTO items VALUES (1, 'b')"], [SEEDED, (1, "b")]),
    "overwrite": (["INSERT OVERWRITE INTO items SELECT id + 1, name FROM items"], [(2, "a;b")]),
    "merge": ([MERGE.format("(1, 'b'), (2, 'c')")], [(1, "b"), (2, "c")]),
    "rollback": (["BEGIN", "TRUNCATE TABLE items", "ROLLBACK"], [SEEDED]),
    "a definition commits": (["BEGIN", "DELETE FROM items", "CREATE TABLE t (a INT)", "ROLLBACK"], []),
    "variables": (
        ["SET t = 'items'", "SET n = (SELECT 1 + 1)", "UPDATE IDENTIFIER($t) SET id = $n, name = '$n'"],
        [(2, "$n")],
    ),
    "two databases": (
        [
            "CREATE TABLE b.c.t (n INT IDENTITY, a INT)",
            "BEGIN",
            "INSERT INTO b.c.t (a) VALUES (5)",
            "UPDATE items SET id = (SELECT a FROM b.c.t)",
            "COMMIT",
        ],
        [(5, "a;b")],
    ),
    "a word of DuckDB's": (["CREATE TABLE t (at INT)", "DELETE FROM items WHERE id NOT IN (SELECT at FROM t)"], []),
    "swap": (["CREATE TRANSIENT TABLE t LIKE items", "ALTER TABLE IF EXISTS items SWAP WITH t"], []),
    "clone": (["CREATE TABLE other.x.t CLONE items", "INSERT INTO items SELECT * FROM other.x.t"], [SEEDED] * 2),
    "a copy keeps the defaults": (
        [
            "CREATE TABLE t (id INT IDENTITY, name CHAR DEFAULT 'x')",
            "CREATE TABLE other.x.t LIKE t",
            "INSERT INTO other.x.t (name) VALUES (DEFAULT)",
            "INSERT INTO items SELECT * FROM other.x.t",
        ],
        [SEEDED, (1, "x")],
    ),
    "a column is widened": (
        ["ALTER TABLE items ALTER COLUMN name SET DATA TYPE VARCHAR(12)", "UPDATE items SET name = REPEAT('é', 12)"],
        [(1, "é" * 12)],
    ),
    "a load truncates": (
        ["COPY INTO items FROM 's3://lake/long' TRUNCATECOLUMNS = TRUE"],
        [SEEDED, (2, "much too lo")],
    ),
    "names in quotes": (
        ['CREATE TABLE "t" AS SELECT "ID" + 1 AS "id" FROM "ITEMS"', 'UPDATE items SET id = (SELECT "id" FROM "t")'],
        [(2, "a;b")],
    ),
    "temporary": (
        ["CREATE TEMP TABLE shop.raw.t AS SELECT 2 a, 'b' b", "INSERT INTO items SELECT * FROM t"],
        [SEEDED, (2, "b")],
    ),
    "a file is loaded once": ([PUT, COPY, COPY], [SEEDED, (2, "x,y")]),
    "force": ([PUT, COPY, f"{COPY} FORCE = TRUE"], [SEEDED, (2, "x,y"), (2, "x,y")]),
    "truncate forgets loads": ([PUT, COPY, "TRUNCATE TABLE items", COPY], [(2, "x,y")]),
    "delete does not": ([PUT, COPY, "DELETE FROM items", COPY], []),
    "a rollback does": ([PUT, "BEGIN", COPY, "ROLLBACK", COPY], [SEEDED, (2, "x,y")]),
    "put keeps the staged file": ([PUT, PUT.replace("one", "two"), COPY], [SEEDED, (2, "x,y")]),
    "a changed file is loaded": (
        [PUT, COPY, PUT.replace("one", "two") + " OVERWRITE = TRUE", COPY],
        [SEEDED, (2, "x,y"), (3, "z")],
    ),
    "purge": ([PUT, f"{COPY} PURGE = TRUE", f"{COPY} FORCE = TRUE"], [SEEDED, (2, "x,y")]),
    "remove": ([PUT, "REMOVE @inbox/rows", COPY], [SEEDED]),
    "a table's stage": (
        ["PUT 'file://{root}/two/*.csv' @%items", "COPY INTO items FILE_FORMAT = (FORMAT_NAME = 'headed')"],
        [SEEDED, (3, "z")],
    ),
    "transformation": (
        [PUT, "COPY INTO items FROM (SELECT t.$1::INT + 1, METADATA$FILENAME FROM @inbox t)"],
        [SEEDED, (3, "rows.csv.gz")],
    ),
    "json by path": (
        ["COPY INTO items FROM (SELECT $1:id, $1:tags[0] FROM @lake) FILES = ('a.json')"],
        [SEEDED, (2, "t")],
    ),
    "json by name": (
        ["COPY INTO items FROM @lake PATTERN = '.*[.]json' MATCH_BY_COLUMN_NAME = CASE_INSENSITIVE"],
        [SEEDED, (2, "x")],
    ),
}
ERRORS = {
    "DELETE FROM items WHERE (id = 1": 1003,
    "SELECT * FROM absent": 2003,
    "COPY INTO items FROM @absent": 2003,
    "CREATE TABLE items (a INT)": 2002,
    "CREATE STAGE inbox": 2002,
    "INSERT INTO items VALUES (2, NULL)": 100072,
    "UPDATE items SET name = REPEAT('a', 12)": 100078,
    "COPY INTO items FROM 's3://lake/long'": 100078,
    'SELECT * FROM "items"': 2003,
    'INSERT INTO items ("id", name) SELECT * FROM items': 904,
    'COPY INTO items ("id", "name") FROM @inbox': 904,
    "COPY INTO items FROM @lake/b.txt FILE_FORMAT = (TYPE = CSV)": 100080,
    MERGE.format("(1, 'b'), (1, 'c')"): 100090,
}
UNSUPPORTED = [
    "CALL tidy()",
    "EXECUTE IMMEDIATE 'SELECT 1'",
    "SELECT SYSTEM$WAIT(1)",
    "COPY INTO @inbox FROM items",
    "SELECT 1 / 0",
    "DELETE FROM items RETURNING id",
    'CREATE TABLE "items" (a INT)',
]
INVALID = [
    "SELEC 1",
    "SELECT (1",
    "SELECT 1)",
    "SELECT 'a",
    "SELECT a,, b",
    "SELECT 1 WHERE",
    "SELECT {{ ds }}",
    "SELECT CASE WHEN a THEN 1",
]
VALID = [
    "SELECT a, FROM t",
    "SELECT v:from, t.case FROM t",
    "SELECT '(', $$)'$$ // (",
    "SELECT {'a': {'b': 1}}",
    "PUT file:///a/*.csv @s",
]


@pytest.fixture(scope="module")
def account(tmp_path_factory):
    root = write_project(tmp_path_factory.mktemp("snowflake"), FILES | {"dags/a.py": task_file("a", "pass")})
    stand_ins = StandIns(ServiceContext(discover(root), tmp_path_factory.mktemp("servers"), -1))
    with closing(stand_ins), stand_ins.serving({}), pytest.MonkeyPatch.context() as patch:
        patch.setenv("SNOWFLAKE_DISABLE_PLATFORM_DETECTION", "true")
        yield stand_ins, root


@pytest.fixture
def connection(account):
    import snowflake.connector

    account[0].restore({})
    with closing(snowflake.connector.connect(account="none", host="snowflake.invalid")) as connection:
        yield connection


def items(connection):
    return connection.cursor().execute("SELECT * FROM items ORDER BY 1, 2").fetchall()


@needs_fakesnow
@pytest.mark.parametrize("name", BEHAVIOURS)
def test_it_behaves_as_snowflake(account, connection, name):
    statements, expected = BEHAVIOURS[name]
    for statement in statements:
        connection.cursor().execute(statement.format(root=account[1]))
    assert items(connection) == expected


@needs_fakesnow
@pytest.mark.parametrize("statement", [*ERRORS, *UNSUPPORTED])
def test_snowflakes_errors_are_told_from_what_the_stand_in_lacks(account, connection, statement):
    from snowflake.connector import Error

    with pytest.raises(Error) as raised:
        connection.cursor().execute(statement)
    obstacle = account[0].take_obstacle(failed=True)
    assert (None if obstacle else raised.value.errno) == ERRORS.get(statement), obstacle
    assert account[0].is_invalid_sql(raised.value) == (ERRORS.get(statement) == 1003)
    assert bool(account[0].lacked(raised.value)) == (ERRORS.get(statement) in (904, 2003))


@needs_fakesnow
def test_lengths_are_described_so_that_made_up_rows_fit(connection):
    cursor = connection.cursor().execute("CREATE TABLE a (land CHAR(2))").execute("CREATE TABLE b LIKE a")
    assert cursor.execute("DESCRIBE TABLE b").fetchone()[:2] == ("LAND", "VARCHAR(2)")


@needs_fakesnow
def test_bindings_and_counts(connection):
    cursor = connection.cursor()
    cursor.execute("CREATE TABLE typed (n NUMBER(5, 2), day DATE, text TEXT)")
    rows = [(Decimal("1.50"), datetime.date(2025, 3, 1), "it's ?\\"), (None, None, "")]
    assert cursor.executemany("INSERT INTO typed VALUES (%s, %s, %s)", rows).rowcount == 2
    cursor.execute("INSERT INTO typed VALUES (?, ?, ?)", rows[0], _force_qmark_paramstyle=True)
    assert cursor.execute("SELECT * FROM typed ORDER BY n").fetchall() == [rows[0], *rows]


@needs_fakesnow
@pytest.mark.parametrize("options", [{}, {"overwrite": True}, {"overwrite": True, "auto_create_table": True}])
def test_write_pandas(connection, options):
    from pandas import DataFrame
    from snowflake.connector.pandas_tools import write_pandas

    assert write_pandas(connection, DataFrame({"ID": [2], "NAME": ["b"]}), "ITEMS", **options)[:3] == (True, 1, 1)
    assert items(connection) == [*[SEEDED] * (not options), (2, "b")]


@needs_fakesnow
def test_a_snapshot_brings_back_definitions_and_rows(account, connection):
    import snowflake.connector

    stand_ins, cursor = account[0], connection.cursor()
    cursor.execute("CREATE TABLE numbered (id INT AUTOINCREMENT, a INT)").execute("CREATE VIEW v AS SELECT 1 a")
    before = stand_ins.capture()
    with closing(snowflake.connector.connect(account="none")) as other:
        other.execute_string(
            "DROP VIEW v; ALTER TABLE items ADD COLUMN b INT; DROP TABLE numbered; CREATE TABLE z (a INT)"
        )
    assert stand_ins.versions(stand_ins.capture()) != stand_ins.versions(before)
    stand_ins.restore(before)
    with closing(snowflake.connector.connect(account="none")) as other:
        other.execute_string("INSERT INTO numbered (a) SELECT a FROM v; DELETE FROM numbered")
    assert stand_ins.versions(stand_ins.capture()) == stand_ins.versions(before)


@pytest.mark.parametrize("text", [*INVALID, *VALID])
def test_only_certain_errors_are_syntax_errors(text):
    try:
        syntax.check(*syntax.split(text))
    except syntax.SnowflakeError:
        assert text in INVALID
    else:
        assert text in VALID


@settings(derandomize=True, database=None, max_examples=60)
@given(st.text("a;'\\\"/*-$? \n"))
def test_a_bound_string_stays_one_string(text):
    literal = "'" + text.replace("\\", "\\\\").replace("'", "''") + "'"
    [statement] = syntax.split("SELECT ?, 1")
    assert [token.value for token in syntax.bind(statement, {"1": literal}, {})] == ["SELECT", text, ",", "1"]


SQL = """
    from airflow.providers.common.sql.operators.sql import SQLExecuteQueryOperator
    def sql(text):
        return SQLExecuteQueryOperator(task_id="work", conn_id="snowflake_default", sql=text)
"""
DAGS = {
    "reloads": """sql("DELETE FROM items WHERE name = '{{ ds }}'; INSERT INTO items SELECT 2, '{{ ds }}'")""",
    "by_the_clock": """sql("DELETE FROM items WHERE id = 2; INSERT INTO items SELECT 2, DAYNAME(CURRENT_DATE)")""",
}
CONTRACT = """
    [[data]]
    dag = "reloads"
    table = "raw.items"
    between = { ID = { max = 1 } }
"""


@needs_fakesnow
def test_verdicts_through_airflows_hook(tmp_path):
    pytest.importorskip("airflow.providers.snowflake")
    files = {f"dags/{name}.py": dag_file(name, body, SQL) for name, body in DAGS.items()}
    files["dagqa.toml"] = FILES["dagqa.toml"] + CONTRACT
    results = check(tmp_path, FILES | files, select=("rerun", "run", "data"))
    assert (outcome(results, "reloads").rerun, outcome(results, "reloads").reason) == ("idempotent", None)
    assert "a day later changed name in table shop.raw.items of Snowflake" in found(results, "by_the_clock")[0].message
    [broken] = found(results, "reloads")
    assert "shop.raw.items of Snowflake: ID is not at most 1 in 1 of 2 " in broken.message
