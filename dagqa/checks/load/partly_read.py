"""A file that the source reader gave up on."""

from collections.abc import Iterator

from dagqa.facts import Facts
from dagqa.findings import Fault
from dagqa.rules import rule


@rule("load", "warning")
def partly_read(facts: Facts) -> Iterator[Fault]:
    """Following the file's code took more steps than dagqa allows, so its source was not read to the end.

    What lies beyond that line has not been checked from the source. Code that needs so many steps is also slow for
    Airflow, which runs it on every parse.

    Bad:
    ```python
    from airflow.sdk import DAG


    def paths(steps):
        return paths(steps - 1) + paths(steps - 2) if steps > 1 else 1


    dag = DAG("orders", schedule=None, max_active_tasks=paths(22) + paths(22))
    ```

    Good:
    ```python
    from airflow.sdk import DAG

    dag = DAG("orders", schedule=None, max_active_tasks=57314)
    ```
    """
    for source in facts.source.values():
        if source.stopped and source.crash:
            message = f"dagqa's source reader crashed on this file: {source.crash}"
            yield Fault(source.stopped, message, "report this as a bug in dagqa.", severity="error")
        elif source.stopped:
            yield Fault(
                source.stopped,
                "This line runs too much code to follow, so the source was read no further.",
                "move the work into a task, or compute its result once and keep it in a file.",
            )
