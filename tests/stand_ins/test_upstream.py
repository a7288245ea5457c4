"""DAGs that start from what another DAG's run left."""

import json
import shutil
from pathlib import Path

import pytest

from dagqa.worker.host.version import AIRFLOW_3
from tests.support.projects import check, run_module, write_project
from tests.support.services import HEADER, needs_postgres, outcome

pytestmark = pytest.mark.airflow

TOP = f"""{HEADER}
import json
from datetime import timedelta
try:
    from airflow.providers.standard.operators.trigger_dagrun import TriggerDagRunOperator
    from airflow.providers.standard.sensors.external_task import ExternalTaskSensor
    from airflow.sdk import Asset
except ImportError:
    from airflow.datasets import Dataset as Asset
    from airflow.operators.trigger_dagrun import TriggerDagRunOperator
    from airflow.sensors.external_task import ExternalTaskSensor

ROWS = Asset("file:///lake/rows")
def daily(dag_id, schedule="@daily"):
    return DAG(dag_id, schedule=schedule, start_date=datetime(2025, 3, 1), catchup=False)
def copy(source, target, mode="w"):
    text = Path(source).read_text()
    with open(target, mode) as file:
        file.write(text)
"""
DAGS = {
    "extract": """
with daily("extract"):
    @task(outlets=[ROWS])
    def save(ds=None, outlet_events=None):
        Path(f"rows_{ds}.json").write_text(json.dumps([{"day": ds}]))
        Path(f"handover_{ds}.txt").write_text(ds)
        outlet_events[ROWS].extra = {"day": ds}
        return f"rows_{ds}.json"
    @task
    def tidy(ds=None):
        Path(f"handover_{ds}.txt").unlink(missing_ok=True)
    def start(dag_id):
        return TriggerDagRunOperator(
            task_id=dag_id, trigger_dag_id=dag_id, conf={"day": "{{ ds }}"}, wait_for_completion=True
        )
    save() >> start("load") >> start("after_load") >> tidy()
""",
    "triggered": """
with DAG("load", schedule=None):
    @task
    def load(dag_run=None):
        day = dag_run.conf["day"]
        copy(f"handover_{day}.txt", f"loaded_{day}.txt")
    load()

with DAG("after_load", schedule=None):
    @task
    def total(dag_run=None):
        copy(f"loaded_{dag_run.conf['day']}.txt", "totals.txt", "a")
    total()
""",
    "by_asset": """
with daily("by_asset", [ROWS]):
    @task
    def publish(**context):
        [[event]] = (context.get("triggering_asset_events") or context.get("triggering_dataset_events")).values()
        copy(f"rows_{event.extra['day']}.json", f"published_{event.source_dag_run.logical_date:%F}.txt")
    publish()
""",
    "waiting": """
for dag_id, hours in (("waits", 6), ("waits_in_vain", 5)):
    with daily(dag_id, "0 6 * * *"):
        @task
        def report(ds=None, ti=None):
            name = ti.xcom_pull(dag_id="extract", task_ids="save", include_prior_dates=True)
            copy(name[0] if isinstance(name, list) else name, f"report_{ds}.txt")
        report() << ExternalTaskSensor(task_id="w", external_dag_id="extract", execution_delta=timedelta(hours=hours))
""",
    "broken": """
with daily("lacks_input"):
    read = task(lambda: copy("absent.txt", "a.txt"), task_id="read")()
    read >> TriggerDagRunOperator(task_id="go", trigger_dag_id="starved")

with DAG("starved", schedule=None):
    task(lambda dag_run=None: copy(dag_run.conf["file"], "b.txt"), task_id="read")()
""",
}
OWN_RUNS = """
with daily("own_runs"):
    @task
    def ask(ti=None, run_id=None, ds=None):
        assert ti.get_dr_count(dag_id="own_runs", states=["running"]) == 1
        assert ti.get_ti_count(dag_id="own_runs", run_ids=[run_id], states=["success"]) == 1
        assert ti.get_task_states(dag_id="own_runs", run_ids=[run_id])[run_id] == {"first": "success", "ask": "running"}
        assert ti.get_dagrun_state("own_runs", run_id) == "running"
        Path(f"asked_{ds}.txt").write_text("yes")
    task(lambda: None, task_id="first")() >> ask()
"""
FILES = {f"dags/{name}.py": TOP + body for name, body in (DAGS | ({"own": OWN_RUNS} if AIRFLOW_3 else {})).items()}


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    return check(tmp_path_factory.mktemp("upstream"), FILES, select=("rerun", "run"))


@pytest.mark.parametrize("dag_id", ["load", "by_asset", "waits", *["own_runs"] * AIRFLOW_3])
def test_it_is_verified_on_what_was_left_for_it(results, dag_id):
    assert (outcome(results, dag_id).rerun, outcome(results, dag_id).reason) == ("idempotent", None)


def test_only_the_dag_with_the_fault_is_blamed(results):
    assert [(finding.dag_id, finding.rule) for finding in results.findings] == [("after_load", "rerun-changes-output")]


@pytest.mark.parametrize(
    ("dag_id", "why"),
    [
        ("waits_in_vain", "for 2025-03-02 01:00, which its schedule does not have"),
        ("starved", "lacks_input, which feeds"),
    ],
)
def test_an_upstream_that_gives_nothing_is_named(results, dag_id, why):
    assert outcome(results, dag_id).rerun == "not-verified"
    assert why in outcome(results, dag_id).reason


USERS_TESTS = """
def test_the_check_sees_what_was_extracted_and_loaded(run_dag):
    run = run_dag("check_orders", upstream=True)
    assert run.json("data/check_2025-03-02.json") == {"announced": 2, "found": 2}


def test_the_check_takes_its_day_from_the_event(run_dag):
    run = run_dag("check_orders", upstream=True, asset_events={"orders": {"day": "2025-02-01", "rows": 5}})
    assert run.json("data/check_2025-02-01.json") == {"announced": 5, "found": 0}
"""


@needs_postgres
@pytest.mark.skipif(not AIRFLOW_3, reason="the sample is written for Airflow 3")
def test_the_chained_sample_its_twin_and_its_tests(tmp_path):
    root = shutil.copytree(Path(__file__).parents[2] / "sample_dags/chain", tmp_path / "chain")
    write_project(root, {"tests/test_chain.py": USERS_TESTS})
    done = run_module(root, "pytest", "--dagqa", "--dagqa-report=report.json", "dags", "tests", "-rp")
    report = json.loads((root / "report.json").read_text())
    assert {dag["dag_id"]: dag["reason"] or dag["rerun"] for dag in report["dags"]} == {
        **dict.fromkeys(("extract_orders", "load_orders", "check_orders"), "idempotent"),
        "load_orders_twice": "not-idempotent",
    }
    assert [(finding["path"], finding["line"]) for finding in report["findings"]] == [("dags/load_orders_twice.py", 18)]
    assert done.stdout.count("PASSED tests/test_chain.py") == 2, done.stdout
