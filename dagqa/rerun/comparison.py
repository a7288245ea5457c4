"""Compares two states by content."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import islice
from typing import Any

from msgspec.structs import replace

from dagqa.facts.runs import RANDOM_NAME, Difference, DifferenceKind, Item
from dagqa.phrases import shortened
from dagqa.records.tables import Rows
from dagqa.rerun.exclusions import Exclusions
from dagqa.rerun.state import Changed, State, Version


class Comparison:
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
            elif difference := self._rows.difference(inner, part, first[name], second[name]):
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
_TIMESTAMP = re.compile(r"\d{4}-\d\d-\d\d[ T]\d\d:\d\d(:\d\d([.,]\d+)?)?(Z|[+-]\d\d:?\d\d)?")

Row = dict[str, Any]
"""Flat, with dotted names. A line of text or a bare value has the one name ""."""


@dataclass(frozen=True)
class RowComparison:
    volatile: Sequence[str]
    is_wall_clock: Callable[[Any], bool]
    for_review: bool = False

    def difference(self, item: Item, part: str, old: Rows, new: Rows) -> Difference | None:
        if old.digest and old.digest == new.digest:
            return None
        # Only hashes are held, so memory does not grow with the width of the rows.
        old_keys, new_keys = ([_key(row) for row in self._read(rows)] for rows in (old, new))
        old_bag, new_bag = Counter(old_keys), Counter(new_keys)
        counts = (len(old_keys), len(new_keys))
        if old_bag == new_bag:
            reordered = new.ordered and old_keys != new_keys
            return Difference(item, part, "reordered", new.unit, counts) if reordered else None
        removed, added = self._picked(old, old_bag - new_bag), self._picked(new, new_bag - old_bag)
        kind: DifferenceKind = "changed" if removed and added else "grew" if added else "shrank"
        fields = _fields_that_explain(removed, added, new.generated) if counts[0] == counts[1] else None
        if fields == []:
            return None
        if fields and all(self._follows_wall_clock(field, removed, added) for field in fields):
            kind = "wall-clock"
        shown = [*dict.fromkeys([*islice(added[0], 1), *fields])] if fields and self.for_review else fields or []
        diff = _diff(removed, added, shown, _REVIEWED_ROWS if self.for_review else _SHOWN_ROWS)
        return Difference(item, part, kind, new.unit, counts, tuple(fields or ()), diff)

    def _read(self, rows: Rows) -> Iterator[Row]:
        for row in rows.read():
            yield {
                name: value
                for name, value in _flattened(row, "")
                if not any(f".{key}." in f".{name}." for key in self.volatile)
            }

    def _picked(self, rows: Rows, wanted: Counter[int]) -> list[Row]:
        def pick() -> Iterator[Row]:
            for row in self._read(rows):
                if wanted[key := _key(row)] > 0:
                    wanted[key] -= 1
                    yield row

        return list(islice(pick(), _MOST_ROWS_EXPLAINED)) if wanted else []

    def _follows_wall_clock(self, field: str, removed: list[Row], added: list[Row]) -> bool:
        """Each new value is the time of a run, or a text that differs only by one: "Generated at ..."."""
        old, new = _column(removed, field), _column(added, field)
        if all(self.is_wall_clock(json.loads(value)) for value in new - old):
            return True
        return Counter(map(self._timeless, old.elements())) == Counter(map(self._timeless, new.elements()))

    def _timeless(self, text: str) -> str:
        return _TIMESTAMP.sub(lambda found: "" if self.is_wall_clock(found[0]) else found[0], text)


def _fields_that_explain(removed: list[Row], added: list[Row], generated: Sequence[str]) -> list[str] | None:
    """The fields apart from which the rows are the same: none if they were only renumbered, None if no fields do."""
    if len(added) == _MOST_ROWS_EXPLAINED:
        return None
    names = dict.fromkeys(name for row in (*added, *removed) for name in row)
    fields = [
        name
        for name in names
        if _column(removed, name) != _column(added, name)
        and not (name in generated and _is_renumbered(name, removed, added))
    ]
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
    return hash(_text(row))


def _column(rows: Iterable[Row], field: str) -> Counter[str]:
    return Counter(_text(row.get(field)) for row in rows)


def _bag(rows: Iterable[Row], without: set[str]) -> Counter[str]:
    return Counter(_text({name: value for name, value in row.items() if name not in without}) for row in rows)


def _diff(removed: list[Row], added: list[Row], fields: Sequence[str], most: int) -> tuple[str, ...]:
    def shown(row: Row) -> str:
        chosen = {name: row.get(name) for name in fields} if fields and len(fields) < len(row) else row
        if chosen.keys() == {""} and isinstance(chosen[""], str):
            return chosen[""].rstrip("\r\n")
        return json.dumps(chosen.get("", chosen), default=str, ensure_ascii=False)

    lines = []
    for sign, rows in (("-", removed), ("+", added)):
        lines += [f"{sign} {shortened(shown(row), _SHOWN_WIDTH)}" for row in rows[:most]]
        lines += [f"{sign} … and {len(rows) - most} more"] if len(rows) > most else []
    return tuple(lines)


_ZONE_STEP = 15 * 60
_WIDEST_ZONE = 14 * 3600


def holds_wall_clock(value: Any, periods: Sequence[tuple[float, float]]) -> bool:
    """A date alone does not count: it names data."""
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
