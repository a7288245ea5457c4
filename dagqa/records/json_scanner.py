"""Walks through JSON text of any size, holding only a window of it."""

import json
import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from typing import Any, NoReturn, TextIO, TypedDict

import msgspec

from dagqa.facts.data import NonFinite
from dagqa.records import Refused

WINDOW = 256 * 1024
MAX_RECORD = 64 * 1024 * 1024

TOO_LONG: Any = object()

_SPACE = re.compile(r"[ \t\r\n]*")
_RECORD_START = re.compile(r'\{[ \t\r\n]*"[^"]{0,100}"')
_LONGEST_TOKEN = len("-Infinity")
_STRING_OR_CONSTANT = re.compile(r'"(?:[^"\\]++|\\.)*+"|(NaN|-?Infinity)')
_FOREIGN = {
    "/": "JSON has no comments",
    "#": "JSON has no comments",
    "'": "JSON has no single quotes; is this Python's str()?",
    "<": "this looks like HTML or XML",
    "`": "this looks like a Markdown fence",
}
_DECLINED = (msgspec.MsgspecError, UnicodeError)


class Scanner:
    """`json` decides what is well-formed and where a fault is. The faster msgspec takes runs of plain records."""

    def __init__(self, stream: TextIO, window: int = WINDOW, longest: int | None = None) -> None:
        self._longest = longest or MAX_RECORD
        self._stream = stream
        self._window = window
        self._decode_one = json.JSONDecoder(parse_constant=self._constant).raw_decode
        self._met_constant = False
        self._first_constant: tuple[str, int] | None = None
        self.rewind()
        self.keep_only(None)

    def rewind(self) -> None:
        self._stream.seek(0)
        self._text = ""
        self._at = self._dropped = 0
        self._exhausted = False

    def keep_only(self, keys: Collection[str] | None) -> None:
        """From now on, records may lack every other key. None keeps them whole."""
        record: Any = Any if keys is None else TypedDict("Record", dict.fromkeys(keys, Any), total=False)  # type: ignore[operator]
        self._decode_record = msgspec.json.Decoder(record).decode
        self._decode_records = msgspec.json.Decoder(list[record]).decode

    @property
    def offset(self) -> int:
        return self._dropped + self._at

    def peek(self) -> str:
        """Skip white space and return the next character, or "" at the end."""
        self._skip_space()
        return self._text[self._at : self._at + 1]

    def at_next_line(self) -> bool:
        """After a top-level value: whether another follows. It must start on a line of its own."""
        new_line = self._skip_space()
        if self.peek() and not new_line:
            self.fail("more text follows a complete value")
        return bool(self.peek())

    def value(self, within: int | None = None) -> Any:
        """The next value. With `within`, TOO_LONG if it does not end within about so many characters."""
        self.peek()
        while True:
            # What stops at the window's edge may go on beyond it.
            edge = len(self._text) + 1 if self._exhausted else len(self._text) - _LONGEST_TOKEN
            try:
                value, end = self._decode_one(self._text, self._at)
                if end < edge:
                    if self._met_constant and not self._first_constant:
                        self._find_constant(end)
                    self._at = end
                    return value
            except json.JSONDecodeError as error:
                stop = len(self._text) if error.msg.startswith("Unterminated") else error.pos
                if stop < edge:
                    self._at = stop
                    self.fail(error.msg[0].lower() + error.msg[1:].removesuffix(" at"))
            except ValueError:
                self._refuse_size("a number with thousands of digits")
            held = len(self._text) - self._at
            if within is not None and held >= within:
                return TOO_LONG
            if held > self._longest:
                self._refuse_size(f"a record of more than {MAX_RECORD >> 20} MB")
            self._read(min(held, self._longest - held))

    def members(self) -> Iterator[str]:
        """The keys of the object that starts here. The caller takes each one's value."""
        self._expect("{")
        more = not self._take("}")
        while more:
            if self.peek() != '"':
                self.fail("expecting property name enclosed in double quotes")
            key = self.value()
            self._expect(":")
            yield key
            more = self._goes_on("}")

    def elements(self) -> Iterator[list[Any]]:
        """The elements of the array that starts here, in batches."""
        self._expect("[")
        more = not self._take("]")
        joint = ""
        while more:
            self._top_up()
            batch = self._run_of_elements(joint)
            if batch:
                more = self._goes_on("]")
            else:
                stop = self._dropped + len(self._text)
                while more and (not batch or self.offset < stop):
                    batch.append(self.value())
                    end = self.offset
                    more = self._goes_on("]")
                    if more and not joint and (joint := self._joint_since(end)):
                        break
            yield batch

    def lines(self) -> Iterator[list[Any]]:
        """Top-level values that each start on a new line, in batches."""
        more = bool(self.peek())
        while more:
            self._top_up()
            batch = self._run_of_lines()
            if batch:
                more = self.at_next_line()
            else:
                stop = self._dropped + len(self._text)
                while more and (not batch or self.offset < stop):
                    batch.append(self.value())
                    more = self.at_next_line()
            yield batch

    def non_finite(self) -> NonFinite | None:
        """The first NaN or Infinity, which JSON forbids. Nothing more can be read after this call."""
        if not self._first_constant:
            return None
        token, offset = self._first_constant
        return NonFinite(token, self._place(offset)[0])

    def _constant(self, token: str) -> float:
        self._met_constant = True
        return float(token)

    def _find_constant(self, end: int) -> None:
        """There is none if the one that was met lay beyond this value."""
        found = next((each for each in _STRING_OR_CONSTANT.finditer(self._text, self._at, end) if each[1]), None)
        self._first_constant = (found[1], self._dropped + found.start()) if found else None
        self._met_constant = False

    def fail(self, cause: str) -> NoReturn:
        found = self.peek()
        line, column = self._place(self.offset)
        if found in _FOREIGN:
            cause += f" ({_FOREIGN[found]})"
        if not found:
            raise Refused("malformed", f"is truncated: it ends at line {line}, column {column}, inside a value", line)
        raise Refused("malformed", f"is not valid JSON at line {line}, column {column}: {cause}", line)

    def _run_of_elements(self, joint: str) -> list[Any]:
        """Guess where the window's last whole record ends. A wrong guess cannot parse, so it does no harm."""
        end = self._text.rfind(joint, self._at) + 1 if joint else 0
        if end:
            with suppress(*_DECLINED):
                batch: list[Any] = self._decode_records(f"[{self._text[self._at : end]}]")
                self._at = end
                return batch
        return []

    def _joint_since(self, end: int) -> str:
        """The text between two records, from the closing brace to the next one's first key."""
        self.peek()
        start = end - self._dropped - 1
        match = _RECORD_START.match(self._text, self._at)
        return self._text[start : match.end()] if match and start >= 0 else ""

    def _run_of_lines(self) -> list[Any]:
        end = self._text.rfind("\n", self._at)
        if end > 0:
            with suppress(*_DECLINED):
                lines = self._text[self._at : end].split("\n")
                batch = [self._decode_record(line) for line in lines if line and line != "\r"]
                self._at = end
                return batch
        return []

    def _skip_space(self) -> bool:
        """Returns whether it held a line break."""
        new_line = False
        while True:
            space = _SPACE.match(self._text, self._at)
            assert space
            self._at = space.end()
            new_line = new_line or "\n" in space[0] or "\r" in space[0]
            if self._at < len(self._text) or self._exhausted:
                return new_line
            self._read()

    def _take(self, mark: str) -> bool:
        found = self.peek() == mark
        self._at += found
        return found

    def _expect(self, mark: str) -> None:
        if not self._take(mark):
            self.fail(f"expecting '{mark}'")

    def _goes_on(self, closer: str) -> bool:
        if self._take(closer):
            return False
        if not self._take(","):
            self.fail(f"expecting ',' or '{closer}'")
        if self.peek() == closer:
            self.fail(f"a comma comes before the closing '{closer}'")
        return True

    def _top_up(self) -> None:
        if len(self._text) - self._at < self._window and not self._exhausted:
            self._read()

    def _read(self, at_least: int = 0) -> None:
        more = self._stream.read(max(at_least, self._window))
        self._exhausted = not more
        self._dropped += self._at
        self._text = self._text[self._at :] + more
        self._at = 0

    def _refuse_size(self, what: str) -> NoReturn:
        line, _ = self._place(self.offset)
        raise Refused("too-large", f"has {what} at line {line}", line)

    def _place(self, offset: int) -> tuple[int, int]:
        """Reads the text again, so that sound files do not pay for counting lines."""
        self._stream.seek(0)
        line, column, left = 1, 1, offset
        while left and (text := self._stream.read(min(left, WINDOW))):
            left -= len(text)
            line += text.count("\n")
            column = len(text) - text.rfind("\n") if "\n" in text else column + len(text)
        return line, column
