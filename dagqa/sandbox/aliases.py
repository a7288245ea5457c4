"""Container paths, such as /opt/airflow, where they cannot be mounted: Python's own file functions translate them."""

import builtins
import functools
import io
import os
import sqlite3
import sys
from collections.abc import Callable
from importlib.machinery import PathFinder
from pathlib import Path
from types import ModuleType
from typing import Any

# How many of a function's first arguments are paths.
_FUNCTIONS: dict[ModuleType, dict[str, int]] = {
    builtins: {"open": 1},
    io: {"open": 1, "open_code": 1},
    sqlite3: {"connect": 1},
    sqlite3.dbapi2: {"connect": 1},
    os: {
        **dict.fromkeys(("open", "stat", "lstat", "access", "listdir", "scandir", "readlink", "chdir", "mkdir"), 1),
        **dict.fromkeys(("remove", "unlink", "rmdir", "truncate", "chmod", "chown", "utime"), 1),
        **dict.fromkeys(("rename", "replace", "link", "symlink"), 2),
        **({"listxattr": 1, "getxattr": 1, "setxattr": 1} if sys.platform == "linux" else {}),
    },
}


def usable(mounts: dict[str, Path], scratch: Path) -> dict[str, Path]:
    """The aliases that hide neither their own folder, Python nor the scratch folder. The outermost come first."""
    needed = (scratch, Path(sys.prefix), Path(sys.base_prefix))
    return {
        alias: source
        for alias, source in sorted(mounts.items())
        if (os.path.isdir(source) or os.path.isfile(source))
        and not any(path.is_relative_to(alias) for path in (source, *needed))
    }


def imitate(aliases: dict[str, Path]) -> None:
    """For the rest of this process."""
    if not aliases:
        return
    prefixes = tuple(f"{alias}/" for alias in reversed(aliases))

    def translated(path: Any) -> Any:
        text = os.fspath(path) if isinstance(path, os.PathLike) else path
        if not (isinstance(text, str) and f"{text}/".startswith(prefixes)):
            return path
        alias = next(prefix[:-1] for prefix in prefixes if f"{text}/".startswith(prefix))
        return f"{aliases[alias]}{text.removeprefix(alias)}"

    def call(function: Callable[..., Any], count: int, /, *arguments: Any, **keywords: Any) -> Any:
        return function(*map(translated, arguments[:count]), *arguments[count:], **keywords)

    def find_modules(entry: str) -> Any:
        if translated(entry) is entry:
            raise ImportError(entry)
        return PathFinder._path_hooks(translated(entry))  # type: ignore[attr-defined]

    sys.path_hooks.insert(0, find_modules)
    for module, functions in _FUNCTIONS.items():
        for name, count in functions.items():
            function = getattr(module, name)
            replacement = functools.update_wrapper(functools.partial(call, function, count), function)
            setattr(module, name, replacement)
            for abilities in (os.supports_dir_fd, os.supports_fd, os.supports_follow_symlinks):
                if function in abilities:
                    abilities.add(replacement)
