"""Finds the records in a JSON file: an array, JSON Lines, the list in an envelope, or a single object."""

from collections.abc import Collection, Iterator
from typing import IO, Any

from dagqa.config.contracts import Layout
from dagqa.facts.data import NonFinite
from dagqa.phrases import suggestion
from dagqa.records import Batch, Reader, Refused, decoded, has_column, json_scanner, kind_of
from dagqa.records.json_scanner import TOO_LONG, WINDOW, Scanner

ITSELF = "."
_PEEKED = 20
_ENVELOPE_DEPTH = 8

Batches = Iterator[list[Any]]


class JsonReader(Reader):
    """Reads JSON or JSON Lines.

    `columns` tell a single record from an envelope. With `lenient`, any well-formed JSON is accepted.
    `longest` replaces the limit on the size of a record.
    """

    format = "json"

    def __init__(
        self,
        file: IO[bytes],
        layout: Layout | None = None,
        columns: Collection[str] = (),
        *,
        lenient: bool = False,
        window: int = WINDOW,
        longest: int | None = None,
    ) -> None:
        self._file = file
        self._layout = layout or Layout()
        self._columns = columns
        self._lenient = lenient
        self._window = window
        self._longest = longest
        self.is_blank = False
        self.non_finite: NonFinite | None = None
        """Known once all has been read."""

    def keep_only(self, keys: Collection[str] | None) -> None:
        self._keys = keys
        self._scanner.keep_only(keys)

    def batches(self) -> Iterator[Batch]:
        with decoded(self._file, self._layout.encoding, newline="\n") as text:
            self._scanner = Scanner(text, self._window, self._longest)
            self.is_blank = not self._scanner.peek()
            for records in () if self.is_blank else self._find(self._layout.records, self._columns, self._lenient):
                self.bytes_read = self._scanner.offset
                yield Batch(records)
            self.non_finite = self._scanner.non_finite()

    def _find(self, records: str | None, columns: Collection[str], lenient: bool) -> Batches:
        source = self._scanner
        if records == ITSELF:
            yield from source.lines()
        elif records:
            yield from self._in_envelopes(records)
        elif source.peek() == "[":
            yield from source.elements()
            if source.at_next_line():
                if not lenient:
                    source.fail("more text follows the array")
                yield from source.lines()
        else:
            source.keep_only(())
            outline = self._outline()
            is_alone = not source.at_next_line()
            source.rewind()
            source.keep_only(self._keys)
            name = _list_of_records(outline, columns, lenient) if is_alone else None
            if name is not None:
                yield from self._in_envelopes(name)
            else:
                yield from [[outline]] if lenient and is_alone else source.lines()

    def _outline(self, depth: int = 0) -> Any:
        """The next value, with long lists cut short."""
        source = self._scanner
        opener, start = source.peek(), source.offset
        value = source.value(within=self._window if opener in ("[", "{") and depth < _ENVELOPE_DEPTH else None)
        if value is not TOO_LONG:
            return value
        if opener == "[":
            first: list[Any] = []
            source.keep_only(None)
            for batch in source.elements():
                first += batch[: _PEEKED - len(first)]
                source.keep_only(() if len(first) == _PEEKED else None)
            source.keep_only(self._keys)
            return first
        members, held = {}, 0
        for key in source.members():
            members[key] = self._outline(depth + 1)
            size, start = source.offset - start, source.offset
            held += min(size, self._window)
            if held > json_scanner.MAX_RECORD:
                raise Refused("too-large", f"has a record of more than {json_scanner.MAX_RECORD >> 20} MB")
        return members

    def _in_envelopes(self, name: str) -> Batches:
        """There are several when each line is a page of an API's answer."""
        yield from self._under(name)
        while self._scanner.at_next_line():
            yield from self._under(name)

    def _under(self, name: str) -> Batches:
        source = self._scanner
        if source.peek() != "{":
            raise Refused("ambiguous", f"has {kind_of(self._outline())} where an object with {name} should be")
        keys, found = [], False
        for key in source.members():
            keys.append(key)
            if key == name and source.peek() == "[":
                found = True
                yield from source.elements()
            elif key == name:
                raise Refused("ambiguous", f"has {kind_of(self._outline())} under {name}, not a list of records")
            elif name.startswith(f"{key}.") and source.peek() == "{":
                found = True
                yield from self._under(name.removeprefix(f"{key}."))
            else:
                self._outline()
        if not found:
            raise Refused("ambiguous", f"has no list named {name}{suggestion(name, keys)}")


def _list_of_records(value: Any, columns: Collection[str], lenient: bool) -> str | None:
    """The dotted name of the list that holds the records, or None when the value is itself the record."""
    lists = _outermost_lists(value)
    full = {name: items for name, items in lists.items() if items}
    own = sum(has_column([value], column) for column in columns)
    listed = [sum(has_column(items[:_PEEKED], column) for column in columns) for items in full.values()]
    if own > max(listed, default=0) and 2 * own >= len(columns):
        return None
    if len(full) == 1:
        return next(iter(full))
    if lenient:
        return None
    if full:
        raise Refused("ambiguous", f"has {len(full)} lists that could be the records: {', '.join(list(full)[:5])}")
    return next(iter(lists), None)


def _outermost_lists(value: Any) -> dict[str, list[Any]]:
    """The lists of objects that lie least deep, by dotted name, and the empty lists down to there."""
    lists: dict[str, list[Any]] = {}
    level = {"": value} if isinstance(value, dict) else {}
    for _ in range(_ENVELOPE_DEPTH):
        members = {prefix + key: member for prefix, parent in level.items() for key, member in parent.items()}
        for name, member in members.items():
            if isinstance(member, list) and (not member or any(isinstance(item, dict) for item in member[:_PEEKED])):
                lists[name] = member
        if any(lists.values()):
            break
        level = {f"{name}.": member for name, member in members.items() if isinstance(member, dict)}
    return lists
