"""A run in one pytest process: inspect at collection, run tasks for the items that remain, and report once."""

import gc
import sys
from collections.abc import Collection, Generator, Iterable
from contextlib import ExitStack
from functools import cached_property

import pytest

from dagqa.commands.targets import nothing_affected, require_dags_in
from dagqa.engine import Engine
from dagqa.facts import Facts
from dagqa.findings import CHECKS, Finding
from dagqa.judging import judge
from dagqa.judging.coverage import Item
from dagqa.plugin.arguments import as_pytest_errors
from dagqa.plugin.items import CheckItem, CollectionHooks, ItemResults, heading, log_item
from dagqa.reports import check_writable, github, write_reports
from dagqa.reports.terminal import Progress, Style, format_findings, format_summary
from dagqa.results import Results


class LocalRun(CollectionHooks):
    """Runs the checks in this process, and writes the summary and the reports."""

    def __init__(self, config: pytest.Config) -> None:
        super().__init__(config)
        self.reports = [config.invocation_params.dir / name for name in config.option.dagqa_report]
        self.progress = Progress(sys.stderr)
        self.resources = ExitStack()
        self.final: ItemResults | None = None
        self.shown: set[Finding] = set()
        config.add_cleanup(self.resources.close)
        with as_pytest_errors():
            check_writable(self.reports)

    @cached_property
    def engine(self) -> Engine:
        return self.resources.enter_context(Engine(self.arguments.project, self.arguments.options, self.progress))

    @cached_property
    def facts(self) -> Facts:
        if self.arguments.options.files == frozenset():
            return Facts(self.arguments.project, {}, {})
        try:
            return self.engine.inspect()
        finally:
            gc.freeze()  # The facts live to the end, and every full collection would walk them.
            self.progress.clear()

    @cached_property
    def before_tasks(self) -> ItemResults:
        item_results = self.judged(None)
        if not self.config.option.dagqa_changed_since:
            require_dags_in(self.arguments.dag_paths, item_results.results)
        return item_results

    def dag_paths(self) -> set[str]:
        if not self.facts.files:
            return set(self.arguments.project.files)
        return {path for path, file in self.facts.files.items() if file.dags or file.failures}

    def judged(self, items: Collection[Item] | None) -> ItemResults:
        if self.arguments.options.files == frozenset():
            return ItemResults(nothing_affected("check"))
        return ItemResults(judge(self.facts, self.arguments.options, self.engine.notes, items))

    def results_for(self, item: Item) -> ItemResults:
        assert self.final is not None
        return self.final

    @pytest.hookimpl(wrapper=True)
    def pytest_runtestloop(self, session: pytest.Session) -> Generator[None, object, object]:
        option = self.config.option
        if option.collectonly or (session.testsfailed and not option.continue_on_collection_errors):
            return (yield)
        with as_pytest_errors():
            self.before_items(session)
        try:
            return (yield)
        finally:
            with as_pytest_errors():
                self.after_items()
                if self.final is not None:
                    self._fail_for_the_rest(session, self.final.results)
                    write_reports(self.final.results, self.reports)

    def before_items(self, session: pytest.Session) -> None:
        """Run all DAGs side by side, and end the workers before the user's own tests start."""
        items = {item.key for item in session.items if isinstance(item, CheckItem)}
        paths = {path for path, check in items if CHECKS[check].needs_tasks}
        with self.resources:
            if paths:
                self.facts.proofs = self.engine.prove(
                    [dag for dag in self.facts.dags if dag.path in paths], self.facts.dags
                )
                self.facts.datasets = self.engine.validate(self.facts.proofs)
                self.progress.clear()
        unchanged = not paths and items == self.before_tasks.outcomes.keys()
        self.final = self.before_tasks if unchanged else self.judged(items)
        self.mark_shown(item for item in items if self.final.of(item)[0].status == "failed")
        gc.freeze()  # The items, too, live to the end.

    def after_items(self) -> None:
        """The controller of a distributed run judges here."""

    def mark_shown(self, items: Iterable[Item]) -> None:
        assert self.final is not None
        self.shown.update(finding for item in items for finding in self.final.findings.get(item, ()))

    def _fail_for_the_rest(self, session: pytest.Session, results: Results) -> None:
        """A failing finding that no item showed gets a failure of its own, which counts and reaches JUnit."""
        rest: dict[Item, list[Finding]] = {}
        for finding in results.findings:
            if results.fails(finding) and finding not in self.shown:
                rest.setdefault((finding.path, finding.check), []).append(finding)
                self.shown.add(finding)
        session.testscollected += len(rest)
        for (path, check), findings in rest.items():
            file, text = self.node_id(path), format_findings(findings, Style(), in_full=True)
            log_item(self.config, f"{file}::{check}", (file, 0, heading((path, check))), text)

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        if self.final is None:
            return
        results, codes = self.final.results, pytest.ExitCode
        if results.crashed and session.exitstatus == codes.TESTS_FAILED:
            session.exitstatus = codes.INTERNAL_ERROR
        elif session.exitstatus == codes.NO_TESTS_COLLECTED and self.arguments.options.files == frozenset():
            session.exitstatus = codes.OK if self.config.option.dagqa_changed_since else session.exitstatus

    def pytest_terminal_summary(self, terminalreporter: "pytest.TerminalReporter") -> None:
        if self.final is None:
            return
        results = self.final.results
        style = Style(terminalreporter.hasmarkup)
        terminalreporter.ensure_newline()
        terminalreporter.section("dagqa")
        if warnings := [finding for finding in results.findings if finding not in self.shown]:
            terminalreporter.write_line(format_findings(warnings, style, self.config.option.verbose > 0) + "\n")
        for text in (format_summary(results, style), *github.publish(results)):
            terminalreporter.write_line(text)
