"""A run under pytest-xdist: the controller loads the DAGs once, and each worker runs the tasks of its own files."""

import pickle
from collections.abc import Generator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import pytest

from dagqa.engine import Engine
from dagqa.facts import Facts
from dagqa.facts.data import Dataset
from dagqa.facts.runs import Proof
from dagqa.findings import CHECKS
from dagqa.judging import judge, selected_rules
from dagqa.judging.coverage import Item
from dagqa.plugin.arguments import Arguments, as_pytest_errors
from dagqa.plugin.items import CheckItem, CollectionHooks, ItemResults
from dagqa.plugin.run import LocalRun
from dagqa.results import Results


@dataclass
class WorkerInput:
    """From the controller to each worker. A worker's own checkout stands in for the project in `facts`."""

    facts: dict[str, Any]
    results: Results
    dag_paths: set[str]


@dataclass
class FileRuns:
    """From a worker: what running one file's DAGs showed."""

    path: str
    proofs: list[Proof]
    datasets: list[Dataset]
    notes: list[str]


class Controller(LocalRun):
    """Loads the DAGs for xdist's workers, and judges what they send back."""

    def __init__(self, config: pytest.Config) -> None:
        super().__init__(config)
        self._runs: dict[str, FileRuns] = {}
        self._planned: set[str] = set()
        self._ran: set[Item] = set()
        self._failed: set[Item] = set()

    @cached_property
    def _items(self) -> dict[str, Item]:
        return {f"{self.node_id(path)}::{check}": (path, check) for path, check in self.before_tasks.outcomes}

    @cached_property
    def _worker_input(self) -> bytes:
        with self.resources:
            facts = {name: value for name, value in vars(self.facts).items() if name != "project"}
        return pickle.dumps(WorkerInput(facts, self.before_tasks.results, self.dag_paths()))

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        node.workerinput["dagqa"] = self._worker_input

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionstart(self) -> None:
        with as_pytest_errors():
            self._worker_input  # noqa: B018 - before any worker starts, so that an error is one message

    @pytest.hookimpl(optionalhook=True)
    def pytest_xdist_make_scheduler(self, config: pytest.Config, log: Any) -> Any:
        from xdist.scheduler import LoadScheduling

        files = {node_id: path for node_id, (path, _) in self._items.items()}

        class ByDagFile(LoadScheduling):  # type: ignore[misc]
            """A batch never ends within a DAG file's items, so that the file's tasks run on one worker only."""

            def _send_tests(self, node: Any, num: int) -> None:
                while 0 < num < len(self.pending) and self._file(num) and self._file(num) == self._file(num - 1):
                    num += 1
                super()._send_tests(node, num)

            def _file(self, position: int) -> str | None:
                return files.get(self.collection[self.pending[position]])

        return ByDagFile(config, log) if config.option.dist == "load" and files else None

    @pytest.hookimpl(optionalhook=True)
    def pytest_xdist_node_collection_finished(self, ids: list[str]) -> None:
        self._planned = self._items.keys() & ids

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        # Taken off the report: it is not masked yet, and other plugins save reports.
        if packed := vars(report).pop("dagqa_runs", None):
            runs = pickle.loads(packed)
            self._runs[runs.path] = runs
        item = self._items.get(report.nodeid)
        if item and self.final is None and (report.when == "call" or (report.when == "setup" and report.skipped)):
            self._ran.add(item)
            self._failed.update([item] if report.failed else [])

    def before_items(self, session: pytest.Session) -> None:
        """The workers run the tasks."""

    def after_items(self) -> None:
        runs = [self._runs[path] for path in sorted(self._runs)]
        self.facts.proofs = [proof for each in runs for proof in each.proofs]
        self.facts.datasets = [dataset for each in runs for dataset in each.datasets]
        self.engine.notes[:] = dict.fromkeys([*self.engine.notes, *(note for each in runs for note in each.notes)])
        self.final = self.judged(self._ran)
        self.mark_shown(self._failed)
        results = self.final.results
        lost = {self._items[node_id] for node_id in self._planned} - self._ran
        lost |= {item for item in self._failed if self.final.of(item)[0].status != "failed"}
        if lost:
            results.passed = False
            results.notes.append(f"The run stopped or a worker failed, so {len(lost)} of the checks have no result.")


class Worker(CollectionHooks):
    """Runs a file's tasks when the first of its items needs them, and sends the controller what they showed."""

    def __init__(self, config: pytest.Config) -> None:
        super().__init__(config)
        self._worker_input: WorkerInput = pickle.loads(config.workerinput["dagqa"])  # type: ignore[attr-defined]
        self._proved: dict[str, ItemResults] = {}
        self._unsent: FileRuns | None = None

    @cached_property
    def arguments(self) -> Arguments:
        return Arguments(self.config, follow_changes=False)

    @cached_property
    def before_tasks(self) -> ItemResults:
        return ItemResults(self._worker_input.results)

    @cached_property
    def _engine(self) -> Engine:
        engine = Engine(self.arguments.project, self.arguments.options)
        self.config.add_cleanup(engine.__exit__)
        return engine

    def dag_paths(self) -> set[str]:
        return self._worker_input.dag_paths

    def results_for(self, item: Item) -> ItemResults:
        path, check = item
        if not CHECKS[check].needs_tasks:
            return self.before_tasks
        if path not in self._proved:
            self._proved[path] = self._prove(path)
        return self._proved[path]

    def _prove(self, path: str) -> ItemResults:
        facts = Facts(self.arguments.project, **self._worker_input.facts)
        if path not in facts.files or not facts.files[path].dags:
            return self.before_tasks
        facts.proofs = self._engine.prove(facts.files[path].dags, facts.dags)
        facts.datasets = self._engine.validate(facts.proofs)
        self._unsent = FileRuns(path, facts.proofs, facts.datasets, self._engine.notes)
        # Rules of other checks have had their say, and other files' tasks are for their own workers to judge.
        facts.source = {name: source for name, source in facts.source.items() if name == path}
        options = self.arguments.options
        rules = [rule.name for rule in selected_rules(facts.project, options) if CHECKS[rule.check].needs_tasks]
        return ItemResults(judge(facts, replace(options, files=frozenset([path]), select=tuple(rules))))

    @pytest.hookimpl(wrapper=True, specname="pytest_runtest_makereport")
    def pytest_send_runs(self, item: pytest.Item) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        if isinstance(item, CheckItem) and self._unsent:
            vars(report)["dagqa_runs"], self._unsent = pickle.dumps(self._unsent), None
        return report
