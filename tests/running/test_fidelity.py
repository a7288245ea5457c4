"""Task states and XComs equal those of `dag.test()`. DAGQA_THOROUGH=1 compares many more DAGs."""

import itertools
import os
import shutil
from contextlib import closing
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from unittest.mock import ANY

import pytest
from hypothesis import HealthCheck, Phase, assume, given, settings

from dagqa.discovery import discover
from dagqa.pool import JobRequest, Lost, Pool
from dagqa.pool.loading import observe
from dagqa.pool.proving import prepare_to_run
from dagqa.worker.host.version import VERSION
from dagqa.worker.job import Call, Step
from tests.running.graphs import NEWER_RULES, RULES, graphs
from tests.support.projects import call_named

pytestmark = pytest.mark.airflow

THOROUGH = bool(os.environ.get("DAGQA_THOROUGH"))
GRAPHS = 300 if THOROUGH else 12
USUAL_EXAMPLES = {
    "example_branch_labels",
    "example_dynamic_task_mapping",
    "example_nested_branch_dag",
    "example_setup_teardown_taskflow",
    "example_short_circuit_decorator",
    "example_skip_dag",
    "example_xcom_args",
    "tutorial_taskflow_api",
}
NOT_COMPARABLE = {
    "example_task_state_store_async": "it fails under dag.test()",
    "example_trigger_controller_dag": "the DAG that it triggers is not in the oracle's database",
}
STRICT = """
import time
from datetime import datetime, timedelta

try:
    from airflow.sdk import DAG, Variable, task
except ImportError:
    from airflow import DAG
    from airflow.decorators import task
    from airflow.models import Variable

SDK = DAG.__module__.startswith("airflow.sdk")
with DAG("strict", schedule="@daily", start_date=datetime(2025, 1, 1), catchup=False):
    again = {"retries": 1, "retry_delay": timedelta(0)}

    @task
    def dates(dag_run=None, logical_date=None):
        return [type(date).__name__ for date in (dag_run.logical_date, dag_run.data_interval_end, logical_date)]

    @task(execution_timeout=timedelta(seconds=0.5))
    def sleeps():
        try:
            time.sleep(5)
        except BaseException as timeout:  # It would end `dag.test()` on Airflow 2.
            raise RuntimeError from timeout

    @task(**again)
    def changes_conf(dag_run=None, ti=None):
        seen = dict(dag_run.conf)
        dag_run.conf["try"] = ti.try_number
        assert ti.try_number > 1
        return seen if SDK else None  # On Airflow 2 `dag.test()` keeps one row for all tries.

    @task(**again)
    def keeps_state(ti=None, task_state_store=None):
        if task_state_store:
            seen = task_state_store.get("try")
            task_state_store.set("try", ti.try_number)
            assert ti.try_number > 1
            return seen

    dates(), sleeps(), changes_conf(), keeps_state()
    task(task_id="nan")(lambda: float("nan") if SDK else 0)()
    task(task_id="number")(lambda: Variable.set("strict", 42))()
    task(task_id="each")(lambda n: n).expand(n=task(task_id="many")(lambda: [0] * 1025)())
"""
numbers = itertools.count()


@pytest.fixture(scope="module")
def pool(tmp_path_factory):
    root = tmp_path_factory.mktemp("fidelity")
    shutil.copytree(Path(find_spec("airflow").origin).with_name("example_dags"), root / "dags" / "core")
    if VERSION >= (3,):
        standard = Path(find_spec("airflow").origin).parent / "providers" / "standard" / "example_dags"
        shutil.copytree(standard, root / "dags" / "standard", dirs_exist_ok=True)
        shutil.rmtree(root / "dags" / "core" / "standard", ignore_errors=True)
    (root / "dags" / "strict.py").write_text(STRICT)
    for number in range(GRAPHS * 5):
        (root / "dags" / f"graph_{number}.py").write_text("# airflow dag")
    with closing(Pool(discover(root))) as pool:
        prepare_to_run(pool)
        yield pool


@pytest.fixture(scope="module")
def oracle(pool):
    """A pool of its own keeps one worker warm: the first `dag.test()` of a process takes seconds."""
    with closing(Pool(pool.project)) as oracle:
        oracle.interpreter.call(call_named, "airflow.utils.db:initdb")
        yield oracle


def outcome(pool, runner, path, dag_id):
    call = Call(partial(call_named, f"tests.running.oracle:{runner}"), (path, dag_id))
    result = pool.run(JobRequest(call, pool.project.deployment_of(path), Step(runner, 180)))
    assert not isinstance(result, Lost), result
    return result


def test_generated_graphs(pool, oracle):
    @settings(
        max_examples=GRAPHS,
        derandomize=True,
        deadline=None,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    @given(graphs(RULES + (NEWER_RULES if VERSION >= (3, 1) else [])))
    def agrees(source):
        name = f"graph_{next(numbers)}"
        path = f"dags/{name}.py"
        (pool.project.root / path).write_text(f"DAG_ID = {name!r}\n{source}")
        assume(not next(observe(pool, [path], lambda: None)).failures)
        states, xcoms = outcome(oracle, "by_airflow", path, name)
        # Airflow can end a run before instances that it has just expanded have started. dagqa runs them.
        assume(None not in states.values())
        assert outcome(pool, "by_dagqa", path, name) == (states, xcoms, set())

    agrees()


def test_the_runner_is_as_strict_as_airflow(pool, oracle):
    states, xcoms = outcome(oracle, "by_airflow", "dags/strict.py", "strict")
    assert outcome(pool, "by_dagqa", "dags/strict.py", "strict") == (states, xcoms, set())
    assert (states["sleeps", -1], states["many", -1], xcoms["dates", -1, "return_value"][0]) == (
        "failed",
        "failed",
        "datetime",
    )


def test_example_dags(pool, oracle):
    paths = [path for path in pool.project.files if path.startswith(("dags/core", "dags/standard"))]
    dags = [dag for file in observe(pool, paths, lambda: None) for dag in file.dags]
    compared, different = [], {}
    for dag in dags if THOROUGH else [dag for dag in dags if dag.dag_id in USUAL_EXAMPLES]:
        if dag.dag_id in NOT_COMPARABLE:
            continue
        if ours := outcome(pool, "by_dagqa", dag.path, dag.dag_id):
            compared.append(dag.dag_id)
            states, xcoms, varying = ours
            try:
                their_states, their_xcoms = outcome(oracle, "by_airflow", dag.path, dag.dag_id)
            except AssertionError as error:
                different[dag.dag_id] = str(error).splitlines()[-1]
                continue
            for mine, theirs in ((states, their_states), (xcoms | dict.fromkeys(varying, ANY), their_xcoms)):
                for key in mine.keys() | theirs.keys():
                    if (pair := (mine.get(key, "absent"), theirs.get(key, "absent")))[0] != pair[1]:
                        different[dag.dag_id, key] = pair
    print(f"Compared {len(compared)} of {len(dags)} DAGs.", *different.items(), sep="\n")
    assert not different
    assert set(compared) >= USUAL_EXAMPLES
