"""The result of a whole run: the one thing that every report format shows."""

import posixpath
from collections.abc import Sequence
from typing import Literal

from msgspec import Struct, field

from dagqa.facts.data import Dataset
from dagqa.facts.runs import ExclusionReason, Verdict
from dagqa.findings import Finding, Severity

Status = Literal["passed", "warned", "failed", "not-verified"]
Mode = Literal["check", "lint", "data"]


class Outcome(Struct, frozen=True):
    status: Status
    reason: str | None = None


class FileResult(Struct):
    path: str
    checks: dict[str, Outcome]
    """Only the checks that were selected."""
    parse_seconds: float | None = None


class Grounds(Struct):
    """What a verdict rests on."""

    compared: list[str] = []
    """The files, tables and Variables that the first run wrote, and that the scenarios compared."""
    left_out: dict[str, ExclusionReason] = {}
    not_exercised: list[str] = []
    """The writes that never ran or moved no data, each as its task and line."""
    made_up: list[str] = []
    """The tables and files whose rows dagqa made up."""


class DagResult(Struct):
    dag_id: str
    path: str
    rerun: Verdict
    reason: str | None = None
    stubbed: list[str] = []
    tasks: list[str] = []
    edges: list[tuple[str, str]] = []
    skipped: list[str] = []
    """Tasks that the run did not take."""
    evidence: Grounds = field(default_factory=Grounds)
    unverified: dict[str, str] = {}
    """The checks that could not see all of this DAG, each with its reason."""
    nothing_to_check: dict[str, str] = {}
    """The checks that had nothing to judge, each with its reason."""


class KnownFinding(Struct, omit_defaults=True, forbid_unknown_fields=True):
    """An entry of the baseline. It is known by its code and not by its line, and has its message for the reader."""

    path: str
    rule: str
    code: str
    message: str
    seen_by: list[Mode]
    dag_id: str | None = None
    task_id: str | None = None
    files: list[str] = []
    """The DAG files that lead to it."""
    state: list[str] = []
    """For a finding of a run, the files and tables that it covers. Version 1 did not record them."""


class Results(Struct, kw_only=True):
    version: int = 1
    passed: bool
    mode: Mode = "check"
    root: str = "."
    """The project's root, from the top of its repository."""
    fail_on: Severity = "error"
    crashed: bool = False
    """A rule crashed, so the findings are not all there."""
    known: int = 0
    """Findings that the baseline let pass."""
    mended: list[KnownFinding] = []
    """Entries of the baseline that this run would have seen, and did not."""
    ignored: int = 0
    """Findings that a comment or a per-file ignore let pass."""
    findings: list[Finding] = []
    files: list[FileResult] = []
    dags: list[DagResult] = []
    data: list[Dataset] = []
    notes: list[str] = []
    """Single lines about the run as a whole, such as that no sandbox works here."""
    manuals: dict[str, str] = {}
    """The manual of each rule that has a finding."""

    def fails(self, finding: Finding) -> bool:
        return finding.severity in ("error", self.fail_on)

    def outcome_with(self, outcome: Outcome, findings: Sequence[Finding]) -> Outcome:
        """What a check comes to, given these findings of it. A warning does not hide that it was not verified."""
        if any(map(self.fails, findings)):
            return Outcome("failed")
        return Outcome("warned") if findings and outcome.status == "passed" else outcome

    def in_repository(self, path: str) -> str:
        return posixpath.normpath(posixpath.join(self.root, path))

    def by_item(self) -> dict[tuple[str, str] | None, list[Finding]]:
        """The findings of each file and check. Those that belong to none are under None."""
        items = {(file.path, check) for file in self.files for check in file.checks}
        grouped: dict[tuple[str, str] | None, list[Finding]] = {}
        for finding in self.findings:
            own = items & {(path, finding.check) for path in finding.paths}
            for item in own or (None,):
                grouped.setdefault(item, []).append(finding)
        return grouped

    @property
    def exit_status(self) -> int:
        return 3 if self.crashed else int(not self.passed)
