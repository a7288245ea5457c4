"""Refuses SQL that sqlglot and DuckDB would run and BigQuery would not: other dialects, and types that do not mix."""

import re
from collections.abc import Collection, Iterable, Iterator
from typing import Any

from sqlglot import Dialect, exp
from sqlglot.optimizer.scope import Scope, traverse_scope

from dagqa.services.bigquery.schemas import NUMBERS, Field, has_type
from dagqa.services.bigquery.syntax import Invalid
from dagqa.services.bigquery.translation import DATE_PATTERN, type_of
from dagqa.services.gcs.rest import Unsupported

_FOREIGN_NODES = (exp.Filter, exp.Fetch, exp.ILike, exp.SimilarTo, exp.Into, exp.Returning, exp.OnConflict)
_FOREIGN_ARGUMENTS = {
    exp.Distinct: ("on",),
    exp.Join: ("method",),
    exp.Insert: ("overwrite", "alternative"),
    exp.Delete: ("using", "limit"),
    exp.Update: ("limit",),
}
_RESERVED = Dialect.get_or_raise("bigquery").generator_class.RESERVED_KEYWORDS

_FAMILIES = dict.fromkeys(NUMBERS, "number") | {"DATETIME": "DATE", "GEOGRAPHY": "STRING"}
_RESULT_TYPES = {
    exp.Date: "DATE",
    exp.CurrentDate: "DATE",
    exp.CurrentDatetime: "DATETIME",
    exp.CurrentTimestamp: "TIMESTAMP",
    exp.Timestamp: "TIMESTAMP",
    exp.Count: "INTEGER",
}
_SHIFTS = (exp.DateAdd, exp.DateSub, exp.DatetimeAdd, exp.DatetimeSub, exp.TimestampAdd, exp.TimestampSub)
_TRUNCATIONS = (exp.DateTrunc, exp.DatetimeTrunc, exp.TimestampTrunc)
_REFUSED_UNITS = {
    "DATE": ("MICROSECOND", "MILLISECOND", "SECOND", "MINUTE", "HOUR"),
    "TIMESTAMP": ("WEEK", "MONTH", "QUARTER", "YEAR"),
}
_OF_ONE_TYPE = (
    *(exp.EQ, exp.NEQ, exp.LT, exp.LTE, exp.GT, exp.GTE, exp.Between, exp.In),
    *(exp.Coalesce, exp.Nullif, exp.Greatest, exp.Least),
)


def check_dialect(tree: Any) -> None:
    """Refuse other databases' syntax. GoogleSQL may gain some of it, so it is not counted as the DAG's fault."""
    for node in tree.walk():
        if _is_foreign(node):
            raise Unsupported(f"{node.sql()[:80]}, which does not seem to be GoogleSQL")
        is_name = isinstance(node, exp.Identifier) and isinstance(node.parent, exp.Alias | exp.ColumnDef)
        if is_name and not node.quoted and node.name.lower() in _RESERVED:
            raise Unsupported(f"the name {node.name}, which GoogleSQL reserves unless it is in backticks")


def _is_foreign(node: Any) -> bool:
    if isinstance(node, exp.Values):
        return not isinstance(node.parent, exp.Insert)
    if isinstance(node, exp.DataType):
        return has_type(node, "VARCHAR", "CHAR", "FLOAT") and isinstance(node.parent, exp.Cast | exp.ColumnDef)
    return isinstance(node, _FOREIGN_NODES) or any(map(node.args.get, _FOREIGN_ARGUMENTS.get(type(node), ())))


class Types:
    """The types in an analysed query that are certain. Those that sqlglot infers are often not."""

    def __init__(self, tree: Any, tables: Collection[str] = ()) -> None:
        """`tables` are the names in it of the tables whose columns are declared."""
        self._tree, self._tables = tree, tables
        self._scopes = {id(scope.expression): scope for scope in traverse_scope(tree)} if tables else {}

    def check(self) -> None:
        """Refuse values of different types where they must have one, and an interval that a type does not take."""
        for node in self._tree.walk():
            for values in _alike(node):
                if clash := self._clash(values):
                    raise Invalid(f"No matching signature for {clash} in {node.sql('bigquery').replace('`', '')[:80]}")
            if isinstance(node, _SHIFTS) and node.text("unit").upper() in _REFUSED_UNITS.get(self._of(node), ()):
                raise Invalid(f"{node.sql_name()} does not support {node.text('unit')} for a {self._of(node)}")

    def check_assignment(self, values: Iterable[Any], fields: Iterable[Field]) -> None:
        """Refuse values that do not convert to the types of the columns that they are for."""
        for value, field in zip(values, fields, strict=False):
            if field["mode"] != "REPEATED" and (clash := self._clash([value], field["type"])):
                raise Invalid(f"The value for column {field['name']} is not of its type: {clash}")

    def _clash(self, values: list[Any], *wanted: str) -> str | None:
        """Return the words for values that have no type in common. A string literal also serves for a date."""
        kinds = [*wanted, *filter(None, map(self._of, values))]
        families = {_FAMILIES.get(kind, kind) for kind in kinds}
        literals = [each.unalias().name for each in values if each.unalias().is_string]
        if len(families) > 1 or (literals and families & {"number", "BOOLEAN"}):
            return " and ".join(dict.fromkeys([*kinds, *["STRING"] * bool(literals)]))
        others = (each for each in literals if {*kinds} == {"DATE"} and not re.fullmatch(DATE_PATTERN, each.strip()))
        return next((f'DATE and the literal "{each}"' for each in others), None)

    def _of(self, node: Any) -> str:
        """Return a value's type, or nothing if that is not certain."""
        node = node.unalias().unnest()
        if isinstance(node, exp.Cast):
            return type_of(node) or ""
        if isinstance(node, exp.Column):
            return self._of_column(node)
        if isinstance(node, exp.Select):
            return next(map(self._of, selected(node)), "") if len(node.selects) == 1 else ""
        if isinstance(node, (exp.Min, exp.Max, *_SHIFTS, *_TRUNCATIONS)):
            kind = self._of(node.this)
            is_widened = kind == "DATE" and node.key.startswith(("datetime", "timestamp"))
            return "DATETIME" if is_widened else kind
        if isinstance(node, exp.Sub | exp.Literal) and all(each.key == "sub" or each.is_number for each in node.walk()):
            return "INTEGER"  # A date without its quotes is a difference.
        return _RESULT_TYPES.get(type(node), "")

    def _of_column(self, column: Any) -> str:
        """Follow a column through subqueries and WITH queries to a declared table."""
        scope: Any = self._scopes.get(id(column.parent_select))
        while scope and column.table not in scope.sources:
            scope = scope.parent
        source = scope and scope.sources[column.table]
        if isinstance(source, exp.Table):
            return (type_of(column) or "") if source.name in self._tables else ""
        if not isinstance(source, Scope) or not isinstance(source.expression, exp.Select) or scope.pivots:
            return ""
        return next((self._of(each) for each in selected(source.expression) if each.alias == column.name), "")


def selected(query: Any) -> list[Any]:
    """Return the values of a query's columns, if they are all written out."""
    query = query.unnest()
    return query.selects if isinstance(query, exp.Query) and not (query.is_star or query.args.get("kind")) else []


def _alike(node: Any) -> Iterator[list[Any]]:
    """Yield the groups of a node's values that must each have one type."""
    if isinstance(node, _OF_ONE_TYPE):
        yield [*node.iter_expressions()]
    elif isinstance(node, exp.If) and node.args.get("false"):
        yield [node.args["true"], node.args["false"]]
    elif isinstance(node, exp.Case):
        yield [*(each.args["true"] for each in node.args["ifs"]), *filter(None, [node.args.get("default")])]
        if node.this:
            yield [node.this, *(each.this for each in node.args["ifs"])]
    elif isinstance(node, exp.SetOperation) and not node.args.get("by_name"):
        yield from map(list, zip(selected(node.left), selected(node.right), strict=False))
