"""Reports schedules, Params and other arguments that are not valid."""

import re
from collections.abc import Iterator

from dagqa.checks.shared import cron
from dagqa.checks.shared.failures import at_failing_argument, error_line, failures_of
from dagqa.checks.shared.places import at_argument, at_default, at_keyword, constant_behind, extended
from dagqa.checks.shared.tasks import value_of
from dagqa.facts import Facts
from dagqa.facts.parsing import Argument
from dagqa.findings import Fault
from dagqa.rules import rule

_CRON_FIX = "write five fields (minute, hour, day, month, weekday), a preset such as @daily, or None without quotes."
_ZONE_FIX = "use a name from the IANA database, such as Europe/Lisbon."
_CALLBACKS = {f"on_{event}_callback" for event in ("failure", "success", "retry", "execute", "skipped")}


@rule("load")
def invalid_schedule(facts: Facts) -> Iterator[Fault]:
    """The cron expression or the time zone is not valid.

    The DAG object can be made, so a test that only imports the file may pass, but Airflow refuses it.

    Bad:
    ```python
    from datetime import datetime

    from airflow.sdk import DAG

    dag = DAG("vat", schedule="6 30 1 * *", start_date=datetime(2025, 1, 1))
    ```

    Good:
    ```python
    from datetime import datetime

    from airflow.sdk import DAG

    dag = DAG("vat", schedule="30 6 1 * *", start_date=datetime(2025, 1, 1))
    ```
    """
    explained = set()
    for dag in facts.dags:
        schedule = value_of(dag.arguments, "schedule")
        if isinstance(schedule, str) and (mistake := cron.mistake(schedule)):
            explained.add(dag.dag_id)
            message = f"The schedule {schedule!r} is not valid: {mistake.rstrip('.')}."
            at = at_argument(facts, dag, "schedule")
            yield Fault(at, message, _CRON_FIX, constant_behind(facts, at[-1], "schedule"), dag_id=dag.dag_id)
    for failure in failures_of(facts, "schedule"):
        if failure.dag_id not in explained:
            fix = _ZONE_FIX if "zone" in error_line(failure).lower() else _CRON_FIX
            message = f"The schedule is not valid: {error_line(failure)}."
            yield Fault(at_failing_argument(facts, failure), message, fix, failure.trace[-1:], dag_id=failure.dag_id)


@rule("load")
def invalid_param(facts: Facts) -> Iterator[Fault]:
    """A Param's default breaks its own schema, or a scheduled DAG has a Param with no default.

    Nobody is there to give a value to a scheduled run, so Airflow refuses the DAG. On a DAG that is triggered by
    hand, a bad default fails every run that keeps it.

    Bad:
    ```python
    from airflow.sdk import DAG, Param

    dag = DAG("batches", params={"size": Param("100", type="integer")})
    ```

    Good:
    ```python
    from airflow.sdk import DAG, Param

    dag = DAG("batches", params={"size": Param(100, type="integer")})
    ```
    """
    fix = "give the Param a default that its type and limits allow."
    for dag in facts.dags:
        for name, reason in dag.invalid_params.items():
            at = at_keyword(facts, at_argument(facts, dag, "params"), name)
            yield Fault(at, f"The default of the Param {name} is not valid: {reason}.", fix, dag_id=dag.dag_id)
    for failure in failures_of(facts, "params"):
        at = at_keyword(facts, failure.trace, "params")
        if named := re.search(r"Invalid input for param (\w+)", failure.message):
            at = extended(at, at_keyword(facts, failure.trace, named[1])[-1])
        yield Fault(
            at, f"Airflow refuses the DAG's Params: {error_line(failure)}.", fix, at[-2:-1], dag_id=failure.dag_id
        )


@rule("load")
def argument_of_wrong_type(facts: Facts) -> Iterator[Fault]:
    """A callback is not a function, or an owner is not a text.

    Airflow accepts both as it loads the file. The callback fails when it is due, and only a log says so. A list of
    owners keeps the DAG from being saved, with no import error.

    Bad:
    ```python
    from airflow.providers.standard.operators.bash import BashOperator
    from airflow.sdk import DAG

    with DAG("orders", default_args={"on_failure_callback": "print"}):
        BashOperator(task_id="load", bash_command="true")
    ```

    Good:
    ```python
    from airflow.providers.standard.operators.bash import BashOperator
    from airflow.sdk import DAG

    with DAG("orders", default_args={"on_failure_callback": print}):
        BashOperator(task_id="load", bash_command="true")
    ```
    """
    for dag in (dag for dag in facts.dags if not facts.files[dag.path].failures):
        for name, message, fix in _wrong_types(dag.arguments):
            yield Fault(at_argument(facts, dag, name), message, fix, dag_id=dag.dag_id)
        for name, message, fix in _wrong_types(dag.default_args):
            for task in (task for task in dag.tasks if name not in task.arguments):
                yield Fault(at_default(facts, dag, name), message, fix, dag_id=dag.dag_id, task_id=task.task_id)
        for task in dag.tasks:
            for name, message, fix in _wrong_types(task.arguments):
                yield Fault(at_argument(facts, task, name), message, fix, dag_id=dag.dag_id, task_id=task.task_id)


def _wrong_types(arguments: dict[str, Argument]) -> Iterator[tuple[str, str, str]]:
    for name in arguments.keys() & _CALLBACKS:
        value = arguments[name].value
        if any(each for each in (value if isinstance(value, list) else [value])):  # A function is listed as None.
            yield name, f"`{name}` is not a function, so it fails when it is due.", "pass the function itself."
    if isinstance(value_of(arguments, "owner"), list | dict):
        yield "owner", "`owner` is not a text, so Airflow cannot save the DAG.", "join the names with commas."
