"""DAGs that differ from one parse to the next."""

from collections.abc import Iterator

from dagqa.checks.shared.arguments import varying_arguments
from dagqa.facts import Facts
from dagqa.facts.parsing import DagFacts
from dagqa.findings import Fault
from dagqa.rules import rule

# The catchup check says more about the dates, and `default_args` is looked at key by key.
_LEFT_OUT = ("start_date", "end_date", "default_args")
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
    for each in varying_arguments(facts, dag, lambda name: name not in _LEFT_OUT):
        varies = each.argument.varies or "random"
        drawn_elsewhere = varies == "random" and not each.argument.origin
        yield Fault(
            each.caused_at,
            f"This makes `{each.name}` change {_WITH[varies]}.",
            _FIXES[varies],
            related=(facts.files[dag.path].chance if drawn_elsewhere else each.passed_at)[-1:],
            dag_id=dag.dag_id,
            task_id=each.task_id,
            severity="error" if each.name in ("dag_id", "task_id") else "warning",
        )
