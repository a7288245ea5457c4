"""Tells a file's format and picks its reader: strictly for a contract, and leniently for a comparison."""

import hashlib
import io
import json
import lzma
import re
import shutil
import sys
import tarfile
import tempfile
import zipfile
import zlib
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, nullcontext
from functools import partial
from importlib import import_module
from itertools import islice
from pathlib import Path, PurePath
from types import ModuleType
from typing import IO, Any, Literal

from dagqa.config.contracts import Layout
from dagqa.records import Reader, Refused, head_of, refusing
from dagqa.records.csv import CsvReader
from dagqa.records.json import ITSELF, JsonReader
from dagqa.records.json_scanner import WINDOW
from dagqa.records.tables import Content, Rows, TableReader, database_reader

Source = Path | IO[bytes] | Mapping[str, Path] | Rows
"""A file or folder, a stream of JSON, the Parquet files of a folder by name, or a table."""
FileFormat = Literal["json", "csv", "parquet"]

_SUFFIXES: dict[str, FileFormat] = {
    **dict.fromkeys((".json", ".jsonl", ".ndjson"), "json"),
    **dict.fromkeys((".csv", ".tsv"), "csv"),
    **dict.fromkeys((".parquet", ".parq", ".pq"), "parquet"),
}
_COMPRESSED = re.compile(r"\.(gz|gzip|bz2|xz|zst|zstd|zip)$", re.I)
_COMPRESSORS = {
    rb"\x1f\x8b": "gzip",
    rb"BZh[1-9](1AY&SY|\x17rE8P)": "bz2",
    rb"\xfd7zXZ": "lzma",
    rb"\x28\xb5\x2f\xfd": "compression.zstd" if sys.version_info >= (3, 14) else "backports.zstd",
}
_DAMAGE = (EOFError, OSError, zlib.error, lzma.LZMAError, zipfile.BadZipFile)
_ZIP = b"PK\x03\x04"
_JSON_RECORDS = re.compile(r'\s*(\[\s*[]{]|\{\s*["}])')
_DEEPEST_ARCHIVE = 4
# Office documents are archives that note when they were saved.
_SAVE_TIME_MEMBER = "docProps/core.xml"


def format_by_name(name: str) -> FileFormat | None:
    return _SUFFIXES.get(PurePath(_COMPRESSED.sub("", name)).suffix.lower())


def _format_of(name: str, head: bytes) -> FileFormat | None:
    """The content decides where it can, and else the name."""
    if head.startswith(b"PAR1") and b"\0" in head:
        return "parquet"
    text, by_name = _as_text(head), format_by_name(name)
    return "json" if _JSON_RECORDS.match(text) or (not by_name and text.lstrip()[:1] in ("[", "{")) else by_name


def _as_text(head: bytes) -> str:
    return head.decode(json.detect_encoding(head), errors="replace")


def is_parquet(name: str, file: Path) -> bool:
    with file.open("rb") as stream:
        return _format_of(name, head_of(stream)) == "parquet"


def is_bookkeeping(name: str) -> bool:
    """Whether a path within a dataset's folder is such as `_SUCCESS` or `.part-0.crc`."""
    return any(part.startswith(("_", ".")) and "=" not in part for part in name.split("/"))


@contextmanager
def open_records(
    name: str,
    source: Source,
    layout: Layout | None = None,
    columns: Collection[str] = (),
    *,
    any_json: bool = False,
    window: int = WINDOW,
) -> Iterator[Reader]:
    """Open a dataset for a contract that names `columns`. Whatever is wrong with it is raised as `Refused`."""
    with refusing(), ExitStack() as stack:
        if isinstance(source, Path) and source.is_dir():
            files = (file for file in sorted(source.rglob("*")) if file.is_file())
            source = {str(file): file for file in files if not is_bookkeeping(file.relative_to(source).as_posix())}
        if isinstance(source, Rows):
            yield TableReader(source, columns)
        elif isinstance(source, Mapping):
            yield _parquet({part: partial(_unpacked, file) for part, file in source.items()})
        elif not isinstance(source, Path):
            yield JsonReader(source, layout, columns, lenient=any_json, window=window)
        else:
            if source.exists() and not source.is_file():
                raise Refused("unreadable", "is not a regular file")
            stored = stack.enter_context(source.open("rb"))
            file = stack.enter_context(_unpacked(stored))
            name = file.name if isinstance(file, zipfile.ZipExtFile) else name
            reader = _file_reader(name, file, layout or Layout(), columns, lenient=any_json, window=window)
            reader.stored = stored
            yield reader


def _file_reader(name: str, file: IO[bytes], layout: Layout, columns: Collection[str], **for_json: Any) -> Reader:
    head = head_of(file)
    found = _format_of(name, head)
    if found == "parquet":
        return _parquet({name: partial(nullcontext, file)})
    if database_reader(head):
        raise Refused("ambiguous", "is a database, not a file of records", format="table")
    if found == "json" or (layout.records and not found):
        return JsonReader(file, layout, columns, **for_json)
    if "\0" in _as_text(head) and not (found or layout.encoding):
        raise Refused("unreadable", "is not JSON, CSV or Parquet")
    return CsvReader(file, layout, columns)


@contextmanager
def _unpacked(source: Path | IO[bytes]) -> Iterator[IO[bytes]]:
    """Open a file, or what it holds if it is compressed."""
    with source.open("rb") if isinstance(source, Path) else source as file:
        head = head_of(file)
        module = _compressor(head)
        if not (module or head.startswith(_ZIP)):
            yield file
            return
        damage: tuple[type[Exception], ...] = (*_DAMAGE, getattr(module, "ZstdError", EOFError))
        try:
            with module.open(file) if module else _only_member(file) as stream:
                yield stream
        except damage as error:
            kind = module.__name__.rpartition(".")[2] if module else "zip"
            raise Refused("malformed", f"is a truncated or damaged {kind} file ({error})") from None


def _compressor(head: bytes) -> ModuleType | None:
    return next((import_module(name) for magic, name in _COMPRESSORS.items() if re.match(magic, head)), None)


def _only_member(file: IO[bytes]) -> IO[bytes]:
    archive = zipfile.ZipFile(file)
    members = [each for each in archive.infolist() if not each.is_dir() and not each.filename.startswith("__MACOSX/")]
    if len(members) != 1:
        raise Refused("unreadable", f"is a workbook or an archive of {len(members)} files, not JSON, CSV or Parquet")
    try:
        return archive.open(members[0])
    except RuntimeError as error:  # It is encrypted, or packed by a rare method.
        raise zipfile.BadZipFile(error) from None


def _parquet(parts: Mapping[str, Any]) -> Reader:
    from dagqa.records.arrow import ParquetReader

    return ParquetReader(parts)


def read_file(name: str, file: Path, scratch: Path, depth: int = 0) -> Content:
    """Read a file by what it holds, so that two spellings of the same content compare equal.

    A file that is not what it seems, such as one cut short by a kill, is read as text or bytes.
    """
    with file.open("rb") as stream:
        head = head_of(stream)
    try:
        content = _read_container(name, file, head, scratch, depth) if depth < _DEEPEST_ARCHIVE else None
        content = _read_data(name, file, head) if content is None else content
    except Exception:  # Each library has its own errors for a damaged file.
        content = None
    if content is not None:
        return content
    if b"\0" in head:
        with file.open("rb") as stream:
            summary = f"{file.stat().st_size} bytes, SHA-256 {hashlib.file_digest(stream, 'sha256').hexdigest()[:16]}"
        return {"": Rows("content", lambda: [summary])}
    return {"": Rows("line", partial(_lines, file), ordered=True)}


def exported_table(copy: Path) -> Rows:
    """The rows of a table that was written out as JSON Lines."""
    return Rows("row", _json_values(lambda: copy.open("rb")), is_table=True)


def read_text_value(text: str) -> Content:
    """Read a Variable's value for a comparison: as JSON if it is that, and else as one text."""
    try:
        return _read_json("", lambda: io.BytesIO(text.encode(errors="surrogatepass")))
    except (Refused, RecursionError):
        return {"": Rows("value", lambda: [text])}


def _read_data(name: str, file: Path, head: bytes) -> Content | None:
    if read_database := database_reader(head):
        return read_database(file)

    def opener() -> IO[bytes]:
        return file.open("rb")

    match _format_of(name, head):
        case "parquet":
            rows = Rows("row", lambda: _parquet({"": opener}))
            next(iter(rows.read()), None)  # Raises now if the file is damaged.
            return {"": rows}
        case "csv":
            return _read_csv(opener)
        case "json":
            return _read_json(name, opener)
    return None


def _read_csv(opener: Callable[[], IO[bytes]]) -> Content:
    with opener() as file:
        reader = CsvReader(file, lenient=True)
    header = Rows("column", lambda: [*filter(None, map(" ".join, reader.title)), *reader.header], ordered=True)
    return {"": Rows("row", partial(_read, opener, partial(CsvReader, lenient=True))), "header": header}


def _read_json(name: str, opener: Callable[[], IO[bytes]]) -> Content:
    """One value is taken apart. Several, or those of a file named for it, are JSON Lines, whose order is free."""
    values = _json_values(opener)
    found = values()
    first, others = list(islice(found, 1)), sum(1 for _ in found)
    if others or name.lower().endswith((".jsonl", ".ndjson")):
        return {"": Rows("record", values)}
    if not first:
        raise Refused("malformed", "is empty")
    return _read_value(first[0])


def _json_values(opener: Callable[[], IO[bytes]]) -> Callable[[], Iterator[Any]]:
    return partial(_read, opener, partial(JsonReader, layout=Layout(records=ITSELF), longest=sys.maxsize))


def _read(opener: Callable[[], IO[bytes]], reader: Callable[[IO[bytes]], Reader]) -> Iterator[Any]:
    with opener() as file:
        yield from reader(file)


def _read_container(name: str, file: Path, head: bytes, scratch: Path, depth: int) -> Content | None:
    def unpacked(member: str, stream: IO[bytes]) -> Content:
        with stream, tempfile.NamedTemporaryFile(dir=scratch, delete=False) as copy:
            shutil.copyfileobj(stream, copy)
        return read_file(member, Path(copy.name), scratch, depth + 1)

    if compressor := _compressor(head):
        return unpacked(_COMPRESSED.sub("", name), compressor.open(file))
    if head.startswith(_ZIP):
        with zipfile.ZipFile(file) as archive:
            entries = [entry for entry in archive.infolist() if entry.filename != _SAVE_TIME_MEMBER]
            return _joined((entry.filename, unpacked(entry.filename, archive.open(entry))) for entry in entries)
    if head[257:262] == b"ustar":
        with tarfile.open(file) as tar:
            streams = ((member.name, tar.extractfile(member)) for member in tar if member.isfile())
            return _joined((member, unpacked(member, stream)) for member, stream in streams if stream)
    return None


def _joined(members: Iterable[tuple[str, Content]]) -> Content:
    """An archive that was appended to may hold one name several times."""
    seen: Counter[str] = Counter()
    joined: dict[str, Rows] = {}
    for member, content in members:
        seen[member] += 1
        name = member if seen[member] == 1 else f"{member} (copy {seen[member]})"
        joined |= {f"{name} {part}".strip(): rows for part, rows in content.items()}
    return joined


def _read_value(value: Any) -> Content:
    if isinstance(value, list):
        return {"": Rows("record", lambda: value, ordered=True)}
    if not isinstance(value, dict):
        return {"": Rows("value", lambda: [value])}
    lists = {f"list {key}": _read_value(inner)[""] for key, inner in value.items() if isinstance(inner, list)}
    rest = {key: inner for key, inner in value.items() if not isinstance(inner, list)}
    return {"": Rows("value", lambda: [rest]), **lists}


def _lines(file: Path) -> Iterator[str]:
    with file.open(encoding="utf-8-sig", errors="backslashreplace", newline="") as stream:
        yield from stream
