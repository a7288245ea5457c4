"""Splits a Bash script into its simple commands, without running it."""

import re
from collections.abc import Iterator
from typing import NamedTuple

_BLANK = re.compile(r"[ \t]+|\\\n|#[^\n]*")
REDIRECTION = re.compile(r"&>>?|\d*(?:<<<|<<|>>|[<>][&|]?)")
_SEPARATOR = re.compile(r"&&|\|[|&]?|[;&()\n]")
_KEYWORDS = {"if", "then", "elif", "else", "fi", "while", "until", "do", "done", "!", "time", "{", "}"}
# For each keyword of a block: the keyword that must be awaited when it comes, and the one that is awaited after it.
_BLOCKS = {
    "if": ("", "then"),
    "then": ("then", "fi"),
    "elif": ("fi", "then"),
    "else": ("fi", "fi"),
    "fi": ("fi", ""),
    **dict.fromkeys(("for", "select", "while", "until"), ("", "do")),
    "do": ("do", "done"),
    "done": ("done", ""),
}
_OTHER_BLOCKS = {"{", "[[", "time", "function", "coproc", "alias"}
# Here-documents, `$'...'`, a `case` and a comment in a substitution follow other rules for quotes and brackets.
_NOT_UNDERSTOOD = re.compile(r"<<|\$['$\[]|\bcase\s|\$\([\s\S]*#|\bfor\s+\w+\s+do\b|\w\[")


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


def syntax_error(script: str) -> tuple[str, int] | None:
    """Return what Bash surely refuses, and its line from 0: an open quote, or a block with a keyword missing."""
    if _NOT_UNDERSTOOD.search(script):
        return None
    try:
        commands = list(split_commands(script))
    except Unclosed as error:
        return f"a closing {error.args[0]} is missing", error.args[1]
    if any(command.separator in "()" or _OTHER_BLOCKS & {*command.keywords, *command.words} for command in commands):
        return None
    awaited: list[tuple[str, int]] = []
    for command in commands:
        for keyword in (*command.keywords, *(word for word in command.words[:1] if word in ("for", "select"))):
            closes, opens = _BLOCKS.get(keyword, ("", ""))
            if closes and (not awaited or awaited[-1][0] != closes):
                expected = f" where `{awaited[-1][0]}` is expected" if awaited else " outside any block"
                return f"`{keyword}` stands{expected}", command.line
            awaited[len(awaited) - bool(closes) :] = [(opens, command.line)] if opens else []
    return (f"`{awaited[-1][0]}` is missing", awaited[-1][1]) if awaited else None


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
