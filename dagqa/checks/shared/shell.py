"""Splits a Bash script into its simple commands, without running it."""

import re
from collections.abc import Iterator
from typing import NamedTuple

_BLANK = re.compile(r"[ \t]+|\\\n|#[^\n]*")
REDIRECTION = re.compile(r"&>>?|\d*(?:<<<|<<|>>|[<>][&|]?)")
_SEPARATOR = re.compile(r"&&|\|[|&]?|[;&()\n]")
_KEYWORDS = {"if", "then", "elif", "else", "fi", "while", "until", "do", "done", "!", "time", "{", "}"}


class Command(NamedTuple):
    keywords: tuple[str, ...]
    """The reserved words in front of it, such as `then`."""
    words: tuple[str, ...]
    """As they are written, quotes included, so `>>` is an operator and `'>>'` is not."""
    separator: str
    """What ends it, such as `&&`."""
    line: int
    """Counted from 0."""


class Unclosed(ValueError):
    """A quote or a substitution is never closed. The arguments are the character that is missing, and the line."""


def split_commands(script: str) -> Iterator[Command]:
    """Yield the commands in order. The text of a here-document is not told from commands."""
    keywords: list[str] = []
    words: list[str] = []
    script, at, line = f"{script}\n\n", 0, 0
    while at < len(script):
        if found := _BLANK.match(script, at):
            at = found.end()
        elif not (found := REDIRECTION.match(script, at)) and (separator := _SEPARATOR.match(script, at)):
            if words or keywords or separator[0] != "\n":
                yield Command(tuple(keywords), tuple(words), separator[0], line)
            keywords, words, at = [], [], separator.end()
        else:
            line = line if words else script.count("\n", 0, at)
            word = found[0] if found else _word_at(script, at)
            (keywords if word in _KEYWORDS and not words else words).append(word)
            at += len(word)


def _word_at(script: str, start: int) -> str:
    closers: list[str] = []
    at = start
    while at < len(script) and (closers or script[at] not in " \t\n;&|()<>"):
        char, inside = script[at], closers[-1] if closers else ""
        if char == inside:
            closers.pop()
        elif char == "\\" and inside != "'":
            at += 1
        elif inside in ("'", "`"):
            pass
        elif script.startswith(("$(", "${"), at):
            at += 1
            closers.append(")" if script[at] == "(" else "}")
        elif char == "`" or (char in "'\"" and inside != '"'):
            closers.append(char)
        elif char == "(" and inside == ")":
            closers.append(")")
        at += 1
    if closers:
        raise Unclosed(closers[-1], script.count("\n", 0, start))
    return script[start:at]
