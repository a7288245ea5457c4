"""Samples the logical dates of a DAG's runs, and those that its `ExternalTaskSensor`s would wait for."""

from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from itertools import islice
from typing import Any

from dagqa.facts.parsing import OVER_THE_YEAR, RUNS_IN_A_ROW, Timetable
from dagqa.rerun.runs import RunSpec
from dagqa.worker.host import definitions
from dagqa.worker.host.context import template_context
from dagqa.worker.host.runs import first_date, manual_run, runs_from

_LISTED_RUNS = 400


def describe_timetable(dag: Any) -> Timetable:
    """Describe a timetable that the author made. One that is more than a cron expression or a period lists runs."""
    timetable = dag.timetable
    if definitions.cron_or_period(timetable):
        zone = getattr(timetable, "timezone", None) or getattr(timetable, "_timezone", None)
        lag = getattr(timetable, "interval", None) or getattr(timetable, "_interval", None) or timedelta(0)
        if isinstance(lag, timedelta):
            return Timetable(getattr(zone, "name", zone), timedelta(seconds=lag.total_seconds()))
    runs = islice(runs_from(dag, _since(dag) - timedelta(days=7)), _LISTED_RUNS)
    return Timetable(logical_dates=tuple(plain_date(run.logical_date) for run in runs if run.logical_date))


def sampled_waits(task: Any, runs: list[RunSpec]) -> Iterator[tuple[datetime, tuple[datetime, ...]]]:
    """Yield the logical dates of the runs, each with what the task's `execution_date_fn` makes of it."""
    for run in runs:
        context = template_context(task, run)
        found = task._handle_execution_date_fn(context=context)
        dates = found if isinstance(found, list) else [found]
        yield plain_date(run.logical_date), tuple(map(plain_date, dates))


def sample_runs(dag: Any) -> list[RunSpec]:
    """Return the next runs, and some from all over the year."""
    since = _since(dag)
    runs = [*islice(runs_from(dag, since), RUNS_IN_A_ROW)]
    runs += [run for ahead in OVER_THE_YEAR for run in islice(runs_from(dag, since + ahead), 1)]
    return runs or [manual_run(dag, since + step * timedelta(days=1, hours=1, minutes=1)) for step in range(7)]


def _since(dag: Any) -> datetime:
    return max(first_date(dag), datetime.now(UTC).replace(hour=0, minute=0, second=0, microsecond=0))


def plain_date(moment: Any) -> datetime:
    """Convert an aware date to the standard library's, in UTC. Anything else raises."""
    if not moment.tzinfo:
        raise ValueError("Airflow takes only aware dates.")
    return datetime.fromtimestamp(moment.timestamp(), UTC)
