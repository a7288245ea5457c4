"""Reads files that hold tables. DuckDB and pyarrow are used only when a task has written with them."""

import sqlite3
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any

from dagqa.sandbox.state.holders import Content, Rows

_BATCH = 4096


def read_sqlite(file: Path) -> Content:
    # Without a journal beside it, nothing needs writing, and the file may be a read-only original.
    has_journal = any(Path(f"{file}{suffix}").exists() for suffix in ("-journal", "-wal"))
    connect = partial(sqlite3.connect, f"{file.as_uri()}{'' if has_journal else '?immutable=1'}", uri=True)
    content = {}
    with closing(connect()) as connection:
        listing = "SELECT name FROM sqlite_master WHERE type = 'table' AND name NOT LIKE 'sqlite^_%' ESCAPE '^'"
        for (table,) in connection.execute(listing).fetchall():
            keys = connection.execute(
                "SELECT name, upper(type) FROM pragma_table_info(?) WHERE pk", (table,)
            ).fetchall()
            row_id = (keys[0][0],) if [kind for _, kind in keys] == ["INTEGER"] else ()
            content[f"table {table}"] = Rows("row", partial(table_rows, connect, quoted(table)), generated=row_id)
    return content


def read_duckdb(file: Path) -> Content:
    import duckdb

    connect = partial(duckdb.connect, str(file), read_only=True)
    listing = """
        SELECT table_schema, table_name, list(column_name) FILTER (WHERE column_default LIKE 'nextval%')
        FROM information_schema.columns JOIN information_schema.tables USING (table_catalog, table_schema, table_name)
        WHERE table_type = 'BASE TABLE' GROUP BY ALL
    """
    with closing(connect()) as connection:
        tables = connection.execute(listing).fetchall()
    return {
        f"table {table if schema == 'main' else f'{schema}.{table}'}": Rows(
            # As text, since some types need further packages to become Python values.
            "row",
            partial(table_rows, connect, f"{quoted(schema)}.{quoted(table)}", "CAST(COLUMNS(*) AS VARCHAR)"),
            generated=tuple(numbered or ()),
        )
        for schema, table, numbered in tables
    }


def read_parquet(file: Path) -> Content:
    import pyarrow.parquet

    def rows() -> Iterator[dict[str, Any]]:
        for batch in pyarrow.parquet.ParquetFile(file).iter_batches(_BATCH):
            yield from batch.to_pylist()

    pyarrow.parquet.read_metadata(file)
    return {"": Rows("row", rows)}


def table_rows(connect: Callable[[], Any], table: str, columns: str = "*") -> Iterator[dict[str, Any]]:
    with closing(connect()) as connection:
        cursor = connection.cursor()
        cursor.execute(f"SELECT {columns} FROM {table}")
        names = [column[0] for column in cursor.description]
        while batch := cursor.fetchmany(_BATCH):
            yield from (dict(zip(names, row, strict=True)) for row in batch)


def quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'
