"""Airflow's operators and hooks on the two stand-ins, with no settings but a seed."""

import shutil
from pathlib import Path

import pytest

from dagqa.services.hosting import unmet
from tests.support.projects import check
from tests.support.services import dag_file, found, outcome

pytestmark = pytest.mark.skipif(bool(unmet(["apache-airflow-providers-google"])), reason="It needs Google's provider.")

TOP = """
    from airflow.providers.google.cloud.hooks.bigquery import BigQueryHook
    from airflow.providers.google.cloud.operators import bigquery as bq
    from airflow.providers.google.cloud.transfers.gcs_to_bigquery import GCSToBigQueryOperator

    def query(sql, **options):
        configuration = {"query": {"query": sql, "useLegacySql": False}}
        return bq.BigQueryInsertJobOperator(task_id="query", configuration=configuration, **options)
"""
DAGS = {
    # A file and a table that nobody seeded, a staging table, a Connection of the team's own, and a deferred operator.
    "staged": """
        GCSToBigQueryOperator(
            task_id="load", bucket="landing", source_objects="{{ ds }}/*.json", source_format="NEWLINE_DELIMITED_JSON",
            destination_project_dataset_table="stage.visits", write_disposition="WRITE_TRUNCATE",
            schema_fields=[{"name": "id", "type": "INTEGER"}, {"name": "state", "type": "STRING"}],
        ) >> query(
            "MERGE mart.visits t USING (SELECT id FROM stage.visits WHERE state = 'new') s ON s.id = t.id "
            "WHEN NOT MATCHED THEN INSERT ROW",
            gcp_conn_id="analytics", impersonation_chain="robot@example.iam.gserviceaccount.com",
        ) >> bq.BigQueryGetDataOperator(
            task_id="look", dataset_id="mart", table_id="visits", use_legacy_sql=False, deferrable=True
        )
    """,
    "hooks": """
        @task
        def export(ds=None):
            hook = BigQueryHook(use_legacy_sql=False, location="US")
            sql = "UPDATE shop.totals SET total = -1 WHERE TRUE; SELECT COUNT(*) FROM shop.orders WHERE id > %(id)s"
            assert hook.get_first(sql, {"id": 1}) == [2]
            hook.get_df("SELECT id FROM shop.orders").to_parquet(f"gs://exports/{ds}.parquet")
        export()
    """,
    "invalid": 'query("SELECT SUM(amont) FROM shop.orders")',
    "hides_the_error": """
        @task
        def measure():
            from google.cloud import bigquery
            try:
                bigquery.Client.from_service_account_json("/keys/robot.json").query("SELECT ST_X(NULL)").result()
            except Exception:
                pass
        measure()
    """,
}
SETTINGS = """
    bigquery = { seed = "seed.sql", project = "example-project" }
    data = [
        { dag = "hooks", table = "totals", database = "example-project", between.total = { min = 0 } },
        { files = "gs://exports/*.parquet", between.id = { max = 1 } },
    ]
"""


@pytest.fixture(scope="module")
def results(tmp_path_factory, seed):
    root = tmp_path_factory.mktemp("operators")
    for folder in ("dags", "flawed"):
        shutil.copytree(Path(__file__).parents[3] / "sample_dags/warehouse" / folder, root / "dags", dirs_exist_ok=True)
    files = {f"dags/{name}.py": dag_file(name, body, TOP, "max_active_runs=1") for name, body in DAGS.items()}
    files |= {"seed.sql": seed, "dagqa.toml": SETTINGS, "ddl/visits.sql": "CREATE TABLE mart.visits (id INT64)"}
    return check(root, files, select=("run", "rerun", "data"))


@pytest.mark.parametrize("dag_id", ["staged", "hooks", "daily_rides"])
def test_a_sound_pipeline_is_verified(results, dag_id):
    assert (outcome(results, dag_id).rerun, outcome(results, dag_id).reason) == ("idempotent", None)
    assert [finding for finding in found(results, dag_id) if finding.check != "data"] == []


def test_tables_and_objects_are_held_to_their_contracts(results):
    assert {data.path: data.violations for data in results.data} == {
        "gs://exports/2025-03-02.parquet": {"id": 2},
        "table shop.totals of example-project": {"total": 1},
    }
    calls = [finding.code.strip().partition("(")[0] for finding in found(results, "hooks")]
    assert sorted(calls) == ["assert hook.get_first", "hook.get_df"]


def test_the_flawed_sample_gives_the_finding_that_the_readme_shows(results):
    [finding] = found(results, "rides_twice")
    readme = (Path(__file__).parents[3] / "README.md").read_text()
    assert [line for line in (finding.message, *finding.detail) if line not in readme] == []
    assert (finding.rule, finding.line) == ("rerun-changes-output", 16)


def test_invalid_sql_is_the_dags_fault(results):
    [finding] = found(results, "invalid")
    assert (finding.rule, "Unrecognized name: amont" in finding.message) == ("task-fails", True)


def test_what_the_stand_in_cannot_run_is_not_verified(results):
    assert (found(results, "hides_the_error"), outcome(results, "hides_the_error").rerun) == ([], "not-verified")
    assert "the function ST_X" in outcome(results, "hides_the_error").reason
