"""The data check on real runs."""

import pytest

from tests.support.projects import check, findings_in

pytestmark = pytest.mark.airflow

DAG = """
import gzip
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
    "renamed": 'Path("renamed_v2.json").write_text("[]")',
    "failing": 'raise RuntimeError("no source")',
}
SETTINGS = """
paths = { "/opt/airflow" = "." }
data = [
  { files = ["nulls.txt", "clean.json.gz"], not-null = ["id"] },
  { files = "/opt/airflow/mounted.json", not-null = ["id"] },
  { dag = "returned", xcom = "save", between = { n = { max = 10 } } },
  { dag = "renamed", files = "renamed.json", not-null = ["id"] },
  { files = "failing.json", not-null = ["id"] },
]
"""


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    files = {f"dags/{name}.py": DAG.format(name=name, body=body) for name, body in BODIES.items()}
    return check(tmp_path_factory.mktemp("project"), {**files, "dagqa.toml": SETTINGS}, select=("data",))


@pytest.mark.parametrize(
    ("name", "status", "rules"),
    [
        ("nulls", "failed", ["null-values"]),
        ("clean", "passed", []),
        ("mounted", "failed", ["no-records"]),
        ("returned", "failed", ["values-out-of-range"]),
        ("uncovered", "failed", ["malformed-json"]),
        ("renamed", "failed", ["contract-matches-nothing"]),
        ("failing", "not-verified", []),
    ],
)
def test_the_outcome_of_each_dag(results, name, status, rules):
    (file,) = (file for file in results.files if file.path == f"dags/{name}.py")
    assert (file.checks["data"].status, [f.rule for f in findings_in(results, file.path)]) == (status, rules)


def test_a_finding_is_on_the_line_that_wrote_the_file(results):
    (finding,) = findings_in(results, "dags/nulls.py")
    assert (finding.path, finding.line, finding.dag_id, finding.task_id) == ("dags/nulls.py", 9, "nulls", "save")


def test_a_contract_whose_dag_could_not_run_is_named_as_not_verified(results):
    assert [note for note in results.notes if "contract for failing.json is not verified" in note]
