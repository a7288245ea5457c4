"""The `catchup` check: reports catchup and dates that start other runs than the author means."""

from collections.abc import Iterator
from datetime import datetime, timedelta

from dagqa.checks.shared.airflow import traits
from dagqa.checks.shared.failures import failures_of
from dagqa.checks.shared.places import at_argument, at_default, at_keyword, constant_behind
from dagqa.checks.shared.schedules import (
    active_runs,
    at_date,
    catches_up,
    date_argument,
    is_timed,
    moment_of,
    repeats,
    runs_to_catch_up,
    schedule_of,
    start_of,
    zone_of,
)
from dagqa.checks.shared.tasks import value_of, varying_arguments
from dagqa.facts import Facts
from dagqa.facts.parsing import Argument, DagFacts
from dagqa.findings import Fault
from dagqa.rules import rule

_HARMLESS_RUNS = 16
_MOST_ACTIVE_RUNS = 32
_DAG_SETTINGS = ("catchup", "schedule", "schedule_interval", "max_active_runs")
_FAR_AHEAD = timedelta(days=2 * 365)
_CONSEQUENCES = {
    "start_date": "so runs are put off, skipped or never started",
    "end_date": "so the schedule has no fixed end",
}


@rule("catchup")
def unbounded_catchup(facts: Facts) -> Iterator[Fault]:
    """Switching the DAG on would start a long backlog of runs, many at a time.

    With catchup, Airflow makes a run for every interval since `start_date`. It is on by default in Airflow 2 and off
    in Airflow 3, unless the project's `catchup_by_default` says otherwise. Catchup that is asked for, and bounded by
    `max_active_runs` of up to 32, `depends_on_past` or an `end_date`, is fine.

    Bad:
    ```python
    from datetime import datetime

    from airflow.providers.standard.operators.empty import EmptyOperator
    from airflow.sdk import DAG

    with DAG("visits", schedule="@hourly", start_date=datetime(2021, 1, 1), catchup=True):
        EmptyOperator(task_id="group")
    ```

    Good:
    ```python
    from datetime import datetime

    from airflow.providers.standard.operators.empty import EmptyOperator
    from airflow.sdk import DAG

    with DAG("visits", schedule="@hourly", start_date=datetime(2021, 1, 1), catchup=True, max_active_runs=2):
        EmptyOperator(task_id="group")
    ```
    """
    for dag in facts.dags:
        asked = "catchup" in dag.arguments
        if isinstance(value_of(dag.arguments, "catchup"), str) or (not asked and "catchup" in dag.default_args):
            continue  # Other rules name the cause.
        bounded = catches_up(facts, dag) and _is_bounded(facts, dag)
        if (asked and bounded) or not (backlog := _backlog(facts, dag)):
            continue
        yield Fault(
            at_argument(facts, dag, "catchup"),
            "This DAG catches up, with nothing to hold it to a few runs at a time."
            if asked
            else "`catchup` is not set, and is on by default.",
            "pass catchup=False. If the old runs are wanted, pass catchup=True with a small max_active_runs.",
            related=() if asked else at_date(facts, dag, "start_date")[-1:],
            detail=backlog,
            dag_id=dag.dag_id,
            severity="warning" if bounded else None,
        )


@rule("catchup")
def dag_setting_in_default_args(facts: Facts) -> Iterator[Fault]:
    """`catchup`, the schedule or `max_active_runs` is in `default_args`, where it does nothing.

    `default_args` go to the operators. The DAG keeps its own default. It is a warning when that comes to the same.

    Bad:
    ```python
    from datetime import datetime

    from airflow.providers.standard.operators.empty import EmptyOperator
    from airflow.sdk import DAG

    with DAG("survey", schedule="@daily", start_date=datetime(2025, 1, 1), default_args={"catchup": True}):
        EmptyOperator(task_id="load")
    ```

    Good:
    ```python
    from datetime import datetime

    from airflow.providers.standard.operators.empty import EmptyOperator
    from airflow.sdk import DAG

    with DAG("survey", schedule="@daily", start_date=datetime(2025, 1, 1), catchup=True, max_active_runs=1):
        EmptyOperator(task_id="load")
    ```
    """
    for dag in facts.dags:
        for name in _DAG_SETTINGS:
            if name not in dag.default_args:
                continue
            own = "schedule" if name.startswith("schedule") else name
            if own in dag.arguments and value_of(dag.arguments, own) == value_of(dag.default_args, name):
                continue  # It only repeats what the DAG is told.
            same = catches_up(facts, dag) == value_of(dag.default_args, name) or not is_timed(facts, dag)
            harmless = own in dag.arguments or (name == "catchup" and same)
            yield Fault(
                at_default(facts, dag, name),
                f"`{name}` in default_args does nothing: it is an argument of the DAG, not of its tasks.",
                f"pass {own}=... to the DAG itself.",
                detail=_backlog(facts, dag) if name == "catchup" and not harmless else (),
                dag_id=dag.dag_id,
                severity="warning" if harmless else None,
            )


@rule("catchup")
def catchup_not_boolean(facts: Facts) -> Iterator[Fault]:
    """`catchup` is text, such as "False".

    Any text but the empty one counts as true, and Airflow refuses the DAG. A value from the environment or a file is
    text until it is converted.

    Bad:
    ```python
    from datetime import datetime

    from airflow.providers.standard.operators.empty import EmptyOperator
    from airflow.sdk import DAG

    with DAG("coupons", schedule="@daily", start_date=datetime(2025, 1, 1), catchup="False"):
        EmptyOperator(task_id="expire")
    ```

    Good:
    ```python
    from datetime import datetime

    from airflow.providers.standard.operators.empty import EmptyOperator
    from airflow.sdk import DAG

    with DAG("coupons", schedule="@daily", start_date=datetime(2025, 1, 1), catchup=False):
        EmptyOperator(task_id="expire")
    ```
    """
    explained = set()
    for dag in facts.dags:
        if isinstance(text := value_of(dag.arguments, "catchup"), str):
            explained.add(dag.path)
            message = f"`catchup` is the text {text!r}, not a boolean{', and counts as true' if text else ''}."
            at = at_argument(facts, dag, "catchup")
            yield Fault(
                at, message, "pass True or False.", constant_behind(facts, at[-1], "catchup"), dag_id=dag.dag_id
            )
    for failure in failures_of(facts, "catchup-type"):
        if failure.trace[0].path not in explained:
            at = at_keyword(facts, failure.trace, "catchup")
            yield Fault(at, "`catchup` is not a boolean, so Airflow refuses the DAG.", "pass True or False.")


@rule("catchup", "warning")
def catchup_without_schedule(facts: Facts) -> Iterator[Fault]:
    """`catchup=True` is set on a DAG that the clock does not start.

    There are no missed intervals to catch up on, so no past run will ever be made.

    Bad:
    ```python
    from datetime import datetime

    from airflow.providers.standard.operators.empty import EmptyOperator
    from airflow.sdk import DAG

    with DAG("restate", schedule=None, start_date=datetime(2025, 1, 1), catchup=True):
        EmptyOperator(task_id="restate")
    ```

    Good:
    ```python
    from airflow.providers.standard.operators.empty import EmptyOperator
    from airflow.sdk import DAG

    with DAG("restate", schedule=None):
        EmptyOperator(task_id="restate")
    ```
    """
    for dag in facts.dags:
        on_events = dag.assets and traits(facts, dag.path).catches_up_on_assets
        if value_of(dag.arguments, "catchup") is True and repeats(facts, dag) is False and not on_events:
            message = "catchup=True does nothing, since the DAG has no repeating schedule."
            fix = "give it a schedule if past dates should run; otherwise remove `catchup`."
            schedule = at_argument(facts, dag, "schedule")[-1:]
            yield Fault(at_argument(facts, dag, "catchup"), message, fix, schedule, dag_id=dag.dag_id)


def _is_bounded(facts: Facts, dag: DagFacts) -> bool:
    end = date_argument(dag, "end_date")
    ended = end is not None and (moment_of(dag, end) or facts.now) <= facts.now
    together, chosen = active_runs(facts, dag)
    return (chosen and together <= _MOST_ACTIVE_RUNS) or ended or value_of(dag.default_args, "depends_on_past") is True


def _backlog(facts: Facts, dag: DagFacts) -> tuple[str, ...]:
    """Return what switching the DAG on would start, if that is much. It changes daily, so it is only a detail."""
    runs = runs_to_catch_up(facts, dag)
    if runs <= _HARMLESS_RUNS or not (start := start_of(dag)) or not (schedule := schedule_of(facts, dag)):
        return ()
    together = min(active_runs(facts, dag)[0], runs)
    return f"Switching it on starts {runs:,} runs, {together} at once.", schedule.first_run(start)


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
    """Report tasks that dates of their own keep out of the DAG's runs."""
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
