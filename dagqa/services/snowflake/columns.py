"""Keeps what fakesnow loses of a table's columns: the lengths of strings, and the defaults and NOT NULL of a copy.

DuckDB ignores a length, so it is held as a CHECK. It cannot add one to a table either, so the table is made anew.
"""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from fakesnow.info_schema import insert_text_lengths_sql
from sqlglot import exp

from dagqa.services.snowflake.session import Session
from dagqa.services.snowflake.storage import Name
from dagqa.services.snowflake.syntax import SnowflakeError, quoted

_LIMIT = r'CHECK\(\(length\("?(.+?)"?\) <= (\d+)\)\)'
_UNLIMITED = 2**24
"""The length that a dump shows for a column that was declared without one."""


def stored_name(identifier: Any) -> str:
    """Return a name as Snowflake stores it: in capitals, unless it is in quotes."""
    return str(identifier.name if identifier.quoted else identifier.name.upper())


def lengths_of(session: Session, table: Name) -> dict[str, int]:
    """Return the most characters of each column that has a limit."""
    found = re.findall(_LIMIT, session.storage.objects()[table].sql)
    return {column.replace('""', '"'): int(length) for column, length in found}


def refusal_of(error: Exception) -> SnowflakeError:
    """Return Snowflake's error for a row that broke a constraint in DuckDB."""
    if found := re.search(_LIMIT, str(error)):
        return SnowflakeError(100078, "22000", f"String is too long and would be truncated: {found[1]}({found[2]})")
    return SnowflakeError(100072, "22000", f"NULL result in a non-nullable column. {error}")


@contextmanager
def keeping_columns(session: Session, definition: Any, names: list[Name]) -> Iterator[None]:
    """Surround a CREATE or an ALTER of the first of the tables, and give that what fakesnow left out."""
    table, known = names[0], session.storage.objects()
    declared = dict(_declared_lengths(session, definition, table))
    is_copy = definition.find(exp.LikeProperty, exp.Clone) and names[1] in known and known[names[1]].kind == "TABLE"
    is_skipped = bool(definition.args.get("exists")) and (table in known) == isinstance(definition, exp.Create)
    kept = lengths_of(session, table) if isinstance(definition, exp.Alter) and table in known else {}
    if kept.keys() & declared.keys():  # DuckDB will not change the type of a column with a CHECK.
        _redefine(session, table, table, {})
    yield
    if is_skipped or definition.kind != "TABLE":
        return
    if is_copy:
        _redefine(session, table, names[1], lengths_of(session, names[1]))
    elif declared and min((kept | declared).values()) < _UNLIMITED:
        _redefine(session, table, table, kept | declared)


def _declared_lengths(session: Session, definition: Any, table: Name) -> Iterator[tuple[str, int]]:
    for column in definition.find_all(exp.ColumnDef, exp.AlterColumn):
        if column.args.get("exists") and stored_name(column.this) in session.storage.columns(table):
            continue
        kind = column.args.get("kind") or column.args.get("dtype")
        if kind and kind.this in exp.DataType.TEXT_TYPES and not column.find_ancestor(exp.DataType):
            usual = 1 if kind.is_type("char", "nchar") else _UNLIMITED
            yield stored_name(column.this), int(kind.expressions[0].name) if kind.expressions else usual


def _redefine(session: Session, table: Name, model: Name, lengths: Mapping[str, int]) -> None:
    """Make a table anew, with its rows, the columns of `model` and these lengths."""
    duck, sql = session.duck, re.sub(f", {_LIMIT}", "", session.storage.objects()[model].sql)
    checks = (f"CHECK (length({quoted(name)}) <= {most})" for name, most in lengths.items() if most < _UNLIMITED)
    columns = ", ".join([sql.partition("(")[2].removesuffix(");"), *checks])
    with session.defining(table[:2]):
        (count,) = duck.execute(f"CREATE OR REPLACE TEMP TABLE DAGQA_ROWS AS FROM {quoted(*table)}").fetchone()
        for sequence in re.findall(r"nextval\('(\w+)'", columns):  # The model's may be in another schema.
            duck.execute(f"CREATE SEQUENCE IF NOT EXISTS {sequence} START {count + 1}")
        duck.execute(
            f"CREATE OR REPLACE TABLE {quoted(*table)} ({columns}); INSERT INTO {quoted(*table)} FROM DAGQA_ROWS"
        )
        if lengths:  # For DESCRIBE, by which rows are made up. fakesnow knows only those of a plain VARCHAR(n).
            duck.execute(insert_text_lengths_sql(*table, [*lengths.items()]))
