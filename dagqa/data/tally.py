"""One expectation's results over the chunks of a dataset."""

from dataclasses import dataclass, field
from typing import Any

import msgspec
import numpy

from dagqa.config.bounds import as_moment, as_number
from dagqa.data import gx, suite
from dagqa.data.showing import as_strict_json, brief, encodable, shown
from dagqa.data.suite import Expectation
from dagqa.facts.data import Kind, Offender, Verdict

_OFFENDERS = 10
_KINDS: dict[str, Kind] = {
    suite.NOT_NULL: "null",
    suite.BETWEEN: "range",
    suite.UNIQUE: "duplicate",
    suite.UNIQUE_TOGETHER: "duplicate",
    suite.ONE_OF: "choice",
    suite.COUNT: "count",
    suite.COUNT_BETWEEN: "count",
}
_NOT_WORDED = ("column", "column_A", "column_B", "mostly", "condition_parser", "row_condition")


@dataclass
class Tally:
    expectation: Expectation
    judged: int = 0
    """How many chunks."""
    success: bool = True
    counts: dict[str, int] = field(default_factory=dict)
    """Empty unless the expectation judges each record."""
    observed: dict[str, Any] = field(default_factory=dict)
    offenders: dict[int, Any] = field(default_factory=dict)
    """By index."""
    offending: int = 0
    """A bit for each record, so that one that breaks two expectations counts once."""
    exception: str | None = None
    absent: str | None = None
    """A column of the expectation that no record has."""

    @property
    def column(self) -> str | None:
        return encodable(", ".join(self.expectation.columns)) or None

    @property
    def nulls(self) -> int | None:
        """Those of its column among all the records, if Great Expectations counted them."""
        kwargs = self.expectation.kwargs
        if not self.counts or self.exception or "column" not in kwargs or "row_condition" in kwargs:
            return None
        if self.expectation.type == suite.NULL:
            return self.counts["element_count"] - self.counts["unexpected_count"]
        return self.counts["unexpected_count" if self.expectation.type == suite.NOT_NULL else "missing_count"]

    def add(self, result: Any, values: dict[str, list[Any]], start: int) -> None:
        """Take in Great Expectations' result for `values`, which begin at the record with index `start`."""
        self.judged += 1
        self.exception = self.exception or gx.exception_in(result)
        self.success = bool(result.success)
        found = result.result or {}
        if found.get("unexpected_count") is None:
            self.observed = as_strict_json(gx.as_json(found))
            return
        for key in ("element_count", "missing_count", "unexpected_count"):
            self.counts[key] = self.counts.get(key, 0) + int(found.get(key) or 0)
        if self.judged > 1:
            self.success = self._considered == 0 or self._share_met >= self.expectation.mostly
        if indexes := found.get("unexpected_index_list"):
            flags = numpy.zeros(max(indexes) + 1, dtype=bool)
            flags[indexes] = True
            self.offending |= int.from_bytes(numpy.packbits(flags, bitorder="little").tobytes(), "little") << start
            for index in map(int, indexes[: _OFFENDERS - len(self.offenders)]):
                row = [values[column][index] for column in self.expectation.columns]
                self.offenders[start + index] = row[0] if len(row) == 1 else row

    def verdict(self, suggestion: str) -> Verdict:
        """`suggestion` names the nearest column to the absent one."""
        expectation = self.expectation
        verdict = Verdict(
            expectation.type,
            _KINDS.get(expectation.type, "other"),
            self._passed,
            encodable(_in_words(expectation) + _condition_in_words(expectation)),
            self.column,
            self.counts.get("unexpected_count"),
            self._considered if self.counts else None,
            expectation.kwargs.get("mostly"),
            [Offender(index + 1, shown(value), _cause(expectation, value)) for index, value in self.offenders.items()],
            shown(self.observed["observed_value"]) if "observed_value" in self.observed else None,
            warns=expectation.severity != "critical",
        )
        if self.absent:
            cause = encodable(f"no record has the column {self.absent}{suggestion}")
            return msgspec.structs.replace(verdict, kind="column", observed=cause, offenders=[])
        if self.exception:
            return msgspec.structs.replace(verdict, kind="crash", observed=encodable(self.exception), warns=False)
        return verdict

    def as_result(self) -> dict[str, Any]:
        """In the shape of Great Expectations' own ExpectationValidationResult."""
        expectation = self.expectation
        cause = f"No record has the column {self.absent}." if self.absent else self.exception
        config = {"type": expectation.type, "kwargs": expectation.kwargs, "meta": expectation.meta}
        return {
            "success": self._passed,
            "expectation_config": config,
            "result": self._counts_in_full() if self.counts else self.observed,
            "meta": {},
            "exception_info": {
                "raised_exception": bool(cause),
                "exception_message": cause,
                "exception_traceback": None,
            },
        }

    @property
    def _passed(self) -> bool:
        return self.success and not self.exception and not self.absent

    @property
    def _considered(self) -> int:
        return self.counts["element_count"] - self.counts["missing_count"]

    @property
    def _share_met(self) -> float:
        return (self._considered - self.counts["unexpected_count"]) / self._considered

    def _counts_in_full(self) -> dict[str, Any]:
        def percent(key: str, whole: int) -> float | None:
            return self.counts[key] / whole * 100 if whole else None

        return {
            **self.counts,
            "missing_percent": percent("missing_count", self.counts["element_count"]),
            "unexpected_percent": percent("unexpected_count", self._considered),
            "unexpected_percent_total": percent("unexpected_count", self.counts["element_count"]),
            "unexpected_percent_nonmissing": percent("unexpected_count", self._considered),
            "partial_unexpected_list": list(map(brief, self.offenders.values())),
            "partial_unexpected_index_list": list(self.offenders),
        }


def _cause(expectation: Expectation, value: Any) -> str | None:
    if expectation.type != suite.BETWEEN:
        return None
    if expectation.bounds.of_moments:
        return None if as_moment(value) else "not an ISO date, such as 2025-03-01"
    return "not a number" if as_number(value) is None else None


def _in_words(expectation: Expectation) -> str:
    kwargs = expectation.kwargs
    match expectation.type:
        case suite.NOT_NULL:
            return "not null"
        case suite.UNIQUE | suite.UNIQUE_TOGETHER:
            return "unique"
        case suite.ONE_OF:
            return f"one of {shown(kwargs.get('value_set'))}"
        case suite.COUNT:
            return f"exactly {kwargs['value']}"
        case suite.BETWEEN | suite.COUNT_BETWEEN:
            return _range_in_words(kwargs)
    unsaid = _NOT_WORDED if expectation.is_about_layout else (*_NOT_WORDED, "column_list")
    arguments = ", ".join(f"{key}={shown(value)}" for key, value in kwargs.items() if key not in unsaid)
    return f"{expectation.type}({arguments})" if arguments else expectation.type


def _condition_in_words(expectation: Expectation) -> str:
    condition = expectation.kwargs.get("row_condition")
    if not condition:
        return ""
    return f" where {condition}" if isinstance(condition, str) else " under its row condition"


def _range_in_words(kwargs: dict[str, Any]) -> str:
    low, high = kwargs.get("min_value"), kwargs.get("max_value")
    parts = []
    if low is not None:
        parts.append(f"{'above' if kwargs.get('strict_min') else 'at least'} {low}")
    if high is not None:
        parts.append(f"{'below' if kwargs.get('strict_max') else 'at most'} {high}")
    is_closed = len(parts) == 2 and not kwargs.get("strict_min") and not kwargs.get("strict_max")
    return f"between {low} and {high}" if is_closed else " and ".join(parts)
