"""Models the methods of lists, dicts and sets."""

from typing import Any

from dagqa.source.python.access import elements, forget_contents, is_key, lookup, set_item
from dagqa.source.python.machine import Machine
from dagqa.source.python.values import (
    MAX_LENGTH,
    MISSING,
    OPERATION_ERRORS,
    Call,
    DictValue,
    ListValue,
    MaybeAbsent,
    SetValue,
    Unknown,
    escape,
    is_constant,
    is_incomplete,
    join,
)

_ONLY_READ = {"index", "count", "union", "intersection", "difference", "issubset", "issuperset", "isdisjoint"}


def method(machine: Machine, receiver: Any, name: str, call: Call) -> Any:
    if name == "copy":
        return copy(machine, receiver)
    if name in _ONLY_READ:
        try:
            plain = is_constant([receiver, call.args]) and not any(isinstance(given, range) for given in call.args)
            return machine.own(getattr(receiver, name)(*call.args)) if plain else MISSING
        except OPERATION_ERRORS:
            return MISSING
    result = MISSING
    if isinstance(receiver, DictValue):
        result = _of_dict(machine, receiver, name, call)
    elif isinstance(receiver, ListValue):
        result = _of_list(machine, receiver, name, call)
    elif isinstance(receiver, SetValue) and name == "add" and call.args and is_key(call.args[0]):
        receiver.incomplete |= receiver.region != machine.region
        result = receiver.add(call.args[0])  # type: ignore[func-returns-value]
    if result is MISSING:
        forget_contents(receiver)
    return result


def copy(machine: Machine, value: Any) -> Any:
    if not isinstance(value, list | dict | set):
        return value
    copied = machine.own(value.copy(), is_incomplete(value))
    if isinstance(value, DictValue) and value.places:
        copied.places = dict(value.places)
    return copied


def update(machine: Machine, entries: DictValue, call: Call) -> None:
    given = call.get(0, default={})
    pairs = given.items() if isinstance(given, dict) else elements(machine, given)
    listed = not isinstance(pairs, Unknown | range) and all(isinstance(p, list | tuple) and len(p) == 2 for p in pairs)
    if not listed or is_incomplete(given) or call.open:
        forget_contents(entries)
        escape(given)
    for key, value in [*(pairs if listed else ()), *call.kwargs.items()]:
        machine.spend(1)
        set_item(machine, entries, key, value)
    entries.places = (entries.places or {}) | (getattr(given, "places", None) or {}) | call.places


def _of_dict(machine: Machine, entries: DictValue, name: str, call: Call) -> Any:
    key, default = call.get(0), call.get(1, "default")
    if name in ("keys", "values", "items"):
        return machine.own(list(getattr(entries, name)()), entries.incomplete)
    if name == "update":
        return update(machine, entries, call)
    if name not in ("get", "setdefault", "pop"):
        return MISSING
    found = lookup(entries, key, default)
    present = is_key(key) and key in entries
    if type(found) is MaybeAbsent and default is not None:
        found = Unknown(found.name)
        entries.update({key: found} if name == "setdefault" else {})
    if name == "get" and present and entries.incomplete and is_constant(found):
        return join(found, default) if len(call.args) > 1 else found
    if name == "setdefault" and not present:
        set_item(machine, entries, key, found)
        escape(default if found is not default else None)
    elif name == "pop" and present and entries.region == machine.region:
        del entries[key]
    elif name == "pop" and present:
        entries[key], entries.incomplete = Unknown(), True
    elif name == "pop" and not is_key(key):
        forget_contents(entries)
    return found


def _of_list(machine: Machine, items: ListValue, name: str, call: Call) -> Any:
    sure = items.region == machine.region
    if name in ("append", "extend") and call.args and len(items) < MAX_LENGTH:
        added = call.args[:1] if name == "append" else elements(machine, call.args[0])
        listed = not isinstance(added, Unknown | range)
        items.incomplete |= not sure or not listed or is_incomplete(added)
        items.extend(list(added) if listed else [added] if isinstance(added, Unknown) else [])
        machine.steps -= len(added) // 16 if listed else 0
        return None
    if not sure or items.incomplete or call.kwargs or not is_constant(call.args[:1]):
        return MISSING
    if name in ("pop", "insert", "reverse", "clear") or (name in ("sort", "remove") and is_constant(items)):
        try:
            return getattr(items, name)(*call.args)
        except OPERATION_ERRORS:
            return MISSING
    return MISSING
