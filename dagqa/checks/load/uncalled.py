"""A `@dag` function that nothing calls."""

from collections.abc import Iterator

from dagqa.facts import Facts
from dagqa.facts.source import UncalledDag
from dagqa.findings import Fault
from dagqa.rules import rule


@rule("load")
def uncalled_dag(facts: Facts) -> Iterator[Fault]:
    """A `@dag` function is never called.

    The decorator only makes a factory. Until that is called at the top level there is no DAG, and Airflow reports
    nothing: the DAG is simply absent. So it is when a file builds its only DAG in a plain function that nothing calls,
    or under `if __name__ == "__main__":`.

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
            lines = range(found.first_line, found.place.line + 1)
            was_built = any(at.path == found.place.path and at.line in lines for at in built)
            # Only a `@dag` function is sure to be meant for Airflow when the file has other DAGs.
            if not was_built and (found.kind == "dag-function" or not built):
                what, fix = _wording(found)
                yield Fault(found.place, f"{what}, so Airflow sees no DAG and no error.", fix)


def _wording(found: UncalledDag) -> tuple[str, str]:
    name = found.function
    if found.kind == "dag-function":
        return f"{name} is decorated with @dag but never called", f"add `{name}()` at the top level of the file."
    if found.kind == "plain-function":
        return f"{name} builds a DAG but is never called", f"add `dag = {name}()` at the top level of the file."
    return "The DAG is built only when the file is run as a script", "move it out of the `__main__` block."
