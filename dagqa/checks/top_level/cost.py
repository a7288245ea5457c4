"""Imports and computation that make every parse slow."""

from collections.abc import Iterator

from dagqa.checks.shared.effects import effect_faults
from dagqa.facts import Facts
from dagqa.findings import Fault
from dagqa.rules import rule


@rule("top-level", "warning")
def heavy_import(facts: Facts) -> Iterator[Fault]:
    """A large library is imported at the top of the file.

    Airflow parses each file in a fresh process, so the import is paid on every parse and before every task. A library
    counts as large when it loads 2.5 MB of code or more beyond what Airflow and the file's operators load anyway.

    Bad:
    ```python
    import pandas as pd
    from airflow.sdk import DAG, task

    with DAG("baskets"):

        @task
        def average():
            return float(pd.Series([3, 5]).mean())

        average()
    ```

    Good:
    ```python
    from airflow.sdk import DAG, task

    with DAG("baskets"):

        @task
        def average():
            import pandas as pd

            return float(pd.Series([3, 5]).mean())

        average()
    ```
    """
    return effect_faults(
        facts,
        "heavy-import",
        lambda subjects, _: f"This loads a large library ({subjects}) each time Airflow parses the file.",
        "import it inside the task that uses it, and under `if TYPE_CHECKING:` for annotations.",
    )


@rule("top-level", "warning")
def computation_at_parse_time(facts: Facts) -> Iterator[Fault]:
    """The file computes for half a second or more while it is parsed.

    The work is repeated on every parse and before every task. Only processor time counts, and neither imports nor the
    making of tasks, so a busy machine does not set the rule off.

    Bad:
    ```python
    from airflow.sdk import DAG, task

    TOTAL = sum(number * number % 7 for number in range(30_000_000))

    with DAG("totals"):
        task(lambda: TOTAL, task_id="store")()
    ```

    Good:
    ```python
    from airflow.sdk import DAG, task

    with DAG("totals"):

        @task
        def store():
            return sum(number * number % 7 for number in range(1000))

        store()
    ```
    """
    return effect_faults(
        facts,
        "computation",
        lambda *_: "This keeps the processor busy each time Airflow parses the file.",
        "compute it inside a task, or compute it when you deploy and read the result from a file.",
    )
