"""Reads `# dagqa: ignore[rule]` comments and `per-file-ignores`, and tells which faults they cover."""

import re
import tokenize
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass

from dagqa.config.patterns import matcher
from dagqa.findings import Fault, Place
from dagqa.rules import Rule

DIRECTIVE = re.compile(
    r"(?:#|--)\s*dagqa\s*:\s*(?:ignore\s*\[(?P<names>[^\]]*)\]|ignore|noqa|disable|skip|\w+\[)", re.IGNORECASE
)
DATA = (".json", ".jsonl", ".ndjson", ".gz", ".csv", ".parquet", ".zip")
LAYOUT = {tokenize.NL, tokenize.INDENT, tokenize.DEDENT}


@dataclass(frozen=True)
class Comment:
    place: Place
    name: str
    """A rule or a check. Empty when the comment names none."""
    covers: range


@dataclass(frozen=True)
class PerFile:
    pattern: str
    name: str


Ignore = Comment | PerFile


class Ignores:
    """Answers whether a fault is ignored, and remembers which ignores were of use."""

    def __init__(self, lines_of: Callable[[str], list[str]], per_file: dict[str, list[str]]) -> None:
        self._lines_of = lines_of
        self._comments: dict[str, list[Comment]] = {}
        self.per_file = [PerFile(pattern, name) for pattern, names in per_file.items() for name in names]
        self._matchers = {pattern: matcher(pattern) for pattern in per_file}
        self.used: set[Ignore] = set()

    def comments(self, path: str) -> list[Comment]:
        if path not in self._comments:
            self._comments[path] = [] if path.endswith(DATA) else list(_read(path, self._lines_of(path)))
        return self._comments[path]

    def cover(self, rule: Rule, fault: Fault) -> bool:
        """True for an ignore on the offending line, or on any line that leads to it."""
        places = (*fault.trace, *fault.related)
        found = {ignore for place in places for ignore in self._at(place) if ignore.name in (rule.name, rule.check)}
        self.used |= found
        return bool(found)

    def _at(self, place: Place) -> Iterator[Ignore]:
        yield from (comment for comment in self.comments(place.path) if place.line in comment.covers)
        yield from (ignore for ignore in self.per_file if self._matchers[ignore.pattern](place.path))


def _read(path: str, lines: list[str]) -> Iterator[Comment]:
    if not DIRECTIVE.search("\n".join(lines)):
        return
    for number, text, covers in _python_comments(lines) if path.endswith(".py") else _other_comments(lines):
        for match in DIRECTIVE.finditer(text):
            for name in re.findall(r"""[^\s,"']+""", match["names"] or "") or [""]:
                yield Comment(Place(path, number), name.lower(), covers)


def _python_comments(lines: list[str]) -> Iterator[tuple[int, str, range]]:
    """A comment covers the statement that it is in, or else the next one. Of a block, that is only its head."""
    waiting: list[tokenize.TokenInfo] = []
    first = None
    with suppress(tokenize.TokenError, SyntaxError):
        for token in tokenize.generate_tokens((f"{line}\n" for line in lines).__next__):
            if token.type == tokenize.COMMENT:
                waiting.append(token)
            elif token.type == tokenize.NEWLINE:
                covers = range(first or token.start[0], token.start[0] + 1)
                yield from ((comment.start[0], comment.string, covers) for comment in waiting)
                waiting, first = [], None
            elif first is None and token.type not in LAYOUT:
                first = token.start[0]
    for comment in waiting:
        yield comment.start[0], comment.string, range(comment.start[0], comment.start[0] + 1)


def _other_comments(lines: list[str]) -> Iterator[tuple[int, str, range]]:
    for number, line in enumerate(lines, 1):
        alone = line.lstrip().startswith(("#", "--", "{#"))
        yield number, line, range(number, number + 1 + alone)
