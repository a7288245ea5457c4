"""DAGs that differ from one parse to the next."""

from collections.abc import Iterator

from dagqa.checks.reading import at_argument, at_default, extended
from dagqa.facts import Facts
from dagqa.facts.parsing import Argument, DagFacts
from dagqa.findings import Fault, Severity, Trace
from dagqa.rules import rule

_SCHEDULING = ("start_date", "end_date")  # The catchup check says more about these.
_WITH = {"clock": "with the time of parsing", "random": "from one parse to the next"}
_SET_ORDER = "The DAG follows the order of a set, which differs in each process.", "sort the set, or use a list."
_FIXES = {
    "clock": "take the date from the run, with a template such as {{ ds }} or inside the task.",
    "random": "use a fixed value or the run's own, such as {{ run_id }}, or make the value inside the task.",
}


@rule("top-level", "warning")
def dag_changes_between_parses(facts: Facts) -> Iterator[Fault]:
    """A part of the DAG comes from the clock, from chance or from the order of a set.

    Every parse then gives another DAG: Airflow stores it again each time, each task sees its own value, and a rerun
    uses today's date for an old run. dagqa finds this by parsing a second time with the clock moved on.
    It is an error when ids, tasks or edges change, since runs in progress then lose their tasks.

    Bad:
    ```python
    from datetime import date

    from airflow.providers.standard.operators.bash import BashOperator
    from airflow.sdk import DAG

    with DAG("export"):
        BashOperator(task_id="export", bash_command=f"echo {date.today()}")
    ```

    Good:
    ```python
    from airflow.providers.standard.operators.bash import BashOperator
    from airflow.sdk import DAG

    with DAG("export"):
        BashOperator(task_id="export", bash_command="echo {{ ds }}")
    ```
    """
    for file in facts.files.values():
        if (change := file.reshaping) and change.varies == "set-order":
            yield Fault(change.trace, *_SET_ORDER)
        elif change:
            message = f"Which DAGs, tasks or edges exist changes {_WITH[change.varies]}."
            fix = "always make the same tasks, and let the run choose: branch or map."
            yield Fault(change.trace, message, fix, severity="error")
        for dag in file.dags:
            yield from _faults(facts, dag)


def _faults(facts: Facts, dag: DagFacts) -> Iterator[Fault]:
    seen = set()
    for name, argument, trace, task_id in _varying(facts, dag):
        at = extended(trace, argument.origin) if argument.origin else trace
        if argument.varies and at[-1] not in seen:
            seen.add(at[-1])
            related = tuple(trace[-1:]) if at != trace else ()
            if argument.varies == "random" and not argument.origin:
                related = facts.files[dag.path].chance[-1:]
            message = f"This makes `{name}` change {_WITH[argument.varies]}."
            severity: Severity = "error" if name in ("dag_id", "task_id") else "warning"
            fix = _FIXES[argument.varies]
            yield Fault(at, message, fix, related, dag_id=dag.dag_id, task_id=task_id, severity=severity)


def _varying(facts: Facts, dag: DagFacts) -> Iterator[tuple[str, Argument, Trace, str | None]]:
    def among(arguments: dict[str, Argument]) -> list[tuple[str, Argument]]:
        skipped = (*_SCHEDULING, "default_args")
        return [(name, each) for name, each in arguments.items() if each.varies and name not in skipped]

    yield from ((name, each, at_argument(facts, dag, name), None) for name, each in among(dag.arguments))
    yield from ((name, each, at_default(facts, dag, name), None) for name, each in among(dag.default_args))
    for task in dag.tasks:
        yield from ((name, each, at_argument(facts, task, name), task.task_id) for name, each in among(task.arguments))
