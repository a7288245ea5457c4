"""What `dagqa diff` found, as plain data that every format shows."""

from typing import Literal

from msgspec import Struct

from dagqa.phrases import count

Status = Literal["added", "removed", "renamed", "changed"]


class Change(Struct, frozen=True):
    sign: Literal["+", "-", "~"]
    title: str
    lines: tuple[str, ...] = ()
    """A diff: each starts with `+`, `-` or a space."""


class DagChange(Struct):
    dag_id: str
    path: str
    status: Status
    risks: list[str] = []
    changes: list[Change] = []
    data_title: str = ""
    """Set if it was run."""
    data: list[Change] = []
    tasks: dict[str, str] = {}
    """The tasks of both versions, each with its status, or an empty text if it is the same."""
    edges: dict[tuple[str, str], str] = {}


class Review(Struct):
    against: str
    dags: list[DagChange] = []
    unchanged: int = 0
    gaps: list[str] = []
    """What could not be compared, and why."""
    notes: list[str] = []
    broken: bool = False
    """A file no longer loads, or a task newly fails."""

    @property
    def headline(self) -> str:
        statuses = [dag.status for dag in self.dags]
        parts = [f"{statuses.count(status):,} {status}" for status in dict.fromkeys(sorted(statuses))]
        dags = f"DAGs: {', '.join([*parts, f'{self.unchanged:,} unchanged'])}."
        risks = sum(len(dag.risks) for dag in self.dags)
        extras = [f"{count(risks, 'risk')}." if risks else "", "Not all could be compared." if self.gaps else ""]
        return " ".join(filter(None, [f"Against {self.against}.", dags, *extras]))
