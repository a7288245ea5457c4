"""One client's session: its current schema, its transaction and its uploads."""

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from dagqa.services.ledger import UNSUPPORTED, Ledger
from dagqa.services.snowflake.storage import INTERNAL, LOADS, Name, Storage
from dagqa.services.snowflake.syntax import quoted


class Table(NamedTuple):
    """A result that is not DuckDB's."""

    columns: Sequence[str] = ("status",)
    rows: Sequence[Sequence[str | int | None]] = (("Statement executed successfully.",),)


class _Upload(NamedTuple):
    folder: Path
    stage: Name
    prefix: str
    overwrites: bool


class Session:
    """Wraps a connection of fakesnow's, and keeps its private state in step."""

    def __init__(self, storage: Storage, ledger: Ledger, schema: Name, *, autocommit: bool = True) -> None:
        self.storage, self.ledger = storage, ledger
        self.connection: Any = storage.fakesnow.connect(autocommit=autocommit, paramstyle="qmark")
        self.duck: Any = self.connection._duck_conn
        self.schema: Name = ()
        self.temporary: set[Name] = set()
        """The tables that go when it ends."""
        self.variables: dict[str, str] = {}
        """Literals, by `$NAME`."""
        self.connection.variables.inline_variables = lambda text: text  # It would look inside strings too.
        self._written: list[str] = []
        """The databases of the transaction's writes."""
        self._uploads: list[_Upload] = []
        self.use(schema)

    def use(self, schema: Name) -> None:
        schema = self.in_full(schema, 2)
        self.storage.ensure_schema(*schema)
        self.duck.execute(f"USE {quoted(*schema)}")
        self.schema = self.connection.database, self.connection._schema = schema
        self.connection.database_set = self.connection.schema_set = True

    def in_full(self, parts: Sequence[str], length: int = 3) -> Name:
        """Complete a name from the current schema. fakesnow has every database's in capitals."""
        database, *rest = *self.schema[: length - len(parts)], *parts
        return database.upper(), *rest

    @property
    def in_transaction(self) -> bool:
        return bool(self.connection._in_transaction)

    def begin(self) -> None:
        if not self.in_transaction:
            self.duck.begin()
            self.connection._in_transaction = True

    def before_writing(self, table: Name) -> None:
        """DuckDB writes to one database in a transaction, so that is committed on the way to another."""
        if self._written and self._written[-1] != table[0]:
            self.duck.execute("COMMIT; BEGIN")
        if not self.connection._autocommit:
            self.begin()
        self._written += [table[0]] * self.in_transaction

    def end(self, *, commit: bool) -> None:
        if self.in_transaction:
            self.connection._in_transaction = False
            self.duck.execute("COMMIT" if commit else "ROLLBACK")
        if len(set(self._written)) > 1 and not commit:
            self.ledger.note("rolling back writes to two databases", UNSUPPORTED)
        self._written = []

    @contextmanager
    def defining(self, schema: Name) -> Iterator[None]:
        """A definition commits what came before it, and itself."""
        self.end(commit=True)
        before, autocommit, self.connection._autocommit = self.schema, self.connection._autocommit, True
        self.use(schema)
        try:
            yield
        finally:
            self.connection._autocommit = autocommit
            self.use(before)

    def translated(self, query: Any) -> str:
        """Return a parsed query in DuckDB's SQL."""
        return str(self.connection.cursor()._transform(query, None).sql("duckdb"))

    def loads(self, table: Name) -> tuple[str, str]:
        """Return the table that says which files were loaded, and this table's name in it."""
        return quoted(table[0], INTERNAL, LOADS), quoted(*table)

    def expect_upload(self, stage: Name, prefix: str, *, overwrites: bool) -> Path:
        """Return the folder that the client copies the files of a PUT to, once it has the answer."""
        self._uploads.append(_Upload(Path(tempfile.mkdtemp(dir=self.storage.folder)), stage, prefix, overwrites))
        return self._uploads[-1].folder

    def finish_uploads(self) -> None:
        while self._uploads:
            folder, stage, prefix, overwrites = self._uploads.pop(0)
            staged = self.storage.catalog.staged.setdefault(stage, {})
            staged |= {
                prefix + file.name: file for file in folder.iterdir() if overwrites or prefix + file.name not in staged
            }

    def close(self) -> None:
        self.finish_uploads()
        self.end(commit=False)
        for table in self.temporary:
            self.duck.execute(f"DROP TABLE IF EXISTS {quoted(*table)}")
        self.connection.close()
