"""Decides what is no result: what the user calls volatile, logs, and scratch."""

import re
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from itertools import islice
from posixpath import basename
from typing import NamedTuple

from dagqa.facts.runs import Access, ExclusionReason, Item
from dagqa.rerun.runs import Run, TryRecord
from dagqa.rerun.state import Version


class Exclusions:
    """Says which items are left out of comparisons, and remembers why."""

    def __init__(self, volatile: Sequence[str] = ()) -> None:
        """`volatile` has the fields, tables, Variables and file patterns that the user lets differ."""
        self.volatile = volatile
        self.reasons: dict[Item, ExclusionReason] = {}
        """Each item that has been left out."""

    def covers(self, item: Item, version: Version | None = None) -> bool:
        """Tell whether an item is left out of every comparison. `version` is what it holds."""
        table = item.table.lower().split(".")
        names = [item.name, str(item), *(".".join(table[start:]) for start in range(len(table)) if item.table)]
        patterns = {*self.volatile, *(map(str.lower, self.volatile) if item.table else ())}
        if any(fnmatchcase(name, pattern) for pattern in patterns for name in names):
            self.reasons[item] = "volatile"
        elif is_log(item, version):
            self.reasons[item] = "log"
        else:
            return False
        return True


_LOG_NAME = re.compile(r"\.log(\.\d+)?$")
_STAMPED = re.compile(r"\W{0,2}\d{4}-\d\d-\d\d[ T]\d\d:\d\d\S*\s.*[^\W\d]")
_WORD = re.compile(r"[(\['\"]*[^\W\d][^\W\d_]*(?:[-_=:][\w.-]*)?[)\]'\".,:;!?]*")
_LINES_JUDGED = 200


def is_log(item: Item, version: Version | None) -> bool:
    """Tell whether a file is called a log and holds messages. One that holds records is data, whatever it is called."""
    if item.table or not (_LOG_NAME.search(item.name) and version and version.file):
        return False
    with version.file.open(errors="replace") as file:
        lines = [line for line in islice(file, _LINES_JUDGED) if re.search(r"\w", line)]
    return 2 * sum(map(_is_message, lines)) >= len(lines)


def _is_message(line: str) -> bool:
    words = line.split(" ")
    is_prose = 3 * sum(bool(_WORD.fullmatch(word.strip())) for word in words) >= len(words)
    return not line.startswith("{") and (is_prose or bool(_STAMPED.match(line)))


def is_used(tries: Sequence[TryRecord], xcoms: object, item: Item) -> bool:
    """Tell whether traced tries read a file, or handed its name on."""
    accesses = (access for record in tries if record.traced for access in record.traced.accesses)
    return any(each.kind == "read" and each.item == item for each in accesses) or basename(item.name) in repr(xcoms)


class Consumption(NamedTuple):
    """An item that a run replaced before it read it, and then made something else from."""

    writer: TryRecord
    write: Access
    reader: TryRecord


def consumed_in(run: Run) -> dict[Item, Consumption]:
    """Return what a traced run used as scratch."""
    uses = [(record, access) for record in run.tries if record.traced for access in record.traced.accesses]
    first: dict[Item, int] = {}
    consumed = {}
    for position, (reader, access) in enumerate(uses):
        start = first.setdefault(access.item, position)
        writer, write = uses[start]
        if access.kind == "read" and write.kind == "replace" and access.item not in consumed:
            makers = set(_handling(run, reader))
            made = (each for record, each in uses[start:] if each.kind != "read" and id(record) in makers)
            others = (each for each in made if each.item not in (access.item, access.item.whole))
            if reader.posts or not all(map(_is_marker, others)):
                consumed[access.item] = Consumption(writer, write, reader)
    return consumed


def _is_marker(write: Access) -> bool:
    return write.kind == "replace" and write.rows == 0 and not write.item.table


def _handling(run: Run, reader: TryRecord) -> Iterator[int]:
    """Yield the ids of the tries that may have what one read: itself, and later ones if it handed on records."""
    yield id(reader)
    if any(isinstance(value, list | dict) for value in run.xcoms.get(reader.instance, {}).values()):
        yield from map(id, run.tries[run.tries.index(reader) :])
