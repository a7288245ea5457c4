"""Has Great Expectations judge the records: chunk by chunk where each record stands alone, else all at once."""

import gc
from collections.abc import Sequence
from typing import Any

from dagqa.data import feed, gx, suite
from dagqa.data.columns import flattened, has_column, keys_of, values_of
from dagqa.data.profile import Profile
from dagqa.data.refusal import Refused
from dagqa.data.suite import Expectation
from dagqa.data.tally import Tally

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
                low, high = feed.edges(expectation.bounds)
            except ValueError as error:
                raise Refused("contract", f"gives {kwargs.get('column')} a bad range: {error}") from None
            kwargs = {**kwargs, "min_value": low, "max_value": high}
        gx.check(expectation.type, kwargs)


class Judge:
    def __init__(self, expectations: Sequence[Expectation], profile: Profile, chunk: int = CHUNK_RECORDS) -> None:
        self.tallies = [Tally(expectation) for expectation in expectations]
        self._profile = profile
        self._streamed = [tally for tally in self.tallies if _streams(tally.expectation)]
        self._layout = [tally for tally in self.tallies if tally.expectation.is_about_layout]
        self._at_once = [t for t in self.tallies if not (_streams(t.expectation) or t.expectation.is_about_layout)]
        self.columns = list(dict.fromkeys(name for each in expectations for name in each.columns))
        """Those that the contract names."""
        # The values of all records, for what is judged at once, and of those since the last chunk.
        self._whole: Values = {
            name: []
            for tally in self._at_once
            for name in tally.expectation.columns + tally.expectation.condition_names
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
        """`offset` is how many characters have been read, which bounds a chunk of long records."""
        self._records += len(records)
        for name, values in self._chunk.items():
            values += values_of(records, name)
        self._unseen = {name for name in self._unseen if not has_column(records, name)}
        for record in records if self._layout else ():
            self._top_level.update(dict.fromkeys(record))
            self._dotted.update((name, None) for name, _ in flattened(record))
        if self._records - self._chunk_start >= self._chunk_size or offset - self._chunk_offset > _CHUNK_CHARACTERS:
            self._judge_chunk()
            self._chunk_offset = offset
            gc.collect(0)  # Great Expectations leaves the chunk in reference cycles.

    def finish(self) -> None:
        self._judge_chunk()
        if not self._records:
            self.tallies = self._at_once = [tally for tally in self._at_once if not tally.expectation.columns]
            self._layout = []
        for tally in self.tallies:
            tally.absent = next((name for name in tally.expectation.columns if name in self._unseen), None)
        for tally in self._at_once:
            if not tally.absent:
                self._judge([tally], self._whole, 0)
        for tally in self._layout:
            self._judge_layout(tally)
        for tally in self.tallies:
            if tally.nulls is not None:
                self._profile.count_nulls(tally.expectation.columns[0], tally.nulls, self._records)

    def violations(self) -> dict[str, int]:
        offending: dict[str, int] = {}
        for tally in self.tallies:
            if tally.offending and tally.column:
                offending[tally.column] = offending.get(tally.column, 0) | tally.offending
        return {column: records.bit_count() for column, records in offending.items()}

    def _judge_chunk(self) -> None:
        if self._records == self._chunk_start:
            return
        self._judge(self._streamed, self._chunk, self._chunk_start)
        for name, values in self._whole.items():
            values += self._chunk[name]
        self._chunk = {name: [] for name in self._chunk}
        self._chunk_start = self._records

    def _judge(self, tallies: list[Tally], values: Values, start: int) -> None:
        table: dict[str, feed.Array] = {}
        configurations = [(tally.expectation.type, self._feed(tally.expectation, values, table)) for tally in tallies]
        for tally, result in zip(tallies, self._results(tallies, table, start, configurations), strict=False):
            tally.add(result, values, start)

    def _judge_layout(self, tally: Tally) -> None:
        kwargs = tally.expectation.kwargs
        named = [*tally.expectation.columns, *kwargs.get("column_list", ()), *kwargs.get("column_set", ())]
        is_dotted = any("." in name and name not in self._top_level for name in named)
        table = {name: feed.as_they_are([]) for name in (self._dotted if is_dotted else self._top_level)}
        for result in self._results([tally], table, self._records, [(tally.expectation.type, kwargs)]):
            tally.add(result, {}, 0)

    def _results(
        self, tallies: list[Tally], table: dict[str, feed.Array], start: int, configurations: list[gx.Configuration]
    ) -> list[Any]:
        try:
            return gx.evaluate(table, self._records - start, configurations) if tallies else []
        except Exception as error:
            for tally in tallies:
                tally.exception = f"{type(error).__name__}: {error}"
            return []

    def _feed(self, expectation: Expectation, values: Values, table: dict[str, feed.Array]) -> dict[str, Any]:
        """Put what the expectation reads into the table, and return its arguments for that table."""
        kwargs = dict(expectation.kwargs)
        for name in expectation.condition_names:
            if name not in self._unseen:
                table[name] = feed.typed(values[name], arithmetic=False)
        if "column" not in kwargs:
            table.update({name: _array(expectation, values[name]) for name in expectation.columns})
            return kwargs
        # Under a name of its own: each expectation has its form of the column, and names match in any letter case.
        name = kwargs["column"]
        alias = kwargs["column"] = f"{name} ({len(table)})"
        if expectation.type != suite.BETWEEN:
            table[alias] = _array(expectation, values[name])
            return kwargs
        scale = feed.on_a_scale(values[name], expectation.bounds.of_moments)
        if _streams(expectation):
            self._profile.count_in_range(name, scale, expectation.bounds)
        table[alias], limits = feed.for_range(values[name], scale, expectation.bounds)
        return kwargs | limits


def _streams(expectation: Expectation) -> bool:
    return expectation.type in _EACH_RECORD_ALONE and not expectation.kwargs.get("row_condition")


def _array(expectation: Expectation, values: list[Any]) -> feed.Array:
    if expectation.type in _EQUALITY:
        choices = expectation.kwargs.get("value_set") or ()
        return feed.comparable(values, keep_booleans=any(type(choice) is bool for choice in choices))
    if expectation.type in _EACH_RECORD_ALONE:
        return feed.as_they_are(values)
    return feed.typed(values, arithmetic=expectation.type in _ARITHMETIC)
