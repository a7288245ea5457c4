"""Compares two states by content."""

import json
import re
from array import array
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import UTC, datetime
from functools import cache
from itertools import combinations, islice, starmap
from typing import Any

from msgspec.structs import replace

from dagqa.facts.runs import RANDOM_NAME, Difference, DifferenceKind, Item
from dagqa.phrases import shortened
from dagqa.records.tables import Rows
from dagqa.rerun.exclusions import Exclusions
from dagqa.rerun.state import Changed, State, Version


class Comparison:
    """Finds how two states differ, item by item."""

    def __init__(
        self,
        exclusions: Exclusions | None = None,
        is_wall_clock: Callable[[Any], bool] = lambda _: False,
        *,
        for_review: bool = False,
    ) -> None:
        """`for_review` shows more rows, each with its first field so that it can be told from the others."""
        self._exclusions = exclusions or Exclusions()
        self._rows = RowComparison(self._exclusions.volatile, is_wall_clock, for_review)

    def differences(self, before: State, after: State) -> Iterator[Difference]:
        changes = list(before.changes_to(after))
        renamed = set(self._renamed(changes))
        for change in changes:
            if change.item not in renamed:
                yield from self.between(*change)

    def between(self, item: Item, old: Version | None, new: Version | None) -> Iterator[Difference]:
        if old == new or self._exclusions.covers(item, new or old):
            return
        if old is None or new is None:
            yield Difference(item, "", "added" if new else "removed")
            return
        first, second = old.read(), new.read()
        for name, rows in sorted({**first, **second}.items()):
            inner, part = (replace(item, table=name), "") if rows.is_table else (item, name)
            if self._exclusions.covers(inner):
                continue
            if name not in first or name not in second:
                yield Difference(inner, part, "added" if name in second else "removed")
            elif difference := self._rows.difference(inner, part, first[name], second[name], (old.digest, new.digest)):
                yield difference

    def _renamed(self, changes: list[Changed]) -> Iterator[Item]:
        """Datasets are written as parts with random names. Those that replace others like them are the same."""
        by_pattern = defaultdict(list)
        for change in changes:
            if not (change.old and change.new) and RANDOM_NAME.search(change.item.name):
                by_pattern[replace(change.item, name=RANDOM_NAME.sub("*", change.item.name))].append(change)
        for pattern, parts in by_pattern.items():
            gone = sorted((part.old for part in parts if part.old), key=lambda version: version.digest)
            come = sorted((part.new for part in parts if part.new), key=lambda version: version.digest)
            if gone == come or (len(gone) == len(come) == 1 and not any(self.between(pattern, gone[0], come[0]))):
                yield from (part.item for part in parts)


_SHOWN_ROWS = 3
_REVIEWED_ROWS = 10
_SHOWN_WIDTH = 140
_MOST_ROWS_EXPLAINED = 200_000
_TEXTUAL = frozenset({str, type(None)})
_UNCHANGED = _TEXTUAL | {int, bool}
"""The types of the values that flattening leaves as they are."""
_TIMESTAMP = re.compile(r"\d{4}-\d\d-\d\d[ T]\d\d:\d\d(:\d\d([.,]\d+)?)?(Z|[+-]\d\d:?\d\d)?")

Row = dict[str, Any]
"""Flat, with dotted names. A line of text or a bare value has the one name ""."""
Column = Counter[str]
"""How often each value occurs, as JSON."""


class RowComparison:
    """Finds how two versions of one table or list differ, and which fields explain that."""

    def __init__(self, volatile: Sequence[str], is_wall_clock: Callable[[Any], bool], for_review: bool) -> None:
        self._volatile = set(volatile)
        self._is_volatile = cache(self._has_volatile_part)
        self._is_wall_clock = is_wall_clock
        self._for_review = for_review
        self._keys: dict[tuple[Item, str, str], Sequence[int]] = {}

    def difference(self, item: Item, part: str, old: Rows, new: Rows, digests: tuple[str, str]) -> Difference | None:
        """`digests` are those of the two versions. Finding a fault's cause compares the same ones again and again."""
        if old.digest and old.digest == new.digest:
            return None
        old_keys, new_keys = (
            self._keys_of(rows, (item, part, digest)) for rows, digest in zip((old, new), digests, strict=True)
        )
        counts = (len(old_keys), len(new_keys))
        surplus = Counter(new_keys)
        surplus.subtract(old_keys)
        gone, come = -surplus, +surplus
        if not (gone or come):
            reordered = new.ordered and old_keys != new_keys
            return Difference(item, part, "reordered", new.unit, counts) if reordered else None
        kind: DifferenceKind = "changed" if gone and come else "grew" if come else "shrank"
        totals, most = (gone.total(), come.total()), _REVIEWED_ROWS if self._for_review else _SHOWN_ROWS
        may_be_explained = totals[0] == totals[1] < _MOST_ROWS_EXPLAINED
        removed = list(islice(self._picked(old, gone), totals[0] if may_be_explained else min(most, totals[0])))
        added = list(islice(self._picked(new, come), totals[1] if may_be_explained else min(most, totals[1])))
        fields = _fields_that_explain(removed, added, new.generated) if may_be_explained else None
        if fields == {}:
            return None
        if fields and all(starmap(self._follows_wall_clock, fields.values())):
            kind = "wall-clock"
        shown = [*dict.fromkeys([*islice(added[0], self._for_review), *fields])] if fields else []
        diff = (*_shown("-", removed[:most], totals[0], shown), *_shown("+", added[:most], totals[1], shown))
        return Difference(item, part, kind, new.unit, counts, tuple(fields or ()), diff)

    def _keys_of(self, rows: Rows, identity: tuple[Item, str, str]) -> Sequence[int]:
        """Only hashes are held, so memory does not grow with the width of the rows."""
        if identity not in self._keys:
            self._keys[identity] = array("q", map(_key, self._read(rows)))
        return self._keys[identity]

    def _read(self, rows: Rows) -> Iterator[Row]:
        for found in rows.read():
            is_flat = type(found) is dict and found and _UNCHANGED.issuperset(map(type, found.values()))
            row = found if is_flat else dict(_flattened(found, ""))
            yield {name: row[name] for name in row if not self._is_volatile(name)} if self._volatile else row

    def _has_volatile_part(self, name: str) -> bool:
        parts = name.split(".")
        spans = combinations(range(len(parts) + 1), 2)
        return any(".".join(parts[start:end]) in self._volatile for start, end in spans)

    def _picked(self, rows: Rows, wanted: Counter[int]) -> Iterator[Row]:
        for row in self._read(rows):
            if wanted[key := _key(row)] > 0:
                wanted[key] -= 1
                yield row

    def _follows_wall_clock(self, old: Column, new: Column) -> bool:
        """Each new value is the time of a run, or a text that differs only by one: "Generated at ..."."""
        if all(self._is_wall_clock(json.loads(value)) for value in new - old):
            return True
        return self._timeless(old) == self._timeless(new)

    def _timeless(self, column: Column) -> Column:
        timeless: Column = Counter()
        for text, times in column.items():
            timeless[_TIMESTAMP.sub(lambda found: "" if self._is_wall_clock(found[0]) else found[0], text)] += times
        return timeless


def _fields_that_explain(
    removed: list[Row], added: list[Row], generated: Sequence[str]
) -> dict[str, tuple[Column, Column]] | None:
    """The fields apart from which the rows are the same: none if they were only renumbered, None if no fields do."""
    names = dict.fromkeys(name for row in (*added, *removed) for name in row)
    old, new = _columns(removed, names), _columns(added, names)
    fields = {
        name: (old[name], new[name])
        for name in names
        if old[name] != new[name] and not (name in generated and _is_renumbered(name, removed, added))
    }
    if _bag(removed, {*fields, *generated}) != _bag(added, {*fields, *generated}):
        return None
    # In a table of nothing but numbers, the numbers are the content.
    return fields if fields or names.keys() - set(generated) else None


def _is_renumbered(field: str, removed: list[Row], added: list[Row]) -> bool:
    """Rows that are deleted and inserted again get the next free numbers: that is a row id, not content."""
    if not all(str(row.get(field)).isdigit() for row in (*removed, *added)):
        return False
    old, new = (sorted(int(row[field]) for row in side) for side in (removed, added))
    return new[0] > old[0] and new == list(range(new[0], new[0] + len(new)))


def _flattened(value: Any, name: str) -> Iterator[tuple[str, Any]]:
    if isinstance(value, dict) and value:
        for key, inner in value.items():
            yield from _flattened(inner, f"{name}.{key}" if name else str(key))
    elif isinstance(value, list) and any(isinstance(inner, dict) for inner in value):
        for position, inner in enumerate(value):
            yield from _flattened(inner, f"{name}.{position}")
    else:
        yield name, int(value) if isinstance(value, float) and value.is_integer() else value


_text = json.JSONEncoder(sort_keys=True, default=str, ensure_ascii=False).encode


def _key(row: Row) -> int:
    """Equal for equal rows, in which 1 is not true. Rows of text, as those of CSV, take the short way."""
    return hash(frozenset(row.items()) if _TEXTUAL.issuperset(map(type, row.values())) else _text(row))


def _columns(rows: list[Row], names: Iterable[str]) -> dict[str, Column]:
    """In one pass, since each row may have fields of its own. A row that lacks a field has null there."""
    columns: dict[str, Column] = {name: Counter() for name in names}
    for row in rows:
        for name, value in row.items():
            columns[name][_text(value)] += 1
    for column in columns.values():
        column["null"] += len(rows) - column.total()
    return columns


def _bag(rows: Iterable[Row], without: set[str]) -> Counter[int]:
    return Counter(_key({name: value for name, value in row.items() if name not in without}) for row in rows)


def _shown(sign: str, rows: list[Row], total: int, fields: Sequence[str]) -> Iterator[str]:
    for row in rows:
        chosen = {name: row.get(name) for name in fields} if fields and len(fields) < len(row) else row
        if chosen.keys() == {""} and isinstance(chosen[""], str):
            text = chosen[""].rstrip("\r\n")
        else:
            text = json.dumps(chosen.get("", chosen), default=str, ensure_ascii=False)
        yield f"{sign} {shortened(text, _SHOWN_WIDTH)}"
    if total > len(rows):
        yield f"{sign} … and {total - len(rows)} more"


_ZONE_STEP = 15 * 60
_WIDEST_ZONE = 14 * 3600


def holds_wall_clock(value: Any, periods: Sequence[tuple[float, float]]) -> bool:
    """Tell whether a value is a time within one of the periods, in any zone. A date alone names data instead."""
    for moment, grain in _readings(value):
        for start, end in periods:
            since = moment - start + grain
            if abs(since) <= _WIDEST_ZONE + end - start + grain and since % _ZONE_STEP <= end - start + grain + 1:
                return True
    return False


def _readings(value: Any) -> list[tuple[float, float]]:
    """Each moment that it may mean, with how much it may have been rounded down."""
    try:
        return [(float(value) / unit, 1) for unit in (1, 1e3, 1e6, 1e9)]
    except (TypeError, ValueError, OverflowError):
        pass
    try:
        moment = datetime.fromisoformat(str(value).removesuffix(" UTC"))
    except ValueError:
        return []
    has_time = len(str(value)) > len("2025-03-01")
    return [(moment.replace(tzinfo=moment.tzinfo or UTC).timestamp(), 1 if moment.second else 60)] if has_time else []


def count_new_rows(old: Rows | None, new: Rows, most: int) -> int:
    """Count the rows of `new` that `old` lacks, up to `most`."""
    known = Counter(hash(_text(row)) for row in (old.read() if old else ()))
    count = 0
    for row in new.read():
        known[key := hash(_text(row))] -= 1
        count += known[key] < 0
        if count == most:
            break
    return count
