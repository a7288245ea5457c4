"""Catchup that starts more runs than the author means, or none."""

from collections.abc import Iterator

from dagqa.checks.shared.airflow import traits
from dagqa.checks.shared.arguments import value_of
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
    schedule_of,
    start_of,
)
from dagqa.facts import Facts
from dagqa.facts.parsing import DagFacts
from dagqa.findings import Fault
from dagqa.rules import rule

_HARMLESS_RUNS = 16
_MOST_ACTIVE_RUNS = 32
_DAG_SETTINGS = ("catchup", "schedule", "schedule_interval", "max_active_runs")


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
    """What switching the DAG on would start, if that is much. It changes by the day, so it is not in the message."""
    if not catches_up(facts, dag) or not (start := start_of(dag)) or not (schedule := schedule_of(facts, dag)):
        return ()
    runs = schedule.runs(start, moment_of(dag, date_argument(dag, "end_date")), facts.now)
    if runs <= _HARMLESS_RUNS:
        return ()
    together = min(active_runs(facts, dag)[0], runs)
    return f"Switching it on starts {runs:,} runs, {together} at once.", schedule.first_run(start)
