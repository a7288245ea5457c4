"""A copy of a database at one moment, and its tables as rows to compare."""

from collections.abc import Iterator
from contextlib import closing
from functools import cached_property, partial
from typing import Any

from dagqa.facts.runs import TABLE
from dagqa.sandbox.state.holders import Rows, Version
from dagqa.worker.stand_ins.postgres.server import Server, query

_TABLES = """
    SELECT format('%I.%I', nspname, relname), CASE nspname WHEN 'public' THEN '' ELSE nspname || '.' END || relname,
        ARRAY(
            SELECT attname::text FROM pg_attribute LEFT JOIN pg_attrdef ON (adrelid, adnum) = (attrelid, attnum)
            WHERE attrelid = pg_class.oid AND (attidentity <> '' OR pg_get_expr(adbin, adrelid) LIKE 'nextval(%')
        )
    FROM pg_class JOIN pg_namespace ON pg_namespace.oid = relnamespace
    WHERE relkind IN ('r', 'p', 'm') AND relispopulated AND NOT relispartition
        AND nspname <> 'information_schema' AND nspname NOT LIKE 'pg\\_%'
    ORDER BY 1
"""
_BATCH = 4096


class Snapshot:
    """Once nothing refers to it, its name joins `unused`, for the owner of the server to drop."""

    def __init__(self, server: Server, name: str, unused: list[str]) -> None:
        self.name = name
        self._server = server
        self._unused = unused

    def __del__(self) -> None:
        self._unused.append(self.name)

    @property
    def version(self) -> Version:
        content = {
            TABLE + shown: Rows("row", partial(self._rows, table), generated=tuple(numbered), digest=digest)
            for table, shown, numbered, digest in self._tables
        }
        return Version(repr([(name, rows.digest) for name, rows in content.items()]), lambda: content)

    @cached_property
    def _tables(self) -> list[tuple[str, str, list[str], str]]:
        """The server sums up each table, which spares reading the rows of two equal ones."""
        with closing(self._server.connect(self.name)) as connection:
            summing = "SELECT count(*), sum(hashtextextended(to_json(t.*)::text, 0)) FROM {} t"
            return [
                (table, shown, numbered, repr(query(connection, summing.format(table))))
                for table, shown, numbered in query(connection, _TABLES)
            ]

    def _rows(self, table: str) -> Iterator[Any]:
        with closing(self._server.connect(self.name)) as connection:
            query(connection, f"BEGIN; DECLARE every CURSOR FOR SELECT to_json(t.*) FROM {table} t")
            while batch := query(connection, f"FETCH {_BATCH} FROM every"):
                yield from (row for (row,) in batch)
