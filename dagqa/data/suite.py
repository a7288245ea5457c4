"""Turns a contract, with its Great Expectations suite, into one list of expectations."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from dagqa.config.contracts import Bounds, RecordCount, Terms
from dagqa.records import Refused, plain

NOT_NULL = "expect_column_values_to_not_be_null"
NULL = "expect_column_values_to_be_null"
BETWEEN = "expect_column_values_to_be_between"
UNIQUE = "expect_column_values_to_be_unique"
UNIQUE_TOGETHER = "expect_compound_columns_to_be_unique"
ONE_OF = "expect_column_values_to_be_in_set"
COUNT_BETWEEN = "expect_table_row_count_to_be_between"
COUNT = "expect_table_row_count_to_equal"
MATCHES = "expect_column_values_to_match_regex"
OF_TYPE = "expect_column_values_to_be_of_type"
EXISTS = "expect_column_to_exist"

# Options of 0.18 that 1.x refuses, and options that only shape the result.
_IGNORED_OPTIONS = {
    "allow_cross_type_comparisons",
    "batch_id",
    "catch_exceptions",
    "include_config",
    "output_strftime_format",
    "parse_strings_as_datetimes",
    "result_format",
}
_FLAGS = re.compile(r"^\(\?[a-zA-Z]+\)")
_NAME_IN_CONDITION = re.compile(r"""col\(["'](.+?)["']\)|`(.+?)`|([^\W\d]\w*)""")


@dataclass
class Expectation:
    """One of Great Expectations' expectations, from a suite or from a contract's inline term."""

    type: str
    kwargs: dict[str, Any]
    severity: str = "critical"
    meta: dict[str, Any] = field(default_factory=dict)
    is_inline: bool = False

    @property
    def wanted_type(self) -> str | None:
        """That of a `types` term, which is one of dagqa's names and not of pandas'."""
        return self.kwargs["type_"] if self.is_inline and self.type == OF_TYPE else None

    @property
    def columns(self) -> list[str]:
        single = [self.kwargs[key] for key in ("column", "column_A", "column_B") if key in self.kwargs]
        return single or ([] if self.is_about_layout else list(self.kwargs.get("column_list", ())))

    @property
    def is_about_layout(self) -> bool:
        """It asks which columns there are."""
        return self.type.startswith("expect_table_column") or self.kwargs.get("column_index") is not None

    @property
    def condition_names(self) -> list[str]:
        """Every word of its row condition that may be a column."""
        return list(dict.fromkeys(_names_in(self.kwargs.get("row_condition"))))

    @property
    def mostly(self) -> float:
        return float(self.kwargs.get("mostly", 1))

    @cached_property
    def bounds(self) -> Bounds:
        get = self.kwargs.get
        return Bounds.of(get("min_value"), get("max_value"), bool(get("strict_min")), bool(get("strict_max")))


def expectations_of(terms: Terms, root: Path) -> list[Expectation]:
    return [*_inline(terms), *(_read_suite(root / terms.suite) if terms.suite else ())]


def _inline(terms: Terms) -> Iterator[Expectation]:
    def expect(name: str, mostly: float | None = None, **kwargs: Any) -> Expectation:
        kwargs["mostly"] = mostly or terms.mostly
        given = {key: plain(value) for key, value in kwargs.items() if value is not None}
        return Expectation(name, given, is_inline=True)

    for column in terms.not_null:
        yield expect(
            NOT_NULL, terms.not_null[column].mostly if isinstance(terms.not_null, dict) else None, column=column
        )
    for column, span in terms.between.items():
        strict = {"strict_min": span.strict_min or None, "strict_max": span.strict_max or None}
        yield expect(BETWEEN, span.mostly, column=column, min_value=span.min, max_value=span.max, **strict)
    for key in terms.unique:
        yield expect(UNIQUE, column=key) if isinstance(key, str) else expect(UNIQUE_TOGETHER, column_list=key)
    for column, choices in terms.one_of.items():
        yield expect(ONE_OF, column=column, value_set=choices)
    for column, pattern in terms.matches.items():
        yield expect(MATCHES, column=column, regex=_anchored(pattern))
    for column, name in terms.types.items():
        yield expect(OF_TYPE, column=column, type_=name)
    if isinstance(terms.count, RecordCount):
        yield Expectation(COUNT_BETWEEN, {"min_value": terms.count.min, "max_value": terms.count.max})
    elif terms.count is not None:
        yield Expectation(COUNT, {"value": terms.count})


def _anchored(pattern: str) -> str:
    """Great Expectations only searches, so that five digits would be found in six. `$` would let a line end follow."""
    bare = _FLAGS.sub("", pattern)
    if bare.startswith(("^", r"\A")) or (bare.endswith(("$", r"\Z")) and not bare.endswith(r"\$")):
        return pattern
    return pattern.removesuffix(bare) + (rf"^(?:{bare})\Z" if "|" in bare else rf"^{bare}\Z")


def _read_suite(path: Path) -> list[Expectation]:
    """Read here and not by Great Expectations, which drops what it does not know and rounds integer bounds."""
    try:
        suite = json.loads(path.read_bytes())
    except OSError as error:
        raise Refused("contract", f"cannot be read: {error.strerror}") from None
    except (ValueError, RecursionError) as error:
        raise Refused("contract", f"is not valid JSON: {error}", getattr(error, "lineno", None)) from None
    listed = suite.get("expectations") if isinstance(suite, dict) else None
    if not listed or not isinstance(listed, list):
        raise Refused("contract", "lists no expectations")
    parameters = suite.get("suite_parameters") or suite.get("evaluation_parameters") or {}
    return [_from_json(entry, number, parameters) for number, entry in enumerate(listed, 1)]


def _from_json(entry: Any, number: int, parameters: Any) -> Expectation:
    match entry:
        case {"type": str(name), "kwargs": dict(given)} | {"expectation_type": str(name), "kwargs": dict(given)}:
            kwargs = {
                key: _resolved(value, parameters)
                for key, value in given.items()
                if key not in _IGNORED_OPTIONS and value is not None
            }
            if kwargs.get("condition_parser") == "great_expectations__experimental__":
                kwargs["condition_parser"] = "great_expectations"
            return Expectation(name, kwargs, str(entry.get("severity") or "critical").lower(), entry.get("meta") or {})
    raise Refused("contract", f"gives expectation {number} no type or no kwargs")


def _resolved(value: Any, parameters: Any) -> Any:
    match value:
        case {"$PARAMETER": str(name)} if isinstance(parameters, dict) and name in parameters:
            return parameters[name]
        case {"$PARAMETER": name}:
            raise Refused("contract", f"uses the parameter {name}, which its suite_parameters do not set")
    return value


def _names_in(condition: Any) -> Iterator[str]:
    if isinstance(condition, str):
        yield from ("".join(groups) for groups in _NAME_IN_CONDITION.findall(condition))
    elif isinstance(condition, dict):
        for key, part in condition.items():
            yield from [part] if key == "name" else _names_in(part)
    elif isinstance(condition, list):
        for part in condition:
            yield from _names_in(part)
