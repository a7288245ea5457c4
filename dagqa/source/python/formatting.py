"""Puts values into text."""

import re
from typing import Any

from dagqa.source.python.values import REFUSALS, Unknown, concatenate, is_plain, marks_of

_PERCENT = re.compile(r"(%(?:\((\w+)\))?[-+ #0]?\d{0,3}(?:\.\d{1,2})?[a-zA-Z%])")
_WIDE = re.compile(r"\d{4}")


def formatted(value: Any, spec: Any = "", quoted: bool = False) -> Any:
    """One field of an f-string, of `str.format` or of `%`."""
    if isinstance(value, Unknown) and not spec and not quoted:
        return value
    if is_plain(value) and isinstance(spec, str) and not isinstance(value, set):
        try:
            if "%" in spec or not _WIDE.search(spec):
                return format(repr(value) if quoted else value, spec)
        except REFUSALS:
            pass
    return Unknown("", marks_of(value))


def percent(template: str, given: Any) -> Any:
    values = iter(given if isinstance(given, tuple) else [given])
    split = _PERCENT.split(template)
    pieces = split[:1]
    for field, key, after in zip(split[1::3], split[2::3], split[3::3], strict=True):
        if field == "%%":
            pieces += ["%", after]
            continue
        by_key = given if isinstance(given, dict) else {}
        value = by_key.get(key, Unknown()) if key else next(values, Unknown())
        try:
            pieces.append(field % ({key: value} if key else (value,)) if is_plain(value) else value)
        except REFUSALS:
            pieces.append(Unknown())
        pieces.append(after)
    return concatenate(pieces)
