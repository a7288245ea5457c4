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

_BOOLEANS = {"true": True, "false": False}


class Values:
    """One column of a run of records. Each piece is a list or an Arrow array."""

    def __init__(self, decimal: str = ".") -> None:
        self.is_text = False
        """Its values are cells, as in CSV, that may spell a number or a boolean."""
        self._decimal = decimal
        self._pieces: list[Any] = []
        self._starts = [0]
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

    def nulls(self) -> Array:
        """An array that is null where the column is."""
        if any(isinstance(piece, list) for piece in self._pieces):
            return arrays.as_objects(self.as_list())
        flags = [piece.is_null(nan_is_null=True).to_numpy(zero_copy_only=False) for piece in self._pieces]
        marks = numpy.zeros(self._starts[-1], numpy.float32)
        marks[numpy.concatenate(flags)] = math.nan
        return marks

    def floats(self, of_moments: bool) -> Array:
        """As `arrays.as_floats` gives them."""
        return numpy.concatenate([self._floats(piece, of_moments) for piece in self._pieces])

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
    is_number = compute.match_substring_regex(array, f"^{JSON_NUMBER.pattern}$")
    return _as_numpy(compute.if_else(is_number, array, "inf"))


def _as_numpy(array: Any) -> Array:
    floats: Array = array.cast("float64", safe=False).to_numpy(zero_copy_only=False)
    return floats
