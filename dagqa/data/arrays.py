"""Converts JSON values to the arrays that Great Expectations gets, in a form that pandas cannot misread."""

import json
import math
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import Any, Literal, TypeAlias

import numpy
from numpy.typing import NDArray

from dagqa.config.contracts import Bounds, as_moment, as_number
from dagqa.records import TYPE_NAMES, is_null

Array: TypeAlias = NDArray[Any]

MICROSECONDS = 1_000_000
_EXACT = 2**53
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_TICK = timedelta(microseconds=1)
_NULL = type(None)


def as_objects(values: list[Any]) -> Array:
    return numpy.fromiter(values, dtype=object, count=len(values))


def comparable(values: list[Any], keep_booleans: bool) -> Array:
    """Prepare for equality: pandas cannot hash lists and objects, takes true for 1, and tells NaN from null."""
    special = {list, dict, float} if keep_booleans else {list, dict, float, bool}
    if special.isdisjoint(map(type, values)):
        return as_objects(values)
    return as_objects([_comparable(value) if type(value) in special else value for value in values])


def _comparable(value: Any) -> Any:
    if type(value) is float:
        return None if is_null(value) else value
    return json.dumps(value, sort_keys=True).encode()


def typed(values: list[Any], arithmetic: bool) -> Array:
    """With the dtype that pandas would give them, unless that changes a value.

    For `arithmetic`, strings in number syntax are numbers, as they are in a range.
    """
    types = set(map(type, values))
    if arithmetic and str in types:
        numbers = [as_number(value) for value in values]
        if numbers.count(None) == sum(map(is_null, values)):
            return typed(numbers, arithmetic)
    if types in ({int}, {bool}):
        with suppress(OverflowError):
            return numpy.array(values, dtype=numpy.int64 if int in types else bool)
    is_real = types <= {int, float, _NULL} and (float in types or arithmetic)
    if is_real and not any(type(value) is int and abs(value) > _EXACT for value in values):
        return numpy.array(values, dtype=float)
    return as_objects(values)


def filled(values: list[Any]) -> list[Any]:
    """With a value in place of each null, since pandas would make floats of integers that stand beside one."""
    present = [value for value in values if not is_null(value)]
    if set(map(type, present)) not in ({int}, {bool}):
        return values
    return [present[0] if is_null(value) else value for value in values]


def type_names(values: list[Any], wanted: str) -> Array:
    """The type of each value, which is `wanted` wherever that is one of its names."""
    names: dict[type, str | None] = {**TYPE_NAMES, int: "integer" if wanted == "integer" else "number", _NULL: None}
    return as_objects(
        [
            None if value != value else wanted if wanted == "date" and as_moment(value) else names[type(value)]
            for value in values
        ]
    )


def as_floats(values: list[Any], of_moments: bool) -> Array:
    """As floats: NaN for a null, and infinity for what is not a number, or not a date."""
    if not of_moments and set(map(type, values)) <= {int, float, _NULL}:
        with suppress(OverflowError):
            return numpy.array(values, dtype=float)
    exact = _microseconds if of_moments else as_number
    return numpy.array([math.nan if is_null(value) else _rounded(exact(value)) for value in values], dtype=float)


def edges(bounds: Bounds) -> tuple[float | None, float | None]:
    """The bounds on the scale of `as_floats`."""
    low, high = (None if bound is None else _rounded(bound) for bound in _exact_edges(bounds))
    return low, high


def for_range(value_at: Callable[[int], Any], scale: Array, bounds: Bounds) -> tuple[Array, dict[str, Any]]:
    """Floats and float bounds that compare as the exact values and bounds do."""
    low, high = edges(bounds)
    outside = math.inf if low is None else -math.inf
    floats = scale.copy()
    floats[numpy.isinf(scale)] = outside
    strict = {"strict_min": bounds.strict_low, "strict_max": bounds.strict_high}
    if any(edge is not None and abs(edge) >= _EXACT for edge in (low, high)):
        # Up here many integers round to one float. Rounding keeps their order, so only ties with a bound are in doubt.
        exact = _microseconds if bounds.of_moments else as_number
        for index in numpy.flatnonzero((floats == low) | (floats == high)):
            if not _within(exact(value_at(int(index))), bounds):
                floats[index] = outside
        strict = {"strict_min": False, "strict_max": False}
    return floats, {"min_value": low, "max_value": high, **strict}


def is_plainly_within(scale: Array, bounds: Bounds) -> bool:
    """Whether even the least and the greatest are. A tie with a bound counts only where floats are exact."""
    least, most = numpy.fmin.reduce(scale, initial=math.nan), numpy.fmax.reduce(scale, initial=math.nan)
    low, high = edges(bounds)
    above = low is None or least > low or (least == low and not bounds.strict_low and abs(low) < _EXACT)
    below = high is None or most < high or (most == high and not bounds.strict_high and abs(high) < _EXACT)
    return bool(math.isnan(least) or (above and below and math.isfinite(least) and math.isfinite(most)))


def _within(value: Any, bounds: Bounds) -> bool:
    low, high = _exact_edges(bounds)
    above = low is None or (value > low if bounds.strict_low else value >= low)
    return above and (high is None or (value < high if bounds.strict_high else value <= high))


def _exact_edges(bounds: Bounds) -> tuple[Any, Any]:
    return (_microseconds(bounds.low), _microseconds(bounds.high)) if bounds.of_moments else (bounds.low, bounds.high)


def _microseconds(value: Any) -> int | None:
    moment = as_moment(value)
    return None if moment is None else (moment - _EPOCH) // _TICK


def _rounded(number: float | None) -> float:
    if number is None:
        return math.inf
    try:
        return float(number)
    except OverflowError:
        return sys.float_info.max if number > 0 else -sys.float_info.max


def scale_of(values: Sequence[Any]) -> Literal["number", "moment"] | None:
    """What all of these values are, none of them null."""
    if values and all(as_number(value) is not None for value in values):
        return "number"
    return "moment" if values and all(map(as_moment, values)) else None
