"""Evaluates expectations on records: chunk by chunk where each record stands alone, else all at once."""

import gc
from collections.abc import Sequence
from typing import Any

import numpy

from dagqa.data import arrays, gx, suite
from dagqa.data.columns import Values
from dagqa.data.profile import Profile
from dagqa.data.results import RunningResult
from dagqa.data.suite import Expectation
from dagqa.records import Batch, Reader, Refused, flattened, keys_of

# Each call to Great Expectations costs about 10 ms an expectation, so chunks are as large as memory allows.
CHUNK_RECORDS = 250_000
_CHUNK_VALUES = 1_000_000
_CHUNK_BYTES = 150 * 1024 * 1024
_ARROW_CHUNK_BYTES = 24 * 1024 * 1024

_EACH_RECORD_ALONE = {
    suite.NOT_NULL,
    suite.BETWEEN,
    suite.ONE_OF,
    suite.NULL,
    "expect_column_values_to_not_be_in_set",
    suite.MATCHES,
    "expect_column_values_to_not_match_regex",
    "expect_column_values_to_match_regex_list",
    "expect_column_values_to_not_match_regex_list",
    "expect_column_values_to_match_strftime_format",
    "expect_column_values_to_match_json_schema",
    "expect_column_values_to_be_dateutil_parseable",
    "expect_column_values_to_be_json_parseable",
}
_EQUALITY = {suite.ONE_OF, "expect_column_values_to_not_be_in_set", suite.UNIQUE, suite.UNIQUE_TOGETHER}
_ARITHMETIC = {
    *(f"expect_column_{name}_to_be_between" for name in ("min", "max", "mean", "median", "sum", "stdev")),
    "expect_column_quantile_values_to_be_between",
    "expect_column_value_z_scores_to_be_less_than",
    "expect_multicolumn_sum_to_equal",
}
_ON_TYPES = {suite.OF_TYPE, "expect_column_values_to_be_in_type_list"}
_ON_TEXT = {"expect_column_value_lengths_to_be_between", "expect_column_value_lengths_to_equal"}

Columns = dict[str, Values]


def columns_of(expectations: Sequence[Expectation]) -> list[str]:
    return list(dict.fromkeys(name for each in expectations for name in each.columns))


def check_expectations(expectations: Sequence[Expectation]) -> None:
    """Raise `Refused` for an expectation that cannot be evaluated, before any data is read."""
    for expectation in expectations:
        kwargs = expectation.kwargs
        if expectation.type == suite.BETWEEN:
            try:
                low, high = arrays.edges(expectation.bounds)
            except ValueError as error:
                raise Refused("contract", f"gives {kwargs.get('column')} a bad range: {error}") from None
            kwargs = {**kwargs, "min_value": low, "max_value": high}
        gx.check(expectation.type, kwargs)


class Evaluator:
    """Takes batches of records, and has Great Expectations evaluate the expectations on them."""

    def __init__(
        self, expectations: Sequence[Expectation], profile: Profile, decimal: str = ".", chunk: int = CHUNK_RECORDS
    ) -> None:
        self._decimal = decimal
        self.results = [RunningResult(expectation) for expectation in expectations]
        self._profile = profile
        self._streamed = [each for each in self.results if _streams(each.expectation)]
        self._layout = [each for each in self.results if each.expectation.is_about_layout]
        self._at_once = [t for t in self.results if not (_streams(t.expectation) or t.expectation.is_about_layout)]
        # The values of all records, for what is judged at once, and of those since the last chunk.
        self._whole: Columns = {
            name: Values(decimal)
            for each in self._at_once
            for name in each.expectation.columns + each.expectation.condition_names
        }
        self._chunk: Columns = {name: Values(decimal) for name in [*columns_of(expectations), *self._whole]}
        self._chunk_size = min(chunk, _CHUNK_VALUES // max(len(self._chunk), 1))
        self._unseen = set(self._chunk)
        # The names of all columns, in order, for expectations about the layout.
        self._top_level: dict[str, None] = {}
        self._dotted: dict[str, None] = {}
        self._records = self._chunk_start = self._chunk_offset = 0

    @property
    def keys(self) -> set[str] | None:
        """The top-level keys that it reads. None means all."""
        return None if self._layout else {key for name in self._chunk for key in keys_of(name)}

    def add(self, batch: Batch, reader: Reader) -> None:
        self._records += len(batch)
        in_arrow = True
        for name, values in self._chunk.items():
            piece, is_text = batch.column(name), reader.is_text(name)
            in_arrow &= not isinstance(piece, list)
            values.add(piece, is_text)
            if name in self._whole:
                self._whole[name].add(piece, is_text)
        self._unseen = {name for name in self._unseen if not batch.has(name)}
        for record in batch.records() if self._layout else ():
            self._top_level.update(dict.fromkeys(record))
            self._dotted.update((name, None) for name, _ in flattened(record))
        most_bytes = _ARROW_CHUNK_BYTES if in_arrow else _CHUNK_BYTES  # Arrow's are all held, not only read.
        if self._records - self._chunk_start >= self._chunk_size or reader.bytes_read - self._chunk_offset > most_bytes:
            self._evaluate_chunk()
            self._chunk_offset = reader.bytes_read
            gc.collect(0)  # Great Expectations leaves the chunk in reference cycles.

    def finish(self) -> None:
        """Evaluate the last chunk, and what needs all the records at once."""
        self._evaluate_chunk()
        if not self._records:
            self.results = self._at_once = [each for each in self._at_once if not each.expectation.columns]
            self._layout = []
        for each in self.results:
            each.absent = next((name for name in each.expectation.columns if name in self._unseen), None)
        for each in self._at_once:
            if not each.absent:
                self._evaluate([each], self._whole, 0)
        for each in self._layout:
            self._evaluate_layout(each)
        for each in self.results:
            if each.nulls is not None:
                self._profile.count_nulls(each.expectation.columns[0], each.nulls, self._records)

    def violations(self) -> dict[str, int]:
        """Count the offending records of each column, each record once."""
        offending: dict[str, int] = {}
        for each in self.results:
            if each.offending and each.column:
                offending[each.column] = offending.get(each.column, 0) | each.offending
        return {column: records.bit_count() for column, records in offending.items()}

    def _evaluate_chunk(self) -> None:
        if self._records == self._chunk_start:
            return
        doubtful = []
        for each in self._streamed:
            if each.expectation.type == suite.BETWEEN:
                name, bounds = each.expectation.columns[0], each.expectation.bounds
                self._profile.count_in_range(name, self._chunk[name].floats(bounds.of_moments), bounds)
            # Great Expectations judges the first chunk, and each later one that could hold an offender.
            if each.chunks and (nulls := _nulls_if_clean(each.expectation, self._chunk)) is not None:
                each.add_clean(self._records - self._chunk_start, nulls)
            else:
                doubtful.append(each)
        self._evaluate(doubtful, self._chunk, self._chunk_start)
        self._chunk = {name: Values(self._decimal) for name in self._chunk}
        self._chunk_start = self._records

    def _evaluate(self, results: list[RunningResult], values: Columns, start: int) -> None:
        table: dict[str, arrays.Array] = {}
        configurations = [self._prepare(each.expectation, values, table) for each in results]
        for each, result in zip(results, self._run(results, table, start, configurations), strict=False):
            each.add(result, values, start)

    def _evaluate_layout(self, each: RunningResult) -> None:
        kwargs = each.expectation.kwargs
        named = [*each.expectation.columns, *kwargs.get("column_list", ()), *kwargs.get("column_set", ())]
        is_dotted = any("." in name and name not in self._top_level for name in named)
        table = {name: arrays.as_objects([]) for name in (self._dotted if is_dotted else self._top_level)}
        for result in self._run([each], table, self._records, [(each.expectation.type, kwargs)]):
            each.add(result, {}, 0)

    def _run(
        self,
        results: list[RunningResult],
        table: dict[str, arrays.Array],
        start: int,
        configurations: list[gx.Configuration],
    ) -> list[Any]:
        try:
            return gx.evaluate(table, self._records - start, configurations) if results else []
        except Exception as error:
            for each in results:
                each.exception = f"{type(error).__name__}: {error}"
            return []

    def _prepare(self, expectation: Expectation, values: Columns, table: dict[str, arrays.Array]) -> gx.Configuration:
        """Put what the expectation reads into the table, and return what to ask of that table."""
        kwargs = dict(expectation.kwargs)
        for name in expectation.condition_names:
            if name not in self._unseen:
                table[name] = arrays.typed(values[name].as_numbers(), arithmetic=False)
        if "column" not in kwargs:
            table.update({name: _array(expectation, values[name]) for name in expectation.columns})
            return expectation.type, kwargs
        # Under a name of its own: each expectation has its form of the column, and names match in any letter case.
        name = kwargs["column"]
        alias = kwargs["column"] = f"{name} ({len(table)})"
        if wanted := expectation.wanted_type:
            table[alias] = arrays.type_names(values[name].as_type(wanted), wanted)
            return suite.ONE_OF, {"column": alias, "value_set": [wanted], "mostly": expectation.mostly}
        if expectation.type != suite.BETWEEN:
            table[alias] = _array(expectation, values[name])
            return expectation.type, kwargs
        scale = numpy.concatenate(values[name].floats(expectation.bounds.of_moments))
        value_at = values[name].__getitem__ if expectation.bounds.of_moments else values[name].number_at
        table[alias], limits = arrays.for_range(value_at, scale, expectation.bounds)
        return expectation.type, kwargs | limits


def _streams(expectation: Expectation) -> bool:
    stands_alone = expectation.type in _EACH_RECORD_ALONE or expectation.wanted_type is not None
    return stands_alone and not expectation.kwargs.get("row_condition")


def _nulls_if_clean(expectation: Expectation, chunk: Columns) -> int | None:
    """Return how many values are left out as null, if the chunk plainly meets a null check or a range."""
    if expectation.type == suite.NOT_NULL:
        return None if chunk[expectation.columns[0]].has_nulls() else 0
    if expectation.type != suite.BETWEEN:
        return None
    pieces = chunk[expectation.columns[0]].floats(expectation.bounds.of_moments)
    if not all(arrays.is_plainly_within(piece, expectation.bounds) for piece in pieces):
        return None
    return sum(int(numpy.count_nonzero(numpy.isnan(piece))) for piece in pieces)


def _array(expectation: Expectation, values: Values) -> arrays.Array:
    kwargs, choices = expectation.kwargs, expectation.kwargs.get("value_set") or ()
    if expectation.type in (suite.NOT_NULL, suite.NULL):
        return values.nulls()
    if expectation.type in _EQUALITY:
        keep_booleans = any(type(choice) is bool for choice in choices)
        return arrays.comparable(values.as_choices(choices), keep_booleans)
    if expectation.type in _EACH_RECORD_ALONE or expectation.type in _ON_TEXT:
        return arrays.as_objects(values.as_list())
    if expectation.type in _ON_TYPES:
        may_be_text = "str" in kwargs.get("type_list", [kwargs.get("type_")])
        return arrays.typed(arrays.filled(values.as_list() if may_be_text else values.as_numbers()), arithmetic=False)
    listed = values.as_choices(choices) if choices else values.as_numbers()
    return arrays.typed(listed, arithmetic=expectation.type in _ARITHMETIC)
