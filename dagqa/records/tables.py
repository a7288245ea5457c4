"""Reads the tables of SQLite and DuckDB files. DuckDB is imported only for a file of its own."""

import sqlite3
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

from dagqa.records import Batch, Reader, Refused, keys_of, plain

_BATCH = 4096
# A full-text table keeps its index in further tables, whose layout depends on the order of earlier writes.
_SQLITE_TABLES = """
    SELECT name FROM sqlite_master AS own WHERE type = 'table' AND name NOT GLOB 'sqlite_*' AND NOT EXISTS (
        SELECT * FROM sqlite_master WHERE sql LIKE 'CREATE VIRTUAL TABLE%USING fts%'
        AND own.name IN (name || '_data', name || '_idx', name || '_docsize', name || '_content', name || '_stat',
            name || '_segdir', name || '_segments')
    )
"""
_SQLITE_KEY = "SELECT name, upper(type) FROM pragma_table_info(?) WHERE pk"
_DUCKDB_TABLES = """
    SELECT table_schema, table_name, list(column_name) FILTER (WHERE column_default LIKE 'nextval%'),
        list(column_name) FILTER (WHERE regexp_matches(data_type, 'TIME ZONE|TIMESTAMP_NS|INTERVAL|MAP[(][^V]'))
    FROM information_schema.columns JOIN information_schema.tables USING (table_catalog, table_schema, table_name)
    WHERE table_type = 'BASE TABLE' GROUP BY ALL
"""


@dataclass(frozen=True)
class Rows:
    """One comparable part of something: a table, a list of records, the lines of a text."""

    unit: str
    """What one of them is called: "row", "record", "line"."""
    read: Callable[[], Iterable[Any]]
    ordered: bool = False
    generated: tuple[str, ...] = ()
    """Columns that the database numbers by itself."""
    digest: str = ""
    """Where there is one, parts with the same need not be read."""
    is_table: bool = False


Content = Mapping[str, Rows]
"""By the name of the part: a table, an archive's member, a key of a JSON object, or "" for the whole."""


class TableReader(Reader):
    """Gives a table's rows with their values as JSON would have them. As in SQL, `columns` may have any letter case."""

    format = "table"

    def __init__(self, rows: Rows, columns: Collection[str] = ()) -> None:
        self._wanted = dict.fromkeys(key for column in columns for key in keys_of(column))
        self._rows = rows

    def batches(self) -> Iterator[Batch]:
        rows = self._read()
        while records := list(map(plain, islice(rows, _BATCH))):
            spelt = {key.casefold(): key for key in self._wanted if key not in records[0]}
            names = {
                own: spelt[own.casefold()] for own in records[0] if own.casefold() in spelt and own not in self._wanted
            }
            if names:
                records = [{names.get(own, own): value for own, value in record.items()} for record in records]
            self.bytes_read += len(records) * len(str(records[0]))
            yield Batch(records)

    def _read(self) -> Iterator[Any]:
        with _refusing_damage():
            yield from self._rows.read()


def database_reader(head: bytes) -> Callable[[Path], Content] | None:
    """Return what reads a file that starts so, if it is a database."""
    return read_sqlite if head.startswith(b"SQLite format 3\0") else read_duckdb if head[8:12] == b"DUCK" else None


def tables_of(file: Path, is_copy: bool = False) -> Content | None:
    """Return a database's tables, or None for any other file. Only a copy may be changed, to apply its journal."""
    if not file.is_file():
        return None
    with _refusing_damage():
        with file.open("rb") as stream:
            read = database_reader(stream.read(16))
        if read is read_sqlite:
            return read_sqlite(file.absolute(), is_copy)
        return read(file.absolute()) if read else None


@contextmanager
def _refusing_damage() -> Iterator[None]:
    try:
        yield
    except (Refused, RecursionError):
        raise
    except Exception as error:  # Each library has its own errors for a damaged or locked file.
        raise Refused("unreadable", f"cannot be read: {str(error).partition(chr(10))[0]}") from None


def read_sqlite(file: Path, is_copy: bool = True) -> Content:
    """Return a SQLite file's tables. Reading a copy applies its journal, which changes it."""
    # Without a journal beside it, nothing needs writing, and the file may be a read-only original.
    has_journal = any(Path(f"{file}{suffix}").exists() for suffix in ("-journal", "-wal"))
    access = "immutable=1" if not has_journal else "mode=rw" if is_copy else "mode=ro"
    connect = partial(sqlite3.connect, f"{file.as_uri()}?{access}", uri=True)
    content = {}
    with closing(connect()) as connection:
        for (table,) in connection.execute(_SQLITE_TABLES).fetchall():
            keys = connection.execute(_SQLITE_KEY, (table,)).fetchall()
            row_id = (keys[0][0],) if [kind for _, kind in keys] == ["INTEGER"] else ()
            content[table] = Rows("row", partial(_table_rows, connect, quoted(table)), generated=row_id, is_table=True)
    return content


def read_duckdb(file: Path) -> Content:
    import duckdb

    connect = partial(duckdb.connect, str(file), read_only=True, config={"enable_external_access": False})
    content = {}
    with closing(connect()) as connection:
        for schema, table, numbered, odd in connection.execute(_DUCKDB_TABLES).fetchall():
            # As Python's values these would be rounded, need a further package, or have keys that JSON lacks.
            as_text = ", ".join(f"CAST({name} AS VARCHAR) AS {name}" for name in map(quoted, odd or ()))
            rows = partial(
                _table_rows, connect, f"{quoted(schema)}.{quoted(table)}", f"* REPLACE ({as_text})" if odd else "*"
            )
            name = table if schema == "main" else f"{schema}.{table}"
            content[name] = Rows("row", rows, generated=tuple(numbered or ()), is_table=True)
    return content


def _table_rows(connect: Callable[[], Any], table: str, columns: str = "*") -> Iterator[dict[str, Any]]:
    with closing(connect()) as connection:
        cursor = connection.cursor()
        cursor.execute(f"SELECT {columns} FROM {table}")
        names = [column[0] for column in cursor.description]
        while batch := cursor.fetchmany(_BATCH):
            yield from (dict(zip(names, row, strict=True)) for row in batch)


def quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'
