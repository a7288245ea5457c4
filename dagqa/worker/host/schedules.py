"""Reading a DAG's timetable and assets, whichever Airflow made them."""

import itertools
from datetime import timedelta
from typing import Any

from dagqa.worker.host.version import AIRFLOW_3, VERSION

_MOST_ALTERNATIVES = 64


def cadence(timetable: Any) -> str | timedelta | None:
    """Return the cron expression or period of one of Airflow's own timetables."""
    if _is_airflows(timetable) and any(base.__name__.startswith(("Cron", "Delta")) for base in type(timetable).__mro__):
        value = _either(timetable, "expression", "_expression", "delta", "_delta")
        return value if isinstance(value, str | timedelta) else None
    return None


def covers_intervals(timetable: Any) -> bool | None:
    """Tell whether a run's data interval has a length. None for an unknown kind of timetable."""
    name = type(timetable).__name__
    if name in ("CronTriggerTimetable", "DeltaTriggerTimetable"):
        return bool(_either(timetable, "interval", "_interval"))
    return True if name in ("CronDataIntervalTimetable", "DeltaDataIntervalTimetable") else None


def scheduling_assets(dag: Any) -> tuple[tuple[str, ...], ...]:
    """Return each set of assets that is enough to start a run."""
    name = "asset_condition" if AIRFLOW_3 else "dataset_condition"
    if VERSION < (2, 10):
        condition = dag.dataset_triggers
    else:
        condition = getattr(dag.timetable, name) if _is_airflows(dag.timetable) else getattr(dag.timetable, name, None)
    return tuple(_alternatives(condition)) if condition else ()


def _is_airflows(thing: Any) -> bool:
    return type(thing).__module__.startswith("airflow.")


def _either(thing: Any, *names: str) -> Any:
    """Read an attribute that releases name differently. It is an error when none of the names is left."""
    return getattr(thing, next((name for name in names if hasattr(thing, name)), names[0]))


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
