"""Input that nobody had to write: rows for tables that are declared and empty, and drafts for those that are not."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from dagqa.rerun.state import Statement

Columns = Sequence[tuple[str, str]]
"""The name of each, and its type in the database's dialect."""


class SqlFailed(Exception):
    """A database refused SQL of dagqa's own."""


class Database(NamedTuple):
    """A database in which rows can be made up."""

    dialect: str
    execute: Callable[[str], Sequence[Sequence[Any]]]
    """Runs a statement, which no task sees, and returns its rows. Raises `SqlFailed`."""


class MissingFile(NamedTuple):
    """A file that a load did not find, and whose schema it declared."""

    name: str
    table: str
    """Where it was to go, as a query names that."""
    columns: Columns
    load: Statement
    """A query that has the conditions which the load sets, such as its partition."""
    write: Callable[[str], None]
    """Makes the file from the rows of a query."""
