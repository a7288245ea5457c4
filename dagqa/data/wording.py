"""Puts expectations, values and what is wrong with a dataset into words, for findings and for `validate`."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from dagqa.config.contracts import as_moment, as_number, with_point
from dagqa.data import suite
from dagqa.data.suite import Expectation
from dagqa.facts.data import Dataset, ExpectationResult, Format, Kind, Refusal
from dagqa.phrases import count, encodable
from dagqa.records import kind_of

_OFFENDERS = 5
_FIXES: dict[Kind | Refusal, str] = {
    "null": "fill or drop these records before writing them, or allow a share of nulls with `mostly`.",
    "range": "correct or drop these records before writing them, or widen the contract's range.",
    "duplicate": "remove the duplicates before writing; look for overlapping pages or a join that multiplies rows.",
    "choice": "correct these records, or add their values to the contract.",
    "pattern": "correct these records, or the pattern. A code that was read as a number loses its leading zeros.",
    "type": "write every value with that type, or change the contract if the source has changed.",
    "nan": "write null in its place, as DataFrame.to_json does. json.dumps(..., allow_nan=False) shows where.",
    "count": "check the source and its paging, or change the contract's count.",
    "column": "correct the name in the contract, or write the column. A nested field is spelt `parent.child`.",
    "other": "correct the data, or relax the expectation.",
    "crash": "give the expectation a column whose values it can judge, or take it out of the suite.",
    "malformed": "write it in one piece with json.dump, or one json.dumps to a line, in UTF-8.",
    "empty": "find out why nothing was written, or set `allow-empty` if that is normal.",
    "ambiguous": 'name the list of objects with `records`, such as "data.items", or "." for the object itself.',
    "too-large": "write smaller, flatter records, as an array or as JSON Lines.",
    "unreadable": "check the path, its permissions and its format.",
    "contract": "correct the suite. Nothing is validated with it until then.",
}
_FIXES_BY_FORMAT: dict[tuple[Format, Kind | Refusal], str] = {
    ("csv", "malformed"): "write it in one piece with csv.writer or DataFrame.to_csv. If the file is as it should be, "
    "set `delimiter`, `quote`, `header` or `encoding`.",
    ("csv", "ambiguous"): "set `header` to the line that names the columns, or to a list of their names.",
    ("csv", "too-large"): "write smaller rows.",
    ("parquet", "malformed"): "close the writer before the task ends, and keep other files out of the dataset.",
    ("table", "ambiguous"): "name the table with `table`, and where needed its schema or its `database`.",
}

_COMMA_NUMBER = re.compile(r"-?\d+,\d+")
_NOT_WORDED = ("column", "column_A", "column_B", "mostly", "condition_parser", "row_condition")

_LONGEST_SHOWN = 200


@dataclass(frozen=True)
class Problem:
    """One thing that is wrong with a dataset, in words."""

    kind: Kind | Refusal
    message: str
    detail: tuple[str, ...] = ()
    warns: bool = False
    format: Format = "json"

    @property
    def fix(self) -> str:
        return _FIXES_BY_FORMAT.get((self.format, self.kind), _FIXES[self.kind])

    def __str__(self) -> str:
        return "\n".join([self.message, *(f"  {line}" for line in self.detail), f"Fix: {self.fix}"])


def problems(dataset: Dataset) -> Iterator[Problem]:
    """Yield all that is wrong with a dataset: a refusal, a bare NaN, and each expectation that failed."""
    if dataset.refusal:
        yield Problem(dataset.refusal, f"{dataset.error}.", warns=dataset.passed, format=dataset.format)
    if bare := dataset.non_finite:
        yield Problem("nan", f"{dataset.path} has a bare {bare.token} at line {bare.line}, which is not valid JSON.")
    said = set()
    for result in dataset.verdicts:
        if not result.success and (sentence := _sentence(result)) not in said:
            said.add(sentence)
            yield Problem(result.kind, f"{dataset.path}: {sentence}.", _offenders(result), result.warns)


def _sentence(result: ExpectationResult) -> str:
    if result.kind == "column":
        return str(result.observed)
    if result.kind == "crash":
        on = f" on {result.column}" if result.column else ""
        return f"Great Expectations could not judge {result.expectation}{on}: {str(result.observed).rstrip('.')}"
    if result.kind == "count":
        return f"the number of records is {result.observed}, not {result.asks}"
    if result.unexpected is None:
        observed = f"; the observed value is {result.observed}" if result.observed else ""
        return f"{result.column or 'the table'} fails {result.asks}{observed}"
    faults = {"null": f"is {result.asks.removeprefix('not ')}", "other": f"fails {result.asks}"}
    faults["pattern"] = f"does not match {result.asks.removeprefix('matching ')}"
    fault = faults.get(result.kind, f"is not {result.asks}")
    tolerated = 0 if result.mostly is None else 1 - result.mostly
    allowance = f" ({round(tolerated * 100, 6):g}% are tolerated)" if tolerated else ""
    records = count(result.considered or 0, "record")
    return f"{result.column} {fault} in {result.unexpected:,} of {records}{allowance}"


def _offenders(result: ExpectationResult) -> tuple[str, ...]:
    first = result.offenders[:_OFFENDERS]
    if not first or result.kind == "crash":
        return ()
    left = (result.unexpected or 0) - len(first)
    more = f"and {left:,} more" if left > 0 else ""
    if result.kind == "null":
        numbers = ", ".join(str(offender.record) for offender in first)
        return (f"{'records' if len(first) > 1 else 'record'} {numbers} {more}".rstrip(),)
    lines = [f"record {each.record}: {each.value}" + (f" ({each.cause})" if each.cause else "") for each in first]
    return (*lines, more) if more else tuple(lines)


def describe_expectation(expectation: Expectation) -> str:
    return encodable(_describe_demand(expectation) + _describe_condition(expectation))


def why_not_comparable(expectation: Expectation, value: Any, decimal: str | None) -> str | None:
    """Say so if a value is not the number or the date that is needed. `decimal` is the mark of a CSV file."""
    is_range = expectation.type == suite.BETWEEN
    if (is_range and expectation.bounds.of_moments) or expectation.wanted_type == "date":
        return None if as_moment(value) else "not an ISO date, such as 2025-03-01"
    if (is_range or expectation.wanted_type == "number") and decimal == "." and _COMMA_NUMBER.fullmatch(str(value)):
        return 'not a number; if its comma is a decimal mark, set `decimal = ","`'
    return "not a number" if is_range and as_number(with_point(value, decimal)) is None else None


def _describe_demand(expectation: Expectation) -> str:
    kwargs = expectation.kwargs
    if wanted := expectation.wanted_type:
        return f"{'an' if wanted[0] in 'io' else 'a'} {wanted}"
    match expectation.type:
        case suite.MATCHES:
            return f"matching {kwargs['regex']}"
        case suite.NOT_NULL:
            return "not null"
        case suite.UNIQUE | suite.UNIQUE_TOGETHER:
            return "unique"
        case suite.ONE_OF:
            return f"one of {shown(kwargs.get('value_set'))}"
        case suite.COUNT:
            return f"exactly {kwargs['value']}"
        case suite.BETWEEN | suite.COUNT_BETWEEN:
            return _describe_range(kwargs)
    unsaid = _NOT_WORDED if expectation.is_about_layout else (*_NOT_WORDED, "column_list")
    arguments = ", ".join(f"{key}={shown(value)}" for key, value in kwargs.items() if key not in unsaid)
    return f"{expectation.type}({arguments})" if arguments else expectation.type


def _describe_condition(expectation: Expectation) -> str:
    condition = expectation.kwargs.get("row_condition")
    if not condition:
        return ""
    return f" where {condition}" if isinstance(condition, str) else " under its row condition"


def _describe_range(kwargs: dict[str, Any]) -> str:
    low, high = kwargs.get("min_value"), kwargs.get("max_value")
    parts = []
    if low is not None:
        parts.append(f"{'above' if kwargs.get('strict_min') else 'at least'} {low}")
    if high is not None:
        parts.append(f"{'below' if kwargs.get('strict_max') else 'at most'} {high}")
    is_closed = len(parts) == 2 and not kwargs.get("strict_min") and not kwargs.get("strict_max")
    return f"between {low} and {high}" if is_closed else " and ".join(parts)


def as_strict_json(value: Any) -> Any:
    """A copy with no NaN, no half surrogate pair and only JSON's types."""
    text = json.dumps(value, ensure_ascii=False, default=str).encode(errors="replace")
    return json.loads(text, parse_constant=lambda _: None)


def shown(value: Any) -> str:
    """Show as JSON. A long value is described and not cut, because masking would miss a part of a secret."""
    text = encodable(json.dumps(value, ensure_ascii=False))
    if len(text) <= _LONGEST_SHOWN:
        return text
    if isinstance(value, list) and len(value) > 5:
        return f"[{', '.join(map(shown, value[:5]))} and {len(value) - 5:,} more]"
    return f"({kind_of(value)} of {len(value if isinstance(value, str) else text):,} characters)"


def brief(value: Any) -> Any:
    """The value itself if it is short enough to be shown, or else its description."""
    return value if len(json.dumps(value, ensure_ascii=False)) <= _LONGEST_SHOWN else shown(value)
