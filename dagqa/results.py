"""The result of a whole run: the one thing that every report format shows."""

from typing import Literal

from msgspec import Struct

from dagqa.facts.data import Dataset
from dagqa.facts.runs import Verdict
from dagqa.findings import Finding

Status = Literal["passed", "warned", "failed", "not-verified"]


class Outcome(Struct, frozen=True):
    status: Status
    reason: str | None = None


class FileResult(Struct):
    path: str
    checks: dict[str, Outcome]
    """Only the checks that were selected."""
    parse_seconds: float | None = None


class DagResult(Struct):
    dag_id: str
    path: str
    rerun: Verdict
    reason: str | None = None
    stubbed: list[str] = []
    tasks: list[str] = []
    edges: list[tuple[str, str]] = []


class Results(Struct, kw_only=True):
    version: int = 1
    passed: bool
    findings: list[Finding] = []
    files: list[FileResult] = []
    dags: list[DagResult] = []
    data: list[Dataset] = []
    notes: list[str] = []
    """Single lines about the run as a whole, such as that no sandbox works here."""
