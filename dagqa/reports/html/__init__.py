"""Renders one page that loads nothing from outside. It is whole without its script, which only filters and folds."""

import base64
import hashlib
import re
from collections import Counter, defaultdict
from dataclasses import dataclass
from functools import cached_property
from importlib.resources import files

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup, escape

from dagqa.facts.data import Column, Dataset, ExpectationResult
from dagqa.findings import CHECKS, Finding
from dagqa.phrases import count, printable
from dagqa.reports import wording
from dagqa.reports.html import charts
from dagqa.reports.html.graph import Graph, draw
from dagqa.results import DagResult, FileResult, Outcome, Results, Status

WORST_FIRST: tuple[Status, ...] = ("failed", "warned", "not-verified", "passed")
_SLOWEST = 10
_FINDINGS_WITH_GRAPHS = 100
_LINKS = 20


def render(results: Results) -> str:
    environment = Environment(
        loader=PackageLoader(__name__, "page"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: printable(value) if type(value) is str else value,
    )
    environment.filters.update(
        prose=_prose, count=count, thousands="{:,}".format, share=charts.share, duration=charts.duration
    )
    style, script = (files(__name__).joinpath("page", name).read_text("utf-8") for name in ("page.css", "page.js"))
    return environment.get_template("page.html.j2").render(
        results=results,
        view=View(results),
        wording=wording,
        plot=charts.plot,
        severities=Counter(finding.severity for finding in results.findings),
        by_check=sorted(
            Counter(f.check for f in results.findings).items(), key=lambda pair: list(CHECKS).index(pair[0])
        ),
        style=Markup(style),
        script=Markup(script),
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )


def _prose(text: str) -> Markup:
    return Markup(re.sub(r"`([^`\n]+)`", r"<code>\1</code>", str(escape(printable(text)))))


@dataclass
class Row:
    """A DAG, or a file that yields none."""

    file: FileResult
    dag: DagResult | None
    outcomes: dict[str, Outcome]
    findings: list[tuple[int, Finding]]

    @property
    def statuses(self) -> list[Status]:
        """Those of its checks, worst first. It counts as passed only when all of them did."""
        found = {outcome.status for outcome in self.outcomes.values()}
        return [status for status in WORST_FIRST if status in found and (status != "passed" or len(found) == 1)]

    @property
    def reasons(self) -> dict[str, list[str]]:
        checks = defaultdict(list)
        for check, outcome in self.outcomes.items():
            if outcome.status == "not-verified":
                checks[outcome.reason or ""].append(check)
        return checks

    @property
    def links(self) -> list[tuple[int, Finding]]:
        return self.findings[:_LINKS]

    def first(self, check: str) -> int | None:
        return next((number for number, finding in self.findings if finding.check == check), None)

    def graph(self) -> Graph | None:
        return draw(self.dag, [f for _, f in self.findings if f.dag_id == self.dag.dag_id]) if self.dag else None


class View:
    """The results, arranged as the page shows them."""

    def __init__(self, results: Results) -> None:
        self._results = results
        self.findings = list(enumerate(sorted(results.findings, key=lambda f: f.severity != "error"), 1))
        self.checks = [check for check in CHECKS if any(check in file.checks for file in results.files)]
        self.datasets = sorted(results.data, key=lambda dataset: WORST_FIRST.index(self.status_of(dataset)))
        self._dags = {(dag.path, dag.dag_id): dag for dag in results.dags}

    @cached_property
    def rows(self) -> list[Row]:
        dags: dict[str, list[DagResult | None]] = defaultdict(list)
        for each in self._results.dags:
            dags[each.path].append(each)
        of_dag, of_file = defaultdict(list), defaultdict(list)
        for number, finding in self.findings:
            of_dag[finding.dag_id].append((number, finding))
            for path in finding.paths:
                if (path, finding.dag_id) not in self._dags:
                    of_file[path].append((number, finding))
        rows = []
        for file in self._results.files:
            for dag in dags[file.path] or [None]:
                own = [*(of_dag[dag.dag_id] if dag else ()), *of_file[file.path]]
                rows.append(Row(file, dag, self._outcomes(file, dag, [finding for _, finding in own]), own))
        return sorted(rows, key=lambda row: min(map(WORST_FIRST.index, row.statuses), default=0))

    @cached_property
    def statuses(self) -> list[tuple[Status, int]]:
        counts = Counter(status for row in self.rows for status in row.statuses)
        return [(status, counts[status]) for status in WORST_FIRST if counts[status]]

    @property
    def unverified(self) -> int:
        return sum(bool(row.reasons) for row in self.rows)

    @property
    def slowest(self) -> list[FileResult]:
        timed = [file for file in self._results.files if file.parse_seconds]
        return sorted(timed, key=lambda file: -(file.parse_seconds or 0))[:_SLOWEST]

    def graph_of(self, number: int, finding: Finding) -> Graph | None:
        """Where a finding is about tasks, their place in the DAG."""
        dags = (self._dags.get((path, finding.dag_id or "")) for path in sorted(finding.paths))
        dag = next(filter(None, dags), None) if number <= _FINDINGS_WITH_GRAPHS else None
        graph = draw(dag, [finding]) if dag and (finding.tasks or finding.task_id) else None
        return graph if graph and graph.links and any(node.mark for node in graph.nodes) else None

    @staticmethod
    def status_of(dataset: Dataset) -> Status:
        if not dataset.passed:
            return "failed"
        if dataset.contract is None:
            return "not-verified"
        return "passed" if all(verdict.success for verdict in dataset.verdicts) else "warned"

    @staticmethod
    def columns_of(dataset: Dataset) -> list[tuple[str, Column | None, list[ExpectationResult]]]:
        """What a contract judged comes first, and of that what failed."""
        verdicts: dict[str, list[ExpectationResult]] = defaultdict(list)
        for verdict in sorted(dataset.verdicts, key=lambda verdict: verdict.success):
            verdicts[verdict.column or ""].append(verdict)
        columns = {column.name: column for column in dataset.columns}
        return [(name, columns.get(name), verdicts.get(name, [])) for name in dict.fromkeys([*verdicts, *columns])]

    def _outcomes(self, file: FileResult, dag: DagResult | None, findings: list[Finding]) -> dict[str, Outcome]:
        """Checks are judged by file, but each DAG of a file has a rerun of its own."""
        outcomes = dict(file.checks)
        if dag and "rerun" in outcomes and outcomes["rerun"].status != "passed":
            own = {"idempotent": Outcome("passed"), "not-verified": Outcome("not-verified", dag.reason)}
            outcomes["rerun"] = own.get(dag.rerun, outcomes["rerun"])
        return {
            check: self._results.outcome_with(outcome, [finding for finding in findings if finding.check == check])
            for check, outcome in outcomes.items()
        }
