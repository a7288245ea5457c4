"""Renders one page that loads nothing from outside. It is whole without its script, which only filters and folds."""

import base64
import hashlib
import re
from collections import Counter, defaultdict
from dataclasses import dataclass
from functools import cached_property
from importlib.resources import files
from typing import Literal

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup, escape

from dagqa.facts.data import Column, Dataset, ExpectationResult
from dagqa.findings import CHECKS, Finding
from dagqa.phrases import count, printable
from dagqa.reports import wording
from dagqa.reports.html import charts
from dagqa.reports.html.graph import Graph, draw
from dagqa.results import DagResult, FileResult, Results, Status

Sign = Status | Literal["nothing"]
WORST_FIRST: tuple[Sign, ...] = ("failed", "warned", "not-verified", "passed", "nothing")
LEFT_OUT = {
    "scratch": "scratch: each run replaces it and then makes something else from it",
    "log": "a log",
    "tool": "a tool's own files",
    "temporary": "temporary",
    "volatile": "volatile, by the settings",
}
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
        left_out=LEFT_OUT,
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


Numbered = tuple[int, Finding]


@dataclass
class Row:
    """A DAG, or what a file has in place of one."""

    name: str
    file: FileResult
    dag: DagResult | None
    findings: list[Numbered]
    results: Results

    @cached_property
    def cells(self) -> dict[str, list[tuple[Sign, int | None]]]:
        """The signs of each check, each with the number of the finding behind it."""
        return {check: self._signs(check) for check in self.file.checks}

    @cached_property
    def statuses(self) -> list[Sign]:
        """Those of its checks, worst first. It counts as passed only when none of them says otherwise."""
        found = {sign for signs in self.cells.values() for sign, _ in signs}
        return [status for status in WORST_FIRST[:3] if status in found] or [min(found, key=WORST_FIRST.index)]

    @cached_property
    def unverified(self) -> dict[str, str]:
        if self.dag:
            return self.dag.unverified
        if self.name:
            return dict.fromkeys(self.file.checks, f"{self.name} does not load.")
        return {check: outcome.reason for check, outcome in self.file.checks.items() if outcome.reason}

    @property
    def reasons(self) -> dict[str, list[str]]:
        checks = defaultdict(list)
        for check, reason in self.unverified.items():
            if self.cells[check][0][0] != "failed":
                checks[reason].append(check)
        return checks

    @property
    def is_excused(self) -> bool:
        """It is not idempotent, and the baseline or an ignore lets that pass."""
        is_faulty = self.dag is not None and self.dag.rerun == "not-idempotent" and "rerun" in self.file.checks
        return is_faulty and not any(finding.check == "rerun" for _, finding in self.findings)

    @property
    def links(self) -> list[Numbered]:
        return self.findings[:_LINKS]

    def graph(self) -> Graph | None:
        return draw(self.dag, [f for _, f in self.findings if self.name in f.dag_ids]) if self.dag else None

    def _signs(self, check: str) -> list[tuple[Sign, int | None]]:
        first = next(((number, finding) for number, finding in self.findings if finding.check == check), None)
        if first and self.results.fails(first[1]):
            return [("failed", first[0])]
        signs: list[tuple[Sign, int | None]] = []
        if first or (check == "rerun" and self.is_excused):
            signs.append(("warned", first[0] if first else None))
        if check in self.unverified:
            signs.append(("not-verified", None))
        return signs or [("nothing" if self.dag and check in self.dag.nothing_to_check else "passed", None)]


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
        dags: dict[str, dict[str, DagResult | None]] = {file.path: {} for file in self._results.files}
        paths_of = defaultdict(list)
        for each in self._results.dags:
            dags[each.path][each.dag_id] = each
            paths_of[each.dag_id].append(each.path)
        own: dict[tuple[str, str], list[Numbered]] = defaultdict(list)
        for number, finding in self.findings:
            names = finding.dag_ids
            for path in finding.paths & dags.keys() or {path for name in names for path in paths_of.get(name, ())}:
                # A DAG that failed to load is known only from its finding. Else the whole file answers for it.
                concerned = [name for name in names if name in dags[path]] or [
                    name for name in names if name not in paths_of
                ]
                for name in concerned or [name for name, dag in dags[path].items() if dag] or [""]:
                    dags[path].setdefault(name, None)
                    own[path, name].append((number, finding))
        rows = [
            Row(name, file, dag, own[file.path, name], self._results)
            for file in self._results.files
            for name, dag in (dags[file.path] or {"": None}).items()
        ]
        return sorted(rows, key=lambda row: min(WORST_FIRST.index(row.statuses[0]), WORST_FIRST.index("passed")))

    @cached_property
    def statuses(self) -> list[tuple[Sign, int]]:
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
    def status_of(dataset: Dataset) -> Sign:
        if not dataset.passed:
            return "failed"
        if dataset.contract is None:
            return "nothing"
        return "passed" if all(verdict.success for verdict in dataset.verdicts) else "warned"

    @staticmethod
    def columns_of(dataset: Dataset) -> list[tuple[str, Column | None, list[ExpectationResult]]]:
        """What a contract judged comes first, and of that what failed."""
        verdicts: dict[str, list[ExpectationResult]] = defaultdict(list)
        for verdict in sorted(dataset.verdicts, key=lambda verdict: verdict.success):
            verdicts[verdict.column or ""].append(verdict)
        columns = {column.name: column for column in dataset.columns}
        return [(name, columns.get(name), verdicts.get(name, [])) for name in dict.fromkeys([*verdicts, *columns])]
