"""Start and end dates that keep the schedule from doing what it says."""

from collections.abc import Iterator
from datetime import datetime, timedelta

from dagqa.checks.shared.arguments import varying_arguments
from dagqa.checks.shared.failures import failures_of
from dagqa.checks.shared.places import at_argument, at_keyword
from dagqa.checks.shared.schedules import at_date, date_argument, is_timed, moment_of, schedule_of, start_of, zone_of
from dagqa.facts import Facts
from dagqa.facts.parsing import Argument, DagFacts
from dagqa.findings import Fault
from dagqa.rules import rule

_FAR_AHEAD = timedelta(days=2 * 365)
_CONSEQUENCES = {
    "start_date": "so runs are put off, skipped or never started",
    "end_date": "so the schedule has no fixed end",
}


@rule("catchup")
def moving_start_date(facts: Facts) -> Iterator[Fault]:
    """`start_date` or `end_date` is worked out from the present time.

    It moves on at every parse, so an interval that begins there may never end, missed runs fall out of reach, and
    Airflow stores a new DAG each time. A DAG that is only triggered by hand is left alone.

    Bad:
    ```python
    from datetime import datetime

    from airflow.providers.standard.operators.empty import EmptyOperator
    from airflow.sdk import DAG

    with DAG("reminders", schedule="@hourly", start_date=datetime.now(), catchup=False):
        EmptyOperator(task_id="remind")
    ```

    Good:
    ```python
    from datetime import datetime

    from airflow.providers.standard.operators.empty import EmptyOperator
    from airflow.sdk import DAG

    with DAG("reminders", schedule="@hourly", start_date=datetime(2025, 1, 1), catchup=False):
        EmptyOperator(task_id="remind")
    ```
    """
    for dag in facts.dags:
        if is_timed(facts, dag) is False and not dag.assets:
            continue
        of_dag = {name for name in _CONSEQUENCES if (date_argument(dag, name) or Argument()).varies}
        for moving in varying_arguments(facts, dag, _CONSEQUENCES.__contains__):
            if not (moving.task_id and moving.name in of_dag):
                yield Fault(
                    moving.caused_at,
                    f"`{moving.name}` moves each time Airflow parses the file, {_CONSEQUENCES[moving.name]}.",
                    "use a fixed date, with catchup=False if past runs are not wanted.",
                    related=moving.passed_at[-1:],
                    dag_id=dag.dag_id,
                )


@rule("catchup")
def never_scheduled(facts: Facts) -> Iterator[Fault]:
    """The schedule can never start a run.

    Its `end_date` comes before its `start_date` or its first run, or its cron expression names a day that does not
    exist. Airflow loads the DAG without complaint. A `start_date` more than two years ahead is a warning.

    Bad:
    ```python
    from datetime import datetime

    from airflow.providers.standard.operators.empty import EmptyOperator
    from airflow.sdk import DAG

    with DAG("promo", schedule="@daily", start_date=datetime(2025, 11, 20), end_date=datetime(2025, 1, 6)):
        EmptyOperator(task_id="refresh")
    ```

    Good:
    ```python
    from datetime import datetime

    from airflow.providers.standard.operators.empty import EmptyOperator
    from airflow.sdk import DAG

    with DAG("promo", schedule="@daily", start_date=datetime(2025, 11, 20), end_date=datetime(2026, 1, 6)):
        EmptyOperator(task_id="refresh")
    ```
    """
    for dag in facts.dags:
        start, end = start_of(dag), moment_of(dag, date_argument(dag, "end_date"))
        schedule = schedule_of(facts, dag)
        if schedule and schedule.never_fires:
            message = f"The schedule {schedule.cadence!r} names a day that never comes."
            yield Fault(at_argument(facts, dag, "schedule"), message, "mend its day or month.", dag_id=dag.dag_id)
        elif start and end and end < (first := (schedule and schedule.first(start)) or start):
            what = "start_date" if end < start else "the first run"
            shown = _shown(dag, end), _shown(dag, start if end < start else first)
            message = f"end_date ({shown[0]}) is before {what} ({shown[1]}), so no run is ever started."
            at, other = at_date(facts, dag, "end_date"), at_date(facts, dag, "start_date")[-1:]
            yield Fault(at, message, "mend or remove end_date.", other, dag_id=dag.dag_id)
        elif schedule and start and start > facts.now + _FAR_AHEAD:
            message = f"No run starts until {_shown(dag, start)}, the start_date."
            fix = "mend the year. For a DAG that is only triggered by hand, pass schedule=None."
            yield Fault(at_date(facts, dag, "start_date"), message, fix, dag_id=dag.dag_id, severity="warning")
        if start:
            yield from _tasks_left_out(facts, dag, start, end)


@rule("catchup")
def missing_start_date(facts: Facts) -> Iterator[Fault]:
    """The DAG needs a `start_date` and has none.

    Airflow refuses a DAG that catches up, and on Airflow 2 any scheduled DAG, without a date to start from.

    Bad:
    ```python
    from airflow.providers.standard.operators.empty import EmptyOperator
    from airflow.sdk import DAG

    with DAG("history", schedule="@daily", catchup=True, max_active_runs=1):
        EmptyOperator(task_id="snapshot")
    ```

    Good:
    ```python
    from datetime import datetime

    from airflow.providers.standard.operators.empty import EmptyOperator
    from airflow.sdk import DAG

    with DAG("history", schedule="@daily", start_date=datetime(2025, 1, 1), catchup=True, max_active_runs=1):
        EmptyOperator(task_id="snapshot")
    ```
    """
    for failure in failures_of(facts, "start-date"):
        message = f"Airflow refuses the DAG: {failure.message.rstrip('.')}."
        asked = at_keyword(facts, failure.trace, "catchup")[-1:]
        yield Fault(failure.trace, message, "give it a fixed start_date.", asked, dag_id=failure.dag_id)


def _tasks_left_out(facts: Facts, dag: DagFacts, start: datetime, end: datetime | None) -> Iterator[Fault]:
    """By dates of their own that differ from the DAG's."""
    for task in dag.tasks:
        own_start, own_end = (moment_of(dag, task.arguments.get(name)) for name in ("start_date", "end_date"))
        if own_end and own_end != end and own_end < start:
            message = f"The task's end_date ({_shown(dag, own_end)}) is before the DAG starts, so it never runs."
            at = at_argument(facts, task, "end_date")
            yield Fault(at, message, "mend or remove end_date.", dag_id=dag.dag_id, task_id=task.task_id)
        elif own_start and own_start != start and own_start > facts.now + _FAR_AHEAD:
            message = f"The task is left out of every run until {_shown(dag, own_start)}, its start_date."
            at = at_argument(facts, task, "start_date")
            yield Fault(at, message, "mend the year.", dag_id=dag.dag_id, task_id=task.task_id, severity="warning")


def _shown(dag: DagFacts, moment: datetime) -> str:
    return moment.astimezone(zone_of(dag)).strftime("%Y-%m-%d %H:%M").removesuffix(" 00:00")
