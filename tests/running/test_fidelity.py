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
from dagqa.errors import InternalError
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
numbers = itertools.count()


@pytest.fixture(scope="module")
def pool(tmp_path_factory):
    root = tmp_path_factory.mktemp("fidelity")
    shutil.copytree(Path(find_spec("airflow").origin).with_name("example_dags"), root / "dags" / "core")
    if VERSION >= (3,):
        standard = Path(find_spec("airflow").origin).parent / "providers" / "standard" / "example_dags"
        shutil.copytree(standard, root / "dags" / "standard", dirs_exist_ok=True)
        shutil.rmtree(root / "dags" / "core" / "standard", ignore_errors=True)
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


def test_example_dags(pool, oracle):
    paths = [path for path in pool.project.files if "graph_" not in path]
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
            except (InternalError, AssertionError) as error:
                different[dag.dag_id] = str(error).splitlines()[-1]
                continue
            for mine, theirs in ((states, their_states), (xcoms | dict.fromkeys(varying, ANY), their_xcoms)):
                for key in mine.keys() | theirs.keys():
                    if (pair := (mine.get(key, "absent"), theirs.get(key, "absent")))[0] != pair[1]:
                        different[dag.dag_id, key] = pair
    print(f"Compared {len(compared)} of {len(dags)} DAGs.", *different.items(), sep="\n")
    assert not different
    assert set(compared) >= USUAL_EXAMPLES
