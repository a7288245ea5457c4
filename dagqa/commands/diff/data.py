"""Compares what two runs wrote, by content."""

import hashlib
import json
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from dagqa.commands.diff.review import Change
from dagqa.facts.runs import RANDOM_NAME, Difference, Item
from dagqa.phrases import count, listed
from dagqa.records.formats import read_file, read_text_value
from dagqa.records.tables import Content, Rows
from dagqa.rerun.comparison import Comparison, holds_wall_clock
from dagqa.rerun.exclusions import Exclusions
from dagqa.rerun.runs import Instance
from dagqa.rerun.state import Version
from dagqa.worker.showing.messages import ShownRun

_MOST_DIFFERENCES = 50


class DataComparison:
    """What differs between the runs of one DAG in the two versions."""

    def __init__(
        self, old: ShownRun, new: ShownRun, volatile: Sequence[str], roots: Sequence[Path], scratch: Path
    ) -> None:
        self._old, self._new, self._volatile, self._scratch = old, new, list(volatile), scratch
        self._roots = sorted({old.root, new.root, *map(str, roots)}, key=len, reverse=True)
        self._by_chance: dict[tuple[Item, str], Difference] = {}
        self._differences = self._between(old, new)

    @property
    def differs(self) -> bool:
        return any(difference.kind != "wall-clock" for difference in self._differences)

    def leave_out_chance(self, again: ShownRun) -> None:
        """What differs between two runs of the old version, as a random id does, is not the branch's doing."""
        self._roots.insert(0, again.root)
        self._by_chance = {(each.item, each.part): each for each in self._between(self._old, again)}
        kept = [each for each in self._differences if (each.item, each.part) not in self._by_chance]
        for (item, part), chance in self._by_chance.items():
            if any(chance.fields):  # The other fields are still compared.
                others = self._between(self._old, self._new, chance.fields, item)
                kept += [each for each in others if (each.item, each.part) == (item, part)]
            elif chance.counts[0] == chance.counts[1]:  # And so is the number of rows.
                own = (each for each in self._differences if (each.item, each.part) == (item, part))
                kept += [each for each in own if each.counts[0] != each.counts[1] or each.kind == "removed"]
        self._differences = sorted(kept, key=lambda each: (each.item, each.part))

    def changes(self) -> list[Change]:
        real = [each for each in self._differences if each.kind != "wall-clock"]
        changes = [*self._state_changes(), *map(self._change, real[:_MOST_DIFFERENCES])]
        if len(real) > _MOST_DIFFERENCES:
            changes.append(Change("~", f"and {count(len(real) - _MOST_DIFFERENCES, 'more difference')}"))
        return changes

    def title(self) -> str:
        label = self._new.report.label
        if self.changes():
            return f"Data of the run for {label}"
        if self._new.report.stopped or self._new.report.errors:
            return f"As far as the run for {label} got, nothing differs."
        return f"The run for {label} writes {'the same data' if self._new.writes else 'nothing in either version'}."

    @property
    def left_out(self) -> list[str]:
        """What differs from run to run anyway."""
        clocks = (each for each in self._differences if each.kind == "wall-clock")
        return list(dict.fromkeys(map(_subject, [*self._by_chance.values(), *clocks])))

    def _between(
        self, old: ShownRun, new: ShownRun, without: Sequence[str] = (), only: Item | None = None
    ) -> list[Difference]:
        periods = [*old.periods, *new.periods]
        comparison = Comparison(
            Exclusions([*self._volatile, *without]), lambda value: holds_wall_clock(value, periods), for_review=True
        )
        tables = {write.item.table for run in (old, new) for write in run.writes if write.item.kind == "database"}
        before, after = self._versions(old, tables), self._versions(new, tables)
        return [
            difference
            for item in sorted(before.keys() | after.keys())
            if only is None or only.name == item.name
            for difference in comparison.between(item, before.get(item), after.get(item))
        ]

    def _versions(self, run: ShownRun, tables: set[str]) -> dict[Item, Version]:
        versions = {}
        names: Counter[str] = Counter()
        for digest, name, copy in sorted((sha256_of(copy), name, copy) for name, copy in run.report.files.items()):
            names[name := self._name(name)] += 1  # Parts with random names are told apart by number.
            read = partial(read_file, Path(name).name, Path(copy), self._scratch)
            versions[Item(name if names[name] == 1 else f"{name} ({names[name]})")] = self._version(digest, read)
        for (database, table), copy in run.report.tables.items():
            if table in tables:
                versions[Item(database, "database", table)] = self._version(sha256_of(copy), partial(_table, copy))
        for item in (write.item for write in run.writes if write.item.kind == "variable" and not write.is_removal):
            value = run.report.variables[item.name]
            versions[item] = self._version(value, partial(read_text_value, value))
        return versions

    def _version(self, digest: str, read: Callable[[], Content]) -> Version:
        def rows_of(rows: Rows) -> Iterator[Any]:
            return map(self._rootless, rows.read())

        return Version(
            digest, lambda: {part: replace(rows, read=partial(rows_of, rows)) for part, rows in read().items()}
        )

    def _rootless(self, value: Any) -> Any:
        """The two versions ran in different folders."""
        if isinstance(value, str) and "/" in value:
            for root in self._roots:
                value = value.replace(root, ".")
        elif isinstance(value, dict):
            return {key: self._rootless(item) for key, item in value.items()}
        elif isinstance(value, list):
            return [self._rootless(item) for item in value]
        return value

    def _name(self, name: str) -> str:
        return RANDOM_NAME.sub("*", self._rootless(name).removeprefix("./"))

    def _change(self, difference: Difference) -> Change:
        subject, (before, after) = difference.subject, difference.counts
        if difference.kind in ("added", "removed"):
            is_added = difference.kind == "added"
            run = self._new if is_added else self._old
            summaries = (write.summary for write in run.writes if write.item == difference.item)
            amount = next((f" ({summary.rpartition(', ')[2]})" for summary in summaries), "")
            return Change("+" if is_added else "-", f"{subject}: {'now' if is_added else 'no longer'} written{amount}")
        if difference.kind == "reordered":
            return Change("~", f"{subject}: the same {difference.unit}s in another order")
        amount = count(after, difference.unit) if before == after else f"{count(before, difference.unit)} → {after:,}"
        fields = f", with other values of {listed(filter(None, difference.fields))}" if any(difference.fields) else ""
        return Change("~", f"{subject}: {amount}{fields}", difference.diff)

    def _state_changes(self) -> Iterator[Change]:
        """Tasks that end otherwise, and files that only one version removes."""
        old, new = self._old.report, self._new.report
        for key in sorted(new.states.keys() & old.states.keys() | new.errors.keys() | old.errors.keys()):
            before, after = (report.states.get(key) or "not run" for report in (old, new))
            if before != after and "upstream_failed" not in (before, after):
                errors = (
                    f"{sign} {report.errors[key]}" for sign, report in (("-", old), ("+", new)) if key in report.errors
                )
                yield Change("~", f"task {Instance(*key)}: {before} → {after}", tuple(errors))
        was, now = ({self._name(str(w.item)) for w in run.writes if w.is_removal} for run in (self._old, self._new))
        yield from (Change("-", f"{name}: now removed") for name in sorted(now - was))
        yield from (Change("+", f"{name}: no longer removed") for name in sorted(was - now))


def _subject(difference: Difference) -> str:
    fields = listed(filter(None, difference.fields))
    return f"{fields} in {difference.subject}" if fields else difference.subject


def _table(copy: str) -> Content:
    return {"": Rows("row", lambda: map(json.loads, Path(copy).read_bytes().splitlines()))}


def sha256_of(file: str | Path) -> str:
    with open(file, "rb") as content:
        return hashlib.file_digest(content, "sha256").hexdigest()
