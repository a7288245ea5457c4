"""A `@dag` function that nothing calls."""

from collections.abc import Iterator

from dagqa.facts import Facts
from dagqa.findings import Fault
from dagqa.rules import rule


@rule("load")
def uncalled_dag(facts: Facts) -> Iterator[Fault]:
    """A `@dag` function is never called.

    The decorator only makes a factory. Until that is called at the top level there is no DAG, and Airflow reports
    nothing: the DAG is simply absent.

    Bad:

    ```python
    from datetime import datetime

    from airflow.sdk import dag, task


    @dag(schedule="@daily", start_date=datetime(2025, 1, 1), catchup=False)
    def orders():
        @task
        def export():
            print("exporting")

        export()
    ```

    Good:

    ```python
    from datetime import datetime

    from airflow.sdk import dag, task


    @dag(schedule="@daily", start_date=datetime(2025, 1, 1), catchup=False)
    def orders():
        @task
        def export():
            print("exporting")

        export()


    orders()
    ```
    """
    needed = {path for source in facts.source.values() for path in source.depends_on}
    for path, source in facts.source.items():
        file = facts.files.get(path)
        # A file that another imports may be offering the function to it.
        if path in needed or file is None or file.failures:
            continue
        built = [place for dag in file.dags for place in dag.trace]
        for found in source.uncalled:
            if not any(
                place.path == found.place.path and found.first_line <= place.line <= found.place.line for place in built
            ):
                yield Fault(
                    found.place,
                    f"{found.function} is decorated with @dag but never called, so Airflow sees no DAG and no error.",
                    f"add `{found.function}()` at the top level of the file.",
                )
