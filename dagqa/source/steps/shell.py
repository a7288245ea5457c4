"""Works out what a shell script does to files."""

import re
from collections.abc import Iterator
from itertools import pairwise

from dagqa.facts.source import ANY_FILE, ANY_TABLE, UNKNOWN_PART, VARYING_PART, Step, StepKind
from dagqa.shell import REDIRECTION, Command, Unclosed, split_commands

_MAX_LENGTH = 50_000
_TEMPORARY = "__temporary__"
_SUBSTITUTION = re.compile(r"\$\(([^()]*)\)|`([^`]*)`")
_VARIABLE = re.compile(r"\$(?:\{(\w+)[^}]*\}|(\w+))")
_NAMES_A_FILE = re.compile(rf"/[^\s/]*{VARYING_PART}|{VARYING_PART}\S*(?:/|\.[a-z]\w+$)")
_DATABASE_CLIENT = re.compile(r"""(?:^["']?|\$\(|`|bin/)(?:psql|mysql|sqlite3|bq|snowsql|dbt|python[\d.]*)(?:\s|$)""")
_PRINTS = ("echo", "printf")


def shell_steps(script: str, in_throwaway_folder: bool) -> list[Step]:
    """List the steps. A BashOperator with no `cwd` starts in a throwaway folder, where relative paths are not state."""
    try:
        commands = list(split_commands(script)) if len(script) <= _MAX_LENGTH else None
    except Unclosed:
        commands = None
    if commands is None or any("<<" in command.words for command in commands):
        return [ANY_TABLE, ANY_FILE]
    programs = {command.words[0] for command in commands if command.words}
    conditional = any("if" in command.keywords or command.separator == "||" for command in commands)
    certain = not conditional and programs.isdisjoint({"case", "test", "[", "[["})
    steps = [ANY_TABLE] if any(map(_may_change_tables, commands)) else []
    names = {"RANDOM": VARYING_PART}
    logging = False
    for command in commands:
        # Output that takes in the error stream is a log, also further down a pipeline.
        logging |= bool({"2>&", "&>", "&>>"} & {*command.words}) or command.separator == "|&"
        for kind, path in _of_command(command.words, names):
            is_state = (
                not in_throwaway_folder
                or "cd" in programs
                or path.startswith(("/", "~", UNKNOWN_PART))
                or "://" in path
            )
            is_log = logging and (kind == "append" or (kind == "replace" and VARYING_PART in path))
            if is_state and not is_log and _TEMPORARY not in path and not path.startswith("/dev/"):
                cause = "The shell's date" if VARYING_PART in path and "$RANDOM" not in script else None
                steps.append(
                    Step(kind, path.replace("*", UNKNOWN_PART), certain=certain, cause=cause, line=command.line)
                )
        logging &= command.separator in ("|", "|&")
    return steps


def _may_change_tables(command: Command) -> bool:
    return any(map(_DATABASE_CLIENT.search, command.words)) and command.words[0] not in _PRINTS


def _expanded(word: str, names: dict[str, str]) -> str:
    word = _SUBSTITUTION.sub(_substitute, word)
    return re.sub(r"""['"\\]""", "", _VARIABLE.sub(lambda match: names.get(match[1] or match[2], UNKNOWN_PART), word))


def _substitute(match: re.Match[str]) -> str:
    command = (match[1] or match[2] or "").strip()
    if command.startswith("mktemp"):
        return _TEMPORARY
    reads_clock = re.match(r"date\b", command) and not re.search(rf"{UNKNOWN_PART}|\$|\s-r\b|\d{{4}}-\d\d", command)
    return VARYING_PART if reads_clock else UNKNOWN_PART


def _of_command(written: tuple[str, ...], names: dict[str, str]) -> Iterator[tuple[StepKind, str]]:
    words: list[str] = []
    outputs: list[tuple[StepKind, str]] = []
    for before, each in pairwise(("", *written)):
        word = _expanded(each, names)
        if before in (">", ">>"):
            outputs.append(("append" if before == ">>" else "replace", word))
        elif words in ([], ["export"]) and (assignment := re.fullmatch(r"(\w+)=(.{0,500})", word)):
            names[assignment[1]] = assignment[2]
        elif not REDIRECTION.fullmatch(before) and not REDIRECTION.fullmatch(each):
            words.append(word)
    program, *rest = words or [""]
    logs_the_time = program in _PRINTS and any(VARYING_PART in word for word in rest)
    yield from (output for output in outputs if not (logs_the_time and output[0] == "append"))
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
    elif program not in (*_PRINTS, "rm", "find"):
        yield from (("varying", path) for path in paths if _NAMES_A_FILE.search(path) and " " not in path)
