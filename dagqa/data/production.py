"""The same validation, called from a task or a test."""

import io
import os
from collections.abc import Iterable, Mapping
from datetime import date, time
from pathlib import Path
from typing import IO, Any

import msgspec

from dagqa.config.contracts import Terms
from dagqa.data.wording import problems
from dagqa.facts.data import Dataset

Source = str | os.PathLike[str] | Mapping[str, Any] | Iterable[Any]


class DataError(AssertionError, ValueError):
    """The data broke its contract. `dataset` holds the counts and the offending values."""

    def __init__(self, message: str, dataset: Dataset | None = None) -> None:
        super().__init__(message)
        self.dataset = dataset


def validate(
    source: Source,
    *,
    suite: str | os.PathLike[str] | None = None,
    contract: Terms | None = None,
    root: str | os.PathLike[str] = ".",
    **terms: Any,
) -> Dataset:
    """Validate a JSON file, or records in memory, and raise `DataError` with the message that a finding would have.

    `terms` are the keys of a `[[tool.dagqa.data]]` contract, spelt with underscores:

        validate(path, not_null=["video_id"], between={"stats.views": {"min": 0}})

    Or pass a `contract` from the settings. The path of a suite starts from `root`.
    """
    __tracebackhide__ = True
    from dagqa.data.validation import Validator

    if contract and (suite or terms):
        raise TypeError("Give either a contract or its terms, not both.")
    name, file = (
        (os.fspath(source), Path(source)) if isinstance(source, str | os.PathLike) else ("records", _json(source))
    )
    dataset = Validator(contract or terms_from(terms, suite), Path(root)).validate(name, file)
    if not dataset.passed:
        raise DataError("\n".join(map(str, problems(dataset))), dataset)
    return dataset


def terms_from(given: dict[str, Any], suite: str | os.PathLike[str] | None) -> Terms:
    from dagqa.data.showing import suggestion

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


def _json(records: Any) -> IO[bytes]:
    """Records are judged as the JSON that they would be written as."""
    return io.BytesIO(msgspec.json.encode(records, enc_hook=_plain))


def _plain(value: Any) -> Any:
    if hasattr(value, "columns") and hasattr(value, "to_dict"):
        return value.to_dict("records")
    if type(value).__name__ in ("NAType", "NaTType"):
        return None
    if isinstance(value, date | time):
        return value.isoformat()
    if hasattr(value, "tolist"):
        return value.tolist()
    if isinstance(value, Mapping):
        return dict(value)
    return list(value) if isinstance(value, Iterable) and not isinstance(value, str) else str(value)
