"""Reads a file by what it holds, so that two spellings of the same content compare equal."""

import bz2
import csv
import gzip
import hashlib
import json
import lzma
import shutil
import tarfile
import tempfile
import zipfile
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import islice
from pathlib import Path, PurePath
from typing import IO, Any

from dagqa.records.tables import Content, Rows, read_duckdb, read_parquet, read_sqlite

_DEEPEST_ARCHIVE = 4
_COMPRESSORS: dict[bytes, Callable[[Path], Any]] = {b"\x1f\x8b": gzip.open, b"BZh": bz2.open, b"\xfd7zXZ": lzma.open}
# Office documents are archives that note when they were saved.
_SAVE_TIME_MEMBER = "docProps/core.xml"


def read_file(name: str, file: Path, scratch: Path, depth: int = 0) -> Content:
    """A file that is not what it seems, such as one cut short by a kill, is read as text or bytes."""
    with file.open("rb") as stream:
        head = stream.read(512)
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


def read_text_value(text: str) -> Content:
    try:
        return _read_value(json.loads(text))
    except ValueError:
        return {"": Rows("value", lambda: [text])}


def _read_data(name: str, file: Path, head: bytes) -> Content | None:
    suffix = PurePath(name).suffix.lower()
    if head.startswith(b"SQLite format 3\0"):
        return read_sqlite(file)
    if head[8:12] == b"DUCK":
        return read_duckdb(file)
    if head.startswith(b"PAR1"):
        return read_parquet(file)
    if suffix in (".csv", ".tsv"):
        header = Rows("column", lambda: _csv_layout(file)[1], ordered=True)
        return _checked(Rows("row", partial(_csv_rows, file)), header=header)
    if suffix in (".jsonl", ".ndjson"):
        return _checked(Rows("record", partial(_json_lines, file)))
    if head.lstrip(b"\xef\xbb\xbf \t\r\n")[:1] in (b"{", b"[") or suffix == ".json":
        try:
            return _read_value(json.loads(file.read_bytes()))
        except json.JSONDecodeError:
            return _checked(Rows("record", partial(_json_lines, file)))
    return None


def _read_container(name: str, file: Path, head: bytes, scratch: Path, depth: int) -> Content | None:
    def unpacked(member: str, stream: IO[bytes]) -> Content:
        with stream, tempfile.NamedTemporaryFile(dir=scratch, delete=False) as copy:
            shutil.copyfileobj(stream, copy)
        return read_file(member, Path(copy.name), scratch, depth + 1)

    for magic, decompress in _COMPRESSORS.items():
        if head.startswith(magic):
            return unpacked(PurePath(name).stem, decompress(file))
    if head.startswith(b"PK\x03\x04"):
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


def _checked(rows: Rows, **others: Rows) -> Content:
    """Read it through now, so that a damaged file is known to be one."""
    for _ in rows.read():
        pass
    return {"": rows, **others}


def _lines(file: Path) -> Iterator[str]:
    with file.open(encoding="utf-8-sig", errors="backslashreplace", newline="") as stream:
        yield from stream


def _json_lines(file: Path) -> Iterator[Any]:
    return (json.loads(line) for line in _lines(file) if line.strip())


def _csv_layout(file: Path) -> tuple[str, list[str]]:
    """The delimiter and the names of the columns. A first line with numbers or repeats is data, and names none."""
    delimiter = max(",;\t|", key=next(_lines(file), "").count)
    first = next(csv.reader(_lines(file), delimiter=delimiter), [])
    return delimiter, first if len(set(first)) == len(first) and not any(cell[:1].isdigit() for cell in first) else []


def _csv_rows(file: Path) -> Iterator[dict[str, str]]:
    delimiter, header = _csv_layout(file)
    names = dict(enumerate(header, 1))
    for row in islice(csv.reader(_lines(file), delimiter=delimiter), bool(header), None):
        yield {names.get(position, str(position)): cell for position, cell in enumerate(row, 1)}
