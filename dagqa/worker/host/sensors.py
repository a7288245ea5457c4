"""Samples the logical dates of a DAG's runs, and those that its `ExternalTaskSensor`s would wait for."""

from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from itertools import islice
from typing import Any

from dagqa.facts.parsing import Timetable
from dagqa.rerun.runs import RunSpec
from dagqa.worker.host import definitions
from dagqa.worker.host.context import template_context
from dagqa.worker.host.runs import first_date, manual_run, runs_from

_LISTED_RUNS = 400
_RUNS_IN_A_ROW = 31
_HALF_A_YEAR = timedelta(days=182)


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


def sampled_waits(task: Any) -> Iterator[tuple[datetime, tuple[datetime, ...]]]:
    """Yield logical dates of the task's DAG, each with what its `execution_date_fn` makes of it."""
    for run in _sample(task.dag):
        context = template_context(task, run)
        found = task._handle_execution_date_fn(context=context)
        dates = found if isinstance(found, list) else [found]
        yield plain_date(run.logical_date), tuple(map(plain_date, dates))


def _sample(dag: Any) -> list[RunSpec]:
    """Return runs in both halves of the year, whose clocks may differ."""
    starts = (_since(dag), _since(dag) + _HALF_A_YEAR)
    runs = [run for start in starts for run in islice(runs_from(dag, start), _RUNS_IN_A_ROW)]
    return runs or [manual_run(dag, starts[0] + step * timedelta(days=1, hours=1, minutes=1)) for step in range(7)]


def _since(dag: Any) -> datetime:
    return max(first_date(dag), datetime.now(UTC).replace(hour=0, minute=0, second=0, microsecond=0))


def plain_date(moment: Any) -> datetime:
    """Convert an aware date to the standard library's, in UTC. Anything else raises."""
    if not moment.tzinfo:
        raise ValueError("Airflow takes only aware dates.")
    return datetime.fromtimestamp(moment.timestamp(), UTC)
