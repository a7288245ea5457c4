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
from dagqa.findings import Finding
from dagqa.judging import judge
from dagqa.judging.scope import Item
from dagqa.plugin.items import NEED_TASKS, Answers, CheckItem, Collecting, heading, log_item
from dagqa.plugin.request import as_pytest_errors
from dagqa.reports import check_writable, github, write_reports
from dagqa.reports.progress import Progress
from dagqa.reports.terminal import Style, format_findings, format_summary
from dagqa.results import Results


class LocalRun(Collecting):
    def __init__(self, config: pytest.Config) -> None:
        super().__init__(config)
        self.reports = [config.invocation_params.dir / name for name in config.option.dagqa_report]
        self.progress = Progress(sys.stderr)
        self.open = ExitStack()
        self.final: Answers | None = None
        self.shown: set[Finding] = set()
        config.add_cleanup(self.open.close)
        with as_pytest_errors():
            check_writable(self.reports)

    @cached_property
    def engine(self) -> Engine:
        return self.open.enter_context(Engine(self.request.project, self.request.options, self.progress))

    @cached_property
    def facts(self) -> Facts:
        if self.request.options.files == frozenset():
            return Facts(self.request.project, {}, {})
        try:
            return self.engine.inspect()
        finally:
            gc.freeze()  # The facts live to the end, and every full collection would walk them.
            self.progress.clear()

    @cached_property
    def inspected(self) -> Answers:
        answers = self.judged(None)
        if not self.config.option.dagqa_changed_since:
            require_dags_in(self.request.dag_paths, answers.results)
        return answers

    def dag_paths(self) -> set[str]:
        if not self.facts.files:
            return set(self.request.project.files)
        return {path for path, file in self.facts.files.items() if file.dags or file.failures}

    def judged(self, items: Collection[Item] | None) -> Answers:
        if self.request.options.files == frozenset():
            return Answers(nothing_affected("check"))
        return Answers(judge(self.facts, self.request.options, self.engine.notes, items))

    def answers_for(self, item: Item) -> Answers:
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
        """All DAGs run now, side by side, and the workers are gone before the user's own tests start."""
        items = {item.key for item in session.items if isinstance(item, CheckItem)}
        paths = {path for path, check in items if check in NEED_TASKS}
        with self.open:
            if paths:
                self.facts.proofs = self.engine.prove([dag for dag in self.facts.dags if dag.path in paths])
                self.facts.datasets = self.engine.validate(self.facts.proofs)
                self.progress.clear()
        unchanged = not paths and items == self.inspected.outcomes.keys()
        self.final = self.inspected if unchanged else self.judged(items)
        self.note_failed(item for item in items if self.final.of(item)[0].status == "failed")

    def after_items(self) -> None:
        """The controller of a distributed run judges here."""

    def note_failed(self, items: Iterable[Item]) -> None:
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
        elif session.exitstatus == codes.NO_TESTS_COLLECTED and self.request.options.files == frozenset():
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
