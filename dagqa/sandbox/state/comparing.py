"""How two states differ, by content."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from fnmatch import fnmatchcase
from typing import Any

from dagqa.facts.runs import VARIABLE, Difference
from dagqa.sandbox.state.holders import Changed, State, Version
from dagqa.sandbox.state.rows import RowComparison

RANDOM_NAME = re.compile(r"[0-9a-f]{8}(-?[0-9a-f]{4}){4}[0-9a-f]{8}")


class Comparison:
    def __init__(self, volatile: Sequence[str] = (), is_wall_clock: Callable[[Any], bool] = lambda _: False) -> None:
        """`volatile` has the fields, Variables and file patterns that may differ."""
        self._volatile_names = [*volatile, *(VARIABLE + key for key in volatile)]
        self._rows = RowComparison(volatile, is_wall_clock)

    def differences(self, before: State, after: State) -> Iterator[Difference]:
        changes = list(before.changes_to(after))
        renamed = set(self._renamed(changes))
        for change in changes:
            if change.name not in renamed:
                yield from self.between(*change)

    def between(self, name: str, old: Version | None, new: Version | None) -> Iterator[Difference]:
        if old == new or any(fnmatchcase(name, pattern) for pattern in self._volatile_names):
            return
        if old is None or new is None:
            yield Difference(name, "", "added" if new else "removed")
            return
        first, second = old.read(), new.read()
        for part in sorted(first.keys() | second.keys()):
            if part not in first or part not in second:
                yield Difference(name, part, "added" if part in second else "removed")
            elif difference := self._rows.difference(name, part, first[part], second[part]):
                yield difference

    def _renamed(self, changes: list[Changed]) -> Iterator[str]:
        """Datasets are written as parts with random names. Those that replace others like them are the same."""
        by_pattern = defaultdict(list)
        for change in changes:
            if not (change.old and change.new) and RANDOM_NAME.search(change.name):
                by_pattern[RANDOM_NAME.sub("*", change.name)].append(change)
        for pattern, parts in by_pattern.items():
            gone = sorted((part.old for part in parts if part.old), key=lambda version: version.digest)
            come = sorted((part.new for part in parts if part.new), key=lambda version: version.digest)
            if gone == come or (len(gone) == len(come) == 1 and not any(self.between(pattern, gone[0], come[0]))):
                yield from (part.name for part in parts)
