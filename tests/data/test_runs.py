"""The data check on real runs."""

import sqlite3
from contextlib import closing

import pytest

from tests.support.projects import check, findings_in

pytestmark = pytest.mark.airflow

DAG = """
import gzip, sqlite3, duckdb
from pathlib import Path
from airflow import DAG
from airflow.decorators import task

with DAG("{name}", schedule=None, catchup=False):
    @task
    def save():
        {body}

    save()
"""
BODIES = {
    "nulls": 'Path("nulls.txt").write_text(\'{"id": 1}\\n{"id": null}\\n\')',
    "clean": 'Path("clean.json.gz").write_bytes(gzip.compress(b\'[{"id": 1}]\'))',
    "mounted": 'Path("/opt/airflow/mounted.json").write_text("[]")',
    "returned": 'return [{"n": 5}, {"n": 50}]',
    "uncovered": 'Path("uncovered.json").write_text(\'[{"id": 1}\')',
    "renamed": 'Path("renamed_v2.json").write_text("[]"); Path("out").mkdir(); Path("out/_SUCCESS").touch()',
    "bare": 'Path("bare.json").write_text("[NaN]")',
    "ragged": 'Path("ragged.csv").write_text("id,n\\n1,2,3\\n")',
    "free": 'Path("free.csv").write_text("id,n\\n1,2,3\\n")',
    "parts": "duckdb.sql(\"COPY (SELECT 1 id, range n FROM range(2)) TO 'parts' (FORMAT parquet, PARTITION_BY n)\")",
    "lite": 'sqlite3.connect("a.db").executescript("CREATE TABLE Orders AS SELECT NULL ID")',
    "duck": 'duckdb.connect("b.db").execute("CREATE SCHEMA s; CREATE TABLE s.orders AS SELECT 1 id, now() t")',
    "twice": 'for db in "c.db", "d.db": sqlite3.connect(db).executescript("CREATE TABLE t AS SELECT 1 id")',
    "seeded": 'sqlite3.connect("seeded.db").executescript("CREATE TABLE other AS SELECT * FROM seed")',
    "failing": 'raise RuntimeError("no source")',
}
SETTINGS = """
paths = { "/opt/airflow" = "." }
data = [
  { files = ["nulls.txt", "clean.json.gz"], not-null = ["id"] },
  { files = "/opt/airflow/mounted.json", not-null = ["id"] },
  { dag = "returned", xcom = "save", between = { n = { max = 10 } } },
  { dag = "renamed", files = "renamed.json", not-null = ["id"] },
  { dag = "renamed", files = "out", not-null = ["id"] },
  { files = "ragged.csv", not-null = ["id"] },
  { files = "parts", unique = ["id"], one-of = { n = [0, 1] } },
  { table = "orders", not-null = ["id"] },
  { dag = "duck", table = "s.orders", types = { id = "integer", t = "date" } },
  { dag = "twice", table = "t", not-null = ["id"] },
  { dag = "twice", table = "t", database = "c.db", count = 2 },
  { dag = "seeded", table = "seed", not-null = ["id"] },
  { files = "failing.json", not-null = ["id"] },
]
"""


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    files = {f"dags/{name}.py": DAG.format(name=name, body=body) for name, body in BODIES.items()}
    root = tmp_path_factory.mktemp("project")
    with closing(sqlite3.connect(root / "seeded.db")) as database:
        database.execute("CREATE TABLE seed AS SELECT NULL id")
    return check(root, {**files, "dagqa.toml": SETTINGS}, select=("data",))


@pytest.mark.parametrize(
    ("name", "status", "rules"),
    [
        ("nulls", "failed", ["null-values"]),
        ("clean", "passed", []),
        ("mounted", "failed", ["no-records"]),
        ("returned", "failed", ["values-out-of-range"]),
        ("uncovered", "failed", ["malformed-json"]),
        ("renamed", "failed", ["contract-matches-nothing"] * 2),
        ("bare", "failed", ["nan-in-json"]),
        ("ragged", "failed", ["malformed-data"]),
        ("free", "passed", []),
        ("parts", "failed", ["duplicate-values"]),
        ("lite", "failed", ["null-values"]),
        ("duck", "passed", []),
        ("twice", "failed", ["expectation-not-met", "no-records"]),
        ("seeded", "failed", ["contract-matches-nothing"]),
        ("failing", "not-verified", []),
    ],
)
def test_the_outcome_of_each_dag(results, name, status, rules):
    (file,) = (file for file in results.files if file.path == f"dags/{name}.py")
    assert (file.checks["data"].status, sorted(f.rule for f in findings_in(results, file.path))) == (status, rules)


@pytest.mark.parametrize("name", ["nulls", "lite"])
def test_a_finding_is_on_the_line_that_wrote_the_data(results, name):
    (finding,) = findings_in(results, f"dags/{name}.py")
    assert (finding.path, finding.line, finding.dag_id, finding.task_id) == (f"dags/{name}.py", 9, name, "save")


def test_each_table_and_folder_is_one_dataset(results):
    found = {(each.path, each.records) for each in results.data if each.dag_id in ("parts", "duck")}
    assert found == {("parts", 2), ("table s.orders of b.db", 1)}


def test_a_contract_whose_dag_could_not_run_is_named_as_not_verified(results):
    assert [note for note in results.notes if "contract for failing.json is not verified" in note]
