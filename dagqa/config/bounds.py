"""An allowed range of numbers or of moments."""

import re
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, date, datetime, time
from typing import Any

_JSON_NUMBER = re.compile(r"-?(?:0|[1-9][0-9]*)(\.[0-9]+)?([eE][-+]?[0-9]+)?")
_DAY_LENGTH = len("2025-03-01")


def as_number(value: object) -> int | float | None:
    """A number, or a string in JSON number syntax as its number. A boolean is neither."""
    if type(value) is int or (type(value) is float and value == value):
        return value
    if isinstance(value, str) and (match := _JSON_NUMBER.fullmatch(value)):
        with suppress(ValueError):  # More digits than Python converts.
            return float(value) if match.lastindex else int(value)
    return None


def as_moment(value: object) -> datetime | None:
    """An ISO date or date-time, also with slashes or BigQuery's " UTC". One without a zone is in UTC."""
    if isinstance(value, date):
        value = value.isoformat()
    if not isinstance(value, str):
        return None
    try:
        moment = datetime.fromisoformat(value.upper().removesuffix(" UTC").replace("/", "-"))
    except ValueError:
        return None
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)


@dataclass(frozen=True)
class Bounds:
    low: Any
    high: Any
    strict_low: bool
    strict_high: bool
    of_moments: bool

    @classmethod
    def of(cls, low: object, high: object, strict_low: bool = False, strict_high: bool = False) -> "Bounds":
        """Raises ValueError unless the bounds are both numbers or both dates, in order."""
        given = [bound for bound in (low, high) if bound is not None]
        if not given:
            raise ValueError("give min, max or both")
        if all(as_number(bound) is not None for bound in given):
            bounds = cls(as_number(low), as_number(high), strict_low, strict_high, of_moments=False)
        elif all(as_moment(bound) for bound in given):
            # A day without a time is allowed, or left out, as a whole.
            first, last = _edge(low, at_end=strict_low), _edge(high, at_end=not strict_high)
            bounds = cls(first, last, strict_low, strict_high, of_moments=True)
        else:
            raise ValueError(f"bounds must be all numbers or all ISO dates, not {' and '.join(map(repr, given))}")
        if len(given) == 2 and bounds.low > bounds.high:
            raise ValueError(f"min ({low}) is above max ({high})")
        return bounds


def _edge(bound: object, at_end: bool) -> datetime | None:
    moment = as_moment(bound)
    if moment and at_end and len(str(bound)) <= _DAY_LENGTH:
        return datetime.combine(moment, time.max, UTC)
    return moment
