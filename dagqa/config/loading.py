"""Finds the project's settings and reads them."""

import re
import tomllib
from pathlib import Path
from typing import Any

import msgspec

from dagqa.config.settings import Settings
from dagqa.errors import UsageError

OWN_FILE = "dagqa.toml"
PYPROJECT = "pyproject.toml"


def load_settings(start: Path) -> tuple[Path, Settings, str | None]:
    """The project's root, its settings and the name of their file.

    The root is the nearest folder with settings, looking up from `start` as far as the top of the repository.
    Without settings it is the nearest with a `pyproject.toml`, else the top of the repository, else `start`.
    """
    start = start.resolve()
    fallback = None
    for folder in (start, *start.parents):
        for name in (OWN_FILE, PYPROJECT):
            if (table := _read_table(folder / name)) is not None:
                return folder, _convert(table, folder / name), name
        is_top = (folder / ".git").exists()
        if fallback is None and (is_top or (folder / PYPROJECT).is_file()):
            fallback = folder
        if is_top:
            break
    return fallback or start, Settings(), None


def repository_top(folder: Path) -> Path:
    """The folder itself when it is in no repository."""
    return next((parent for parent in (folder, *folder.parents) if (parent / ".git").exists()), folder)


def _read_table(path: Path) -> Any:
    """The dagqa table of a TOML file, or None when there is none."""
    if not path.is_file():
        return None
    document = _read_toml(path)
    tools = document.pop("tool", {})
    table = tools.get("dagqa") if isinstance(tools, dict) else None
    if path.name == PYPROJECT:
        return table
    if table is not None and document:
        raise UsageError(f"{path} has settings both under [tool.dagqa] and outside it. Keep them in one place.")
    return document if table is None else table


def _read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except UnicodeDecodeError:
        raise UsageError(f"{path} is not UTF-8 text, as TOML must be. Save it as UTF-8.") from None
    except (OSError, tomllib.TOMLDecodeError) as error:
        raise UsageError(f"{path} cannot be read: {error}") from None


def _convert(table: Any, path: Path) -> Settings:
    try:
        return msgspec.convert(table, Settings)
    except msgspec.ValidationError as error:
        from dagqa.config.mistakes import describe

        raise UsageError(f"{path}: {describe(table, Settings, table_prefix(path)) or error}") from None


def table_prefix(path: Path) -> tuple[str, ...]:
    """The keys under which the settings of this file lie. A dagqa.toml may have them either way."""
    is_nested = path.name == PYPROJECT or (path.is_file() and "tool" in _read_toml(path))
    return ("tool", "dagqa") if is_nested else ()


def line_of(path: Path, text: str) -> int:
    """The first line of a settings file that has `text` as a whole key or value."""
    lines = path.read_text(encoding="utf-8-sig").split("\n")
    first = next((number for number, line in enumerate(lines) if "tool.dagqa" in line), 0)
    whole = re.compile(rf"(?<![\w-]){re.escape(text)}(?![\w-])")
    return next((number for number in range(first, len(lines)) if whole.search(lines[number])), first) + 1
