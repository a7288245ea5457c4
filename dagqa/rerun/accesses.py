"""Works out what a try read and wrote, from the events that were traced and from the state before and after it."""

from collections.abc import Callable, Iterable, Iterator
from functools import cache

from msgspec.structs import replace

from dagqa.facts.runs import Access, AccessKind, Item, table_name
from dagqa.findings import Trace
from dagqa.records.tables import Content, Rows
from dagqa.rerun.comparison import count_new_rows
from dagqa.rerun.exclusions import is_log
from dagqa.rerun.state import Changed, Event, State, Statement, Version
from dagqa.sql import table_uses

_MOST_ROWS = 1000
_MOST_COUNTED = 200
_SURELY_DATA = 2**16
"""A file that grew by this many bytes is not read to see whether it holds rows."""


def accesses_of(events: Iterable[tuple[Event, Trace]], before: State, after: State) -> list[Access]:
    """Return the first use of each kind of each item, and a later one that is the last to remove a table's rows.

    Writes to logs, and to files that came and went, are left out.
    """
    changes = {change.item: change for change in before.changes_to(after)} if before is not after else {}
    found: dict[tuple[AccessKind, Item], Access] = {}
    filled: set[Item] = set()
    purges: dict[Item, Access] = {}
    content = cache(_content)
    for access in _accesses(events, lambda database: content(after.versions.get(database))):
        item = access.item
        is_state = item.table or item.kind != "file" or after.versions.get(item) or item in changes
        if (is_state or access.kind == "read") and not is_log(item, after.versions.get(item)):
            if access.kind == "replace" and not item.table:
                access = replace(access, kind=_kind_of_write(item, changes.get(item), found))
            key = access.kind, item
            if access.kind in ("append", "update"):
                filled.add(item)
                purges.pop(item, None)
            elif item.table and access.kind != "read" and key in found and item in filled:
                purges[item] = access
            found[key] = found[key] if key in found and not access.rows else access
    return _with_rows([*found.values(), *purges.values()], changes, after, content)


def _with_rows(
    accesses: list[Access], changes: dict[Item, Changed], after: State, content: Callable[[Version | None], Content]
) -> list[Access]:
    """Count the rows of the first writes."""
    replaced = {access.item for access in accesses if access.kind == "replace"}
    writes = [(position, access) for position, access in enumerate(accesses) if access.kind != "read"]
    for position, access in writes[:_MOST_COUNTED]:
        item, now = access.item, after.versions.get(access.item.whole)
        if access.kind != "remove" and not access.rows:
            change = changes.get(item.whole) or Changed(item, now, now)
            if item in replaced:  # All that it holds is new.
                change = change._replace(old=None)
            rows = None if _grew_much(item, change) else _new_rows(item, content(change.old), content(change.new))
            accesses[position] = replace(access, rows=rows)
        elif access.rows and _new_rows(item, {}, content(now), most=1) == 0:
            accesses[position] = replace(access, rows=0)  # The rows that it listed are gone, or were never committed.
    return accesses


def rows_added(item: Item, before: State, after: State) -> int:
    """Count the rows that an item has in one state and lacked in an earlier one, up to a thousand."""
    change = next((change for change in before.changes_to(after) if change.item == item.whole), None)
    meant = replace(item, table=table_name(item.table))
    return (change and _new_rows(meant, _content(change.old), _content(change.new))) or 0


def _accesses(events: Iterable[tuple[Event, Trace]], tables_of: Callable[[Item], Content]) -> Iterator[Access]:
    for event, trace in events:
        if isinstance(event, Statement):
            tables = [*map(table_name, tables_of(event.database))]
            for kind, name, has_rows in () if event.is_accounted else table_uses(event.text, event.dialect):
                # A name without a schema may be found on the search path.
                meant = [name] if name in tables else [table for table in tables if table.endswith(f".{name}")]
                if not meant and name.count(".") == 2:  # The tables of one database are listed without its name.
                    meant = [table for table in tables if table == table_name(name.partition(".")[2])]
                item = replace(event.database, table=meant[0] if len(meant) == 1 else name)
                yield Access(kind, item, trace, 1 if has_rows else None)
        else:
            yield Access(*event, trace)


def _kind_of_write(item: Item, change: Changed | None, earlier: dict[tuple[AccessKind, Item], Access]) -> AccessKind:
    """A shell does not tell how it opened a file, so that is told from the bytes."""
    if change and not change.new:
        return "remove"
    if ("replace", item) in earlier:
        return "replace"
    if ("append", item) in earlier or (change and _extends(change.old, change.new)):
        return "append"
    return "update" if ("read", item) in earlier or item.kind == "database" else "replace"


def _extends(old: Version | None, new: Version | None) -> bool:
    if not (old and old.file and new and new.file and 0 < _size(old) < _size(new)):
        return False
    with old.file.open("rb") as first, new.file.open("rb") as second:
        return all(block == second.read(len(block)) for block in iter(lambda: first.read(2**20), b""))


def _content(version: Version | None) -> Content:
    return version.read() if version else {}


def _size(version: Version | None) -> int:
    return version.file.stat().st_size if version and version.file else 0


def _grew_much(item: Item, change: Changed) -> bool:
    return not item.table and _size(change.new) > _SURELY_DATA and change.old != change.new


def _new_rows(item: Item, old: Content, new: Content, most: int = _MOST_ROWS) -> int | None:
    """None for a table that is not there after the try, such as a temporary one."""

    def is_meant(name: str, rows: Rows) -> bool:
        return table_name(name) == item.table if item.table else rows.unit != "column"

    parts = [name for name, rows in new.items() if is_meant(name, rows)]
    counts = (0 if old is new else count_new_rows(old.get(name), new[name], most) for name in parts)
    return min(sum(counts), most) if parts or not item.table else None
