"""Reading a DAG's timetable and assets, whichever Airflow made them."""

import itertools
from datetime import timedelta
from typing import Any

_MOST_ALTERNATIVES = 64


def cadence(timetable: Any) -> str | timedelta | None:
    """The cron expression or period of one of Airflow's own timetables."""
    if type(timetable).__module__.startswith("airflow."):
        for name in ("expression", "_expression", "delta", "_delta"):
            if isinstance(value := getattr(timetable, name, None), str | timedelta):
                return value
    return None


def covers_intervals(timetable: Any) -> bool | None:
    name = type(timetable).__name__
    if name in ("CronTriggerTimetable", "DeltaTriggerTimetable"):
        return bool(getattr(timetable, "interval", None) or getattr(timetable, "_interval", None))
    return True if name in ("CronDataIntervalTimetable", "DeltaDataIntervalTimetable") else None


def scheduling_assets(dag: Any) -> tuple[tuple[str, ...], ...]:
    condition = (
        getattr(dag.timetable, "asset_condition", None)
        or getattr(dag.timetable, "dataset_condition", None)
        or getattr(dag, "dataset_triggers", None)
    )
    return tuple(_alternatives(condition)) if condition else ()


def asset_names(asset: Any) -> tuple[str, ...]:
    """Its URI, then its name: a schedule may refer to it by either."""
    names = (getattr(asset, "uri", None), getattr(asset, "name", None))
    return tuple(dict.fromkeys(name for name in names if isinstance(name, str) and name))


def _alternatives(condition: Any) -> list[tuple[str, ...]]:
    if not hasattr(condition, "objects"):
        return [names[:1]] if (names := asset_names(condition)) else []
    parts = [_alternatives(part) for part in condition.objects]
    if type(condition).__name__.endswith("Any"):
        return [alternative for part in parts for alternative in part]
    combinations = itertools.islice(itertools.product(*parts), _MOST_ALTERNATIVES)
    return [names for combination in combinations if (names := tuple(itertools.chain(*combination)))]
