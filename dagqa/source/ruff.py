"""Asks ruff for its Airflow rules."""

import os
import subprocess
import sys
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import TypeVar

import msgspec

from dagqa.errors import InternalError
from dagqa.facts.source import RuffHit
from dagqa.findings import Place

# AIR003 and AIR304 see one file at a time what dagqa's own rules follow through helpers.
_OPTIONS = ("check", "--isolated", "--no-cache", "--preview", "--exit-zero", "--output-format=json", "--select=AIR")
_OURS = ("AIR003", "AIR304")
_LATEST = "py314"
_FILES_PER_CALL = 500

T = TypeVar("T")


class _Position(msgspec.Struct):
    row: int


class _Fix(msgspec.Struct):
    message: str | None = None


class _Diagnostic(msgspec.Struct):
    code: str | None
    message: str
    filename: str
    location: _Position
    fix: _Fix | None = None


class _Rule(msgspec.Struct):
    code: str | None


def _ruff(arguments: Sequence[str], answer: type[T], root: Path | None = None) -> T:
    from ruff.__main__ import find_ruff_bin

    # RUFF_OUTPUT_FILE and its like would send the answer elsewhere.
    env = {name: value for name, value in os.environ.items() if not name.startswith("RUFF_")}
    try:
        command = [os.fsdecode(find_ruff_bin()), *arguments]
        done = subprocess.run(command, cwd=root, env=env, capture_output=True, check=True, stdin=subprocess.DEVNULL)
        return msgspec.json.decode(done.stdout, type=answer)
    except (OSError, subprocess.CalledProcessError, msgspec.DecodeError) as error:
        detail = getattr(error, "stderr", b"").decode(errors="replace").strip()[-500:] or error
        raise InternalError(f"ruff could not be run: {detail}") from error


def _check(root: Path, paths: Sequence[str], *options: str) -> list[_Diagnostic]:
    return _ruff([*_OPTIONS, *options, "--", *paths], list[_Diagnostic], root)


@cache
def airflow_codes() -> set[str]:
    """The `AIR` rules that the installed ruff has. Airflow's constraints may pin one that lacks most."""
    rules = _ruff(["rule", "--all", "--output-format=json"], list[_Rule])
    codes = {rule.code for rule in rules if rule.code and rule.code.startswith("AIR")}
    # Until AIR002 came, the AIR3 codes stood for other rules.
    return codes if "AIR002" in codes else codes & {"AIR001"}


def airflow_hits(root: Path, paths: Sequence[str]) -> dict[str, list[RuffHit]]:
    """Return ruff's findings in the files, by path from the root."""
    hits: dict[str, list[RuffHit]] = {}
    for start in range(0, len(paths), _FILES_PER_CALL):
        for found in _check(root, paths[start : start + _FILES_PER_CALL]):
            if found.code in airflow_codes() and found.code not in _OURS:
                place = Place(Path(os.path.relpath(found.filename, root)).as_posix(), found.location.row)
                advice = found.fix.message if found.fix else None
                hits.setdefault(place.path, []).append(RuffHit(found.code, found.message, advice, place))
    return hits


def is_newer_python(root: Path, path: str) -> bool:
    """Whether a file that this interpreter refuses is valid for a later one. ruff reports syntax errors always."""
    from importlib.metadata import version

    # An older ruff does not tell one Python's syntax from another's.
    if sys.version_info >= (3, 14) or tuple(map(int, version("ruff").split(".")[:2])) < (0, 12):
        return False
    errors = [
        [
            found.message
            for found in _check(root, [path], f"--target-version={target}")
            if not (found.code or "").startswith("AIR")
        ]
        for target in (f"py3{sys.version_info.minor}", _LATEST)
    ]
    return bool(errors[0]) and not errors[1]
