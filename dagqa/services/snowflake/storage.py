"""All that the account holds, and snapshots of it."""

import copy
import hashlib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from fakesnow.instance import FakeSnow
from sqlglot import Dialect

from dagqa.services.snowflake.syntax import quoted

Name = tuple[str, ...]
"""In full: a database, a schema in it, or an object in that."""

INTERNAL = "_fs_information_schema"
"""The schema of each database in which fakesnow keeps its own tables."""
LOADS = "loads"
_COPIES = "_dagqa"
_OBJECTS = f"""
    SELECT * FROM (
        SELECT 'SEQUENCE', database_name, schema_name, sequence_name, sql FROM duckdb_sequences()
        UNION ALL SELECT 'TABLE', database_name, schema_name, table_name, sql FROM duckdb_tables()
        UNION ALL SELECT 'VIEW', database_name, schema_name, view_name, sql FROM duckdb_views()
        WHERE NOT internal AND schema_name <> '{INTERNAL}'
    ) WHERE database_name NOT IN ('{_COPIES}', 'system', 'temp')
"""
_COLUMNS = """
    SELECT column_name, coalesce(column_default, '') LIKE 'nextval%' FROM duckdb_columns()
    WHERE (database_name, schema_name, table_name) = (?, ?, ?) ORDER BY column_index
"""


class Object(NamedTuple):
    kind: str
    sql: str
    digest: str = ""
    """Of a table's columns and rows."""


@dataclass
class Catalog:
    """What is kept outside DuckDB."""

    declared: set[Name] = field(default_factory=set)
    """The databases and schemas that a statement made. Any other that is used is taken to exist."""
    options: dict[tuple[str, Name], dict[str, Any]] = field(default_factory=dict)
    """Of each STAGE and FILE FORMAT."""
    staged: dict[Name, dict[str, Path]] = field(default_factory=dict)
    """By internal stage and path, a file that never changes."""


class Storage:
    """The DuckDB instance. A snapshot has each object's DDL, and a copy of each table under its digest."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.fakesnow: Any = FakeSnow()
        self.catalog = Catalog()
        self.has_lower_case = False
        """A statement has had a name in quotes that is not in capitals. Until then, no name can be in another case."""
        self._duck = self.fakesnow.duck_conn
        self._duck.execute("SET GLOBAL autoinstall_known_extensions = false; SET GLOBAL threads = 1")
        self._duck.execute("SET GLOBAL ieee_floating_point_ops = false")  # Or 1 / 0 would be infinity.
        self._duck.execute(f"ATTACH ':memory:' AS {_COPIES}")
        # sqlglot does not know all the words that DuckDB takes as names only in quotes.
        reserved = self._duck.execute(
            "SELECT keyword_name FROM duckdb_keywords() WHERE keyword_category = 'type_function'"
        )
        Dialect.get_or_raise("duckdb").generator_class.RESERVED_KEYWORDS |= {word for (word,) in reserved.fetchall()}
        self._schemas: set[Name] = set()
        self._snapshots: list[tuple[dict[Name, Object], Catalog]] = []
        self._exported: dict[str, list[str]] = {}
        """The numbered columns of each table that has been copied, by its digest."""

    def ensure_schema(self, database: str, schema: str) -> None:
        if (database, schema) not in self._schemas:
            self.fakesnow.connect(quoted(database) if not database.isidentifier() else database).close()
            self._duck.execute(f"CREATE SCHEMA IF NOT EXISTS {quoted(database, schema)}")
            self._duck.execute(
                f"CREATE TABLE IF NOT EXISTS {quoted(database, INTERNAL, LOADS)} (target TEXT, file TEXT)"
            )
            self._schemas.add((database, schema))

    def objects(self) -> dict[Name, Object]:
        """Sequences first, then tables, then views."""
        rows = sorted(self._duck.execute(_OBJECTS).fetchall())
        return {tuple(name): Object(kind, sql) for kind, *name, sql in rows}

    def columns(self, table: Name) -> dict[str, bool]:
        """Return the columns of a table or a view, each with whether the database numbers it."""
        return dict(self._duck.execute(_COLUMNS, table).fetchall())

    def empty(self, container: Name) -> None:
        """Drop all that is in a database or a schema."""
        for name, found in reversed(self.objects().items()):
            if name[: len(container)] == container and name[1] != INTERNAL:
                self._duck.execute(f"DROP {found.kind} {quoted(*name)}")

    def capture(self) -> dict[str, Any]:
        """Take a snapshot. Return its number, and for each table a file of its rows and its numbered columns."""
        objects = self._with_digests()
        tables = {name: found.digest for name, found in objects.items() if found.digest}
        for name, digest in tables.items():
            if digest not in self._exported:
                self._export(name, digest)
        self._snapshots.append((objects, copy.deepcopy(self.catalog)))
        shown = {".".join(name).lower(): digest for name, digest in tables.items() if name[1] != INTERNAL}
        return {"number": len(self._snapshots) - 1, "tables": {n: [d, self._exported[d]] for n, d in shown.items()}}

    def restore(self, number: int) -> None:
        wanted, catalog = self._snapshots[number]
        self.catalog, present = copy.deepcopy(catalog), self._with_digests()
        for name, found in reversed(list(present.items())):
            other = wanted.get(name)
            if other and (other == found or found.kind == other.kind == "SEQUENCE"):  # Numbers are never reused.
                continue
            if name[1] == INTERNAL or (other and found.kind == "TABLE" and other.sql == found.sql):
                self._duck.execute(f"DELETE FROM {quoted(*name)}")
            else:
                self._duck.execute(f"DROP {found.kind} {quoted(*name)}")
                del present[name]
        for name, other in wanted.items():
            if name not in present:
                self._duck.execute(f"USE {quoted(*name[:2])}; {other.sql}; USE memory")
            if other.digest and present.get(name) != other:
                self._duck.execute(f"INSERT INTO {quoted(*name)} FROM {quoted(_COPIES, other.digest)}")

    def _with_digests(self) -> dict[Name, Object]:
        objects = self.objects()
        tables = [name for name, found in objects.items() if found.kind == "TABLE"]
        summing = "SELECT {}, count(*), sum(hash(to_json(_row))) FROM {} _row"
        sums = self._duck.execute(
            " UNION ALL ".join(map(summing.format, range(len(tables)), (quoted(*n) for n in tables)))
        )
        for position, *totals in sums.fetchall():
            found = objects[tables[position]]
            objects[tables[position]] = found._replace(
                digest=hashlib.sha256(repr((found, totals)).encode()).hexdigest()
            )
        return objects

    def _export(self, name: Name, digest: str) -> None:
        self._duck.execute(f"CREATE TABLE {quoted(_COPIES, digest)} AS FROM {quoted(*name)}")
        self._exported[digest] = []
        if name[1] != INTERNAL:
            columns = self.columns(name)
            self._exported[digest] = [_shown(column) for column, is_numbered in columns.items() if is_numbered]
            named = ", ".join(f"{quoted(column)} AS {quoted(_shown(column))}" for column in columns)
            rows = self._duck.execute(f"SELECT to_json(_row) FROM (SELECT {named} FROM {quoted(*name)}) _row")
            (self.folder / digest).write_text("".join(f"{row}\n" for (row,) in rows.fetchall()), encoding="utf-8")


def _shown(column: str) -> str:
    """A name without quotes is stored in capitals, but written in any case."""
    return column.lower() if column.isupper() else column
