"""Walks folders for Python files, leaving out what `.airflowignore` and `exclude` name, data and environments."""

import os
import re
from collections.abc import Callable, Sequence
from pathlib import Path

from dagqa.config.patterns import matcher
from dagqa.discovery.contents import TEST_FOLDERS
from dagqa.source.files import read_text

_NEVER = {"__pycache__", "node_modules", "site-packages", ".git", ".hg", ".ipynb_checkpoints"}
_NOT_SOURCE = {"build", "dist", "logs", "docs", "htmlcov", "dbt_packages", *TEST_FOLDERS}
_ENVIRONMENT_MARKS = {"pyvenv.cfg", "conda-meta"}
_LIKELY = ("dag", "airflow", "src")
# A search gives up on a folder after this many entries with no Python among them. One subfolder counts for a part.
_MOST_MISSES = 2000
_MOST_MISSES_OF_SUBFOLDER = 400
_MAX_DEPTH = 40

Filter = Callable[[str, bool], bool]
"""Says whether a path, which is a folder or not, is left out."""

_COMMENT = re.compile(r"\s*#.*")
_ONLY_IN_REGEXPS = re.compile(r"\.[*+]|[\\^$|(]")
_RE2_PARTS = re.compile(r"(?P<refused>\(\?(?:[=!>(]|<[=!]|P=)|\\[1-9Z]|[*+?]\+)|\\.|\[:\w+:\]|(?<!\[)[$^](?=[*+?])")
_ONLY_IN_RE2 = {
    r"\z": r"\Z", "[:digit:]": "0-9", "[:alpha:]": "A-Za-z", "[:alnum:]": "0-9A-Za-z", "[:lower:]": "a-z",
    "[:upper:]": "A-Z", "[:word:]": r"\w", "[:space:]": r"\s", "^": "(?:^)", "$": "(?:$)",
}  # fmt: skip

Matcher = Callable[[str, bool], bool | None]
"""True when it ignores the path, False when it brings it back, None when it says nothing."""


def python_files(top: Path, left_out: Filter, *, searching: bool) -> list[str]:
    """The .py and .zip files under `top`. While `searching`, folders that do not look like source are skipped."""
    found: list[str] = []
    seen = {os.path.realpath(top)}

    def enters(entry: os.DirEntry[str]) -> bool:
        if entry.name in _NEVER or entry.name.startswith(".."):
            return False
        if searching and (entry.name.startswith(".") or entry.name in _NOT_SOURCE):
            return False
        if entry.is_symlink():
            target = os.path.realpath(entry.path)
            if any(Path(target).is_relative_to(other) or Path(other).is_relative_to(target) for other in seen):
                return False
            seen.add(target)
        return not left_out(entry.path, True)

    def visit(folder: str, depth: int) -> int:
        """Returns how many entries it saw in vain: none, if it found any Python."""
        files, folders, misses = _listing(folder, limited=searching and depth > 0)
        before = len(found)
        found.extend(path for path in files if not left_out(path, False))
        for entry in sorted(folders, key=lambda entry: (not any(word in entry.name for word in _LIKELY), entry.name)):
            if searching and depth > 0 and misses > _MOST_MISSES and len(found) == before:
                break
            if depth < _MAX_DEPTH and enters(entry):
                misses += min(visit(entry.path, depth + 1) + 10, _MOST_MISSES_OF_SUBFOLDER)
        return misses if len(found) == before else 0

    visit(str(top), 0)
    return sorted(found)


def _listing(folder: str, limited: bool) -> tuple[list[str], list[os.DirEntry[str]], int]:
    """The Python files, the subfolders and the number of other entries. A virtual environment has none."""
    files: list[str] = []
    folders: list[os.DirEntry[str]] = []
    others = 0
    try:
        with os.scandir(folder) as entries:
            for entry in entries:
                if entry.name in _ENVIRONMENT_MARKS:
                    return [], [], 0
                if entry.is_dir():
                    folders.append(entry)
                elif entry.name.endswith(".py" if limited else (".py", ".zip")) and entry.is_file():
                    files.append(entry.path)
                else:
                    others += 1
                if limited and not files and others + len(folders) > _MOST_MISSES:
                    break
    except OSError:
        pass  # As with os.walk, which Airflow uses.
    return files, folders, others


class IgnoreFiles:
    """The ignore files under one DAG folder. With no syntax or version, each is read as what it looks like."""

    def __init__(self, dags: Path, syntax: str | None, version: tuple[int, ...] | None) -> None:
        self.dags = str(dags)
        self.on_2 = version is not None and version < (3,)
        self.syntax = syntax or (None if version is None else "regexp" if self.on_2 else "glob")
        self.used = False
        self._rules: dict[str, list[Matcher]] = {}

    def ignores(self, path: str, is_folder: bool) -> bool:
        answers = (rule(path, is_folder) for rule in reversed(self._rules_in(os.path.dirname(path))))
        return next((answer for answer in answers if answer is not None), False)

    def _rules_in(self, folder: str) -> list[Matcher]:
        if folder not in self._rules:
            inherited = self._rules_in(os.path.dirname(folder)) if len(folder) > len(self.dags) else []
            self._rules[folder] = inherited + self._read(folder)
        return self._rules[folder]

    def _read(self, folder: str) -> list[Matcher]:
        lines = [_COMMENT.sub("", line) for line in read_text(Path(folder, ".airflowignore")).splitlines()]
        lines = [line for line in lines if line]
        self.used |= bool(lines)
        syntax = self.syntax or ("regexp" if any(map(_ONLY_IN_REGEXPS.search, lines)) else "glob")
        rules = []
        for line in lines:
            try:
                if syntax == "regexp":
                    rules.append(_regexp_rule(_from_re2(line) if self.on_2 else line, self.dags))
                else:
                    rules.append(_glob_rule(line, folder, marks_every_folder=not self.on_2))
            except (re.error, ValueError):
                continue  # Airflow logs it and goes on.
        return rules


def _below(path: str, folder: str) -> str:
    return path[len(folder) + 1 :].replace(os.sep, "/")


def _from_re2(line: str) -> str:
    """Spell a pattern of RE2, which Airflow 2 uses, for Python. Raise ValueError for what RE2 refuses."""

    def translate(match: re.Match[str]) -> str:
        if match["refused"]:
            raise ValueError(match[0])
        return _ONLY_IN_RE2.get(match[0], match[0])

    return _RE2_PARTS.sub(translate, line)


def _regexp_rule(line: str, dags: str) -> Matcher:
    pattern = re.compile(line)
    return lambda path, _: True if pattern.search(_below(path, dags)) else None


def _glob_rule(line: str, folder: str, marks_every_folder: bool) -> Matcher:
    from pathspec import GitIgnoreSpec

    patterns = GitIgnoreSpec.from_lines([line]).patterns
    anchored = "/" in line.rstrip("/")
    folders_only = line.rstrip().endswith("/")

    def rule(path: str, is_folder: bool) -> bool | None:
        if folders_only and not is_folder:
            return None
        name = _below(path, folder) if anchored else os.path.basename(path)
        name += "/" * (is_folder and (folders_only or marks_every_folder))
        return next((pattern.include for pattern in patterns if pattern.match_file(name)), None)

    return rule


def exclude_filter(root: Path, patterns: Sequence[str]) -> Filter:
    """Return a filter that tells whether `exclude` names a path."""
    if not patterns:
        return lambda path, is_folder: False
    matches = matcher(*patterns)
    return lambda path, is_folder: matches(os.path.relpath(path, root) + "/" * is_folder)
