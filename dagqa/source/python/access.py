"""Reads the attributes, items and elements of any value, and assigns to any target."""

import ast
import re
from datetime import date, time, timedelta
from pathlib import PurePosixPath
from typing import Any

from dagqa.source.python.functions import NativeFunction
from dagqa.source.python.machine import Machine, Modelled
from dagqa.source.python.values import (
    MAX_OPTIONS,
    MISSING,
    SCALARS,
    DictValue,
    ListValue,
    OneOf,
    Taint,
    Unknown,
    derived_taints,
    escape,
    is_constant,
    is_incomplete,
    join,
)

_MAX_NAME = 200
_FIELDS = re.compile(r"year|month|day|hour|minute|second|tzinfo|days|seconds|name|stem|suffix|parent|parts")
_STEADY = {"tzinfo", "tz", "timezone", "timezone_name"}


def attribute(machine: Machine, value: Any, name: str) -> Any:
    if isinstance(value, Modelled):
        return value.attribute(machine, name)
    if isinstance(value, Unknown):
        if machine.task:
            machine.note_access(value, None)
        full = f"{value.name[-_MAX_NAME:]}.{name}"
        if not value.taints and value.text is None:
            return machine.foreign_value(full)
        return Unknown(full, frozenset() if name in _STEADY else derived_taints(value))
    if isinstance(value, date | time | timedelta | PurePosixPath):
        if name == "parents" and isinstance(value, PurePosixPath):
            return tuple(value.parents)
        if _FIELDS.fullmatch(name):
            return getattr(value, name, Unknown())
    return NativeFunction(lambda machine, call: machine.call_method(value, name, call))


def is_key(value: Any) -> bool:
    """Tell whether looking it up gives the answer that Python would."""
    return all(map(_is_simple_key, value)) if isinstance(value, tuple) else _is_simple_key(value)


def _is_simple_key(value: Any) -> bool:
    return isinstance(value, SCALARS) and not isinstance(value, slice)


def key_for(entries: DictValue, key: Any) -> Any:
    """Return what to store a value under. A key that is not known makes the dict incomplete."""
    if is_key(key):
        return key
    entries.incomplete = True
    return key if isinstance(key, Modelled | Unknown) else Unknown()


def lookup(entries: dict[Any, Any], key: Any, default: Any) -> Any:
    found = entries.get(key, MISSING) if is_key(key) or isinstance(key, Modelled | Unknown) else MISSING
    if found is not MISSING:
        return found
    if is_key(key) and not is_incomplete(entries) and all(map(is_key, entries)):
        return default
    if not is_key(key):
        escape(entries)
    return Unknown()


def item(machine: Machine, value: Any, key: Any) -> Any:
    if isinstance(value, Modelled):
        return value.item(machine, key)
    if isinstance(value, dict):
        is_table = isinstance(key, Unknown) and len(value) <= MAX_OPTIONS and is_constant(value)
        return OneOf(list(value.values())) if is_table and value else lookup(value, key, Unknown())
    if isinstance(value, Unknown):
        return field_of(machine, value, key)
    if isinstance(key, int | slice) and not is_incomplete(value):
        try:
            return machine.own(value[key])
        except (IndexError, TypeError, ValueError):
            return Unknown()
    escape(value)
    return Unknown("", derived_taints(key))


def field_of(machine: Machine, value: Unknown, key: Any) -> Any:
    if value.name == "os.environ" and key == "AIRFLOW_HOME":
        return str(machine.codebase.deployment.home)
    taints = derived_taints(value)
    if isinstance(key, str):
        machine.note_used_as(value, "dict", key)
        taints |= {
            Taint(taint.kind, taint.place, (*taint.names, key)) for taint in value.taints if taint.kind == "variable"
        }
    return Unknown(f"{value.name[-_MAX_NAME:]}[]", taints)


def elements(machine: Machine, value: Any) -> Any:
    """Return a sequence of what iterating gives, which may be incomplete, or an unknown."""
    if isinstance(value, Modelled):
        return value.elements(machine)
    if isinstance(value, list | tuple | range | str):
        return value
    if isinstance(value, dict):
        return machine.own(list(value), is_incomplete(value))
    if isinstance(value, set):
        hashed = len(value) > 1 and machine.task is None and all(isinstance(member, str) for member in value)
        machine.notes.set_walk = machine.trace if hashed else machine.notes.set_walk
        members = (
            sorted(value, key=str, reverse=hashed and machine.sets_backwards) if is_constant(value) else list(value)
        )
        return machine.own(members, is_incomplete(value))
    return value if isinstance(value, Unknown) else Unknown()


def assign(machine: Machine, target: ast.expr, value: Any) -> None:
    if isinstance(target, ast.Name):
        assign_name(machine, target.id, value)
    elif isinstance(target, ast.Tuple | ast.List):
        _unpack(machine, target.elts, value)
    elif isinstance(target, ast.Attribute):
        owner = machine.evaluate(target.value)
        if isinstance(owner, Modelled):
            owner.assign(machine, target.attr, value)
        else:
            escape(value)
    elif isinstance(target, ast.Subscript):
        set_item(machine, machine.evaluate(target.value), machine.evaluate(target.slice), value)


def assign_name(machine: Machine, name: str, value: Any) -> None:
    scope = machine.frame.scope
    if machine.task:
        machine.note_assignment(name, value)
    if name in scope.outer:
        machine.store(scope.outer[name].names, name, value)
    else:
        scope.names[name] = value


def set_item(machine: Machine, owner: Any, key: Any, value: Any) -> None:
    if isinstance(owner, DictValue):
        key = key_for(owner, key)
        if key not in owner and owner.region != machine.region and is_constant(value):
            owner.incomplete, value = True, Unknown()
        machine.store(owner, key, value)
        if owner.places is not None:
            owner.places[key] = machine.place
    elif isinstance(owner, ListValue) and isinstance(key, int) and -len(owner) <= key < len(owner):
        owner[key] = value if owner.region == machine.region else join(owner[key], value)
    else:
        forget_contents(owner)
        escape(value)


def forget_contents(value: Any) -> None:
    """Forget what a list or a dict holds, after a change that cannot be followed."""
    if isinstance(value, DictValue):
        escape(value)
        value.update({key: Unknown() for key in value})
        value.incomplete = True
    elif hasattr(value, "incomplete"):
        escape(value)
        value.clear()
        value.incomplete = True


def _unpack(machine: Machine, targets: list[ast.expr], value: Any) -> None:
    known = elements(machine, value)
    star = next((index for index, target in enumerate(targets) if isinstance(target, ast.Starred)), None)
    values = None if isinstance(known, Unknown | range) or is_incomplete(known) else list(known)
    if values is not None and star is not None and len(values) >= len(targets) - 1:
        end = len(values) - (len(targets) - star - 1)
        values[star:end] = [machine.own(values[star:end])]
    if values is None or len(values) != len(targets):
        escape(value)
        values = [Unknown("", derived_taints(value)) for _ in targets]
    for target, each in zip(targets, values, strict=True):
        assign(machine, target.value if isinstance(target, ast.Starred) else target, each)
