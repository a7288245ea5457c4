"""`[[tool.dagqa.data]]`: what produced data must look like."""

import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, date, datetime, time
from pathlib import PurePosixPath
from typing import Annotated, Any, Literal

from msgspec import Meta

from dagqa.config import Table
from dagqa.config.patterns import matches_glob

XCOM = "xcom://"
TYPES = ("string", "integer", "number", "boolean", "date", "list", "object")

Share = Annotated[float, Meta(gt=0, le=1)]
Size = Annotated[int, Meta(ge=0)]
TableKey = tuple[str, str]
"""A database, which may be a file, and a table in it."""

JSON_NUMBER = re.compile(r"-?(?:0|[1-9][0-9]*)(\.[0-9]+)?([eE][-+]?[0-9]+)?")
_DEFAULT_SCHEMA = re.compile(r"^(public|main)\.")
_SWAPPED_MARKS = str.maketrans(",.", ".,")
_DAY_LENGTH = len("2025-03-01")


class Tolerance(Table):
    mostly: Share | None = None
    """The share of records that must comply."""


class Range(Tolerance):
    min: Any = None
    """A number, a TOML date or date-time, or an ISO string."""
    max: Any = None
    strict_min: bool = False
    strict_max: bool = False

    def __post_init__(self) -> None:
        Bounds.of(self.min, self.max, self.strict_min, self.strict_max)


class RecordCount(Table):
    min: Size | None = None
    max: Size | None = None

    def __post_init__(self) -> None:
        if self.min is None and self.max is None:
            raise ValueError("give min, max or both")
        if self.min is not None and self.max is not None and self.min > self.max:
            raise ValueError(f"min ({self.min}) is above max ({self.max})")


class Layout(Table):
    """What a file does not tell about itself."""

    records: str | None = None
    """The dotted name of the list of records in a JSON envelope, or "." for the object itself."""
    delimiter: Annotated[str, Meta(pattern=r'^[^\r\n"]$')] | None = None
    quote: Literal['"', "'", ""] = '"'
    decimal: Literal[".", ","] = "."
    header: Annotated[int, Meta(ge=1)] | Annotated[list[str], Meta(min_length=1)] | None = None
    """The line that names the columns, or the names for a file without one."""
    encoding: str | None = None

    def __post_init__(self) -> None:
        try:
            "".encode(self.encoding or "utf-8")
        except LookupError:
            raise ValueError(f"{self.encoding} is not an encoding") from None


class Terms(Layout):
    """What is asked of the records, wherever they come from."""

    suite: str | None = None
    """A Great Expectations suite, from the project root."""
    not_null: list[str] | dict[str, Tolerance] = []
    between: dict[str, Range] = {}
    unique: list[str | Annotated[list[str], Meta(min_length=2)]] = []
    """Columns, or lists of columns that are unique together."""
    one_of: dict[str, Annotated[list[str | int | float | bool], Meta(min_length=1)]] = {}
    matches: dict[str, str] = {}
    types: dict[str, str] = {}
    count: Size | RecordCount | None = None
    mostly: Share | None = None
    """For every inline term that does not set its own."""
    allow_empty: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        for column, pattern in self.matches.items():
            try:
                re.compile(pattern)
            except re.error as error:
                raise ValueError(f"matches.{column} is not a regular expression: {error}") from None
        for column, name in self.types.items():
            if name not in TYPES:
                raise ValueError(f"types.{column} is {name}, not one of {', '.join(TYPES)}")

    @property
    def name(self) -> str:
        return self.suite or "inline terms"

    @property
    def asks_nothing(self) -> bool:
        by_column = self.not_null or self.between or self.unique or self.one_of or self.matches or self.types
        return not (self.suite or by_column) and self.count is None


class Contract(Terms):
    """Terms, with the files, the table or the XCom that they apply to."""

    files: str | list[str] | None = None
    """Globs from the project root, or absolute."""
    xcom: str | None = None
    """The id of the task whose returned value is validated."""
    table: str | None = None
    database: str | None = None
    """A stand-in's database, or a glob of database files. Needed where two have the table."""
    dag: str | None = None
    """The DAG that produces it. Without it, any DAG may."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if sum(map(bool, (self.files, self.xcom, self.table))) != 1:
            raise ValueError("a data contract needs one of files, table and xcom")
        if self.database and not self.table:
            raise ValueError("database goes with table")

    @property
    def globs(self) -> tuple[str, ...]:
        return (self.files,) if isinstance(self.files, str) else tuple(self.files or ())

    @property
    def name(self) -> str:
        if self.table:
            return table_label((self.database, self.table)) if self.database else f"table {self.table}"
        return f"the XCom of {self.xcom}" if self.xcom else ", ".join(self.globs)

    def covers(self, dag_id: str | None, path: str) -> bool:
        """Whether it applies to a file or an `xcom://DAG/TASK`. `dag_id` is None for a file that exists already."""
        if not self._is_for(dag_id):
            return False
        if path.startswith(XCOM):
            return path.removeprefix(XCOM).partition("/")[2] == self.xcom
        return any(matches_glob(glob, path) for glob in self.globs)

    def folder_of(self, path: str) -> str | None:
        """The outermost folder above a file that a glob names as a whole."""
        folders = (path[: slash + 1] for slash, mark in enumerate(path) if mark == "/" and slash)
        return next((folder[:-1] for folder in folders if self.covers(None, folder)), None)

    def tables_among(self, dag_id: str | None, tables: Iterable[TableKey]) -> list[TableKey]:
        return find_tables(tables, self.table, self.database) if self.table and self._is_for(dag_id) else []

    def _is_for(self, dag_id: str | None) -> bool:
        return not (self.dag and dag_id) or self.dag == dag_id


def find_tables(tables: Iterable[TableKey], name: str, database: str | None = None) -> list[TableKey]:
    """Return the tables that a name may mean. As in SQL, it may leave out the schema and have any letter case."""
    tables = [key for key in tables if database is None or _is_in(key, database)]
    wanted = name.casefold()
    return (
        [key for key in tables if key[1] == name]
        or [key for key in tables if key[1].casefold() in (wanted, _DEFAULT_SCHEMA.sub("", wanted))]
        or [key for key in tables if f".{key[0]}.{key[1]}".casefold().endswith(f".{wanted}")]
    )


def _is_in(key: TableKey, database: str) -> bool:
    """A warehouse's table has its dataset or database in its own name."""
    names = (key[0], PurePosixPath(key[0]).name, *key[1].split(".")[:-1])
    return database.casefold() in map(str.casefold, names) or matches_glob(database, key[0])


def table_label(key: TableKey) -> str:
    return f"table {key[1]} of {key[0]}"


def as_number(value: object) -> int | float | None:
    """A number, or a string in JSON number syntax as its number. A boolean is neither."""
    if type(value) is int or (type(value) is float and value == value):
        return value
    if isinstance(value, str) and (match := JSON_NUMBER.fullmatch(value)):
        with suppress(ValueError):  # More digits than Python converts.
            return float(value) if match.lastindex else int(value)
    return None


def with_point(cell: Any, decimal: str | None) -> Any:
    """A cell with its decimal comma as a point. Beside that mark `1.234` is no number, as `1,234` is none otherwise."""
    return cell.translate(_SWAPPED_MARKS) if decimal == "," and type(cell) is str else cell


def as_moment(value: object) -> datetime | None:
    """An ISO date or date-time, also with slashes or BigQuery's " UTC". One without a zone is in UTC."""
    if isinstance(value, date):
        value = value.isoformat()
    if not isinstance(value, str):
        return None
    try:
        moment = datetime.fromisoformat(value.upper().removesuffix(" UTC").replace("/", "-"))
    except ValueError:
        return None
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)


@dataclass(frozen=True)
class Bounds:
    """The two ends of a range, as numbers or as date-times."""

    low: Any
    high: Any
    strict_low: bool
    strict_high: bool
    of_moments: bool

    @classmethod
    def of(cls, low: object, high: object, strict_low: bool = False, strict_high: bool = False) -> "Bounds":
        """Raises ValueError unless the bounds are both numbers or both dates, in order."""
        given = [bound for bound in (low, high) if bound is not None]
        if not given:
            raise ValueError("give min, max or both")
        if all(as_number(bound) is not None for bound in given):
            bounds = cls(as_number(low), as_number(high), strict_low, strict_high, of_moments=False)
        elif all(as_moment(bound) for bound in given):
            # A day without a time is allowed, or left out, as a whole.
            first, last = _edge(low, at_end=strict_low), _edge(high, at_end=not strict_high)
            bounds = cls(first, last, strict_low, strict_high, of_moments=True)
        else:
            raise ValueError(f"bounds must be all numbers or all ISO dates, not {' and '.join(map(repr, given))}")
        if len(given) == 2 and bounds.low > bounds.high:
            raise ValueError(f"min ({low}) is above max ({high})")
        return bounds


def _edge(bound: object, at_end: bool) -> datetime | None:
    moment = as_moment(bound)
    if moment and at_end and len(str(bound)) <= _DAY_LENGTH:
        return datetime.combine(moment, time.max, UTC)
    return moment
