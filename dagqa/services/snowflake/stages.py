"""Stages, file formats, PUT and COPY INTO. fakesnow's own know no checksums, no formats of stages and no buckets."""

import hashlib
import json
import re
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

import duckdb
import pyarrow
from fakesnow.dialect import parse_one

from dagqa.services.ledger import Ledger
from dagqa.services.snowflake.columns import lengths_of, refusal_of
from dagqa.services.snowflake.files import Row, is_csv, parquet_columns, read_rows
from dagqa.services.snowflake.names import check_columns
from dagqa.services.snowflake.session import Session, Table
from dagqa.services.snowflake.storage import Name
from dagqa.services.snowflake.syntax import SQL, SnowflakeError, Token, Tokens, Unsupported, not_found, quoted, split

_STORES = {"s3": ("s3", "s3"), "gcs": ("gcs", "gs")}
"""By the scheme that Snowflake writes: the stand-in, and the scheme of its objects."""
_COPY_OPTIONS = {
    "FILES",
    "PATTERN",
    "FILE_FORMAT",
    "FORCE",
    "PURGE",
    "ON_ERROR",
    "MATCH_BY_COLUMN_NAME",
    "CREDENTIALS",
    "STORAGE_INTEGRATION",
    "ENCRYPTION",
    "TRUNCATECOLUMNS",
    "ENFORCE_LENGTH",
    "LOAD_UNCERTAIN_FILES",
}
_LOADED = [
    "file",
    "status",
    "rows_parsed",
    "rows_loaded",
    "error_limit",
    "errors_seen",
    "first_error",
    "first_error_line",
    "first_error_character",
    "first_error_column_name",
]
_METADATA = {"METADATA$FILENAME": "FILE_NAME", "METADATA$FILE_ROW_NUMBER": "FILE_ROW"}


class Upload(NamedTuple):
    """The answer to a PUT, which tells the client where to copy its files."""

    fields: dict[str, Any]


class Location:
    """A path in a stage or in a bucket."""

    def __init__(self, session: Session, written: str) -> None:
        self._session = session
        self.stage: Name = ()
        self.options: dict[str, Any] = {}
        self._bucket: Ledger | None = None
        self.prefix = written
        if written.startswith("@"):
            name, _, self.prefix = written[1:].partition("/")
            self._find_stage(name)
            if url := self.options.get("URL"):
                self.prefix = f"{url.removesuffix('/')}/{self.prefix}" if self.prefix else url
        if "URL" in self.options or not self.stage:
            self._find_bucket()

    def files(self) -> dict[str, Path]:
        if self._bucket:
            every = {name: Path(entry.file) for name, entry in self._bucket.entries.items() if entry.file}
        else:
            every = self._session.storage.catalog.staged.get(self.stage, {})
        return {name: every[name] for name in sorted(every) if name.startswith(self.prefix) and not name.endswith("/")}

    def chosen(self, options: dict[str, Any]) -> dict[str, Path]:
        """Return the files that FILES or PATTERN choose."""
        files = self.files()
        if listed := options.get("FILES"):
            joined = [(self.prefix + name, f"{self.prefix}/{name}") for name in listed]
            names = [next((each for each in ways if each in files), ways[0]) for ways in joined]
            for name in (name for name in names if name not in files):
                raise not_found("File", name)
            return {name: files[name] for name in names}
        pattern = re.compile(options.get("PATTERN", ".*"))
        return {
            name: file
            for name, file in files.items()
            if pattern.fullmatch(name.removeprefix(self.prefix).lstrip("/")) or pattern.fullmatch(self.path_of(name))
        }

    def path_of(self, name: str) -> str:
        return name.split("/", 3)[3] if self._bucket else name

    def shown(self, name: str) -> str:
        return name if self._bucket or self.stage[-1][0] in "~%" else f"{self.stage[-1].lower()}/{name}"

    def read(self, name: str, file: Path) -> bytes:
        if self._bucket:
            self._bucket.note(name, "read")
        return file.read_bytes()

    def remove(self, name: str) -> None:
        if self._bucket:
            self._bucket.write({name: None})
        else:
            del self._session.storage.catalog.staged[self.stage][name]

    def _find_stage(self, name: str) -> None:
        if name == "~":
            self.stage = ("~",)
            return
        *container, last = self._session.in_full(split(name.replace("%", ""))[0].take_name())
        self.stage = (*container, f"%{last}" if "%" in name else last)
        if "%" not in name:
            self.options = options_of(self._session, "STAGE", self.stage)

    def _find_bucket(self) -> None:
        scheme, _, rest = self.prefix.partition("://")
        if scheme.lower() not in _STORES:
            raise Unsupported(f"files at {scheme}://")
        store, scheme = _STORES[scheme.lower()]
        self.prefix, folder = f"{scheme}://{rest}", self._session.storage.folder.parent / store
        if not folder.is_dir():
            raise not_found("Location", self.prefix)
        self._bucket = Ledger(folder)
        self._bucket.catch_up()


def options_of(session: Session, kind: str, name: Name) -> dict[str, Any]:
    if (kind, name) not in session.storage.catalog.options:
        raise not_found(kind.capitalize(), ".".join(name))
    return session.storage.catalog.options[kind, name]


def put(session: Session, statement: Tokens) -> Upload:
    source, location = statement.pop(0).value, Location(session, statement.pop(0).value)
    options = statement.take_options()
    if "URL" in location.options:
        raise SnowflakeError(91003, "22000", "GET and PUT commands are not supported with external stage")
    prefix = f"{location.prefix.removesuffix('/')}/".lstrip("/")
    folder = session.expect_upload(location.stage, prefix, overwrites=bool(options.get("OVERWRITE")))
    return Upload(
        {
            "command": "UPLOAD",
            "src_locations": [source[len("file://") :]],
            "stageInfo": {"locationType": "LOCAL_FS", "location": str(folder), "creds": {}},
            "autoCompress": options.get("AUTO_COMPRESS", True),
            "sourceCompression": str(options.get("SOURCE_COMPRESSION", "auto_detect")).lower(),
            "overwrite": True,
            "parallel": 1,
        }
    )


def list_files(session: Session, statement: Tokens) -> Table:
    location = Location(session, statement.pop(0).value)
    contents = {name: file.read_bytes() for name, file in location.chosen(statement.take_options()).items()}
    rows = [(location.shown(name), len(data), hashlib.md5(data).hexdigest(), None) for name, data in contents.items()]
    return Table(("name", "size", "md5", "last_modified"), rows)


def remove(session: Session, statement: Tokens) -> Table:
    location = Location(session, statement.pop(0).value)
    names = list(location.chosen(statement.take_options()))
    for name in names:
        location.remove(name)
    return Table(("name", "result"), [(location.shown(name), "removed") for name in names])


def infer_schema(session: Session, statement: Tokens) -> Table:
    """Only in the form that `write_pandas` sends."""
    if not statement.take("COLUMN_NAME", ",", "TYPE", "FROM", "TABLE", "(", "INFER_SCHEMA", "(", "LOCATION", "=>"):
        raise Unsupported("INFER_SCHEMA")
    files = Location(session, statement[0].value).files().values()
    return Table(("COLUMN_NAME", "TYPE"), parquet_columns(next(iter(files)).read_bytes()))


class Copy:
    """COPY INTO a table. A file is skipped if the table has loaded it before, with the same name and content."""

    def __init__(self, session: Session, statement: Tokens) -> None:
        self._session = session
        if statement[0].kind in ("place", "text"):
            raise Unsupported("COPY INTO a location")
        self._table = session.in_full(statement.take_name())
        if self._table not in session.storage.objects():
            raise not_found("Table", ".".join(self._table))
        types = dict(row[:2] for row in session.duck.execute(f"DESCRIBE {quoted(*self._table)}").fetchall())
        named = (
            [token.value for token in statement.take_brackets() if token.key != ","] if statement.take("(") else types
        )
        check_columns(named, set(types))
        self._columns = {name: types[name] for name in named}
        self._query: Tokens | None = None
        source = f"@{quoted(*self._table[:2])}.%{quoted(self._table[2])}"
        if statement.take("FROM", "("):
            self._query = statement.take_brackets()
            position = len(self._query) - self._query.keys[::-1].index("FROM")
            source, self._query[position] = self._query[position].value, Token("word", "DAGQA_FILE")
        elif statement.take("FROM"):
            source = statement.pop(0).value
        self._location = Location(session, source)
        self._options = self._location.options.get("COPY_OPTIONS", {}) | statement.take_options()
        if unknown := self._options.keys() - _COPY_OPTIONS:
            raise Unsupported(f"the option {min(unknown)} of COPY INTO")
        self._format = self._file_format(self._options.get("FILE_FORMAT") or self._location.options.get("FILE_FORMAT"))

    def run(self) -> Table:
        session, (loads, target) = self._session, self._session.loads(self._table)
        session.ledger.note(f"INSERT INTO {target} SELECT 1", SQL)
        is_alone = not session.in_transaction and session.connection._autocommit
        session.before_writing(self._table)
        session.begin()
        loaded = {
            file for (file,) in session.duck.execute(f"SELECT file FROM {loads} WHERE target = ?", [target]).fetchall()
        }
        counts = {}
        try:
            for name, file in self._location.chosen(self._options).items():
                content = self._location.read(name, file)
                identity = f"{self._location.stage} {name} {hashlib.sha256(content).hexdigest()}"
                if identity not in loaded or self._options.get("FORCE"):
                    counts[name] = self._load(name, read_rows(content, self._format))
                    session.duck.execute(f"INSERT INTO {loads} VALUES (?, ?)", [target, identity])
        except Exception:
            session.end(commit=False)
            raise
        if is_alone:
            session.end(commit=True)
        for name in counts if self._options.get("PURGE") else ():
            self._location.remove(name)
        rows = [
            (self._location.shown(name), "LOADED", count, count, 1, 0, *[None] * 4) for name, count in counts.items()
        ]
        return Table(_LOADED, rows) if rows else Table(rows=[("Copy executed with 0 files processed.",)])

    def _file_format(self, given: Any) -> dict[str, Any]:
        options = (
            {"FORMAT_NAME": given[0] if isinstance(given, list) else given}
            if given and not isinstance(given, dict)
            else dict(given or {})
        )
        if name := options.pop("FORMAT_NAME", None):
            return options_of(self._session, "FILE FORMAT", self._session.in_full(split(name)[0].take_name())) | options
        return options

    def _load(self, name: str, rows: list[Row]) -> int:
        duck, kind = self._session.duck, "TEXT" if is_csv(self._format) else "JSON"
        if self._query:
            width = max([1, *(int(key[1:]) for key in self._query.keys if re.fullmatch(r"\$\d+", key))])
        elif str(self._options.get("MATCH_BY_COLUMN_NAME", "NONE")).upper() != "NONE":
            rows, kind, width = [self._by_name(row) for row in rows], "JSON", len(self._columns)
        else:
            self._check_width(rows, width := len(self._columns))
        fields = {
            f"C{n + 1}": pyarrow.array([(row[n : n + 1] or [None])[0] for row in rows], "string") for n in range(width)
        }
        extra = {"FILE_NAME": [self._location.path_of(name)] * len(rows), "FILE_ROW": range(1, len(rows) + 1)}
        duck.register("dagqa_fields", pyarrow.table(fields | extra))
        typed = f"SELECT COLUMNS('^C')::{kind}{', FILE_NAME, FILE_ROW' * bool(self._query)} FROM dagqa_fields"
        query = f"WITH DAGQA_FILE AS ({typed}) {self._transformation() if self._query else 'FROM DAGQA_FILE'}"
        given = [row[1] for row in duck.execute(f"DESCRIBE {query}").fetchall()]
        values = [
            f"#{number} ->> '$'" if source == "JSON" != wanted else f"#{number}"
            for number, (source, wanted) in enumerate(zip(given, self._columns.values(), strict=True), 1)
        ]
        if self._options.get("TRUNCATECOLUMNS") or not self._options.get("ENFORCE_LENGTH", True):
            limits = map(lengths_of(self._session, self._table).get, self._columns)
            values = [
                f"left(({each})::TEXT, {most})" if most else each for each, most in zip(values, limits, strict=True)
            ]
        into = f"{quoted(*self._table)} ({', '.join(map(quoted, self._columns))})"
        try:
            return int(duck.execute(f"INSERT INTO {into} SELECT {', '.join(values)} FROM ({query})").fetchone()[0])
        except duckdb.ConstraintException as error:
            self._refuse(refusal_of(error))

    def _by_name(self, row: Row) -> Row:
        fold = str.upper if "INSENSITIVE" in self._options["MATCH_BY_COLUMN_NAME"].upper() else str
        record = {fold(key): value for key, value in json.loads(row[0] or "{}").items() if value is not None}
        return [json.dumps(record[fold(column)]) if fold(column) in record else None for column in self._columns]

    def _check_width(self, rows: list[Row], width: int) -> None:
        other = next((len(row) for row in rows if len(row) != width), None)
        if other is None or (is_csv(self._format) and not self._format.get("ERROR_ON_COLUMN_COUNT_MISMATCH", True)):
            return
        message = f"Number of columns in file ({other}) does not match that of the corresponding table ({width})"
        self._refuse(SnowflakeError(100080, "22000", message))

    def _refuse(self, error: SnowflakeError) -> NoReturn:
        aborts = str(self._options.get("ON_ERROR", "ABORT_STATEMENT")).upper() == "ABORT_STATEMENT"
        raise error if aborts else Unsupported("ON_ERROR, for a file that has errors")

    def _transformation(self) -> str:
        """Return the query over the file in DuckDB's SQL."""
        renamed = Tokens(
            token._replace(text=re.sub(r"^\$(?=\d+$)", "C", _METADATA.get(token.key, token.text)))
            for token in self._query or ()
        )
        return self._session.translated(parse_one(str(renamed)))
