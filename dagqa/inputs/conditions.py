"""Finds what queries ask of the rows of their tables: the filters that they must pass, and the keys that join."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from sqlglot import exp
from sqlglot.optimizer.qualify import qualify
from sqlglot.optimizer.scope import Scope, traverse_scope

from dagqa.inputs import Columns

VALUE = "made_up"
"""The name under which a filter has the value that it tests."""

_MOST_DEPTH = 40
_CONVERSIONS = (
    exp.Cast,
    exp.StrToDate,
    exp.StrToTime,
    exp.Date,
    exp.Timestamp,
    exp.TsOrDsToDate,
    exp.JSONExtractScalar,
)


class Leaf(NamedTuple):
    """A column, or a field within one."""

    table: str
    path: tuple[str, ...]


class _Unknown(Exception):
    """An expression does not come down to the columns of single rows."""


def tables_in(tree: Any) -> Iterator[Any]:
    """Return the tables that a statement names, without its WITH queries."""
    common = {query.alias.lower() for query in tree.find_all(exp.CTE)}
    return (
        table for table in tree.find_all(exp.Table) if table.name and (table.db or table.name.lower() not in common)
    )


def only_excludes(table: Any) -> bool:
    """Tell whether a table is on the far side of NOT IN, NOT EXISTS or LEFT JOIN ... IS NULL."""
    if (test := table.find_ancestor(exp.In, exp.Exists)) and isinstance(test.parent, exp.Not):
        return True
    where = (
        table.parent_select and getattr(table.parent, "side", "") == "LEFT" and table.parent_select.args.get("where")
    )
    tests = (each for each in where.find_all(exp.Is) if not isinstance(each.parent, exp.Not)) if where else ()
    return any(each.this.text("table") == table.alias_or_name for each in tests)


def name_of(table: Any, dialect: str) -> str:
    """Return a table's name as SQL, without its alias."""
    return ".".join(part.sql(dialect) for part in table.parts)


class Conditions:
    """The filters on each column, and the pairs of columns that join, in all the statements that it has read."""

    def __init__(self, dialect: str, schemas: Mapping[str, Columns]) -> None:
        """`schemas` has the columns of the tables, by the names that `name_of` gives."""
        self._dialect = dialect
        self._tables = {f"table_{number}": name for number, name in enumerate(schemas)}
        self._schema: Any = {key: dict(schemas[name]) for key, name in self._tables.items() if schemas[name]}
        self.filters: dict[Leaf, list[Any]] = defaultdict(list)
        self.joins: list[tuple[Leaf, Leaf]] = []

    def read(self, statement: Any) -> None:
        statement, keys = statement.copy(), {name: key for key, name in self._tables.items()}
        for table in [*tables_in(statement)]:
            if key := keys.get(name_of(table, self._dialect)):
                table.set("alias", table.args.get("alias") or exp.TableAlias(this=table.this))
                table.args |= {"db": None, "catalog": None}
                table.set("this", exp.to_identifier(key))
        for query in [*statement.find_all(exp.Query)]:
            if not query.find_ancestor(exp.Query, exp.With):
                with suppress(Exception):  # Without its conditions, the rows may still pass.
                    self._read_query(_with_common_tables(query.unnest().copy(), statement))

    def _read_query(self, query: Any) -> None:
        options: Any = {"dialect": self._dialect, "schema": self._schema, "validate_qualify_columns": False}
        scopes = traverse_scope(qualify(query, **options))
        for scope in (each for each in scopes if isinstance(each.expression, exp.Select)):
            select = scope.expression
            clauses = [join.args.get("on") for join in select.args.get("joins") or ()]
            clauses += [where.this for where in [select.args.get("where")] if where]
            for clause in filter(None, clauses):
                for condition in clause.unnest().flatten() if isinstance(clause.unnest(), exp.And) else [clause]:
                    self._read_condition(condition.unnest(), scope)
            for conversion in select.find_all(*_CONVERSIONS):
                if conversion.parent_select is select:
                    self._read_condition(exp.not_(conversion.copy().is_(exp.null())), scope)

    def _read_condition(self, condition: Any, scope: Scope) -> None:
        sides = [(each, scope) for each in (condition.this, condition.expression) if isinstance(condition, exp.EQ)]
        if isinstance(condition, exp.In) and (query := condition.args.get("query")):
            inner = (each for each in scope.subquery_scopes if each.expression is query.unnest())
            sides = [(condition.this, scope), *((query.unnest().selects[0].unalias(), each) for each in inner)]
        with suppress(_Unknown):
            leaves = [self._on_leaves(*side)[1] for side in sides]
            if [*map(len, leaves)] == [1, 1] and leaves[0] != leaves[1]:
                self.joins.append((leaves[0].pop(), leaves[1].pop()))
                return
            # Of alternatives about several columns, one is made to hold.
            for part in [condition, *(condition.flatten() if isinstance(condition, exp.Or) else ())]:
                resolved, used = self._on_leaves(part, scope)
                if len(used) == 1:
                    self.filters[used.pop()].append(resolved)
                    return

    def _on_leaves(self, expression: Any, scope: Scope, depth: int = 0) -> tuple[Any, set[Leaf]]:
        """Return an expression in which each column is followed down to its table, and is called `VALUE`."""
        leaves: set[Leaf] = set()

        def follow(node: Any) -> Any:
            if isinstance(node, exp.Min | exp.Max | exp.AnyValue):
                return node.this.transform(follow)
            if isinstance(node, exp.Query | exp.AggFunc | exp.Window | exp.Placeholder | exp.Parameter):
                raise _Unknown
            column, fields = _split_path(node)
            if not column:
                return node
            resolved, found = self._source_of(column, scope, depth + 1)
            leaves.update(leaf._replace(path=(*leaf.path, *fields)) for leaf in found)
            return resolved

        return expression.transform(follow), leaves

    def _source_of(self, column: Any, scope: Any, depth: int) -> tuple[Any, set[Leaf]]:
        while scope and column.table not in scope.sources:
            scope = scope.parent
        if not scope or depth > _MOST_DEPTH:
            raise _Unknown
        source, name = scope.sources[column.table], column.name.lower()
        if isinstance(source, exp.Table):
            return exp.column(VALUE), {Leaf(self._tables.get(source.name.lower(), ""), (name,))}
        if isinstance(source.expression, exp.Unnest):  # An array is made with one element: it adds nothing to a path.
            resolved, leaves = self._on_leaves(source.expression.expressions[0], scope, depth)
            field = () if name in source.expression.alias_column_names else (name,)
            return resolved, {leaf._replace(path=(*leaf.path, *field)) for leaf in leaves}
        while not isinstance(source.expression, exp.Select):
            source = next(source.traverse())
        for selected in source.expression.selects:
            if selected.alias_or_name.lower() == name:
                resolved, leaves = self._on_leaves(selected.unalias(), source, depth)
                return exp.paren(resolved), leaves
        raise _Unknown


def _split_path(node: Any) -> tuple[Any, list[str]]:
    """Return the column that `a.b.c` starts with, and the fields after it."""
    fields: list[str] = []
    while isinstance(node, exp.Dot) and isinstance(node.expression, exp.Identifier):
        node, fields = node.this, [node.name.lower(), *fields]
    return node if isinstance(node, exp.Column) else None, fields


def _with_common_tables(query: Any, statement: Any) -> Any:
    """Give a query the WITH clause that its INSERT has."""
    for clause in statement.iter_expressions():
        for common in clause.expressions if isinstance(clause, exp.With) and not query.ctes else ():
            query = query.with_(common.alias, common.this)
    return query
