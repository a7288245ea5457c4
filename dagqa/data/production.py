"""The same validation, called from a task or a test."""

import io
import json
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import IO, Any

import msgspec

from dagqa.config.contracts import Terms, find_tables, table_label
from dagqa.data.wording import problems
from dagqa.facts.data import Dataset
from dagqa.phrases import suggestion
from dagqa.records import Refused, plain
from dagqa.records.tables import Content, tables_of

Source = str | os.PathLike[str] | Mapping[str, Any] | Iterable[Any]


class DataError(AssertionError, ValueError):
    """The data broke its contract. `dataset` holds the counts and the offending values."""

    def __init__(self, message: str, dataset: Dataset | None = None) -> None:
        super().__init__(message)
        self.dataset = dataset


def validate(
    source: Source, *, table: str | None = None, suite: str | os.PathLike[str] | None = None, **terms: Any
) -> Dataset:
    """Validate a file, a folder, a `table` of a database file or records in memory. Raises `DataError` if they fail.

    `terms` are the keys of a `[[tool.dagqa.data]]` contract, spelt with underscores:

        validate(path, not_null=["video_id"], between={"stats.views": {"min": 0}})
    """
    __tracebackhide__ = True
    from dagqa.data.validation import Validator

    validator = Validator(terms_from(suite=suite, **terms), Path())
    if not isinstance(source, str | os.PathLike):
        return require_passed(validator.validate("records", as_json_file(source)))
    name = os.fspath(source)
    if table is None:
        return require_passed(validator.validate(name, Path(name)))
    try:
        tables = tables_of(Path(name))
        table = table_named(tables, table)
    except Refused as refusal:
        raise DataError(f"{name} {refusal}.") from None
    return require_passed(validator.validate(table_label((name, table)), (tables or {})[table]))


def table_named(tables: Content | None, name: str) -> str:
    """Return the one table of a database file that a name means."""
    if tables is None:
        raise Refused("unreadable", "is not a SQLite or DuckDB file")
    found = find_tables([("", each) for each in tables], name)
    if len(found) != 1:
        raise Refused("ambiguous", f"has {len(found) or 'no'} tables named {name}{suggestion(name, tables)}")
    return found[0][1]


def require_passed(dataset: Dataset) -> Dataset:
    __tracebackhide__ = True
    if not dataset.passed:
        raise DataError("\n".join(map(str, problems(dataset))), dataset)
    return dataset


def terms_from(suite: str | os.PathLike[str] | None = None, **given: Any) -> Terms:
    """Turn the keywords of `validate` into terms. Raises TypeError for a bad one."""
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
    return io.BytesIO(json.dumps(records, skipkeys=True, default=plain).encode())
