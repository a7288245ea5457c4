"""`.airflowignore`, as Airflow reads it, and the `exclude` setting."""

import os
import re
from collections.abc import Callable, Sequence
from pathlib import Path

from dagqa.config.patterns import matcher
from dagqa.discovery.walking import Filter
from dagqa.source.files import read_text

_COMMENT = re.compile(r"\s*#.*")
_ONLY_IN_REGEXPS = re.compile(r"\.[*+]|[\\^$|(]")

Matcher = Callable[[str, bool], bool | None]
"""True when it ignores the path, False when it brings it back, None when it says nothing."""


class IgnoreFiles:
    """The ignore files under one DAG folder. With no `syntax`, each is read in the one that it looks like."""

    def __init__(self, dags: Path, syntax: str | None) -> None:
        self.dags = str(dags)
        self.syntax = syntax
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
                rules.append(_regexp_rule(line, self.dags) if syntax == "regexp" else _glob_rule(line, folder))
            except (re.error, ValueError):
                continue  # Airflow logs it and goes on.
        return rules


def _below(path: str, folder: str) -> str:
    return path[len(folder) + 1 :].replace(os.sep, "/")


def _regexp_rule(line: str, dags: str) -> Matcher:
    pattern = re.compile(line)
    return lambda path, _: True if pattern.search(_below(path, dags)) else None


def _glob_rule(line: str, folder: str) -> Matcher:
    from pathspec import GitIgnoreSpec

    patterns = GitIgnoreSpec.from_lines([line]).patterns
    anchored = "/" in line.rstrip("/")
    folders_only = line.rstrip().endswith("/")

    def rule(path: str, is_folder: bool) -> bool | None:
        if folders_only and not is_folder:
            return None
        name = (_below(path, folder) if anchored else os.path.basename(path)) + "/" * is_folder
        return next((pattern.include for pattern in patterns if pattern.match_file(name)), None)

    return rule


def excluder(root: Path, patterns: Sequence[str]) -> Filter:
    """Whether `exclude` names a path."""
    if not patterns:
        return lambda path, is_folder: False
    matches = matcher(*patterns)
    return lambda path, is_folder: matches(os.path.relpath(path, root) + "/" * is_folder)
