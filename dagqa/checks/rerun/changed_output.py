"""A scenario left another state behind."""

from collections.abc import Iterator

from dagqa.checks.rerun.explaining import changed_state_in, faults
from dagqa.facts import Facts
from dagqa.findings import Fault
from dagqa.rules import rule


@rule("rerun")
def rerun_changes_output(facts: Facts) -> Iterator[Fault]:
    """Clearing a run and running it again changes what it left.

    Reruns are how failures are mended in Airflow. A task that appends, counts up or draws random values then leaves
    duplicates or other data, and nothing fails to say so.

    Bad:

    ```python
    from datetime import datetime
    from pathlib import Path

    from airflow.sdk import dag, task


    @dag(schedule="@daily", start_date=datetime(2025, 1, 1), catchup=False)
    def orders():
        @task
        def write(ds=None):
            with Path(f"orders_{ds}.txt").open("a") as out:
                out.write("one order")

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
            with Path(f"orders_{ds}.txt").open("w") as out:
                out.write("one order")

        write()


    orders()
    ```
    """
    return faults(facts, changed_state_in("rerun"), "Running {run} again {change}.")


@rule("rerun")
def output_follows_wall_clock(facts: Facts) -> Iterator[Fault]:
    """The same run gives another result on another day.

    A run that is late, retried after midnight or backfilled must still work on its own date. Output that is named or
    selected by today's date lands in the wrong place.

    Bad:

    ```python
    from datetime import datetime
    from pathlib import Path

    from airflow.sdk import dag, task


    @dag(schedule="@daily", start_date=datetime(2025, 1, 1), catchup=False)
    def orders():
        @task
        def write(ds=None):
            Path(f"orders_{datetime.now():%Y-%m-%d}.txt").write_text("one order")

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
            Path(f"orders_{ds}.txt").write_text("one order")

        write()


    orders()
    ```
    """
    return faults(facts, changed_state_in("later"), "Running {run} again {later_by} later {change}.")


@rule("rerun")
def retry_changes_output(facts: Facts) -> Iterator[Fault]:
    """A task that is killed partway and tried again leaves another result.

    Workers are evicted and run out of memory, and then no `finally` runs. The next try starts from whatever the
    killed one had done: a half-written file, a marker, rows that are already committed.

    Bad:

    ```python
    from datetime import datetime
    from pathlib import Path

    from airflow.sdk import dag, task


    @dag(schedule="@daily", start_date=datetime(2025, 1, 1), catchup=False)
    def orders():
        @task
        def write(ds=None):
            target = Path(f"orders_{ds}.txt")
            if not target.exists():
                with target.open("w") as out:
                    out.write("one order")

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
            target = Path(f"orders_{ds}.txt")
            if not target.exists():
                target.with_suffix(".part").write_text("one order")
                target.with_suffix(".part").replace(target)

        write()


    orders()
    ```
    """
    return faults(facts, changed_state_in("retry"), "Killing it {killed} and trying {run} again {change}.")


@rule("rerun")
def backfill_changes_output(facts: Facts) -> Iterator[Fault]:
    """Running one date again undoes the work of another.

    Old dates are rerun long after newer ones have run. A run that deletes or overwrites more than its own interval
    then destroys their data.

    Bad:

    ```python
    from datetime import datetime
    from pathlib import Path

    from airflow.sdk import dag, task


    @dag(schedule="@daily", start_date=datetime(2025, 1, 1), catchup=False)
    def orders():
        @task
        def write(ds=None):
            Path("orders.txt").write_text(f"the orders of {ds}")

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
            Path(f"orders_{ds}.txt").write_text(f"the orders of {ds}")

        write()


    orders()
    ```
    """
    return faults(facts, changed_state_in("backfill"), "After the run for {neighbour}, running {run} again {change}.")


@rule("rerun", "warning")
def wall_clock_field(facts: Facts) -> Iterator[Fault]:
    """A rerun differs only in a field that holds the time of the run.

    A field such as `loaded_at` is usually meant to differ. Name it in `volatile`, and the rest is still compared.

    Bad:

    ```python
    import json
    from datetime import datetime
    from pathlib import Path

    from airflow.sdk import dag, task


    @dag(schedule="@daily", start_date=datetime(2025, 1, 1), catchup=False)
    def orders():
        @task
        def write(ds=None):
            Path(f"orders_{ds}.json").write_text(json.dumps([{"id": 1, "loaded_at": str(datetime.now())}]))

        write()


    orders()
    ```

    Good:

    ```python
    import json
    from datetime import datetime
    from pathlib import Path

    from airflow.sdk import dag, task


    @dag(schedule="@daily", start_date=datetime(2025, 1, 1), catchup=False)
    def orders():
        @task
        def write(ds=None):
            Path(f"orders_{ds}.json").write_text(json.dumps([{"id": 1, "day": ds}]))

        write()


    orders()
    ```
    """
    return faults(
        facts, lambda found: found.is_wall_clock, "Running {run} again {change}, which holds the wall-clock time."
    )
