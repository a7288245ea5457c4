"""Models the methods of strings, also of those that are known only in part."""

import re
from string import Formatter
from typing import Any

from dagqa.facts.source import UNKNOWN_PART, VARYING_PART
from dagqa.source.python.access import elements
from dagqa.source.python.machine import Machine
from dagqa.source.python.values import (
    MAX_LENGTH,
    MAX_PARTS,
    MISSING,
    OPERATION_ERRORS,
    Call,
    Unknown,
    concatenate,
    formatted,
    from_text,
    is_constant,
    is_incomplete,
    taints_of,
    text_of,
)

_MAX_WIDTH = 10_000
_KEEP_THE_TEXT = {"strip", "lstrip", "rstrip", "encode", "decode", "as_posix", "resolve", "absolute", "expanduser"}
_PLAIN_FIELD = re.compile(r"\w*")


def method(machine: Machine, text: str | bytes, name: str, call: Call) -> Any:
    if isinstance(text, str):
        if name == "format":
            return _format(text, call)
        if name == "join" and call.args:
            return _join(machine, text, call.args[0])
        if name == "replace" and len(call.args) == 2 and isinstance(old := call.args[0], str) and old:
            return _join(machine, call.args[1], text.split(old))
    if call.open or name.startswith(("_", "format")) or name in ("replace", "join", "translate", "expandtabs"):
        return MISSING
    if not is_constant(call.values()) or any(isinstance(value, int) and value > _MAX_WIDTH for value in call.values()):
        return MISSING
    try:
        machine.steps -= len(text) // 1000
        return machine.own(getattr(text, name)(*call.args, **call.kwargs))
    except OPERATION_ERRORS:
        return MISSING


def method_on_unknown(machine: Machine, value: Unknown, name: str, call: Call) -> Any:
    if name in _KEEP_THE_TEXT:
        return value
    if value.text is None or name not in ("format", "replace", "lower", "upper"):
        return MISSING
    if name == "replace" and (len(call.args) != 2 or text_of(call.args[0]) in UNKNOWN_PART + VARYING_PART):
        return MISSING
    result = method(machine, value.text, name, call)
    if result is MISSING:
        return MISSING
    text = text_of(result).replace(UNKNOWN_PART.upper(), UNKNOWN_PART).replace(VARYING_PART.upper(), VARYING_PART)
    return from_text(text, [value, result])


def _join(machine: Machine, separator: Any, values: Any) -> Any:
    known = elements(machine, values)
    if isinstance(known, Unknown | range) or is_incomplete(known) or len(known) > MAX_PARTS:
        return Unknown("", taints_of(values))
    if len(text_of(separator)) * len(known) > MAX_LENGTH:
        return Unknown()
    machine.steps -= len(known) // 4
    return concatenate([piece for value in known for piece in (separator, value)][1:])


def _format(template: str, call: Call) -> Any:
    pieces: list[Any] = []
    position = 0
    try:
        for literal, field, spec, conversion in Formatter().parse(template):
            pieces.append(literal)
            if field is None:
                continue
            if not _PLAIN_FIELD.fullmatch(field) or "{" in (spec or ""):
                pieces.append(Unknown())
                position += not field[:1].isalnum()
                continue
            index = int(field) if field.isdigit() else None if field else position
            position += not field
            pieces.append(formatted(call.get(index, field, default=Unknown()), spec, conversion == "r"))
    except ValueError:
        return MISSING
    return concatenate(pieces)
