"""Drafts the declaration of a table from the SQL that uses it, for a user to review."""

import re
from collections.abc import Iterator
from typing import Any

from sqlglot import exp

from dagqa.inputs.conditions import tables_in
from dagqa.sql import parse_sql

_MOST_COLUMNS = 40
_BY_USE = {
    "TIMESTAMPTZ": (
        exp.Date,
        exp.TsOrDsToDate,
        exp.TimestampTrunc,
        exp.TimestampAdd,
        exp.TimestampSub,
        exp.TimestampDiff,
        exp.Extract,
    ),
    "DATE": (exp.DateAdd, exp.DateSub, exp.DateDiff, exp.DateTrunc),
    "DECIMAL": (exp.Sum, exp.Avg, exp.Add, exp.Sub, exp.Mul, exp.Div, exp.SafeDivide, exp.Round),
    "BOOLEAN": (exp.Where, exp.And, exp.Or, exp.Not, exp.CountIf),
}


def offer_draft(sql: str, dialect: str, name: str) -> str:
    """Return the words that add a draft to a sentence about a missing table, or none if there is no draft."""
    draft = draft_table(sql, dialect, name)
    return f". A draft, to review: {draft}" if draft else ""


def draft_table(sql: str, dialect: str, name: str) -> str | None:
    """Return a CREATE TABLE with the columns that the SQL seems to take from a table. What it does not type is text."""
    columns: dict[str, str | None] = {}
    for tree in parse_sql(sql, dialect):
        for table in tables_in(tree):
            if f".{name}".lower().endswith(f".{'.'.join(part.name for part in table.parts)}".lower()):
                for column, kind in _columns_of(table):
                    columns[column] = columns.get(column) or kind
    if not columns:
        return None
    definitions = [
        f"{exp.to_identifier(column).sql(dialect)} {exp.DataType.build(kind or 'TEXT').sql(dialect)}"
        for column, kind in [*columns.items()][:_MOST_COLUMNS]
    ]
    shown = f"`{name}`" if dialect == "bigquery" else name
    return f"CREATE TABLE {shown} ({', '.join(definitions)})"


def _columns_of(table: Any) -> Iterator[tuple[str, str | None]]:
    if isinstance(table.parent, exp.Schema | exp.Insert):
        query = table.find_ancestor(exp.Insert)
        selected = getattr(query and query.expression, "selects", [])
        names = [each.name for each in table.parent.expressions] or [each.alias_or_name for each in selected]
        kinds = [*(_type_of(each.unalias()) for each in selected), *[None] * len(names)]
        yield from ((name, kind) for name, kind in zip(names, kinds, strict=False) if name.isidentifier())
        return
    if not (statement := table.find_ancestor(exp.Select, exp.Merge, exp.Update, exp.Delete)):
        return
    aliases = {
        each.alias.lower()
        for each in statement.find_all(exp.Alias)
        if not each.find(exp.Column)
        or each.alias.lower() not in (column.name.lower() for column in each.find_all(exp.Column))
    }
    for column in statement.find_all(exp.Column, bfs=False):
        is_here = column.find_ancestor(exp.Select, type(statement)) is statement and column.name.lower() not in aliases
        is_own = column.table.lower() == table.alias_or_name.lower() if column.table else is_here
        if is_own and not column.is_star and not column.name.startswith("_"):
            yield column.name, _type_by_use(column)


def _type_by_use(column: Any) -> str | None:
    if isinstance(column.parent, exp.Predicate):
        return next(
            filter(None, (_type_of(each) for each in column.parent.iter_expressions() if each is not column)), None
        )
    if isinstance(column.parent, exp.Cast) and column.parent.is_type("date"):
        return "TIMESTAMPTZ"
    return next((kind for kind, uses in _BY_USE.items() if isinstance(column.parent, uses)), None)


def _type_of(value: Any) -> str | None:
    if value.is_string:
        found = re.match(r"\d{4}-\d\d-\d\d(.)?", value.name)
        return found and ("TIMESTAMPTZ" if found[1] else "DATE")
    if isinstance(value, exp.Cast):
        return str(value.to.sql())
    results = {
        "BIGINT": value.is_int or isinstance(value, exp.Count | exp.CountIf),
        "DECIMAL": value.is_number or isinstance(value, _BY_USE["DECIMAL"]),
        "DATE": isinstance(value, (exp.Date, exp.CurrentDate, *_BY_USE["DATE"])),
        "TIMESTAMPTZ": isinstance(value, exp.Timestamp | exp.CurrentTimestamp | exp.TimestampAdd | exp.TimestampSub),
        "BOOLEAN": isinstance(value, exp.Boolean),
    }
    return next(filter(results.get, results), None)
