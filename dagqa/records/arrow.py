"""Reads Parquet, and the plain blocks of large CSV files, with Arrow. Its columns need not become Python objects."""

from codecs import BOM_UTF8
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager
from functools import partial
from itertools import chain
from typing import IO, Any
from urllib.parse import unquote

import numpy
import pyarrow
import pyarrow.csv
import pyarrow.parquet
from pyarrow import types

from dagqa.records import Batch, NotPlain, Reader, Refused, has_column, keys_of, plain, values_of

_BATCH_BYTES = 8 * 1024 * 1024
_BATCH_ROWS = 65_536
_CSV_ROWS = 250_000
_FIRST_ROWS = 8_192
_BUFFER = 1024 * 1024
_NULL_PARTITIONS = ("__HIVE_DEFAULT_PARTITION__", "NULL", "")
_QUOTE, _CR, _LF = b'"\r\n'
_LAST_BIT, _ALL_BITS = numpy.uint64(63), numpy.uint64(2**64 - 1)

Opener = Callable[[], AbstractContextManager[IO[bytes]]]


class ArrowBatch(Batch):
    """Records as an Arrow array for each column."""

    def __init__(self, arrays: Mapping[str, Any], rows: int) -> None:
        self._arrays = arrays
        self._rows = rows

    @property
    def size(self) -> int:
        return sum(array.nbytes for array in self._arrays.values())

    def __len__(self) -> int:
        return self._rows

    def records(self, most: int | None = None) -> list[Any]:
        return self._with(self._arrays, most)

    def column(self, name: str) -> Any:
        found = self._array(name)
        return values_of(self._with(keys_of(name)), name) if found is None else found

    def has(self, name: str) -> bool:
        return self._array(name) is not None or has_column(self._with(keys_of(name)), name)

    def require_objects(self, before: int) -> None:
        pass

    def _array(self, name: str) -> Any:
        first, *rest = [name] if name in self._arrays else name.split(".")
        array = self._arrays.get(first)
        for key in rest:
            if array is None or not types.is_struct(array.type) or (at := array.type.get_field_index(key)) < 0:
                return None
            array = array.flatten()[at]
        return array

    def _with(self, keys: Collection[str], most: int | None = None) -> list[dict[str, Any]]:
        columns = {key: as_values(self._arrays[key][:most]) for key in keys if key in self._arrays}
        if not columns:
            return [{} for _ in range(self._rows)[:most]]
        return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def as_values(array: Any) -> list[Any]:
    """Return an array's values as JSON would have them."""
    kind = array.type
    if types.is_dictionary(kind):
        return as_values(array.dictionary_decode())
    if types.is_float32(kind):  # Or 0.7 would be 0.699999988.
        array = array.cast(pyarrow.string()).cast(pyarrow.float64())
    try:
        is_text = types.is_string(kind) or types.is_large_string(kind)
        values: list[Any] = list(array.to_numpy(zero_copy_only=False)) if is_text else array.to_pylist()
    except KeyError as error:
        raise Refused("malformed", f"has times in the unknown zone {error}") from None
    except (pyarrow.ArrowException, OverflowError, ValueError) as error:
        if types.is_temporal(kind):  # Beyond Python's years.
            return [_moment(array[at : at + 1]) for at in range(len(array))]
        raise Refused("malformed", f"has a value that is no valid {kind} ({error})") from None
    if is_text or types.is_integer(kind) or types.is_float64(kind) or types.is_boolean(kind):
        return values
    return [plain(_with_maps(value, kind)) for value in values] if "map<" in str(kind) else list(map(plain, values))


def _moment(one: Any) -> Any:
    try:
        return plain(one[0].as_py())
    except (OverflowError, ValueError):
        return one.cast(pyarrow.string())[0].as_py()


def _with_maps(value: Any, kind: Any) -> Any:
    """Arrow gives a map as a list of pairs."""
    if value is None or not types.is_nested(kind):
        return value
    if types.is_map(kind):
        return {key: _with_maps(inner, kind.item_type) for key, inner in value}
    if types.is_struct(kind):
        return {field.name: _with_maps(value[field.name], field.type) for field in kind}
    return [_with_maps(inner, kind.value_type) for inner in value]


class ParquetReader(Reader):
    """Reads one file, or several as one dataset. A folder such as `day=2025-03-01` above a file is a column of it."""

    format = "parquet"

    def __init__(self, parts: Mapping[str, Opener]) -> None:
        self._parts = parts
        self._from_folders: set[str] = set()

    def is_text(self, column: str) -> bool:
        return column in self._from_folders

    def batches(self) -> Iterator[Batch]:
        for name, opener in self._parts.items():
            try:
                with opener() as file:
                    yield from self._read(
                        name, pyarrow.parquet.ParquetFile(file, buffer_size=_BUFFER, pre_buffer=False)
                    )
            except (pyarrow.ArrowException, OSError, OverflowError) as error:
                if getattr(error, "errno", None):
                    raise
                part = f"has a part, {name}, that " if len(self._parts) > 1 else ""
                cause = " ".join(str(error).split()).rstrip(".")
                raise Refused("malformed", f"{part}is truncated, damaged or not Parquet ({cause})") from None

    def _read(self, name: str, file: Any) -> Iterator[Batch]:
        own = file.schema_arrow.names
        pairs = (folder.split("=", 1) for folder in name.split("/")[:-1] if "=" in folder)
        folders = {key: None if text in _NULL_PARTITIONS else unquote(text) for key, text in pairs if key not in own}
        self._from_folders |= folders.keys()
        for rows in self._row_batches(file):
            arrays = dict(zip(rows.schema.names, rows.columns, strict=True))
            for key, text in folders.items():
                arrays[key] = pyarrow.repeat(pyarrow.scalar(text, pyarrow.string()), len(rows))
            batch = ArrowBatch(arrays, len(rows))
            self.bytes_read += batch.size
            yield batch

    def _row_batches(self, file: Any) -> Iterator[Any]:
        """Once only some columns are wanted, it starts again with those and skips what it has given."""
        read = partial(file.iter_batches, use_threads=False)
        groups = [file.metadata.row_group(number) for number in range(file.num_row_groups)]
        width = max((group.total_byte_size // max(group.num_rows, 1) for group in groups), default=0)
        most, given = max(min(_BATCH_BYTES // (width + 1), _BATCH_ROWS), 1), 0
        for rows in read(min(most, _FIRST_ROWS)) if self._keys is None else ():
            given += len(rows)
            yield rows
            if self._keys is not None:
                break
        if self._keys is not None and given < file.metadata.num_rows:
            names = file.schema_arrow.names
            for rows in read(most, columns=[name for name in names if name in self._keys] or names[:1]):
                if len(rows) > given:
                    yield rows[given:]
                given = max(given - len(rows), 0)


def csv_batches(
    blocks: Iterable[bytes], delimiter: str, names: list[str], keys: Callable[[], Collection[str] | None]
) -> Iterator[ArrowBatch]:
    """Parse blocks of UTF-8 rows, keeping the columns that `keys` names by then. Raises `NotPlain` when in doubt."""
    rest = b""
    for block in chain(blocks, [b""]):
        text = rest + (block or b"\n")  # For a last row that has no line end.
        end = _end_of_rows(text, ord(delimiter))
        if len(names) == 1:  # A blank line is a null only if a record follows, so it waits for the next block.
            end = _before_blank_lines(text, end)
        rest = text[end:]
        # Arrow would drop a BOM that starts a block.
        if (not end if block else rest.strip(b"\r\n")) or text.startswith(BOM_UTF8):
            raise NotPlain
        wanted = keys()
        kept = [name for name in names if wanted is None or name in wanted] or names[:1]
        for rows in _parsed(pyarrow.py_buffer(text)[:end], delimiter, names, kept).to_batches(_CSV_ROWS) if end else ():
            yield ArrowBatch(dict(zip(kept, rows.columns, strict=True)), len(rows))


def _before_blank_lines(text: bytes, end: int) -> int:
    """Move the end of some rows back to the line end of the last one that is not blank."""
    last = len(text[:end].rstrip(b"\r\n"))
    return last and last + 1 + text.startswith(b"\r\n", last)


def _end_of_rows(block: bytes, delimiter: int) -> int:
    """Where the last whole row ends. 0 if there is none, or if a quote is misplaced, which Arrow would let pass."""
    if _QUOTE not in block:
        return block.rfind(_LF) + 1
    data = numpy.frombuffer(block, numpy.uint8)
    quotes, line_ends = _bits(data == _QUOTE), _bits(data == _LF)
    inside = quotes.copy()  # Set from an opening quote up to its closing one: the running parity of the quotes.
    for shift in numpy.uint64([1, 2, 4, 8, 16, 32]):
        inside ^= inside << shift
    inside[1:] ^= numpy.bitwise_xor.accumulate(inside >> _LAST_BIT)[:-1] * _ALL_BITS
    text = _bits(data != delimiter) & _bits(data != _CR) & ~(quotes | line_ends)
    if (quotes & inside & _following(text)).any() or (text & _following(quotes & ~inside)).any():
        return 0
    (words,) = (row_ends := line_ends & ~inside).nonzero()
    return int(words[-1]) * 64 + int(row_ends[words[-1]]).bit_length() if len(words) else 0


def _bits(flags: Any) -> Any:
    """A bit for each flag, 64 to a word."""
    packed = numpy.packbits(flags, bitorder="little")
    return numpy.append(packed, numpy.zeros(-len(packed) % 8, numpy.uint8)).view("<u8")


def _following(bits: Any) -> Any:
    """The bit after each one that is set."""
    moved = bits << numpy.uint64(1)
    moved[1:] |= bits[:-1] >> _LAST_BIT
    return moved


def _parsed(block: Any, delimiter: str, names: list[str], kept: list[str]) -> Any:
    ends = pyarrow.py_buffer(numpy.array([0, len(block)], numpy.int32))
    try:
        pyarrow.StringArray.from_buffers(1, ends, block).validate(full=True)  # As UTF-8.
        return pyarrow.csv.read_csv(
            block,
            pyarrow.csv.ReadOptions(column_names=names, use_threads=False, block_size=len(block) + 1),
            # Quoted line breaks need no option, which would only look for where to cut the block.
            pyarrow.csv.ParseOptions(delimiter=delimiter, ignore_empty_lines=len(names) > 1),
            pyarrow.csv.ConvertOptions(
                include_columns=kept,
                column_types=dict.fromkeys(kept, pyarrow.string()),
                null_values=[""],
                strings_can_be_null=True,
                check_utf8=False,
            ),
        )
    except pyarrow.ArrowInvalid:
        raise NotPlain from None
