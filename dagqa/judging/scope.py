"""The part of the project that a run reports on, and the part that it saw well enough to call clean."""

from collections import defaultdict
from collections.abc import Collection
from functools import cached_property

from dagqa.discovery import contents
from dagqa.facts import Facts
from dagqa.findings import Finding, file_holding
from dagqa.judging.coverage import Coverage

Item = tuple[str, str]
"""A DAG file and a check."""


class Scope:
    def __init__(
        self, facts: Facts, coverage: Coverage, files: frozenset[str] | None, items: Collection[Item] | None
    ) -> None:
        self.coverage = coverage
        self._facts = facts
        self._items = items
        self._known = {*facts.project.files, *facts.files}
        self.files = self._known if files is None else self._known & files

    def has(self, path: str, check: str) -> bool:
        return path in self.files and (self._items is None or (path, check) in self._items)

    def is_dag_file(self, path: str) -> bool:
        """False for a helper. A file that is meant to build DAGs, and was seen to build none, is one."""
        file = self._facts.files.get(path)
        if file is None or file.dags or file.failures:
            return file is not None
        content = b"" if path in self._users else contents.read(self._facts.project.root / path)
        return contents.builds_dags(content) or b"globals()" in content

    def includes(self, finding: Finding) -> bool:
        """It belongs to the DAG files that it names, or else to their users. With none, it is always reported."""
        paths = finding.paths
        owners = paths & self._known or {user for path in paths for user in self._users.get(path, ())}
        return not owners or any(self.has(path, finding.check) for path in owners)

    def saw_all_of(self, path: str, check: str) -> bool:
        """Whether a finding of this check in this file would have been found."""
        path = file_holding(path)
        if not (self._facts.project.root / path).exists():
            return True
        users = (self._known & {path}) | self._users.get(path, set()) or self._known
        relevant = [user for user in users if user not in self._facts.files or self.is_dag_file(user)]
        if not all(self.has(user, check) for user in relevant):
            return False
        if self._facts.installed_airflow is None:  # It would see again what it saw before.
            return all(user in self._facts.files and not self._facts.files[user].failures for user in relevant)
        # What running tasks shows, such as an oversized XCom, is also reported under `practices`.
        needed = (check, "rerun") if check == "practices" else (check,)
        return not any(self.coverage.gap(user, each) for user in relevant for each in needed)

    @cached_property
    def _users(self) -> dict[str, set[str]]:
        users = defaultdict(set)
        for path, source in self._facts.source.items():
            for dependency in source.depends_on:
                users[dependency].add(path)
        return users
