"""What a shell command does to files."""

import re
import shlex
from collections.abc import Iterator
from itertools import pairwise

from dagqa.checks.rerun.suspected.steps import ANY_FILE, ANY_TABLE, Kind, Step
from dagqa.facts.source import HOLE, VARYING

_MAX_LENGTH = 50_000
_TEMPORARY = "__temporary__"
_SUBSTITUTION = re.compile(r"\$\(([^()]*)\)|`([^`]*)`")
_VARIABLE = re.compile(r"\$(?:\{(\w+)[^}]*\}|(\w+))")
_CONDITIONAL = re.compile(r"\b(?:if|case|test)\s|\|\||\[\s")
_NAMES_A_FILE = re.compile(rf"/[^\s/]*{VARYING}|{VARYING}\S*(?:/|\.[a-z]\w+$)")
_TOUCHES_TABLES = re.compile(r"(?i)\b(?:psql|mysql|sqlite3|bq|snowsql|dbt|python3?)\b")
_SEPARATORS = {";", "&&", "||", "|", "&", "(", ")", "do", "then", "else"}


def shell_steps(script: str, in_throwaway_folder: bool) -> Iterator[Step]:
    """A BashOperator with no `cwd` starts in a folder that is thrown away, so its relative paths are not state."""
    if _TOUCHES_TABLES.search(script):
        yield ANY_TABLE
    if len(script) > _MAX_LENGTH or "<<" in script:
        yield ANY_FILE
        return
    certain = not _CONDITIONAL.search(script)
    relative_counts = not in_throwaway_folder or bool(re.search(r"\bcd\s", script))
    names = {"RANDOM": VARYING}
    for number, line in enumerate(script.replace("\\\n", " ").splitlines()):
        try:
            lexer = shlex.shlex(_SUBSTITUTION.sub(_substitute, line), posix=True, punctuation_chars=True)
            lexer.whitespace_split = True
            tokens = list(lexer)
        except ValueError:
            yield ANY_FILE
            continue
        for kind, path in _of_line(tokens, names):
            is_state = relative_counts or path.startswith(("/", "~", HOLE)) or "://" in path
            if is_state and _TEMPORARY not in path and not path.startswith("/dev/"):
                cause = "The shell's date" if VARYING in path and "$RANDOM" not in script else None
                yield Step(kind, path.replace("*", HOLE), certain=certain, cause=cause, line=number)


def _substitute(match: re.Match[str]) -> str:
    command = (match[1] or match[2] or "").strip()
    if command.startswith("mktemp"):
        return _TEMPORARY
    reads_clock = re.match(r"date\b", command) and not re.search(rf"{HOLE}|\$|\s-r\b|\d{{4}}-\d\d", command)
    return VARYING if reads_clock else HOLE


def _of_line(tokens: list[str], names: dict[str, str]) -> Iterator[tuple[Kind, str]]:
    command: list[str] = []
    for token in [*tokens, ";"]:
        if token in _SEPARATORS:
            yield from _of_command(command)
            command = []
            continue
        word = _VARIABLE.sub(lambda match: names.get(match[1] or match[2], HOLE), token)
        if command in ([], ["export"]) and (assignment := re.fullmatch(r"(\w+)=(.{0,500})", word)):
            names[assignment[1]] = assignment[2]
        else:
            command.append(word)


def _of_command(words: list[str]) -> Iterator[tuple[Kind, str]]:
    for before, word in pairwise(words):
        if before in (">", ">>"):
            yield "append" if before == ">>" else "replace", word
    end = next((index for index, word in enumerate(words) if word.startswith((">", "<"))), len(words))
    program, *rest = words[:end] or [""]
    paths = [word for word in rest if not word.startswith("-")]
    flags = "".join(word for word in rest if word.startswith("-"))
    if program in ("rm", "rmdir", "mv", "truncate", "find"):
        yield from (("remove", path) for path in (paths[:-1] if program == "mv" else paths))
    if program in ("mv", "cp") and paths:
        yield "replace", paths[-1]
    elif program == "tee":
        yield from (("append" if "a" in flags else "replace", path) for path in paths)
    elif program == "mkdir" and "p" not in flags and "m" not in flags:
        yield from (("create", path) for path in paths)
    elif program not in ("echo", "printf", "rm", "find"):
        yield from (("varying", path) for path in paths if _NAMES_A_FILE.search(path) and " " not in path)
