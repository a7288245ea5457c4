"""Holds a column's values as the readers gave them, and turns them into what an expectation asks about."""

import json
import math
from bisect import bisect_right
from collections.abc import Iterable
from contextlib import suppress
from itertools import chain
from typing import Any

import numpy

from dagqa.config.contracts import JSON_NUMBER, as_number, with_point
from dagqa.data import arrays
from dagqa.data.arrays import Array
from dagqa.records import is_null

_BOOLEANS = {"true": True, "false": False}
_MINUS, _ZERO, _NINE = b"-09"


class Values:
    """One column of a run of records. Each piece is a list or an Arrow array."""

    def __init__(self, decimal: str = ".") -> None:
        self.is_text = False
        """Its values are cells, as in CSV, that may spell a number or a boolean."""
        self._decimal = decimal
        self._pieces: list[Any] = []
        self._starts = [0]
        self._scales: dict[bool, list[Array]] = {}
        self._listed: list[Any] | None = None

    def add(self, piece: Any, is_text: bool) -> None:
        self.is_text |= is_text
        self._pieces.append(piece)
        self._starts.append(self._starts[-1] + len(piece))

    def __getitem__(self, index: int) -> Any:
        at = bisect_right(self._starts, index) - 1
        return _as_list(self._pieces[at][index - self._starts[at] :][:1])[0]

    def as_list(self) -> list[Any]:
        if self._listed is None:
            self._listed = list(chain.from_iterable(map(_as_list, self._pieces)))
        return self._listed

    def has_nulls(self) -> bool:
        return any(
            any(map(is_null, piece)) if isinstance(piece, list) else piece.is_null(nan_is_null=True).true_count
            for piece in self._pieces
        )

    def nulls(self) -> Array:
        """An array that is null where the column is."""
        if any(isinstance(piece, list) for piece in self._pieces):
            return arrays.as_objects(self.as_list())
        flags = [piece.is_null(nan_is_null=True).to_numpy(zero_copy_only=False) for piece in self._pieces]
        marks = numpy.zeros(self._starts[-1], numpy.float32)
        marks[numpy.concatenate(flags)] = math.nan
        return marks

    def floats(self, of_moments: bool) -> list[Array]:
        """Each piece as `arrays.as_floats` gives it."""
        if of_moments not in self._scales:
            self._scales[of_moments] = [self._floats(piece, of_moments) for piece in self._pieces]
        return self._scales[of_moments]

    def number_at(self, index: int) -> Any:
        return self._with_point(self[index])

    def as_numbers(self) -> list[Any]:
        """With cells as numbers, if they all spell one."""
        return read_cells(self.as_list(), self._decimal) if self.is_text else self.as_list()

    def as_choices(self, choices: Iterable[Any]) -> list[Any]:
        """With each cell that spells one of the choices as that choice."""
        kinds = {type(choice) for choice in choices} - {str}
        if not (self.is_text and kinds):
            return self.as_list()
        texts = {choice for choice in choices if type(choice) is str}
        kinds |= {int, float} if kinds & {int, float} else set()
        meant = {cell: cell if cell in texts else self._spelt(cell, kinds) for cell in set(self.as_list())}
        return [meant[cell] for cell in self.as_list()]

    def as_type(self, name: str) -> list[Any]:
        """With each cell that spells a value of that type as that value."""
        kinds: dict[str, set[type]] = {
            "integer": {int},
            "number": {int, float},
            "boolean": {bool},
            "list": {list},
            "object": {dict},
        }
        if not self.is_text or name not in kinds:
            return self.as_list()
        return [self._spelt(cell, kinds[name]) for cell in self.as_list()]

    def _spelt(self, cell: Any, kinds: set[type]) -> Any:
        if type(cell) is not str:
            return cell
        value: Any = _BOOLEANS.get(cell.lower(), as_number(self._with_point(cell)))
        if value is None and kinds & {list, dict}:
            with suppress(ValueError):
                value = json.loads(cell)
        return value if type(value) in kinds else cell

    def _with_point(self, value: Any) -> Any:
        return with_point(value, self._decimal) if self.is_text else value

    def _floats(self, piece: Any, of_moments: bool) -> Array:
        has_comma = self.is_text and self._decimal == "," and not of_moments
        if not isinstance(piece, list) and not has_comma and (floats := _arrow_floats(piece, of_moments)) is not None:
            return floats
        values = _as_list(piece)
        return arrays.as_floats(list(map(self._with_point, values)) if has_comma else values, of_moments)


def read_cells(cells: list[Any], decimal: str) -> list[Any]:
    """Return cells as numbers if they all spell one, and else as they are."""
    numbers = [as_number(with_point(cell, decimal)) for cell in cells]
    return numbers if numbers.count(None) == cells.count(None) else cells


def _as_list(piece: Any) -> list[Any]:
    if isinstance(piece, list):
        return piece
    from dagqa.records.arrow import as_values

    return as_values(piece)


def _arrow_floats(array: Any, of_moments: bool) -> Array | None:
    """`arrays.as_floats` without a Python object for each value. None where Arrow might give another answer."""
    import pyarrow
    from pyarrow import compute, types

    kind = array.type
    is_string = types.is_string(kind) or types.is_large_string(kind)
    if of_moments:
        if is_string or types.is_timestamp(kind) or types.is_date(kind):
            for zone in None, "UTC":
                with suppress(pyarrow.ArrowInvalid):
                    moments = array.cast(pyarrow.timestamp("us", zone))
                    return _as_numpy(moments.cast(pyarrow.int64()))
        return None
    if types.is_float32(kind) or types.is_decimal(kind):  # Through their digits, as Python reads them.
        return _as_numpy(array.cast(pyarrow.string()))
    if types.is_integer(kind) or types.is_float64(kind):
        return _as_numpy(array)
    if not is_string:
        return None
    if _are_plain_numbers(array):
        with suppress(pyarrow.ArrowInvalid):
            return _as_numpy(array)
    is_number = compute.match_substring_regex(array, f"^{JSON_NUMBER.pattern}$")
    return _as_numpy(compute.if_else(is_number, array, "inf"))


def _are_plain_numbers(array: Any) -> bool:
    """Whether each string that Arrow reads as a number is one in JSON too. It takes a fifth of a pattern's time."""
    _, offsets, characters = array.buffers()
    width = numpy.int32 if str(array.type) == "string" else numpy.int64
    edges = numpy.frombuffer(offsets, width)[array.offset :][: len(array) + 1].astype(numpy.intp)
    starts, ends = edges[:-1], edges[1:]
    if array.null_count:
        starts, ends = starts[starts < ends], ends[starts < ends]
    if not (len(starts) and (starts < ends).all()):
        return False
    text = numpy.frombuffer(characters, numpy.uint8)[: ends[-1]]
    if text[starts[0] :].min() < _MINUS or text[starts[0] :].max() > _NINE:
        return False
    starts = starts + (text.take(starts) == _MINUS)
    first, second = text.take(starts, mode="clip"), text.take(starts + 1, mode="clip")
    has_leading_zero = (first == _ZERO) & (second >= _ZERO) & (starts + 1 < ends)
    return bool(first.min() >= _ZERO and text.take(ends - 1).min() >= _ZERO and not has_leading_zero.any())


def _as_numpy(array: Any) -> Array:
    floats: Array = array.cast("float64", safe=False).to_numpy(zero_copy_only=False)
    return floats
