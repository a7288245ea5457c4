"""Reports tasks that cannot get a pool's slots, or a file's lock."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import combinations

from dagqa.checks.shared.airflow import number_setting
from dagqa.checks.shared.places import at_setting
from dagqa.checks.shared.tasks import tasks_of, value_of
from dagqa.checks.wiring.paths import Graph, graphs
from dagqa.facts import Facts
from dagqa.facts.source import Lock
from dagqa.findings import Fault
from dagqa.phrases import listed, nearest
from dagqa.rules import rule

_DEFAULT_POOL = "default_pool"


@rule("wiring", "warning")
def unknown_pool(facts: Facts) -> Iterator[Fault]:
    """A task names a pool that is not among those that the project lists.

    The DAG loads, and the task stays scheduled for ever with no error. Pools are read from Astro's
    `airflow_settings.yaml`, an exported `pools.json`, and `airflow pools set` in the Compose file. A project that
    lists none is left alone.

    Bad:
    ```python
    from airflow.providers.standard.operators.bash import BashOperator
    from airflow.sdk import DAG

    with DAG("orders"):
        BashOperator(task_id="load", bash_command="true", pool="warehous")
    ```
    ```json
    # pools.json
    {"warehouse": {"slots": 4, "description": ""}}
    ```

    Good:
    ```python
    from airflow.providers.standard.operators.bash import BashOperator
    from airflow.sdk import DAG

    with DAG("orders"):
        BashOperator(task_id="load", bash_command="true", pool="warehouse")
    ```
    ```json
    # pools.json
    {"warehouse": {"slots": 4, "description": ""}}
    ```
    """
    for dag, task in tasks_of(facts):
        deployment, pool = facts.project.deployment_of(dag.path), task.applied.get("pool")
        pools = sorted(deployment.pools.keys() - {_DEFAULT_POOL})
        if not pools or not isinstance(pool, str) or (deployment.policies and not task.observed):
            continue
        if pool not in (*pools, _DEFAULT_POOL, ""):
            guess = nearest(pool, pools)
            fix = f"use {guess}, or add {pool} to them." if guess else f"add it, or use one of {listed(pools)}."
            message = f"The project's pools do not include {pool}, and a task in a missing pool is never started."
            yield Fault(at_setting(facts, dag, task, "pool"), message, fix, dag_id=dag.dag_id, task_id=task.task_id)


@rule("wiring", "warning")
def pool_too_small(facts: Facts) -> Iterator[Fault]:
    """A task needs more slots than its pool has in all.

    The scheduler waits for slots that never come free, so the task is never started. A pool that the project lists
    with no slots is taken to be closed on purpose.

    Bad:
    ```python
    from airflow.providers.standard.operators.bash import BashOperator
    from airflow.sdk import DAG

    with DAG("orders"):
        BashOperator(task_id="load", bash_command="true", pool="warehouse", pool_slots=8)
    ```
    ```json
    # pools.json
    {"warehouse": {"slots": 4, "description": ""}}
    ```

    Good:
    ```python
    from airflow.providers.standard.operators.bash import BashOperator
    from airflow.sdk import DAG

    with DAG("orders"):
        BashOperator(task_id="load", bash_command="true", pool="warehouse", pool_slots=4)
    ```
    ```json
    # pools.json
    {"warehouse": {"slots": 4, "description": ""}}
    ```
    """
    for dag, task in tasks_of(facts):
        pool, needed = task.applied.get("pool"), task.applied.get("pool_slots")
        slots = facts.project.deployment_of(dag.path).pools.get(str(pool))
        if slots and isinstance(needed, int) and 0 < slots < needed:
            message = f"The task needs {needed} slots of {pool}, which has {slots}, so it is never started."
            at = at_setting(facts, dag, task, "pool_slots")
            yield Fault(at, message, "ask for fewer, or enlarge the pool.", dag_id=dag.dag_id, task_id=task.task_id)


@rule("wiring", "warning", unless=("parallel-writers",))
def parallel_tasks_lock_file(facts: Facts) -> Iterator[Fault]:
    """Tasks that can run at the same time open one DuckDB file, and one of them for writing.

    DuckDB lets no other process open a file while one has it open for writing, so whichever task comes second fails.
    Running the tasks one by one, as `dag.test()` does, hides this. The source shows it, so this covers `dagqa lint`
    and DAGs that cannot be run; a run reports it as `parallel-writers`.

    Bad:
    ```python
    from airflow.sdk import DAG, task

    with DAG("orders"):

        @task
        def build(table):
            import duckdb

            duckdb.connect("shop.duckdb").execute(f"CREATE OR REPLACE TABLE {table} AS SELECT 1 AS id")

        build("orders"), build("customers")
    ```

    Good:
    ```python
    from airflow.sdk import DAG, task

    with DAG("orders"):

        @task
        def build(table):
            import duckdb

            duckdb.connect("shop.duckdb").execute(f"CREATE OR REPLACE TABLE {table} AS SELECT 1 AS id")

        build("orders") >> build("customers")
    ```
    """
    for graph in graphs(facts):
        holders: defaultdict[str, dict[str, Lock]] = defaultdict(dict)
        for task_id, source in graph.sources.items():
            for lock in sorted(source.locks, key=lambda lock: lock.exclusive):
                holders[lock.path][task_id] = lock
        for path, locks in holders.items() if not _runs_one_task(facts, graph) else ():
            pairs = [*combinations(locks, 2), *((each, each) for each in locks)]
            writing = (pair for pair in pairs if any(locks[each].exclusive for each in pair))
            if pair := next((pair for pair in writing if _may_overlap(facts, graph, *pair)), None):
                who = listed(pair) if pair[0] != pair[1] else f"The mapped instances of {pair[0]}"
                message = f"{who} can run at the same time, and DuckDB lets only one of them open {path}."
                fix = "run them one after the other, or put them in a pool with one slot."
                yield Fault(locks[pair[1]].trace, message, fix, dag_id=graph.dag.dag_id, task_id=pair[1], tasks=pair)


def _runs_one_task(facts: Facts, graph: Graph) -> bool:
    limits = [value_of(graph.dag.arguments, name) for name in ("max_active_tasks", "concurrency")]
    return 1 in (*limits, number_setting(facts, graph.dag.path, "CORE__MAX_ACTIVE_TASKS_PER_DAG", 0))


def _may_overlap(facts: Facts, graph: Graph, first: str, second: str) -> bool:
    one, other = graph.tasks[first].applied, graph.tasks[second].applied
    if "pool" not in one or "pool" not in other:
        return False
    if one["pool"] == other["pool"] != _DEFAULT_POOL:
        slots = facts.project.deployment_of(graph.dag.path).pools.get(one["pool"]) or 1
        if slots < sum(each.get("pool_slots") or slots for each in (one, other)):
            return False
    if first == second:
        limits = (
            one.get("max_active_tis_per_dag", 1),
            value_of(graph.tasks[first].arguments, "max_active_tis_per_dagrun"),
        )
        return graph.tasks[first].mapped and 1 not in limits
    excluded = (
        all(first in choice.skipped or second in choice.skipped for choice in branch.choices)
        for branch in graph.branches
    )
    handles_failure = {graph.rule_of(first), graph.rule_of(second)} & {"one_failed", "all_failed"}
    return not (second in graph.after(first) or first in graph.after(second) or handles_failure or any(excluded))
