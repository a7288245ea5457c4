"""How two states differ, by content."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from itertools import islice
from typing import Any

from dagqa.facts.runs import Difference
from dagqa.sandbox.state.holders import Change, Content, Rows, State, Version

RANDOM_NAME = re.compile(r"[0-9a-f]{8}(-?[0-9a-f]{4}){4}[0-9a-f]{8}")
_SHOWN_ROWS = 3
_SHOWN_WIDTH = 140
_MOST_ROWS_EXPLAINED = 200_000
_NO_ROWS = Rows("row", tuple)


@dataclass(frozen=True)
class Comparison:
    volatile: Sequence[str] = ()
    """Fields, Variables and file patterns that may differ."""
    is_wall_clock: Callable[[Any], bool] = lambda _: False

    def differences(self, before: State, after: State) -> Iterator[Difference]:
        changes = list(before.changes_to(after))
        gone, come = (_by_pattern(changes, side) for side in (1, 2))
        # Datasets are written as parts with random names. One that replaces another with the same content is the same.
        renamed = {
            name
            for pattern in gone.keys() & come.keys()
            if len(gone[pattern]) == len(come[pattern]) == 1
            and not any(self.between(pattern, gone[pattern][0][1], come[pattern][0][2]))
            for name in (gone[pattern][0][0], come[pattern][0][0])
        }
        for name, old, new in changes:
            if name not in renamed:
                yield from self.between(name, old, new)

    def between(self, name: str, old: Version | None, new: Version | None) -> Iterator[Difference]:
        if old == new or any(fnmatchcase(name, form) for key in self.volatile for form in (key, f"Variable {key}")):
            return
        if old is None or new is None:
            yield Difference(name, "", "added" if new else "removed")
            return
        first: Content = old.read()
        second: Content = new.read()
        for part in sorted(first.keys() | second.keys()):
            if part not in first or part not in second:
                yield Difference(name, part, "added" if part in second else "removed")
            elif difference := self._in_rows(name, part, first[part], second[part]):
                yield difference

    def _in_rows(self, name: str, part: str, old: Rows, new: Rows) -> Difference | None:
        if old.digest and old.digest == new.digest:
            return None
        old_keys, new_keys = ([hash(_text(self._fields(row))) for row in rows.read()] for rows in (old, new))
        old_bag, new_bag = Counter(old_keys), Counter(new_keys)
        counts = (len(old_keys), len(new_keys))
        if old_bag == new_bag:
            reordered = new.ordered and old_keys != new_keys
            return Difference(name, part, "reordered", new.unit, counts) if reordered else None
        removed, added = self._picked(old, old_bag - new_bag), self._picked(new, new_bag - old_bag)
        fields = [field for field in _differing_fields(removed, added) if not _renumbered(field, new, removed, added)]
        confined = counts[0] == counts[1] and len(added) < _MOST_ROWS_EXPLAINED
        confined = confined and _bag(removed, {*fields, *new.generated}) == _bag(added, {*fields, *new.generated})
        if confined and not fields and any(added[0].keys() - set(new.generated)):
            return None
        if confined and fields and all(self._all_wall_clock(field, removed, added) for field in fields):
            return Difference(name, part, "wall-clock", new.unit, counts, tuple(fields), _diff(removed, added, fields))
        kind = "changed" if removed and added else "grew" if added else "shrank"
        shown = fields if confined else []
        return Difference(name, part, kind, new.unit, counts, tuple(shown), _diff(removed, added, shown))  # type: ignore[arg-type]

    def _fields(self, row: Any) -> dict[str, Any]:
        """Flat, with dotted names, and without the volatile ones."""
        return {
            name: value
            for name, value in _flattened(row, "")
            if not any(f".{key}." in f".{name}." for key in self.volatile)
        }

    def _picked(self, rows: Rows, wanted: Counter[int]) -> list[dict[str, Any]]:
        def pick() -> Iterator[dict[str, Any]]:
            for row in map(self._fields, rows.read()):
                if wanted[key := hash(_text(row))] > 0:
                    wanted[key] -= 1
                    yield row

        return list(islice(pick(), _MOST_ROWS_EXPLAINED)) if wanted else []

    def _all_wall_clock(self, field: str, removed: list[dict[str, Any]], added: list[dict[str, Any]]) -> bool:
        fresh = _column(added, field) - _column(removed, field)
        return all(self.is_wall_clock(json.loads(value)) for value in fresh)


def _by_pattern(changes: list[Change], side: int) -> dict[str, list[Change]]:
    """Randomly named things that exist on one side only, by the rest of their name."""
    found = defaultdict(list)
    for change in changes:
        if change[side] and not change[3 - side] and RANDOM_NAME.search(change[0]):
            found[RANDOM_NAME.sub("*", change[0])].append(change)
    return found


def _flattened(value: Any, name: str) -> Iterator[tuple[str, Any]]:
    if isinstance(value, dict) and value:
        for key, inner in value.items():
            yield from _flattened(inner, f"{name}.{key}" if name else str(key))
    elif isinstance(value, list) and any(isinstance(inner, dict) for inner in value):
        for position, inner in enumerate(value):
            yield from _flattened(inner, f"{name}.{position}")
    else:
        yield name, int(value) if isinstance(value, float) and value.is_integer() else value


def _text(value: Any) -> str:
    return json.dumps(value, sort_keys=True, default=str, ensure_ascii=False)


def _column(rows: Iterable[dict[str, Any]], field: str) -> Counter[str]:
    return Counter(_text(row.get(field)) for row in rows)


def _bag(rows: Iterable[dict[str, Any]], without: set[str]) -> Counter[str]:
    return Counter(_text({name: value for name, value in row.items() if name not in without}) for row in rows)


def _differing_fields(removed: list[dict[str, Any]], added: list[dict[str, Any]]) -> list[str]:
    if len(removed) != len(added):
        return []
    names = dict.fromkeys(name for row in (*added, *removed) for name in row)
    return [name for name in names if _column(removed, name) != _column(added, name)]


def _renumbered(field: str, rows: Rows, removed: list[dict[str, Any]], added: list[dict[str, Any]]) -> bool:
    """Rows that are deleted and inserted again get the next free numbers: that is a row id, not content."""
    if field not in rows.generated or not all(str(row.get(field)).isdigit() for row in (*removed, *added)):
        return False
    old, new = (sorted(int(row[field]) for row in side) for side in (removed, added))
    return new[0] > old[0] and new == list(range(new[0], new[0] + len(new)))


def _diff(removed: list[dict[str, Any]], added: list[dict[str, Any]], fields: Sequence[str]) -> tuple[str, ...]:
    def shown(row: dict[str, Any]) -> str:
        chosen = {name: row.get(name) for name in fields} if fields and len(fields) < len(row) else row
        if chosen.keys() == {""} and isinstance(chosen[""], str):
            text = chosen[""].rstrip("\r\n")
        else:
            text = json.dumps(chosen.get("", chosen), default=str, ensure_ascii=False)
        return text if len(text) <= _SHOWN_WIDTH else text[: _SHOWN_WIDTH - 1] + "…"

    lines = []
    for sign, rows in (("-", removed), ("+", added)):
        lines += [f"{sign} {shown(row)}" for row in rows[:_SHOWN_ROWS]]
        lines += [f"{sign} … and {len(rows) - _SHOWN_ROWS} more"] if len(rows) > _SHOWN_ROWS else []
    return tuple(lines)
