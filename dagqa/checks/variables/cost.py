"""Reports Variables that are read or written more often than needed: at every parse, in a loop, or one by one."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from dagqa.checks.shared.effects import effect_faults
from dagqa.checks.shared.tasks import task_sources
from dagqa.checks.variables.secrets import is_masked
from dagqa.facts import Facts
from dagqa.facts.source import ELLIPSIS, UNKNOWN_PART, VariableUse, with_ellipses
from dagqa.findings import Fault, Place, Trace
from dagqa.rules import rule
from dagqa.secrets import is_secret
from dagqa.source.versions import Traits

_MANY = 6
_MANY_ALIKE = 5


@rule("variables")
def variable_at_parse_time(facts: Facts) -> Iterator[Fault]:
    """A Variable is read while the file is parsed.

    Each read asks the secrets backend or the metadata database, on every parse of every file that reaches the line.
    A default does not spare the request.

    Bad:
    ```python
    from airflow.providers.standard.operators.bash import BashOperator
    from airflow.sdk import DAG, Variable

    SEGMENT = Variable.get("segment", default="all")

    with DAG("newsletter"):
        BashOperator(task_id="send", bash_command=f"echo {SEGMENT}")
    ```

    Good:
    ```python
    from airflow.providers.standard.operators.bash import BashOperator
    from airflow.sdk import DAG

    with DAG("newsletter"):
        BashOperator(task_id="send", bash_command="echo {{ var.value.get('segment', 'all') }}")
    ```
    """
    return effect_faults(
        facts,
        "variable-read",
        lambda subjects, _: f"This reads a Variable ({subjects}) each time Airflow parses the file.",
        "read it inside the task, or use a template: {{ var.value.KEY }}. What shapes the DAG belongs in a file.",
    )


@rule("variables")
def variable_written_at_parse_time(facts: Facts) -> Iterator[Fault]:
    """A Variable is written while the file is parsed.

    The write happens on every parse, and undoes any change that a person or a task has made since.

    Bad:
    ```python
    from airflow.sdk import DAG, Variable, task

    with DAG("directory"):
        Variable.set("directory_version", "3")
        task(lambda: None, task_id="refresh")()
    ```

    Good:
    ```python
    from airflow.sdk import DAG, Variable, task

    with DAG("directory"):

        @task
        def refresh():
            Variable.set("directory_version", "3")

        refresh()
    ```
    """
    return effect_faults(
        facts,
        "variable-write",
        lambda subjects, _: f"This writes a Variable ({subjects}) each time Airflow parses the file.",
        "write it inside a task, or set it once when you deploy.",
    )


@rule("variables", "warning")
def variable_read_in_loop(facts: Facts) -> Iterator[Fault]:
    """A task fetches a Variable on every pass of a loop.

    Each `Variable.get` is a request to the API server or a query of the metadata database. The value can also change
    between two passes. A loop that polls or retries, and so may be left early, is left alone.

    Bad:
    ```python
    from airflow.sdk import DAG, Variable, task

    with DAG("orders"):

        @task
        def export():
            for store in range(40):
                print(store, Variable.get("uplift", "1"))

        export()
    ```

    Good:
    ```python
    from airflow.sdk import DAG, Variable, task

    with DAG("orders"):

        @task
        def export():
            uplift = Variable.get("uplift", "1")
            for store in range(40):
                print(store, uplift)

        export()
    ```
    """
    for _, task in task_sources(facts):
        # A key for each element that the task also sets holds that element's state, such as a table's watermark.
        states = {use.key for use in task.variables if use.writes and UNKNOWN_PART in use.key}
        repeated = (use for use in task.variables if use.repeated and not use.writes and use.key not in states)
        for uses in _by_function(repeated):
            keys = list(dict.fromkeys(with_ellipses(use.key) for use in uses))
            subject = f"The Variable {keys[0]} is" if len(keys) == 1 else f"The Variables {', '.join(keys)} are"
            yield Fault(
                uses[0].trace,
                f"{subject} fetched on every pass of a loop.",
                "read one JSON Variable before the loop." if ELLIPSIS in subject else "read once, before the loop.",
                related=uses[0].trace[-2:-1],
                dag_id=task.dag_id,
                task_id=task.task_id,
            )


@rule("variables", "warning")
def variable_written_in_loop(facts: Facts) -> Iterator[Fault]:
    """A task sets a Variable on every pass of a loop.

    Each `Variable.set` is a request and a write to the metadata database, and the next pass replaces it or adds one
    more row. A checkpoint, which a task of the same file reads in order to carry on, is left alone.

    Bad:
    ```python
    from airflow.sdk import DAG, Variable, task

    with DAG("orders"):

        @task
        def export():
            for order in range(500):
                print(order)
                Variable.set("last_order", str(order))

        export()
    ```

    Good:
    ```python
    from airflow.sdk import DAG, Variable, task

    with DAG("orders"):

        @task
        def export():
            for order in range(500):
                print(order)
            Variable.set("last_order", str(order))

        export()
    ```
    """
    for source in facts.source.values():
        read = {use.key for task in source.tasks for use in task.variables if not use.writes}
        for task in source.tasks:
            for use in task.variables:
                if use.writes and use.repeated and use.key not in read:
                    yield Fault(
                        use.trace,
                        f"The Variable {with_ellipses(use.key)} is set on every pass of a loop.",
                        "set one Variable after the loop, or keep such data in a table or a file.",
                        related=use.trace[-2:-1],
                        dag_id=task.dag_id,
                        task_id=task.task_id,
                    )


@rule("variables", "warning")
def many_variable_reads(facts: Facts) -> Iterator[Fault]:
    """One function of a task fetches six Variables, or five whose keys begin alike.

    Each is a separate request, and they can be changed only one at a time, so a run may see half of an edit. Secrets
    count only as a few among related settings, since Airflow masks them by their keys.

    Bad:
    ```python
    from airflow.sdk import DAG, Variable, task

    with DAG("orders"):

        @task
        def export():
            print(Variable.get("export_folder", ""))
            print(Variable.get("export_prefix", ""))
            print(Variable.get("export_suffix", ""))
            print(Variable.get("export_encoding", ""))
            print(Variable.get("export_delimiter", ""))

        export()
    ```

    Good:
    ```python
    from airflow.sdk import DAG, Variable, task

    with DAG("orders"):

        @task
        def export():
            print(Variable.get("export", {}, deserialize_json=True))

        export()
    ```
    """
    for _, task in task_sources(facts):
        reads = [use for use in task.variables if not use.writes and UNKNOWN_PART not in use.key]
        for uses in _by_function(_at_callers(reads)):
            if keys := _too_many(list(dict.fromkeys(use.key for use in uses))):
                yield Fault(
                    next(use.trace for use in uses if use.key in keys),
                    f"{len(keys)} Variables are fetched one by one: {', '.join(keys[:4])} and others.",
                    "keep them in one JSON Variable, and read that with deserialize_json=True.",
                    dag_id=task.dag_id,
                    task_id=task.task_id,
                )


def _at_callers(uses: list[VariableUse]) -> Iterator[VariableUse]:
    """Move each use in a helper that fetches whatever key it is given to the line that calls the helper."""
    callers: defaultdict[Place, set[Trace]] = defaultdict(set)
    for use in uses:
        callers[use.trace[-1]].add(use.trace[:-1])
    for use in uses:
        yield replace(use, trace=use.trace[:-1]) if use.trace[1:] and len(callers[use.trace[-1]]) > 1 else use


def _too_many(keys: list[str]) -> list[str]:
    plain = [key for key in keys if not (is_secret(key) or is_masked(key, Traits()))]
    if len(plain) >= _MANY:
        return plain
    alike = max(([key for key in keys if key[:2] == each[:2]] for each in plain), key=len, default=[])
    return alike if len(alike) >= _MANY_ALIKE and len({*alike} - {*plain}) <= len(alike) // 3 else []


def _by_function(uses: Iterable[VariableUse]) -> Iterable[list[VariableUse]]:
    """Return the uses that one call of one function makes."""
    groups: dict[Trace, list[VariableUse]] = {}
    for use in uses:
        groups.setdefault(use.trace[:-1], []).append(use)
    return groups.values()
