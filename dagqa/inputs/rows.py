"""Makes up a few rows for tables, always the same: of the right types, with keys that join and values that pass.

No filter is solved. Likely values are tried, and the database itself says which of them pass.
"""

import json
import re
import uuid
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import Any

from sqlglot import exp

from dagqa.inputs import Columns, Database, SqlFailed
from dagqa.inputs.conditions import VALUE, Conditions, Leaf

ROWS = 3
"""For each table and each run."""

_MOST_TRIED = 40
_SHIFTS = [timedelta(hours=hours) for hours in (0, -1, -24, -48, 24, -24 * 7, -24 * 31)]
_FORMATS = {"date": "%Y-%m-%d", "moment": "%Y-%m-%d %H:%M:%S", "time": "%H:%M:%S"}
_KINDS = {
    "boolean": "BOOL",
    "date": "DATE$",
    "moment": "TIMESTAMP|DATETIME",
    "time": "TIME",
    "integer": "U?(BIG|SMALL|TINY|HUGE)?(INT(EGER)?$|SERIAL)",
    "number": "(BIG)?DECIMAL|DOUBLE|FLOAT",
    "text": "N?(VAR)?CHAR|BPCHAR|TEXT",
    "bytes": "(VAR)?BINARY|BLOB",
    "json": "JSON|VARIANT|OBJECT",
    "uuid": "UUID",
}
_COLUMNS = {
    "postgres": "SELECT attname, format_type(atttypid, atttypmod) FROM pg_attribute WHERE attrelid = {name}::regclass "
    "AND attnum > 0 AND NOT attisdropped AND attgenerated = '' AND attidentity <> 'a' ORDER BY attnum",
    "sqlite": "SELECT name, type FROM pragma_table_info({bare})",
    "bigquery": "SELECT column_name, data_type FROM {parent}.INFORMATION_SCHEMA.COLUMNS WHERE table_name = {bare} "
    "ORDER BY ordinal_position",
}

Row = dict[str, str]
"""The SQL for each value, by the SQL for its column's name."""


def columns_of(database: Database, table: str) -> Columns:
    """Return the columns of a table, or none if it is not there."""
    node = exp.to_table(table, dialect=database.dialect)
    name, bare = (exp.Literal.string(each).sql(database.dialect) for each in (table, node.name))
    parent = ".".join(part.sql(database.dialect) for part in node.parts[:-1])
    query = _COLUMNS.get(database.dialect, "DESCRIBE TABLE {table}")
    try:
        return [
            (row[0], row[1]) for row in database.execute(query.format(table=table, name=name, bare=bare, parent=parent))
        ]
    except SqlFailed:
        return []


class RowMaker:
    """Makes the rows that one run is to find."""

    def __init__(
        self,
        database: Database,
        schemas: Mapping[str, Columns],
        conditions: Conditions,
        seeded: Collection[str],
        moment: datetime,
        run_number: int,
    ) -> None:
        """Keys that join one of the `seeded` tables are taken from it. Those of different runs differ."""
        self._database, self._dialect = database, database.dialect
        self._schemas, self._conditions, self._seeded = schemas, conditions, seeded
        self._moment = moment.astimezone(UTC)
        self._numbers = range(run_number * ROWS + 1, (run_number + 1) * ROWS + 1)
        self._values: dict[Leaf, list[Any]] = {}

    def rows(self, table: str) -> list[Row]:
        """Return a table's rows. A column of an unknown type is left out, unless a filter names a value for it."""
        types = {name: _parse_type(kind, self._dialect) for name, kind in self._schemas[table]}
        rows = []
        for position in range(ROWS):
            values = {name: self._value(Leaf(table, (name.lower(),)), kind, position) for name, kind in types.items()}
            known = ((exp.to_identifier(name, quoted=True), value) for name, value in values.items() if value)
            rows.append({name.sql(self._dialect): value.sql(self._dialect) for name, value in known})
        return rows

    def _value(self, leaf: Leaf, kind: Any, position: int) -> Any:
        if kind.is_type("array") and kind.expressions:
            element = self._value(leaf, kind.expressions[0], position)
            return element and exp.Array(expressions=[element])
        if kind.is_type("struct"):
            members = (
                (each.this, self._value(leaf._replace(path=(*leaf.path, each.name.lower())), each.kind, position))
                for each in kind.expressions
            )
            return exp.Struct(
                expressions=[
                    exp.PropertyEQ(this=name.copy(), expression=value or exp.null()) for name, value in members
                ]
            )
        if leaf not in self._values:
            joined = self._joined_with(leaf)
            self._values |= dict.fromkeys(joined, self._choose(joined, kind))
        values = self._values[leaf]
        return self._typed(values[position % len(values)], kind) if values else None

    def _joined_with(self, leaf: Leaf) -> list[Leaf]:
        group = [leaf]
        for each in group:
            others = (pair[each == pair[0]] for pair in self._conditions.joins if each in pair)
            group += [other for other in dict.fromkeys(others) if other not in group]
        return group

    def _choose(self, leaves: list[Leaf], kind: Any) -> list[Any]:
        """Return values that pass every filter, or else some that between them pass as many as can be."""
        family = _family(kind)
        given = [value for leaf in leaves if leaf.table in self._seeded for value in self._held_by(leaf)]
        usual = given or [value for number in self._numbers for value in self._usual(family, kind, leaves[0], number)]
        filters = {each.sql(self._dialect): each for leaf in leaves for each in self._conditions.filters.get(leaf, ())}
        tests = [sql for sql in filters if self._passed(exp.null(), kind, [sql]) is not None]
        if not tests:
            return usual[:ROWS]
        partial: list[tuple[Any, set[str]]] = []
        for group in usual, self._likely(family, [*filters.values()]):
            tried = []
            for value in [*dict.fromkeys(group)][:_MOST_TRIED]:
                tried.append((value, self._passed(value, kind, tests) or set()))
                if len(whole := [value for value, passed in tried if len(passed) == len(tests)]) == ROWS:
                    break
            if tried and whole:
                return whole
            partial += tried
        return _covering(partial) or usual[:ROWS]

    def _passed(self, value: Any, kind: Any, tests: list[str]) -> set[str] | None:
        """Return the tests that a value passes, or None if trying them fails."""
        checks = ", ".join(f"CASE WHEN {test} THEN 1 ELSE 0 END" for test in tests)
        name = exp.to_identifier(VALUE).sql(self._dialect)
        try:
            [row] = self._database.execute(
                f"SELECT {checks} FROM (SELECT {self._typed(value, kind).sql(self._dialect)} AS {name}) AS t"
            )
        except (SqlFailed, ValueError):
            return None
        return {test for test, passed in zip(tests, row, strict=True) if int(passed)}

    def _held_by(self, leaf: Leaf) -> list[Any]:
        """Return keys of a seeded table, first those that no earlier run was given."""
        names = {name.lower(): name for name, _ in self._schemas[leaf.table]}
        column = ".".join(
            exp.to_identifier(names.get(each, each), quoted=True).sql(self._dialect) for each in leaf.path
        )
        query = f"SELECT DISTINCT {column} FROM {leaf.table} WHERE {column} IS NOT NULL ORDER BY 1 LIMIT {_MOST_TRIED}"
        try:
            values = [exp.Literal.string(str(value)) for (value,) in self._database.execute(query)]
        except SqlFailed:
            return []
        start = (self._numbers[0] - 1) % (len(values) or 1)
        return values[start:] + values[:start]

    def _usual(self, family: str | None, kind: Any, leaf: Leaf, number: int) -> Iterator[Any]:
        if family in _FORMATS:
            moment = self._moment + timedelta(minutes=number - self._numbers[0] + 1)
            yield exp.Literal.string(moment.strftime(_FORMATS[family]))
        elif family in ("text", "bytes"):
            longest = int(kind.expressions[0].name) if kind.expressions and kind.expressions[0].name.isdigit() else 0
            yield exp.Literal.string(f"{leaf.path[-1]}_{number}"[-longest:])
        elif family in ("integer", "number"):
            yield exp.Literal.number(number if family == "integer" else number + 0.5)
        elif family == "boolean":
            yield exp.Boolean(this=bool(number % 2))
        elif family:
            yield exp.Literal.string(str(uuid.UUID(int=number)) if family == "uuid" else json.dumps({"id": number}))

    def _likely(self, family: str | None, filters: list[Any]) -> Iterator[Any]:
        """Yield what the filters compare with, what lies next to that, and the run's date in the usual forms."""
        for node in (node for each in filters for node in each.find_all(exp.Predicate)):
            yield from (each for each in node.iter_expressions() if not each.find(exp.Column, exp.Null, exp.Unnest))
        literals = [node for each in filters for node in each.find_all(exp.Literal)]
        texts = [node.name for node in literals if node.is_string]
        moments = [self._moment + shift + timedelta(minutes=1) for shift in _SHIFTS]
        for text in texts:
            with suppress(ValueError):
                moments += [datetime.fromisoformat(text) + timedelta(seconds=step) for step in (1, -1, 86400, -86400)]
        if family in ("integer", "number"):
            bounds = (float(node.name) * (-1 if node.parent.key == "neg" else 1) for node in literals if node.is_number)
            numbers = [bound + step for bound in bounds for step in (1, -1, 0, 0.5)]
            numbers += [int(f"{self._moment:%Y%m%d}"), *((self._moment.timestamp() + 60) * 1000**n for n in range(3))]
            yield from (exp.Literal.number(int(each) if family == "integer" else each) for each in numbers)
        elif family in _FORMATS:
            yield from (exp.Literal.string(moment.strftime(_FORMATS[family])) for moment in moments)
        else:
            texts = [*map(str, self._numbers), *(re.sub(r"[%^$]", "", text) for text in texts)]
            texts = [*(_document(filters, number) for number in self._numbers), *texts]
            forms = (_FORMATS["date"], "%Y%m%d", _FORMATS["moment"], "%Y-%m-%dT%H:%M:%SZ")
            yield from map(
                exp.Literal.string,
                filter(None, [*texts, *(moment.strftime(form) for moment in moments for form in forms)]),
            )

    def _typed(self, value: Any, kind: Any) -> Any:
        family = _family(kind)
        if family == "json" and self._dialect in ("bigquery", "snowflake"):
            return exp.ParseJSON(this=value.copy())
        # SQLite would cast a date to its year.
        return value.copy() if self._dialect == "sqlite" else exp.Cast(this=value.copy(), to=kind.copy())


def _covering(tried: Sequence[tuple[Any, set[str]]]) -> list[Any]:
    chosen, covered = [], set[str]()
    for value, passed in sorted(tried, key=lambda pair: -len(pair[1])):
        if passed - covered:
            chosen.append(value)
            covered |= passed
    return chosen[:ROWS]


def _document(filters: list[Any], number: int) -> str:
    """Return JSON that has something at each path which the filters look at."""
    document: dict[str, Any] = {}
    for path in (node for each in filters for node in each.find_all(exp.JSONPath)):
        compared = path.find_ancestor(exp.EQ)
        *outer, last = [part.name for part in path.expressions[1:]] or [""]
        inner = document
        for key in outer:
            inner[key] = inner[key] if isinstance(inner.get(key), dict) else {}
            inner = inner[key]
        if compared and compared.expression.is_string:
            inner[last] = compared.expression.name
        inner.setdefault(last, number)
    return json.dumps(document) if document else ""


def _parse_type(text: str, dialect: str) -> Any:
    try:
        return exp.DataType.build(text or "TEXT", dialect=dialect, udt=True)
    except Exception:  # SQLite takes any words for a type.
        return exp.DataType.build("TEXT")


def _family(kind: Any) -> str | None:
    name = getattr(kind.this, "name", "")
    if name == "DECIMAL" and kind.expressions and [each.name for each in kind.expressions[1:]] in ([], ["0"]):
        return "integer"
    return next((family for family, pattern in _KINDS.items() if re.match(pattern, name)), None)
