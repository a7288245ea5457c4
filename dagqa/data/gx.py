"""Great Expectations, started quickly and kept quiet.

It runs with no Data Context: a context makes folders, may send analytics, and replaces the one that the caller's own
code is using.
"""

import importlib
import logging
import sys
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache
from types import ModuleType
from typing import Any

from dagqa.phrases import suggestion
from dagqa.records import Refused

# A third of Great Expectations' import, for the sake of one expectation.
_RARELY_USED = ("scipy.stats", "altair")
# What it imports, where they are installed, to reach data by itself.
_CONNECTORS = (
    *("azure", "boto3", "botocore", "pyathena", "pyspark", "snowflake", "sqlalchemy", "sqlalchemy_bigquery"),
    *("google.api_core", "google.auth", "google.oauth2"),
)

Configuration = tuple[str, dict[str, Any]]


class _Deferred(ModuleType):
    """Stands for a module until something in it is used."""

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        if sys.modules.get(self.__name__) is self:
            del sys.modules[self.__name__]
        return getattr(importlib.import_module(self.__name__), name)


@contextmanager
def _quiet() -> Iterator[None]:
    disabled = logging.root.manager.disable
    logging.disable(logging.CRITICAL)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(disabled)


@cache
def library() -> Any:
    deferred = {name: _Deferred(name) for name in _RARELY_USED if name not in sys.modules}
    sys.modules.update(deferred)
    try:
        with _quiet():
            return importlib.import_module("great_expectations")
    finally:
        for name, module in deferred.items():
            if sys.modules.get(name) is module:
                del sys.modules[name]


def load_without_connectors() -> None:
    """Save their time and memory. Only for a process in which no code of the user's runs Great Expectations."""
    hidden: dict[str, Any] = dict.fromkeys(name for name in _CONNECTORS if name not in sys.modules)
    sys.modules.update(hidden)
    try:
        library()
    finally:
        for name in hidden:
            del sys.modules[name]


def version() -> str:
    return str(library().__version__)


def check(name: str, kwargs: dict[str, Any]) -> None:
    """Refuse an expectation that Great Expectations does not know, or whose arguments it does not take."""
    registry = library().expectations.registry
    known = registry.list_registered_expectation_implementations()
    if name not in known:
        raise Refused("contract", f"names the unknown expectation {name}{suggestion(name, known)}")
    implementation = registry.get_expectation_impl(name)
    for key in kwargs:
        if key not in implementation.__fields__:
            raise Refused(
                "contract", f"gives {name} the unknown argument {key}{suggestion(key, implementation.__fields__)}"
            )
    try:
        with _quiet():
            implementation(**kwargs)
    except Exception as error:
        raise Refused("contract", f"gives {name} a bad argument: {' '.join(str(error).split())}") from None


def evaluate(columns: Mapping[str, Any], rows: int, configurations: Sequence[Configuration]) -> list[Any]:
    """Great Expectations' result for each configuration, in order, on a table of these arrays."""
    formats = library().ResultFormat
    import pandas
    from great_expectations.core.batch import Batch
    from great_expectations.execution_engine import PandasExecutionEngine
    from great_expectations.expectations.expectation_configuration import ExpectationConfiguration
    from great_expectations.validator.validator import Validator

    # With its strings in Arrow, pandas would match patterns by other rules than Python's.
    with _quiet(), pandas.option_context("mode.string_storage", "python"):
        series = {name: pandas.Series(values, dtype=values.dtype, copy=False) for name, values in columns.items()}
        frame = pandas.DataFrame(series, index=pandas.RangeIndex(rows), copy=False)
        validator = Validator(PandasExecutionEngine(), batches=[Batch(data=frame)])
        validator.metrics_calculator.show_progress_bars = False
        numbered = [
            ExpectationConfiguration(name, dict(kwargs), meta={"number": number})
            for number, (name, kwargs) in enumerate(configurations)
        ]
        results = validator.graph_validate(numbered, {"result_format": formats.COMPLETE.value})
    by_number = {result.expectation_config.meta["number"]: result for result in results}
    return [by_number[number] for number in range(len(numbered))]


def exception_in(result: Any) -> str | None:
    """Great Expectations swallows an exception into the result, directly or under the metric that raised it."""
    info = result.exception_info or {}
    for entry in [info] if "raised_exception" in info else info.values():
        if entry["raised_exception"]:
            return " ".join(str(entry["exception_message"]).split()) or "an exception with no message"
    return None


def as_json(value: Any) -> Any:
    return library().util.convert_to_json_serializable(value)
