"""A pytest item for each DAG file and check."""

import os
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterator
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import pytest

from dagqa.findings import Finding
from dagqa.judging.coverage import Item
from dagqa.phrases import one_line
from dagqa.plugin.arguments import Arguments, as_pytest_errors
from dagqa.reports.terminal import Style, format_findings
from dagqa.reports.wording import skip_message
from dagqa.results import Outcome, Results


def heading(item: Item) -> str:
    """Name an item for a failure's heading. In its node id, pytest would take the dot for a method's."""
    return one_line(f"{item[0]} ({item[1]})")


def log_item(config: pytest.Config, node_id: str, location: tuple[str, int | None, str], failure: str | None) -> None:
    """Report an item whose result is known already, as if pytest had run it."""
    hook, now = config.hook, time.time()
    hook.pytest_runtest_logstart(nodeid=node_id, location=location)
    phases: tuple[Literal["setup", "call", "teardown"], ...] = ("setup", "call", "teardown")
    for when in phases:
        text = failure if when == "call" else None
        report = pytest.TestReport(node_id, location, {"dagqa": 1}, "failed" if text else "passed", text, when)
        report.start = report.stop = now
        hook.pytest_runtest_logreport(report=report)
    hook.pytest_runtest_logfinish(nodeid=node_id, location=location)


class ItemResults:
    """The results, by item."""

    def __init__(self, results: Results) -> None:
        self.results = results
        self.findings = results.by_item()
        self.outcomes = {
            (file.path, check): outcome for file in results.files for check, outcome in file.checks.items()
        }

    def of(self, item: Item) -> tuple[Outcome, list[Finding]]:
        return self.outcomes.get(item, Outcome("not-verified", "It was not checked.")), self.findings.get(item, [])


class CheckFailed(Exception):
    """Its message is the findings, ready to be shown."""


class DagFile(pytest.File):
    name_in_project: str
    checks: list[str]
    results_for: Callable[[Item], ItemResults]

    def collect(self) -> Iterator[pytest.Item]:
        path = None
        for check in self.checks:
            item = CheckItem.from_parent(self, name=check)
            item.file = self
            path = path or item.location[0]  # pytest would work it out for each item.
            item.location = (path, 0, heading(item.key))
            yield item


class CheckItem(pytest.Item):
    file: DagFile

    @property
    def key(self) -> Item:
        return self.file.name_in_project, self.name

    def runtest(self) -> None:
        outcome, findings = self.file.results_for(self.key).of(self.key)
        if outcome.status == "failed":
            raise CheckFailed(format_findings(findings, Style(), in_full=True))
        if outcome.status == "not-verified":
            pytest.skip(skip_message(outcome))

    def repr_failure(self, excinfo: pytest.ExceptionInfo[BaseException], style: Any = None) -> Any:
        return str(excinfo.value) if isinstance(excinfo.value, CheckFailed) else super().repr_failure(excinfo, style)

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, heading(self.key)


class CollectionHooks(ABC):
    """The hooks that add the items. They hang from the session, so `testpaths` and `norecursedirs` cannot hide them."""

    def __init__(self, config: pytest.Config) -> None:
        self.config = config

    @cached_property
    def arguments(self) -> Arguments:
        return Arguments(self.config)

    @property
    @abstractmethod
    def before_tasks(self) -> ItemResults:
        """What is known before any task has run."""

    @abstractmethod
    def results_for(self, item: Item) -> ItemResults:
        """Results that settle this item."""

    @abstractmethod
    def dag_paths(self) -> set[str]:
        """The files that build a DAG or fail to load, whether or not this run reports on them."""

    def node_id(self, path: str) -> str:
        return Path(os.path.relpath(self.arguments.project.root / path, self.config.rootpath.resolve())).as_posix()

    @cached_property
    def _dag_files(self) -> set[Path]:
        return {self.arguments.project.root / path for path in self.dag_paths()}

    @pytest.hookimpl(wrapper=True)
    def pytest_collection(self) -> Generator[None, object, object]:
        with as_pytest_errors():
            self.before_tasks  # noqa: B018 - here an error is the run's, not one collector's
            self.config.args = self.arguments.arguments_for_pytest()
        return (yield)

    @pytest.hookimpl(tryfirst=True)
    def pytest_ignore_collect(self, collection_path: Path) -> bool | None:
        """Keeps pytest from importing a DAG file that is named like a test."""
        return True if collection_path.suffix == ".py" and collection_path.resolve() in self._dag_files else None

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_make_collect_report(
        self, collector: pytest.Collector
    ) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
        report = yield
        if isinstance(collector, pytest.Session) and report.passed:
            report.result[:0] = self._files(collector)
        return report

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(self, item: pytest.Item) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        if isinstance(item, CheckItem) and report.skipped and isinstance(report.longrepr, tuple):
            report.longrepr = (str(item.path), 1, report.longrepr[2])  # Not the line of dagqa that skipped it.
        return report

    def _files(self, session: pytest.Session) -> Iterator[DagFile]:
        for file in self.before_tasks.results.files:
            node_id = self.node_id(file.path)
            path = Path(os.path.normpath(self.config.rootpath / node_id))
            node = DagFile.from_parent(session, path=path, nodeid=node_id)
            node.name_in_project = file.path
            node.checks = [check for check in file.checks if self.arguments.wants(file.path, check)]
            node.results_for = self.results_for
            node.add_marker("dagqa")
            yield node
