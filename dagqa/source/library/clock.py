"""Models dates, time zones, and the calls that give another value each time."""

import re
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta, timezone, tzinfo
from functools import partial
from typing import Any

from dagqa.nondeterminism import nondeterminism_of
from dagqa.source.library import MODELS, models
from dagqa.source.python.machine import Machine
from dagqa.source.python.values import MISSING, OPERATION_ERRORS, Call, Origin, Taint, Unknown, is_constant

_TEMPORARY = re.compile(r"tempfile\.(?!gettempdir)\w+")
_METHODS = {"strftime", "isoformat", "date", "replace", "weekday", "isoweekday", "total_seconds"}


def varying_result(machine: Machine, name: str, call: Call) -> Any:
    machine.notes.seeded |= name.endswith("random.seed") and bool(call.values())
    # The source seldom shows whether `hash` is given text.
    varies = None if name == "builtins.hash" else nondeterminism_of(name, len(call.values()))
    kind: Origin | None = "temporary" if _TEMPORARY.fullmatch(name) else varies
    if kind == "random" and machine.task is None:
        machine.notes.chance = machine.trace
    if kind is None or (kind == "temporary" and not machine.task) or (machine.notes.seeded and "random." in name):
        return MISSING
    shown = name.rpartition(".")[2] if name.endswith("days_ago") else ".".join(name.split(".")[-2:])
    return Unknown(f"{name}()", frozenset({Taint(kind, machine.place, (f"{shown}()",))}))


def _construct(kind: type, machine: Machine, call: Call) -> Any:
    if call.open or not is_constant(call.values()):
        return MISSING
    try:
        return kind(*call.args, **call.kwargs)
    except ValueError as error:
        machine.fail("ValueError", str(error))
    except (TypeError, OverflowError):
        pass  # pendulum's and Airflow's own functions take more than these classes do.
    return MISSING


MODELS.update(
    {f"datetime.{kind.__name__}": partial(_construct, kind) for kind in (datetime, date, timedelta, timezone)}
)
MODELS["pendulum.duration"] = lambda machine, call: MISSING if call.args else _construct(timedelta, machine, call)


@models("airflow", "utils.timezone.datetime sdk.timezone.datetime")
@models("pendulum", "datetime")
def _aware(machine: Machine, call: Call) -> Any:
    zone = call.kwargs.pop("tz", call.kwargs.get("tzinfo", UTC))
    if isinstance(zone, str):
        machine.frame.line = call.places.get("tz", machine.place).line
        zone = _zone(machine, Call([zone]))
    call.kwargs["tzinfo"] = zone if isinstance(zone, tzinfo | None) else Unknown()
    return _construct(datetime, machine, call)


@models("datetime", "datetime.fromisoformat")
def _from_text(machine: Machine, call: Call) -> Any:
    try:
        return datetime.fromisoformat(call.get(0))
    except (ValueError, TypeError):
        return MISSING


@models("datetime", "datetime.strptime")
def _from_format(machine: Machine, call: Call) -> Any:
    try:
        return datetime.strptime(call.get(0), call.get(1))
    except (ValueError, TypeError, re.error):
        return MISSING


@models("zoneinfo", "ZoneInfo")
@models("pendulum", "timezone tz.timezone Timezone tz.timezone.Timezone")
def _zone(machine: Machine, call: Call) -> Any:
    name = call.get(0)
    if not isinstance(name, str):
        return MISSING
    if name.upper() == "UTC":
        return UTC
    import zoneinfo

    try:
        return zoneinfo.ZoneInfo(name)
    except (zoneinfo.ZoneInfoNotFoundError, ValueError, OSError):
        # With no time zone database here, nothing can be said.
        if zoneinfo.available_timezones():
            machine.fail("InvalidTimezone", name)
        return MISSING


def method(value: date | timedelta, name: str, call: Call) -> Any:
    if name in ("add", "subtract") and isinstance(value, date) and not call.args and is_constant(call.values()):
        with suppress(*OPERATION_ERRORS):  # pendulum's. Months and years are not followed.
            return value + timedelta(**call.kwargs) * (1 if name == "add" else -1)
    if name not in _METHODS or call.open or not is_constant(call.values()):
        return MISSING
    try:
        return getattr(value, name)(*call.args, **call.kwargs)
    except OPERATION_ERRORS:
        return MISSING
