"""Reports sensors that wait for a run which the other DAG's schedule never makes."""

from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import cache

from dagqa.checks.shared import cron
from dagqa.checks.shared.airflow import setting
from dagqa.checks.shared.places import at_argument
from dagqa.checks.shared.schedules import Schedule, catches_up, is_timed, schedule_of, start_of
from dagqa.checks.shared.sensors import looks_back
from dagqa.checks.shared.tasks import TaskOrder, is_a, tasks_of, value_of
from dagqa.checks.wiring.references import sensors_with_targets
from dagqa.facts import Facts
from dagqa.facts.parsing import OVER_THE_YEAR, RUNS_IN_A_ROW, DagFacts, TaskFacts
from dagqa.findings import Fault
from dagqa.phrases import timedelta_arguments
from dagqa.rules import rule
from dagqa.templates import has_tags

# A change of the clocks can cost one run.
_TOLERATED_SHARE = 0.1

Wait = tuple[datetime, datetime]
"""A sensor's own logical date, and one that it waits for."""


@dataclass(frozen=True)
class LogicalDates:
    """The logical dates of a DAG's scheduled runs: by a schedule, or as its timetable listed them."""

    schedule: Schedule | None
    start: datetime
    lag: timedelta = timedelta(0)
    listed: tuple[datetime, ...] = ()

    def around(self, moment: datetime) -> tuple[datetime, datetime] | None:
        """Return the last one up to `moment` and the first one after it, or None when they are not known."""
        if self.schedule is None:
            index = bisect_right(self.listed, moment)
            return (self.listed[index - 1], self.listed[index]) if 0 < index < len(self.listed) else None
        cadence = self.schedule.cadence
        if isinstance(cadence, timedelta):
            last = moment - (moment - self.start) % cadence
            return last, last + cadence
        local = (moment + self.lag).astimezone(self.schedule.zone)
        before, after = cron.before(cadence, local + timedelta(seconds=1)), cron.after(cadence, local)
        return (before.astimezone(UTC) - self.lag, after.astimezone(UTC) - self.lag) if before and after else None

    def sample(self, since: datetime) -> list[datetime]:
        """Return the next ones, and some from all over the year, so that today's weekday or season decides nothing."""
        if self.schedule is None:
            return list(self.listed[: 2 * RUNS_IN_A_ROW])
        dates = []
        first = moment = max(since, self.start)
        for _ in range(RUNS_IN_A_ROW):
            if pair := _around(self, moment):
                dates.append(moment := pair[1])
        return dates + [pair[1] for ahead in OVER_THE_YEAR if (pair := _around(self, first + ahead))]


_around = cache(LogicalDates.around)  # Many sensors share a schedule.


@rule("wiring", unless=("sensor-deadlock",))
def sensor_misses_run(facts: Facts) -> Iterator[Fault]:
    """An `ExternalTaskSensor` waits for a logical date at which the other DAG has no run.

    The sensor looks for a run with exactly its own logical date, less `execution_delta`, or with the date that
    `execution_date_fn` returns. When the other DAG runs at another time, it waits until it times out. It is a warning
    when only some runs miss, as after a change of the clocks, or when the other DAG has no schedule.

    Bad:
    ```python
    from datetime import datetime

    from airflow.providers.standard.operators.empty import EmptyOperator
    from airflow.providers.standard.sensors.external_task import ExternalTaskSensor
    from airflow.sdk import DAG

    with DAG("orders", schedule="0 2 * * *", start_date=datetime(2025, 1, 1), catchup=False):
        EmptyOperator(task_id="load")

    with DAG("revenue", schedule="0 3 * * *", start_date=datetime(2025, 1, 1), catchup=False):
        ExternalTaskSensor(task_id="wait", external_dag_id="orders")
    ```

    Good:
    ```python
    from datetime import datetime, timedelta

    from airflow.providers.standard.operators.empty import EmptyOperator
    from airflow.providers.standard.sensors.external_task import ExternalTaskSensor
    from airflow.sdk import DAG

    with DAG("orders", schedule="0 2 * * *", start_date=datetime(2025, 1, 1), catchup=False):
        EmptyOperator(task_id="load")

    with DAG("revenue", schedule="0 3 * * *", start_date=datetime(2025, 1, 1), catchup=False):
        ExternalTaskSensor(task_id="wait", external_dag_id="orders", execution_delta=timedelta(hours=1))
    ```
    """
    sensors = [found for found in sensors_with_targets(facts) if found[1].operator == "ExternalTaskSensor"]
    given_dates = _triggered_with_a_date(facts) if sensors else set()
    for dag, task, other in sensors:
        waits = _waits(facts, dag, task)
        if not waits or {other.dag_id, None} & given_dates:
            continue
        argument = next((name for name in ("execution_delta", "execution_date_fn") if name in task.arguments), None)
        at = at_argument(facts, task, argument or "external_dag_id")
        if is_timed(facts, other) is False:
            started = "Assets start" if other.assets else "Only a trigger starts"
            message = f"{started} {other.dag_id}, so it has no run with the logical date that the sensor waits for."
            fix = (
                f"schedule this DAG on an Asset that {other.dag_id} updates, or give both the same schedule."
                if other.assets
                else 'give both the same schedule, or trigger it with logical_date="{{ logical_date }}".'
            )
            yield Fault(at, message, fix, dag_id=dag.dag_id, task_id=task.task_id, severity="warning")
            continue
        theirs = _logical_dates(facts, other)
        known = {wait: pair for wait in waits if theirs and (pair := _around(theirs, wait[1]))}
        missed = [wait for wait, (last, _) in known.items() if last != wait[1]]
        never = len(missed) == len(known)
        if not missed or not (never or (len(missed) > _TOLERATED_SHARE * len(known) and _always_waits(dag, task))):
            continue
        own, awaited = missed[0]
        which = "any of its runs" if never else "some of its runs"
        nearest = " and ".join(map(_shown, known[missed[0]]))
        yield Fault(
            at,
            f"{other.dag_id} has no run with the logical date that the sensor waits for, in {which}.",
            _fix(known, other),
            detail=(f"The run of {_shown(own)} waits for {_shown(awaited)}.", f"{other.dag_id} has {nearest}."),
            dag_id=dag.dag_id,
            task_id=task.task_id,
            severity=None if never else "warning",
        )


def _triggered_with_a_date(facts: Facts) -> set[str | None]:
    """Return the DAGs whose logical date a trigger chooses, with None for one whose id is not known."""
    triggers = (task.arguments for _, task in tasks_of(facts) if is_a(task, "TriggerDagRunOperator"))
    dated = (given for given in triggers if {"logical_date", "execution_date", "**"} & given.keys())
    names = (value_of(given, "trigger_dag_id") for given in dated)
    return {name if isinstance(name, str) and not has_tags(name) else None for name in names}


def _logical_dates(facts: Facts, dag: DagFacts) -> LogicalDates | None:
    start, timetable = start_of(dag), dag.timetable
    if timetable and timetable.logical_dates:
        return LogicalDates(None, facts.now, listed=timetable.logical_dates)
    schedule = schedule_of(facts, dag)
    if not schedule or not _knows_zone(facts, dag):
        return None
    # Without catchup, a period is counted from whenever the scheduler first saw the DAG.
    if isinstance(schedule.cadence, timedelta) and not (start and catches_up(facts, dag)):
        return None
    return LogicalDates(
        schedule, (start or _today(facts)).astimezone(UTC), timetable.lag if timetable else timedelta(0)
    )


def _today(facts: Facts) -> datetime:
    return facts.now.replace(hour=0, minute=0, second=0, microsecond=0)


def _knows_zone(facts: Facts, dag: DagFacts) -> bool:
    """Tell whether the DAG's zone is stated, or else is surely UTC."""
    given = dag.arguments.get("start_date") or dag.default_args.get("start_date")
    is_naive = given is None or (given.known and not getattr(given.value, "tzinfo", None))
    usual = setting(facts, dag.path, "CORE__DEFAULT_TIMEZONE") or "utc"
    return bool(dag.timezone) or (is_naive and usual.lower() == "utc")


def _waits(facts: Facts, dag: DagFacts, task: TaskFacts) -> list[Wait]:
    mine = _logical_dates(facts, dag)
    if mine and (offsets := looks_back(task)):
        dates = mine.sample(_today(facts))
        return [(date, date - back) for date in dates for back in sorted(offsets)]
    # One answer for all runs comes from the clock, or from elsewhere.
    follows_its_date = len({awaited for _, awaited in task.awaited}) > 1
    real = task.awaited if mine and task.observed and follows_its_date else ()
    return [(date, each) for date, awaited in real for each in awaited]


def _always_waits(dag: DagFacts, task: TaskFacts) -> bool:
    """Tell whether every run needs the sensor to succeed."""
    before = TaskOrder(dag).before(task.task_id)
    decides = any(
        each.operator != "EmptyOperator" and not is_a(each, task.operator)
        for each in dag.tasks
        if each.task_id in before
    )
    return not decides and task.applied.get("soft_fail") is False and task.applied.get("never_fail") is False


def _fix(known: dict[Wait, tuple[datetime, datetime]], other: DagFacts) -> str:
    """Name the delta that meets the nearest run which is not later than the sensor's own."""
    deltas = {
        own - (after if after <= own and after - awaited < awaited - last else last)
        for (own, awaited), (last, after) in known.items()
    }
    if len(deltas) > 1:
        return f"pass an execution_date_fn that returns the logical date of {other.dag_id}'s latest run."
    if delta := deltas.pop():
        return f"wait with execution_delta=timedelta({timedelta_arguments(delta)})."
    return "remove it: both DAGs have the same logical dates."


def _shown(moment: datetime) -> str:
    return moment.astimezone(UTC).strftime("%a %Y-%m-%d %H:%M UTC")
