"""Proposes a contract from data that is known to be good."""

import json
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import msgspec

from dagqa.config.contracts import Layout, as_moment, as_number
from dagqa.config.patterns import as_glob
from dagqa.data.arrays import scale_of
from dagqa.data.columns import read_cells
from dagqa.phrases import encodable
from dagqa.records import Batch, Reader, Refused, flattened, is_null
from dagqa.records.formats import Source, open_records

_MOST_COLUMNS = 200
_MOST_CHOICES = 10
_RECORDS_PER_CHOICE = 10
_LONGEST_CHOICE = 24
_KEY_NAME = re.compile(r"(?:^|[._-])(?i:id|key|uuid|guid)$|[a-z]I[dD]$")
_BARE_KEY = re.compile(r"[A-Za-z0-9_-]+")
_DATE_IN_NAME = re.compile(r"\d{4}[-_]?\d\d[-_]?\d\d(?:[T_ ][\d:+_-]*\d)?")


@dataclass
class _ColumnSummary:
    """What all the values of one column have had in common so far."""

    is_key: bool
    filled: int = 0
    scales: set[str | None] = field(default_factory=set)
    least: Any = None
    most: Any = None
    choices: set[str] | None = field(default_factory=set)
    in_this_file: set[str] = field(default_factory=set)

    def add(self, values: list[Any]) -> None:
        self.filled += len(values)
        if None not in self.scales:
            scale = scale_of(values)
            self.scales.add(scale)
            if self.scales == {scale} and scale:
                points: list[Any] = [*map(as_number if scale == "number" else as_moment, values)]
                points += [self.least, self.most] if self.least is not None else []
                self.least, self.most = min(points), max(points)
        if self.choices is not None:
            is_word = all(type(value) is str and len(value) <= _LONGEST_CHOICE for value in values)
            self.choices = self.choices | set(values) if is_word and len(self.choices) <= _MOST_CHOICES else None
        if self.is_key:
            expected = len(self.in_this_file) + len(values)
            self.in_this_file.update(str(value) for value in values if type(value) in (str, int))
            self.is_key = len(self.in_this_file) == expected

    def range(self) -> str | None:
        """Wider than what was seen, since tomorrow's data will differ."""
        if self.scales == {"moment"}:
            return f"{{ min = {max(self.least.year - 1, 1):04}-01-01 }}"
        if self.scales != {"number"} or max(abs(self.least), abs(self.most)) > 1e15:
            return None
        if self.least >= 0 and self.most <= 1 and float in (type(self.least), type(self.most)):
            return "{ min = 0, max = 1 }"
        return f"{{ min = {0 if self.least >= 0 else -_well_above(-self.least)}, max = {_well_above(self.most)} }}"


class Draft:
    """Learns from one dataset after another, and writes a contract that they all meet."""

    def __init__(self, layout: Layout, table: str | None = None) -> None:
        self._layout = layout
        self._table = table
        self._names: list[str] = []
        self._records = self._largest_file = 0
        self._columns: dict[str, _ColumnSummary] = {}

    def learn(self, name: str, source: Source) -> None:
        count = 0
        with open_records(name, source, self._layout) as reader:
            for batch in reader.batches():
                batch.require_objects(count)
                count += len(batch)
                self._add(batch, reader)
        if not count:
            raise Refused("empty", "has zero records")
        for seen in self._columns.values():
            seen.in_this_file.clear()
        self._names.append(name)
        self._records += count
        self._largest_file = max(self._largest_file, count)

    def as_toml(self, table: str) -> str:
        columns = self._columns
        globs = sorted({_DATE_IN_NAME.sub("*", as_glob(name)) for name in self._names})
        filled = [name for name, seen in columns.items() if seen.filled == self._records]
        keys = [name for name in filled if columns[name].is_key and self._largest_file > 1]
        lines = [f"# Drafted from {self._records:,} records. Review it: the ranges are guesses.", f"[[{table}]]"]
        files = f"files = {_string(globs[0]) if len(globs) == 1 else _strings(globs)}"
        lines.append(f"table = {_string(self._table)}" if self._table else files)
        usual = msgspec.to_builtins(Layout())
        for key, value in msgspec.to_builtins(self._layout).items():
            lines += [f"{key} = {json.dumps(value, ensure_ascii=False)}"] if value != usual[key] else []
        lines += [f"{term} = {_strings(names)}" for term, names in (("not-null", filled), ("unique", keys)) if names]
        for name, seen in columns.items():
            if (span := seen.range()) and not _KEY_NAME.search(name):
                ends = (seen.least.date(), seen.most.date()) if seen.scales == {"moment"} else (seen.least, seen.most)
                lines.append(f"between.{_key(name)} = {span}  # seen: {ends[0]} to {ends[1]}")
        for name, seen in columns.items():
            choices = sorted(seen.choices or ()) if None in seen.scales else []
            # A lone value may be a secret, or the one channel or day that the sample happens to cover.
            if 1 < len(choices) <= min(_MOST_CHOICES, seen.filled // _RECORDS_PER_CHOICE):
                lines.append(f"one-of.{_key(name)} = {_strings(choices)}")
        return "\n".join(lines)

    def _add(self, batch: Batch, reader: Reader) -> None:
        found: dict[str, list[Any]] = {}
        for record in batch.records():
            for name, value in dict(flattened(record)).items():
                if name and not is_null(value):
                    found.setdefault(name, []).append(value)
        for name, values in found.items():
            if name in self._columns or len(self._columns) < _MOST_COLUMNS:
                summary = self._columns.setdefault(name, _ColumnSummary(bool(_KEY_NAME.search(name))))
                summary.add(read_cells(values, self._layout.decimal) if reader.is_text(name) else values)


def _well_above(number: float) -> int:
    """The power of ten that is at least ten times as large."""
    return int(10 ** math.ceil(math.log10(max(number, 1) * 10)))


def _string(text: str) -> str:
    return json.dumps(encodable(text), ensure_ascii=False).replace("\x7f", "\\u007f")


def _strings(texts: Sequence[str]) -> str:
    return f"[{', '.join(map(_string, texts))}]"


def _key(name: str) -> str:
    return name if _BARE_KEY.fullmatch(name) else _string(name)
