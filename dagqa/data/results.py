"""Adds up each expectation's results over the chunks of a dataset, and exports them in Great Expectations' shape."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import msgspec
import numpy

from dagqa.data import gx, suite
from dagqa.data.columns import Values
from dagqa.data.suite import Expectation
from dagqa.data.wording import as_strict_json, brief, describe_expectation, shown, why_not_comparable
from dagqa.facts.data import ExpectationResult, Kind, Offender
from dagqa.phrases import encodable, suggestion

_OFFENDERS = 10
_KINDS: dict[str, Kind] = {
    suite.NOT_NULL: "null",
    suite.BETWEEN: "range",
    suite.UNIQUE: "duplicate",
    suite.UNIQUE_TOGETHER: "duplicate",
    suite.ONE_OF: "choice",
    suite.MATCHES: "pattern",
    suite.COUNT: "count",
    suite.COUNT_BETWEEN: "count",
}


@dataclass
class RunningResult:
    """One expectation's result over the chunks that have been evaluated so far."""

    expectation: Expectation
    chunks: int = 0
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

    def add(self, result: Any, values: dict[str, Values], start: int) -> None:
        """Take in Great Expectations' result for `values`, which begin at the record with index `start`."""
        self.chunks += 1
        self.exception = self.exception or gx.exception_in(result)
        self.success = bool(result.success)
        found = result.result or {}
        if found.get("unexpected_count") is None:
            self.observed = as_strict_json(gx.as_json(found))
            return
        for key in ("element_count", "missing_count", "unexpected_count"):
            self.counts[key] = self.counts.get(key, 0) + int(found.get(key) or 0)
        if self.chunks > 1:
            self._judge_sum()
        if indexes := found.get("unexpected_index_list"):
            flags = numpy.zeros(max(indexes) + 1, dtype=bool)
            flags[indexes] = True
            self.offending |= int.from_bytes(numpy.packbits(flags, bitorder="little").tobytes(), "little") << start
            for index in map(int, indexes[: _OFFENDERS - len(self.offenders)]):
                row = [values[column][index] for column in self.expectation.columns]
                self.offenders[start + index] = row[0] if len(row) == 1 else row

    def add_clean(self, records: int, nulls: int) -> None:
        """Take in a later chunk that holds no offender."""
        if self.counts:
            self.counts["element_count"] += records
            self.counts["missing_count"] += nulls
            self._judge_sum()

    def _judge_sum(self) -> None:
        met = self.considered - self.counts["unexpected_count"]
        self.success = self.considered == 0 or met / self.considered >= self.expectation.mostly

    def result(self, columns: Iterable[str], decimal: str | None) -> ExpectationResult:
        """Return the final result. `columns` are the data's, for suggesting a name in place of an absent one."""
        expectation = self.expectation
        result = ExpectationResult(
            expectation=expectation.type,
            kind="type" if expectation.wanted_type else _KINDS.get(expectation.type, "other"),
            success=self.passed,
            asks=describe_expectation(expectation),
            column=self.column,
            unexpected=self.counts.get("unexpected_count"),
            considered=self.considered if self.counts else None,
            mostly=expectation.kwargs.get("mostly"),
            offenders=[
                Offender(index + 1, shown(value), why_not_comparable(expectation, value, decimal))
                for index, value in self.offenders.items()
            ],
            observed=shown(self.observed["observed_value"]) if "observed_value" in self.observed else None,
            warns=expectation.severity != "critical",
        )
        if self.absent:
            cause = encodable(f"no record has the column {self.absent}{suggestion(self.absent, columns)}")
            return msgspec.structs.replace(result, kind="column", observed=cause, offenders=[])
        if self.exception:
            return msgspec.structs.replace(result, kind="crash", observed=encodable(self.exception), warns=False)
        return result

    @property
    def passed(self) -> bool:
        return self.success and not self.exception and not self.absent

    @property
    def considered(self) -> int:
        return self.counts["element_count"] - self.counts["missing_count"]


def validation_result(suite_name: str, results: Sequence[RunningResult]) -> dict[str, Any]:
    """Return the results in the shape of Great Expectations' ExpectationSuiteValidationResult."""
    met = sum(running.passed for running in results)
    result = {
        "success": met == len(results),
        "suite_name": suite_name,
        "results": [_expectation_result(running) for running in results],
        "statistics": {
            "evaluated_expectations": len(results),
            "successful_expectations": met,
            "unsuccessful_expectations": len(results) - met,
            "success_percent": _percent(met, len(results)),
        },
        "suite_parameters": {},
        "meta": {"great_expectations_version": gx.version()},
    }
    return dict(as_strict_json(result))


def _expectation_result(running: RunningResult) -> dict[str, Any]:
    expectation = running.expectation
    cause = f"No record has the column {running.absent}." if running.absent else running.exception
    return {
        "success": running.passed,
        "expectation_config": {"type": expectation.type, "kwargs": expectation.kwargs, "meta": expectation.meta},
        "result": _counts(running) if running.counts else running.observed,
        "meta": {},
        "exception_info": {"raised_exception": bool(cause), "exception_message": cause, "exception_traceback": None},
    }


def _counts(running: RunningResult) -> dict[str, Any]:
    records, unexpected = running.counts["element_count"], running.counts["unexpected_count"]
    return {
        **running.counts,
        "missing_percent": _percent(running.counts["missing_count"], records),
        "unexpected_percent": _percent(unexpected, running.considered),
        "unexpected_percent_total": _percent(unexpected, records),
        "unexpected_percent_nonmissing": _percent(unexpected, running.considered),
        "partial_unexpected_list": list(map(brief, running.offenders.values())),
        "partial_unexpected_index_list": list(running.offenders),
    }


def _percent(part: int, whole: int) -> float | None:
    return part / whole * 100 if whole else None
