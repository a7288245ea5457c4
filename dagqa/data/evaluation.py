"""Evaluates expectations on records: chunk by chunk where each record stands alone, else all at once."""

import gc
from collections.abc import Sequence
from typing import Any

from dagqa.data import arrays, gx, suite
from dagqa.data.profile import Profile
from dagqa.data.results import RunningResult
from dagqa.data.suite import Expectation
from dagqa.records import Refused, flattened, has_column, keys_of, values_of

# Each call to Great Expectations costs about 10 ms an expectation, so chunks are as large as memory allows.
CHUNK_RECORDS = 250_000
_CHUNK_VALUES = 1_500_000
_CHUNK_CHARACTERS = 150 * 1024 * 1024

_EACH_RECORD_ALONE = {
    suite.NOT_NULL,
    suite.BETWEEN,
    suite.ONE_OF,
    suite.NULL,
    "expect_column_values_to_not_be_in_set",
    "expect_column_values_to_match_regex",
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

Values = dict[str, list[Any]]


def check_expectations(expectations: Sequence[Expectation]) -> None:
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

    def __init__(self, expectations: Sequence[Expectation], profile: Profile, chunk: int = CHUNK_RECORDS) -> None:
        self.results = [RunningResult(expectation) for expectation in expectations]
        self._profile = profile
        self._streamed = [each for each in self.results if _streams(each.expectation)]
        self._layout = [each for each in self.results if each.expectation.is_about_layout]
        self._at_once = [t for t in self.results if not (_streams(t.expectation) or t.expectation.is_about_layout)]
        self.columns = list(dict.fromkeys(name for each in expectations for name in each.columns))
        """Those that the contract names."""
        # The values of all records, for what is judged at once, and of those since the last chunk.
        self._whole: Values = {
            name: [] for each in self._at_once for name in each.expectation.columns + each.expectation.condition_names
        }
        self._chunk: Values = {name: [] for name in [*self.columns, *self._whole]}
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

    def add(self, records: list[dict[str, Any]], offset: int) -> None:
        """Take a batch. `offset` is how many characters have been read, which bounds a chunk of long records."""
        self._records += len(records)
        for name, values in self._chunk.items():
            values += values_of(records, name)
        self._unseen = {name for name in self._unseen if not has_column(records, name)}
        for record in records if self._layout else ():
            self._top_level.update(dict.fromkeys(record))
            self._dotted.update((name, None) for name, _ in flattened(record))
        if self._records - self._chunk_start >= self._chunk_size or offset - self._chunk_offset > _CHUNK_CHARACTERS:
            self._evaluate_chunk()
            self._chunk_offset = offset
            gc.collect(0)  # Great Expectations leaves the chunk in reference cycles.

    def finish(self) -> None:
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
        offending: dict[str, int] = {}
        for each in self.results:
            if each.offending and each.column:
                offending[each.column] = offending.get(each.column, 0) | each.offending
        return {column: records.bit_count() for column, records in offending.items()}

    def _evaluate_chunk(self) -> None:
        if self._records == self._chunk_start:
            return
        self._evaluate(self._streamed, self._chunk, self._chunk_start)
        for name, values in self._whole.items():
            values += self._chunk[name]
        self._chunk = {name: [] for name in self._chunk}
        self._chunk_start = self._records

    def _evaluate(self, results: list[RunningResult], values: Values, start: int) -> None:
        table: dict[str, arrays.Array] = {}
        configurations = [(each.expectation.type, self._prepare(each.expectation, values, table)) for each in results]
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

    def _prepare(self, expectation: Expectation, values: Values, table: dict[str, arrays.Array]) -> dict[str, Any]:
        """Put what the expectation reads into the table, and return its arguments for that table."""
        kwargs = dict(expectation.kwargs)
        for name in expectation.condition_names:
            if name not in self._unseen:
                table[name] = arrays.typed(values[name], arithmetic=False)
        if "column" not in kwargs:
            table.update({name: _array(expectation, values[name]) for name in expectation.columns})
            return kwargs
        # Under a name of its own: each expectation has its form of the column, and names match in any letter case.
        name = kwargs["column"]
        alias = kwargs["column"] = f"{name} ({len(table)})"
        if expectation.type != suite.BETWEEN:
            table[alias] = _array(expectation, values[name])
            return kwargs
        scale = arrays.as_floats(values[name], expectation.bounds.of_moments)
        if _streams(expectation):
            self._profile.count_in_range(name, scale, expectation.bounds)
        table[alias], limits = arrays.for_range(values[name], scale, expectation.bounds)
        return kwargs | limits


def _streams(expectation: Expectation) -> bool:
    return expectation.type in _EACH_RECORD_ALONE and not expectation.kwargs.get("row_condition")


def _array(expectation: Expectation, values: list[Any]) -> arrays.Array:
    if expectation.type in _EQUALITY:
        choices = expectation.kwargs.get("value_set") or ()
        return arrays.comparable(values, keep_booleans=any(type(choice) is bool for choice in choices))
    if expectation.type in _EACH_RECORD_ALONE:
        return arrays.as_objects(values)
    return arrays.typed(values, arithmetic=expectation.type in _ARITHMETIC)
