"""Tasks, or runs, that may overlap in production, and were seen to use the same file or table."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from itertools import combinations, islice
from typing import Any, NamedTuple

from dagqa.checks.shared.places import in_task
from dagqa.checks.shared.tasks import TaskOrder, is_a, value_of
from dagqa.facts import Facts
from dagqa.facts.parsing import DagFacts
from dagqa.facts.runs import Access, Item, Proof, TaskEvidence
from dagqa.findings import Fault, Trace
from dagqa.rules import rule

_MOST_USERS = 200
"""Of one item. They are compared in pairs."""


class _Use(NamedTuple):
    task: TaskEvidence
    access: Access


class _Run:
    """A DAG's first run, with the order that its graph allows."""

    def __init__(self, facts: Facts, dag: DagFacts, proof: Proof) -> None:
        self.facts, self.dag, self.proof = facts, dag, proof
        self.tasks = proof.evidence.first.tasks if proof.evidence.first else []
        self.order = TaskOrder(dag)
        self._by_id = {task.task_id: task for task in dag.tasks}
        self._left_out = [each.item for each in proof.evidence.exclusions if each.reason != "scratch"]

    def by_item(self, accesses: Callable[[TaskEvidence], Iterable[Access]]) -> dict[Item, list[_Use]]:
        uses = defaultdict(list)
        for task in self.tasks:
            for access in accesses(task):
                if not any(item.is_in(access.item) for item in self._left_out):
                    uses[access.item].append(_Use(task, access))
        return {item: own[:_MOST_USERS] for item, own in uses.items()}

    def unordered(self, one: TaskEvidence, other: TaskEvidence) -> bool:
        if one.task_id == other.task_id:
            return one is not other
        return not self.order.is_before(one.task_id, other.task_id) and not self.order.is_before(
            other.task_id, one.task_id
        )

    def take_turns(self, one: TaskEvidence, other: TaskEvidence) -> bool:
        """Tell whether a limit or a pool of their own keeps two tasks from running at once."""
        pool = self.setting(one.task_id, "pool")
        limits = [value_of(self.dag.arguments, name) for name in ("max_active_tasks", "concurrency")]
        if one.task_id == other.task_id:
            limits += [self.setting(one.task_id, f"max_active_tis_per_{scope}") for scope in ("dag", "dagrun")]
        return 1 in limits or (pool not in (None, "default_pool") and pool == self.setting(other.task_id, "pool"))

    def waits(self, task_id: str) -> bool:
        """Tell whether it is a sensor, or follows one."""
        ids = {task_id} | self.order.before(task_id)
        return any(is_a(self._by_id[each], "BaseSensorOperator") for each in ids & self._by_id.keys())

    def setting(self, task_id: str, name: str) -> Any:
        own = self._by_id[task_id].arguments if task_id in self._by_id else {}
        return value_of(own if name in own else self.dag.default_args, name)

    def fault(self, task_id: str, trace: Trace, other: str, message: str, fix: str) -> Fault:
        at = in_task(self.facts, self.proof, task_id, trace)
        return Fault(at, message, fix, dag_id=self.dag.dag_id, task_id=task_id, tasks=(other,))


def _runs(facts: Facts) -> Iterator[_Run]:
    dags = {(dag.path, dag.dag_id): dag for dag in facts.dags} if facts.proofs else {}
    return (_Run(facts, dags[key], proof) for proof in facts.proofs if (key := (proof.path, proof.dag_id)) in dags)


def _one_each(faults: Iterable[Fault]) -> Iterator[Fault]:
    """A task that reads a hundred files too early has one fault."""
    return iter({(fault.dag_id, fault.task_id): fault for fault in reversed(list(faults))}.values())


def _of_files_and_tables(task: TaskEvidence, accesses: Iterable[Access]) -> Iterator[Access]:
    """Leave out a database as a whole, where its tables are known."""
    databases = {access.item.whole for access in task.accesses if access.item.table} | {
        each.item for each in task.locks
    }
    kinds = ("file", "object")
    return (each for each in accesses if each.item.table or (each.item.kind in kinds and each.item not in databases))


@rule("run")
def reads_without_waiting(facts: Facts) -> Iterator[Fault]:
    """A task reads what another task writes or removes, and neither waits for the other.

    Airflow starts tasks that have no path between them in any order, or at once. The reader then finds nothing, half a
    file, or the data of an earlier run.

    Bad:

    ```python
    from datetime import datetime
    from pathlib import Path

    from airflow.sdk import dag, task


    @dag(schedule="@daily", start_date=datetime(2025, 1, 1), catchup=False)
    def orders():
        @task
        def download(ds=None):
            Path(f"raw_{ds}.txt").write_text("one order")

        @task
        def publish(ds=None):
            Path(f"orders_{ds}.txt").write_text(Path(f"raw_{ds}.txt").read_text())

        download()
        publish()


    orders()
    ```

    Good:

    ```python
    from datetime import datetime
    from pathlib import Path

    from airflow.sdk import dag, task


    @dag(schedule="@daily", start_date=datetime(2025, 1, 1), catchup=False)
    def orders():
        @task
        def download(ds=None):
            Path(f"raw_{ds}.txt").write_text("one order")

        @task
        def publish(ds=None):
            Path(f"orders_{ds}.txt").write_text(Path(f"raw_{ds}.txt").read_text())

        download() >> publish()


    orders()
    ```
    """
    return _one_each(fault for run in _runs(facts) for fault in _early_reads(run))


def _early_reads(run: _Run) -> Iterator[Fault]:
    writes = run.by_item(lambda task: (each for each in _of_files_and_tables(task, task.writes) if each.rows != 0))
    reads = run.by_item(
        lambda task: (each for each in _of_files_and_tables(task, task.accesses) if each.kind == "read")
    )
    for item in sorted(reads.keys() & writes.keys()):
        for reader, read in (use for use in reads[item] if not run.waits(use.task.task_id)):
            # Chains that each fill their own part of one table read only that part.
            own = {reader.task_id} | run.order.before(reader.task_id)
            is_fed = any(use.task.task_id in own for use in writes[item])
            rivals = (use for use in writes[item] if run.unordered(reader, use.task))
            for rival, write in rivals:
                if write.kind == "remove" and not item.table and reader.task_id != rival.task_id:
                    message = f"{reader.task_id} reads {item}, which {rival.task_id} may have removed by then."
                    fix = f"put {reader.task_id} upstream of {rival.task_id}."
                elif write.kind != "remove" and not is_fed:
                    message = f"{reader.task_id} reads {item}, which {rival.task_id} writes, and does not wait for it."
                    fix = f"put {rival.task_id} upstream of {reader.task_id}."
                else:
                    continue
                yield run.fault(reader.task_id, read.trace, rival.task_id, message, fix)


@rule("run")
def parallel_writers(facts: Facts) -> Iterator[Fault]:
    """Tasks that may run at once write the same file, open the same DuckDB file, or fill a table that one empties.

    Which content survives depends on the order in which they happen to run. DuckDB lets one process in at a time, so
    the second task fails. SQLite waits for its lock, and is not reported.

    Bad:

    ```python
    from datetime import datetime
    from pathlib import Path

    from airflow.sdk import dag, task


    @dag(schedule="@daily", start_date=datetime(2025, 1, 1), catchup=False)
    def orders():
        @task
        def export(shop, ds=None):
            Path(f"orders_{ds}.txt").write_text(shop)

        export.expand(shop=["north", "south"])


    orders()
    ```

    Good:

    ```python
    from datetime import datetime
    from pathlib import Path

    from airflow.sdk import dag, task


    @dag(schedule="@daily", start_date=datetime(2025, 1, 1), catchup=False)
    def orders():
        @task
        def export(shop, ds=None):
            Path(f"orders_{shop}_{ds}.txt").write_text(shop)

        export.expand(shop=["north", "south"])


    orders()
    ```
    """
    return _one_each(fault for run in _runs(facts) for fault in _clashes(run))


def _clashes(run: _Run) -> Iterator[Fault]:
    locks = run.by_item(lambda task: task.locks)
    for item, uses in locks.items():
        pairs = (pair for pair in _overlapping(run, uses) if not run.take_turns(pair[0].task, pair[1].task))
        for one, other in islice((pair for pair in pairs if any(use.access.kind != "read" for use in pair)), 1):
            message = f"{one.task} and {other.task} may open {item} at once, and DuckDB lets only one process in."
            fix = "put one upstream of the other, or both in a pool with one slot. Readers can use read_only=True."
            yield run.fault(other.task.task_id, other.access.trace, one.task.task_id, message, fix)
    for item, uses in run.by_item(lambda task: _of_files_and_tables(task, task.writes)).items():
        for one, other in islice((pair for pair in _overlapping(run, uses) if _clash(run, *pair)), 1):
            verb = "empties" if item.table else "replaces"
            replacing = one.task if one.access.kind == "replace" else other.task
            how = f", and {replacing} {verb} it" if "replace" in (one.access.kind, other.access.kind) else ""
            message = f"{one.task} and {other.task} both write {item}{how}. Neither waits for the other."
            fix = f"give each task a {'table' if item.table else 'file'} of its own, and join them downstream."
            yield run.fault(other.task.task_id, other.access.trace, one.task.task_id, message, fix)


def _overlapping(run: _Run, uses: list[_Use]) -> Iterator[tuple[_Use, _Use]]:
    return ((one, other) for one, other in combinations(uses, 2) if run.unordered(one.task, other.task))


def _clash(run: _Run, one: _Use, other: _Use) -> bool:
    kinds = {one.access.kind, other.access.kind}
    if one.access.rows == other.access.rows == 0 or kinds == {"remove"}:  # A marker, or a table that both set up.
        return False
    if one.access.item.table or kinds == {"append"}:  # Rows and lines may be added side by side.
        return "replace" in kinds
    return kinds != {"update"} or not run.take_turns(one.task, other.task)


@rule("run", "warning")
def runs_share_scratch(facts: Facts) -> Iterator[Fault]:
    """Every run stages its data under the same name, and runs may overlap.

    In a backfill, or when one run is late, the second run replaces the staging table or file before the first has used
    it. The first then publishes the other's data, and nothing fails.

    Bad:

    ```python
    from datetime import datetime
    from pathlib import Path

    from airflow.sdk import dag, task


    @dag(schedule="@daily", start_date=datetime(2025, 1, 1), catchup=False)
    def orders():
        @task
        def download(ds=None):
            Path("raw.txt").write_text(f"the orders of {ds}")

        @task
        def publish(ds=None):
            Path(f"orders_{ds}.txt").write_text(Path("raw.txt").read_text())

        download() >> publish()


    orders()
    ```

    Good:

    ```python
    from datetime import datetime
    from pathlib import Path

    from airflow.sdk import dag, task


    @dag(schedule="@daily", start_date=datetime(2025, 1, 1), catchup=False, max_active_runs=1)
    def orders():
        @task
        def download(ds=None):
            Path("raw.txt").write_text(f"the orders of {ds}")

        @task
        def publish(ds=None):
            Path(f"orders_{ds}.txt").write_text(Path("raw.txt").read_text())

        download() >> publish()


    orders()
    ```
    """
    return _one_each(fault for run in _runs(facts) for fault in _shared(run))


def _shared(run: _Run) -> Iterator[Fault]:
    default = run.facts.project.deployment_of(run.dag.path).env.get("AIRFLOW__CORE__MAX_ACTIVE_RUNS_PER_DAG")
    if str(value_of(run.dag.arguments, "max_active_runs") or default) == "1":
        return
    for shared in run.proof.evidence.shared_scratch[:1]:
        within_task = shared.writer == shared.reader and run.setting(shared.writer, "max_active_tis_per_dag") == 1
        if not (within_task or run.setting(shared.writer, "wait_for_downstream")):
            message = f"Every run stages its data in {shared.item}. Runs that overlap, as in a backfill, mix it up."
            fix = "set max_active_runs=1 on the DAG, or put the run's date in the name."
            yield run.fault(shared.writer, shared.trace, shared.reader, message, fix)
