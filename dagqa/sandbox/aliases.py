"""Translates container paths, such as /opt/airflow, and new names in /tmp, where nothing can be mounted.

Python's own file functions translate them, and so does starting a program whose arguments name them.
"""

import builtins
import contextlib
import functools
import io
import os
import re
import shlex
import sqlite3
import subprocess
import sys
from collections.abc import Callable
from importlib.machinery import PathFinder
from pathlib import Path
from types import ModuleType
from typing import Any
from urllib.parse import quote, unquote

_TEMPORARY = "/tmp"
# How many of a function's first arguments are paths.
_FUNCTIONS: dict[ModuleType, dict[str, int]] = {
    builtins: {"open": 1},
    io: {"open": 1, "open_code": 1},
    sqlite3: {"connect": 1},
    sqlite3.dbapi2: {"connect": 1},
    os.path: {"realpath": 1},
    os: {
        **dict.fromkeys(("open", "stat", "lstat", "access", "listdir", "scandir", "readlink", "chdir", "mkdir"), 1),
        **dict.fromkeys(("remove", "unlink", "rmdir", "truncate", "chmod", "chown", "utime"), 1),
        **dict.fromkeys(("rename", "replace", "link", "symlink"), 2),
        **({"listxattr": 1, "getxattr": 1, "setxattr": 1} if sys.platform == "linux" else {}),
    },
}
_DATABASE_URI = re.compile(r"(file:(?://)?)(/[^?]*)(.*)")
_lstat = os.lstat


def usable_mounts(mounts: dict[str, Path], scratch: Path) -> dict[str, Path]:
    """Return the aliases that hide neither their own folder, Python nor the scratch folder, outermost first."""
    needed = (scratch, Path(sys.prefix), Path(sys.base_prefix))
    return {
        alias: source
        for alias, source in sorted(mounts.items())
        if (os.path.isdir(source) or os.path.isfile(source))
        and not any(path.is_relative_to(alias) for path in (source, *needed))
    }


def is_new_temporary(path: str) -> bool:
    """True below a name in /tmp that this machine does not have."""
    if not path.startswith(f"{_TEMPORARY}/"):
        return False
    try:
        _lstat("/" + "/".join(path.split("/")[:3]))  # Two slashes mean the original.
    except (OSError, ValueError):
        return True
    return False


class Aliases:
    """Maps the paths that checked code names to those that they stand for."""

    def __init__(self, mounts: dict[str, Path], links: Path) -> None:
        """`links` is where to give a plain name to each folder whose own a shell would split."""
        self.mounts = mounts
        self.on_path: Callable[[str], object] = lambda _: None
        """Told each path that a file function is about to get."""
        self._links = links
        self.copy = ""
        """The folder that stands for `/`, if there is one. New names in /tmp go there."""
        self.untranslated: list[str] = []
        """The paths that a program was given as they are, since a shell would have split what they stand for."""
        self._prefixes = tuple(f"{alias}/" for alias in reversed(mounts))

    def alias_of(self, path: str) -> str | None:
        """Return the innermost container path that holds a path."""
        if not f"{path}/".startswith(self._prefixes):
            return None
        return next(prefix[:-1] for prefix in self._prefixes if f"{path}/".startswith(prefix))

    def actual(self, path: str) -> str:
        if alias := self.alias_of(path):
            return f"{self.mounts[alias]}{path.removeprefix(alias)}"
        # The copy is usually in /tmp itself, under a name that is known to exist.
        is_new = self.copy and path.split("/", 3)[:3] != self.copy.split("/", 3)[:3] and is_new_temporary(path)
        return self.copy + path if is_new else path

    def install(self) -> None:
        """Patch the file functions and `subprocess` to translate paths, for the rest of this process."""
        sys.path_hooks.insert(0, self._find_modules)
        special: dict[object, Any] = {
            os.listdir: self._folder,
            os.scandir: self._folder,
            sqlite3.connect: self._database,
        }
        for module, functions in _FUNCTIONS.items():
            for name, count in functions.items():
                function = getattr(module, name)
                setattr(module, name, _translating(function, count, special.get(function, self._path)))
        os.system = _translating(os.system, 1, self._command)
        start = subprocess.Popen.__init__

        @functools.wraps(start)
        def start_translated(process: Any, args: Any, *others: Any, **keywords: Any) -> None:
            if keywords.get("cwd"):
                keywords["cwd"] = self._folder(keywords["cwd"])
            if keywords.get("env"):
                keywords["env"] = {name: self._setting(value) for name, value in keywords["env"].items()}
            whole = isinstance(args, str | bytes | os.PathLike)
            start(process, self._command(args) if whole else list(map(self._command, args)), *others, **keywords)

        subprocess.Popen.__init__ = start_translated  # type: ignore[method-assign, assignment]

    def _path(self, path: Any) -> Any:
        text = os.fspath(path) if isinstance(path, os.PathLike) else path
        if not isinstance(text, str):
            if isinstance(text, bytes):
                self.on_path(os.fsdecode(text))
            return path
        self.on_path(actual := self.actual(text))
        return path if actual is text else actual

    def _setting(self, value: Any) -> Any:
        """A shell may use an environment variable without quotes."""
        return self._unsplittable(value) if isinstance(value, str) and self.alias_of(value) else self._path(value)

    def _unsplittable(self, path: str) -> str:
        """Translate a path, by way of a link if the folder behind its alias has a space or the like in its name."""
        alias = self.alias_of(path)
        if not alias or shlex.quote(str(source := self.mounts[alias])) == str(source):
            return str(self._folder(path))
        folder, rest = (source, path.removeprefix(alias)) if source.is_dir() else (source.parent, f"/{source.name}")
        link = self._links / str(list(self.mounts).index(alias)) / re.sub(r"\W", "_", os.path.basename(alias))
        with contextlib.suppress(FileExistsError):
            link.parent.mkdir(parents=True)
            link.symlink_to(folder)
        return f"{link}{rest or '/'}"  # Without the slash, `find` would stop at the link.

    def _folder(self, path: Any) -> Any:
        """The copy's /tmp holds both the machine's names and the new ones."""
        return self.copy + _TEMPORARY if str(path).rstrip("/") == _TEMPORARY else self._path(path)

    def _database(self, name: Any) -> Any:
        """Airflow's `SqliteHook` names its file by a URI."""
        uri = _DATABASE_URI.fullmatch(name) if isinstance(name, str) else None
        return uri[1] + quote(self.actual(unquote(uri[2]))) + uri[3] if uri else self._path(name)

    def _command(self, command: Any) -> Any:
        if not isinstance(command, str):
            return self._path(command)
        starts = "|".join(map(re.escape, (*self.mounts, _TEMPORARY)))
        return re.sub(rf"(?<![\w.}})/~-])(?:{starts})(?:/[\w./-]*)?(?![\w.-])", self._word, command)

    def _word(self, found: re.Match[str]) -> str:
        actual = self._unsplittable(found[0]) + ("/" if found[0] == f"{_TEMPORARY}/" else "")
        if actual.rstrip("/") == found[0].rstrip("/"):
            return found[0]
        if shlex.quote(actual) == actual or found[0] == found.string:
            return actual
        self.untranslated.append(found[0])
        return found[0]

    def _find_modules(self, entry: str) -> Any:
        if self._path(entry) is entry:
            raise ImportError(entry)
        return PathFinder._path_hooks(self._path(entry))  # type: ignore[attr-defined]


def _translating(function: Callable[..., Any], count: int, translate: Callable[[Any], Any]) -> Any:
    def call(*arguments: Any, **keywords: Any) -> Any:
        return function(*map(translate, arguments[:count]), *arguments[count:], **keywords)

    # Like a built-in function, and unlike a plain one, this does not become a method when a class holds it.
    replacement = staticmethod(functools.wraps(function)(call))
    for abilities in (os.supports_dir_fd, os.supports_fd, os.supports_follow_symlinks):
        if function in abilities:
            abilities.add(replacement)
    return replacement
