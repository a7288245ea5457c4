"""Reads CSV and TSV. A cell stays the text that it is, and an empty one is null."""

import csv
import io
from codecs import BOM_UTF8
from collections import Counter, deque
from collections.abc import Collection, Generator, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, closing, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import IO, Any, TextIO, TypeVar

from dagqa.config.contracts import Layout, as_moment, as_number
from dagqa.phrases import count
from dagqa.records import Batch, NotPlain, Reader, Refused, decoded, head_of

MAX_ROW = 16 * 1024 * 1024
BLOCK = 4 * 1024 * 1024
"""A file of more than one block is read by Arrow."""

_BLOCKS_AHEAD = 4
_DELIMITERS = ",;\t|"
_SAMPLE_CHARACTERS = 64 * 1024
_SAMPLE_ROWS = 50
_BATCH_CHARACTERS = 256 * 1024

Row = list[str]
T = TypeVar("T")


@dataclass
class _Start:
    """How a file starts, if it has this delimiter."""

    delimiter: str
    title: list[Row]
    """The rows above the header, blank ones too."""
    header: Row
    fit: tuple[int, bool, int]
    """How many of the wanted columns the header names, whether it has several, and how many rows are as wide."""


class CsvReader(Reader):
    """`csv` decides what is well-formed and where a fault is. The faster Arrow takes the plain blocks of large files.

    `columns` help to find the header. With `lenient` nothing is refused: cells without a name are numbered.
    """

    format = "csv"

    def __init__(
        self,
        file: IO[bytes],
        layout: Layout | None = None,
        columns: Collection[str] = (),
        *,
        lenient: bool = False,
        block: int = BLOCK,
    ) -> None:
        self._file = file
        self._layout = layout or Layout()
        self._lenient = lenient
        self._block = block
        self._is_spaced = self._has_ended = False
        with self._text() as text:
            sample = text.read(_SAMPLE_CHARACTERS)
            sample += text.readline(MAX_ROW)
        starts = (self._start(sample, each, columns) for each in self._layout.delimiter or _DELIMITERS)
        start = max(starts, key=lambda each: each.fit)
        self._delimiter = start.delimiter
        self._is_spaced = len(start.header) > 1 and all(cell.startswith(" ") for cell in start.header[1:])
        self.title = start.title
        self.header = self._header(sample, columns)
        if lenient and not self.header:
            self.title = []
        self._skipped = len(self.title) + bool(self.header)
        given = self._layout.header if isinstance(self._layout.header, list) else self.header
        self._names = _distinct(given)

    def is_text(self, column: str) -> bool:
        return True

    def batches(self) -> Iterator[Batch]:
        given = 0
        with suppress(NotPlain):
            for batch in self._arrow_batches():
                given += len(batch)
                yield batch
            return
        with self._text() as text:
            records = islice(self._records(text), given, None)
            while some := self._some(records):
                yield Batch(some)

    def _arrow_batches(self) -> Iterator[Batch]:
        """Read a large file with Arrow, as far as it is sure to read what `csv` would."""
        is_usual = self._layout.quote == '"' and self._delimiter.isascii() and not (self._is_spaced or self._lenient)
        if not (is_usual and self._names) or len(head_of(self._file, self._block + 1)) <= self._block:
            raise NotPlain
        from dagqa.records.arrow import csv_batches

        with closing(self._blocks()) as blocks:
            for batch in _read_ahead(csv_batches(blocks, self._delimiter, self._names, lambda: self._keys)):
                self.bytes_read += batch.size
                yield batch

    def _blocks(self) -> Generator[bytes, None, None]:
        """Yield what follows the header, as UTF-8."""
        with self._text() as text:
            rows = self._rows(text, self._delimiter)
            lines = max((rows.line_num for _ in islice(rows, self._skipped)), default=0)
            text.seek(0)
            above = "".join(islice(text, lines))
            if text.encoding.startswith("utf-8"):  # Decoding it would take as long as parsing it.
                self._file.seek(len(above.encode()) + len(BOM_UTF8) * (head_of(self._file, 3) == BOM_UTF8))
                yield from iter(partial(self._file.read, self._block), b"")
                return
            try:
                yield from map(str.encode, iter(partial(text.read, self._block), ""))
            except UnicodeError:
                raise NotPlain from None

    def _some(self, records: Iterator[dict[str, str | None]]) -> list[dict[str, str | None]]:
        some, stop = [], self.bytes_read + _BATCH_CHARACTERS
        with _long_cells(2**31 - 1 if self._lenient else MAX_ROW):
            for record in records:
                some.append(record)
                if self.bytes_read >= stop:
                    break
        return some

    def _records(self, text: TextIO) -> Iterator[dict[str, str | None]]:
        rows, names = self._rows(self._lines(text)), self._names
        line = blanks = 0
        try:
            for _ in islice(rows, self._skipped):
                line = rows.line_num
            for row in rows:
                cells = [cell or None for cell in row] if "" in row else row
                if len(row) == len(names) and row:
                    if blanks:  # That is how databases write a null where there is one column.
                        yield from (dict.fromkeys(names) for _ in range(blanks))
                        blanks = 0
                    yield dict(zip(names, cells, strict=True))
                elif len(row) < 2 and not "".join(row).strip():
                    blanks += len(names) == 1
                elif self._lenient:
                    yield {names[at] if at < len(names) else str(at + 1): cell for at, cell in enumerate(cells)}
                else:
                    self._refuse_ragged(row, line + 1, is_last=not text.read(1))
                line = rows.line_num
        except csv.Error:
            cause = f"has a misplaced quote in the row at line {line + 1}"
            if self._has_ended:
                cause = f"is truncated, or has a stray quote: a quoted cell of the row at line {line + 1} never ends"
            raise Refused("malformed", cause, line + 1) from None

    def _lines(self, text: TextIO) -> Iterator[str]:
        while line := text.readline(MAX_ROW):
            if len(line) == MAX_ROW and not self._lenient:
                raise Refused("too-large", f"has a line of more than {MAX_ROW >> 20} MB")
            self.bytes_read += len(line)
            yield line
        self._has_ended = True

    def _refuse_ragged(self, row: Row, line: int, is_last: bool) -> None:
        width = len(self._names)
        cause = f"has {count(len(row), 'cell')} at line {line}, where the header has {width}"
        raise Refused("malformed", cause + (": it may be truncated" if is_last and len(row) < width else ""), line)

    def _start(self, sample: str, delimiter: str, columns: Collection[str]) -> _Start:
        rows, header = self._sampled(sample, delimiter), self._layout.header
        named = [sum(cell.strip() in columns for cell in row) for row in rows]
        if isinstance(header, list):
            return _Start(delimiter, [], [], (0, True, sum(len(row) == len(header) for row in rows)))
        if header:
            at = len(self._sampled("".join(islice(io.StringIO(sample, newline=""), header - 1)), delimiter))
        else:
            at = _header_among(rows)
            # A title may be as wide as the table, and a table as narrow as a title.
            at = at if any(named[at : at + 1]) or not any(named[:10]) else named.index(max(named[:10]))
        row = rows[at] if at < len(rows) else []
        fit = sum(named[at : at + 1]), len(row) > 1, sum(len(other) == len(row) for other in rows[at:])
        return _Start(delimiter, rows[:at], row, fit)

    def _header(self, sample: str, columns: Collection[str]) -> Row:
        """Return the header's cells, or none if the file has no header."""
        if isinstance(self._layout.header, list):
            return []
        rows = self._sampled(sample, self._delimiter)[len(self.title) :]
        header = [cell.strip() for cell in rows[0]] if rows else []
        values = [cell for cell in header if as_number(cell) is not None or as_moment(cell)]
        line = len(self.title) + 1
        if self._lenient:
            return [] if values else header
        if twice := [name for name in columns if header.count(name) > 1]:
            raise Refused("ambiguous", f"has two columns named {twice[0]} at line {line}", line)
        if values and not self._layout.header and set(header).isdisjoint(columns):
            raise Refused("ambiguous", f"may have no header: line {line} holds the value {values[0]}", line)
        return header

    def _sampled(self, sample: str, delimiter: str) -> list[Row]:
        most = _SAMPLE_ROWS + (self._layout.header if isinstance(self._layout.header, int) else 0)
        with _long_cells(2 * MAX_ROW):
            return list(islice(self._rows(io.StringIO(sample, newline=""), delimiter), most))

    def _rows(self, lines: Iterator[str], trying: str | None = None) -> Any:
        quote = self._layout.quote
        return csv.reader(
            lines,
            delimiter=trying or self._delimiter,
            quotechar=quote or None,
            quoting=csv.QUOTE_MINIMAL if quote else csv.QUOTE_NONE,
            skipinitialspace=self._is_spaced,
            strict=not (trying or self._lenient),
        )

    def _text(self) -> AbstractContextManager[TextIO]:
        errors = "backslashreplace" if self._lenient else "strict"
        return decoded(self._file, self._layout.encoding, newline="", errors=errors)


def _read_ahead(batches: Iterator[T]) -> Iterator[T]:
    """Parse the next blocks in another thread while the last ones are judged."""
    with ThreadPoolExecutor(1) as thread:
        coming: deque[Future[list[T]]] = deque(thread.submit(list, islice(batches, 1)) for _ in range(_BLOCKS_AHEAD))
        while found := coming.popleft().result():
            coming.append(thread.submit(list, islice(batches, 1)))
            yield from found


def _distinct(header: Row) -> list[str]:
    """Name a column by its number if its own name is missing or taken, but never as another column is named."""
    names: dict[str, None] = {}
    for number, name in enumerate(header, 1):
        if not name or name in names:
            name = str(number)
            while name in header:
                name += "_"
        names[name] = None
    return list(names)


def _header_among(rows: list[Row]) -> int:
    """A title fills only the first cell of its row, or has a blank row between it and the table."""
    widths = Counter(len(row) for row in rows if any(row))
    width = max(widths, key=lambda each: (widths[each], each), default=0)
    heads = [at for at, row in enumerate(rows) if any(row[1:] if width > 1 else row)]
    full = next((at for at in heads if len(rows[at]) >= width), 0)
    gap = max((at for at in range(full) if not any(rows[at])), default=0)
    return next((at for at in heads if at >= gap), 0)


@contextmanager
def _long_cells(longest: int) -> Iterator[None]:
    """The limit is the whole process's, and tasks that share the process must keep meeting theirs."""
    limit = csv.field_size_limit(longest)
    try:
        yield
    finally:
        csv.field_size_limit(limit)
