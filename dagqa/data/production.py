"""The same validation, called from a task or a test."""

import io
import json
import os
from collections.abc import Iterable, Mapping
from dataclasses import fields, is_dataclass
from datetime import date, time
from decimal import Decimal
from pathlib import Path
from typing import IO, Any

import msgspec

from dagqa.config.contracts import Terms
from dagqa.data.wording import problems
from dagqa.facts.data import Dataset
from dagqa.phrases import suggestion

Source = str | os.PathLike[str] | Mapping[str, Any] | Iterable[Any]


class DataError(AssertionError, ValueError):
    """The data broke its contract. `dataset` holds the counts and the offending values."""

    def __init__(self, message: str, dataset: Dataset | None = None) -> None:
        super().__init__(message)
        self.dataset = dataset


def validate(source: Source, *, suite: str | os.PathLike[str] | None = None, **terms: Any) -> Dataset:
    """Validate a JSON file, or records in memory, and raise `DataError` with the message that a finding would have.

    `terms` are the keys of a `[[tool.dagqa.data]]` contract, spelt with underscores:

        validate(path, not_null=["video_id"], between={"stats.views": {"min": 0}})
    """
    __tracebackhide__ = True
    from dagqa.data.validation import Validator

    validator = Validator(terms_from(suite=suite, **terms), Path())
    if isinstance(source, str | os.PathLike):
        return require_passed(validator.validate(os.fspath(source), Path(source)))
    return require_passed(validator.validate("records", as_json_file(source)))


def require_passed(dataset: Dataset) -> Dataset:
    __tracebackhide__ = True
    if not dataset.passed:
        raise DataError("\n".join(map(str, problems(dataset))), dataset)
    return dataset


def terms_from(suite: str | os.PathLike[str] | None = None, **given: Any) -> Terms:
    for key in given:
        if key not in Terms.__struct_fields__:
            raise TypeError(f"validate() has no term {key}{suggestion(key, Terms.__struct_fields__)}")
    table = _hyphenated({**given, "suite": suite and os.fspath(suite)})
    if isinstance(table.get("between"), Mapping):
        table["between"] = {column: _hyphenated(span) for column, span in table["between"].items()}
    try:
        terms = msgspec.convert(table, Terms)
    except msgspec.ValidationError as error:
        raise TypeError(f"validate() got a bad term: {error}") from None
    if terms.asks_nothing:
        raise TypeError("validate() needs a suite or a term, such as not_null=[...].")
    return terms


def _hyphenated(table: Any) -> Any:
    return {key.replace("_", "-"): value for key, value in table.items()} if isinstance(table, Mapping) else table


def as_json_file(records: Any) -> IO[bytes]:
    """Records are judged as the JSON that they would be written as. msgspec's encoder would write infinity as null."""
    return io.BytesIO(json.dumps(records, skipkeys=True, default=_plain).encode())


def _plain(value: Any) -> Any:
    if hasattr(value, "columns") and hasattr(value, "to_dict"):
        return value.to_dict("records")
    if type(value).__name__ in ("NAType", "NaTType"):
        return None
    if isinstance(value, Decimal) and not value.is_finite():
        return float(value)
    if isinstance(value, date | time):
        return value.isoformat()
    if hasattr(value, "tolist"):
        return value.tolist()
    if isinstance(value, Mapping):
        return dict(value)
    if is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in fields(value)}
    if isinstance(value, Iterable) and not isinstance(value, bytes):
        return list(value)
    return msgspec.to_builtins(value, enc_hook=str)
