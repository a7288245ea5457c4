"""The runs that a DAG's own timetable would start."""

from collections.abc import Iterator
from datetime import datetime, timedelta
from itertools import islice
from typing import Any

import pendulum
from airflow.timetables.base import TimeRestriction

from dagqa.rerun.obstacles import Blocked
from dagqa.rerun.runs import RunSpec
from dagqa.worker.host.context import template_context
from dagqa.worker.host.version import AIRFLOW_3

_WITHOUT_START_DATE = pendulum.datetime(2025, 3, 1)
_DAY = timedelta(days=1)


def scheduled_run(dag: Any, when: datetime | None = None) -> RunSpec:
    """The first run whose logical date is not before `when`.

    Without `when`, the DAG's second run: it is the same on every day, and has a neighbour on both sides.
    """
    if when is None:
        earliest = first_date(dag)
        runs = list(islice(runs_from(dag, earliest), 2))
        return runs[-1] if runs else _unscheduled(dag, earliest + _DAY)
    moment = pendulum.instance(when, tz=dag.timezone)
    return next(runs_from(dag, moment), None) or _unscheduled(dag, moment)


def neighbours(dag: Any, run: RunSpec) -> list[RunSpec]:
    """The runs just after and just before, where the DAG has them."""
    moment = run.logical_date or run.run_after
    if run.kind != "scheduled":
        return [_unscheduled(dag, moment + _DAY), _unscheduled(dag, moment - _DAY)]
    later = next((other for other in runs_from(dag, moment) if other.run_after > run.run_after), None)
    if later is None:
        return []
    # Timetables only look forward, so look from far enough back. The gap may be a weekend or a long month.
    gap = later.run_after - run.run_after
    for reach in (1, 4, 64):
        since = max(moment - gap * reach, first_date(dag))
        earlier = [other for other in islice(runs_from(dag, since), 2 * reach + 2) if other.run_after < run.run_after]
        if earlier:
            return [later, earlier[-1]]
    return [later]


def awaited_dates(sensor: Any, run: RunSpec) -> list[datetime]:
    """Return the logical dates of the runs that an `ExternalTaskSensor` waits for."""
    try:
        return [_utc(date) for date in sensor._get_dttm_filter(template_context(sensor, run))]
    except (Exception, Blocked):  # It is mapped, or its `execution_date_fn` asks Airflow for the latest run.
        return []


def first_date(dag: Any) -> datetime:
    """The earliest logical date at which every task has an instance."""
    starts = [owner.start_date for owner in (dag, *dag.tasks) if owner.start_date]
    return pendulum.instance(max(starts, default=_WITHOUT_START_DATE))


def runs_from(dag: Any, earliest: datetime) -> Iterator[RunSpec]:
    timetable = _timetable(dag)
    if not timetable.can_be_scheduled or type(timetable).__name__ == "ContinuousTimetable":
        return
    restriction = TimeRestriction(earliest=pendulum.instance(earliest), latest=None, catchup=True)
    info = None
    while info := _following(timetable, info, restriction):
        interval = info.data_interval and (_utc(info.data_interval.start), _utc(info.data_interval.end))
        logical_date, run_after = interval and interval[0], _utc(info.run_after)
        run_id = f"scheduled__{(run_after if AIRFLOW_3 else logical_date).isoformat()}"
        yield RunSpec(run_id, "scheduled", run_after, logical_date, interval, {}, getattr(info, "partition_key", None))


def manual_run(dag: Any, when: datetime) -> RunSpec:
    moment = _utc(pendulum.instance(when, tz=dag.timezone))
    start, end = _timetable(dag).infer_manual_data_interval(run_after=moment)
    return RunSpec(f"manual__{moment.isoformat()}", "manual", moment, moment, (_utc(start), _utc(end)))


def _unscheduled(dag: Any, when: datetime) -> RunSpec:
    names = {cls.__name__ for cls in type(dag.timetable).__mro__}
    if AIRFLOW_3 and "AssetTriggeredTimetable" in names:
        return RunSpec(f"asset_triggered__{_utc(when).isoformat()}", "asset_triggered", _utc(when), None, None)
    return manual_run(dag, when)


def _following(timetable: Any, last: Any, restriction: TimeRestriction) -> Any:
    if hasattr(timetable, "next_dagrun_info_v2"):
        return timetable.next_dagrun_info_v2(last_dagrun_info=last, restriction=restriction)
    return timetable.next_dagrun_info(last_automated_data_interval=last and last.data_interval, restriction=restriction)


def _timetable(dag: Any) -> Any:
    """From Airflow 3.2 a DAG holds only a description of its timetable."""
    if hasattr(dag.timetable, "next_dagrun_info"):
        return dag.timetable
    from airflow.serialization.encoders import coerce_to_core_timetable

    return coerce_to_core_timetable(dag.timetable)


def _utc(moment: datetime) -> Any:
    return pendulum.instance(moment).in_timezone("UTC")


def accepts(param: Any, value: Any) -> bool:
    """Tell whether a Param's schema allows a value."""
    import jsonschema

    return bool(jsonschema.validators.validator_for(param.schema)(param.schema).is_valid(value))
