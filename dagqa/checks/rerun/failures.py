"""A task failed in a scenario, though the first run had passed."""

from collections.abc import Callable, Iterator

from dagqa.checks.rerun.explaining import faults
from dagqa.checks.shared.places import in_task
from dagqa.facts import Facts
from dagqa.facts.runs import Divergence
from dagqa.findings import Fault
from dagqa.rules import rule

_WHEN = {
    "rerun": "Running {run} again",
    "later": "Running {run} again {later_by} later",
    "retry": "After a kill {killed}, trying {run} again",
    "backfill": "After the run for {neighbour}, running {run} again",
}


@rule("rerun")
def rerun_fails(facts: Facts) -> Iterator[Fault]:
    """A task that passed the first time fails when it is run again.

    It trips over its own earlier work: a folder, a table or a key that now exists, or input that it moved away. The
    run cannot then be mended by clearing it.

    Bad:

    ```python
    from datetime import datetime
    from pathlib import Path

    from airflow.sdk import dag, task


    @dag(schedule="@daily", start_date=datetime(2025, 1, 1), catchup=False)
    def orders():
        @task
        def write(ds=None):
            Path("exports", ds).mkdir(parents=True)

        write()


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
        def write(ds=None):
            Path("exports", ds).mkdir(parents=True, exist_ok=True)

        write()


    orders()
    ```
    """
    return (
        fault
        for scenario, when in _WHEN.items()
        for fault in faults(facts, _failed_in(scenario), when + " failed: {error}")
    )


@rule("rerun")
def explored_run_fails(facts: Facts) -> Iterator[Fault]:
    """A run fails on a date or with Params that its DAG allows.

    Found only with `--explore`. Date arithmetic that works on most days fails on the 31st or the 29th of February,
    and then does so in production on exactly that day.

    Bad:

    ```python
    from datetime import datetime
    from pathlib import Path

    from airflow.sdk import dag, task


    @dag(schedule="@daily", start_date=datetime(2025, 1, 1), catchup=False)
    def orders():
        @task
        def write(logical_date=None):
            Path(f"since_{logical_date.date().replace(year=logical_date.year - 1)}.txt").touch()

        write()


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
        def write(logical_date=None):
            Path(f"since_{logical_date.subtract(years=1).date()}.txt").touch()

        write()


    orders()
    ```
    """
    return faults(facts, _failed_in("first"), "The run for {run} failed: {error}")


@rule("rerun")
def run_crashed(facts: Facts) -> Iterator[Fault]:
    """dagqa's own code failed while it ran a DAG, so nothing is known of its reruns.

    Tasks run in the process that watches them, and one that replaces part of the standard library can break it.
    Otherwise this is a fault of dagqa's, worth reporting with the lines shown.

    Bad:

    ```python
    import gc
    from datetime import datetime

    from airflow.sdk import dag, task


    @dag(schedule="@daily", start_date=datetime(2025, 1, 1), catchup=False)
    def orders():
        @task
        def write():
            gc.collect = None

        write()


    orders()
    ```

    Good:

    ```python
    import gc
    from datetime import datetime

    from airflow.sdk import dag, task


    @dag(schedule="@daily", start_date=datetime(2025, 1, 1), catchup=False)
    def orders():
        @task
        def write():
            gc.collect()

        write()


    orders()
    ```
    """
    for proof in facts.proofs:
        if proof.crash:
            *frames, error = proof.crash.splitlines()
            fix = "stub the task that causes it, or report this to dagqa."
            message = f"dagqa failed while running this DAG: {error}"
            yield Fault(
                in_task(facts, proof, None, ()), message, fix, detail=tuple(frames[1:][-12:]), dag_id=proof.dag_id
            )


def _failed_in(scenario: str) -> Callable[[Divergence], bool]:
    return lambda divergence: divergence.scenario == scenario and divergence.error is not None
