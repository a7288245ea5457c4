"""Says what takes the place of the parts of the context that Airflow 3 removed."""

from datetime import UTC, datetime, timedelta
from itertools import pairwise

from dagqa.checks.shared.schedules import schedule_of
from dagqa.facts import Facts
from dagqa.facts.parsing import DagFacts
from dagqa.phrases import timedelta_arguments
from dagqa.source.versions import NEIGHBOUR_NAMES, REMOVED_ATTRIBUTES, RENAMED_NAMES

_DAY = timedelta(days=1)
_FORMATS = {"ds": "%Y-%m-%d", "ds_nodash": "%Y%m%d"}


def fix_for_removed(facts: Facts, dag: DagFacts | None, name: str, in_template: bool) -> str:
    """Return the fix for a removed key or attribute. A date keeps its distance from `ds` on both versions."""
    if name == "conf":
        how = "read the setting with airflow.configuration.conf"
        how += ", and pass it in `params` or `user_defined_macros`" if in_template else ""
        return f"{how}. `conf` was Airflow's configuration; the values that a run is triggered with are dag_run.conf."
    if name in NEIGHBOUR_NAMES:
        sign, shown = NEIGHBOUR_NAMES[name]
        step = _DAY if name.startswith(("tomorrow", "yesterday")) else _period(facts, dag)
        if step is None:
            end = "data_interval_end" if sign > 0 else "prev_data_interval_start_success"
            return f"schedule the DAG with CronDataIntervalTimetable, and use `{end}`."
        instead = _moved(sign, step, shown, in_template)
    else:
        instead = RENAMED_NAMES.get(name) or REMOVED_ATTRIBUTES[name]
    return f"use {{{{ {instead} }}}}." if in_template else f"use `{instead}`."


def _moved(sign: int, step: timedelta, shown: str, in_template: bool) -> str:
    if in_template and shown == "ds" and not step % _DAY:
        return f"macros.ds_add(ds, {sign * step.days})"
    date = f"logical_date {'+' if sign > 0 else '-'} {'macros.' * in_template}timedelta({timedelta_arguments(step)})"
    if not shown:
        return date
    return f"({date}) | {shown}" if in_template else f'({date}).strftime("{_FORMATS[shown]}")'


def _period(facts: Facts, dag: DagFacts | None) -> timedelta | None:
    """Return the time between runs, or None when it varies. A DAG with no known schedule is taken to be daily."""
    schedule = dag and schedule_of(facts, dag)
    if not schedule:
        return _DAY
    ticks = schedule.ticks(datetime(2025, 1, 1, tzinfo=UTC), 32)
    steps = {later - earlier for earlier, later in pairwise(ticks)}
    return steps.pop() if len(steps) == 1 else None
