"""What those jobs are asked, and what they send back. Importing this does not import Airflow."""

from dataclasses import dataclass, field

from msgspec import Struct

from dagqa.facts.runs import Item
from dagqa.worker.testing.request import RunReport, RunRequest

EVENT_MARK = b"\x1e"
"""Starts each event in the pipe. Any other line there is what a task or its programs printed."""


@dataclass(frozen=True)
class ShowRequest:
    run: RunRequest
    params: dict[str, str] = field(default_factory=dict)
    """As they were typed."""
    left_out: frozenset[str] = frozenset()
    """Tasks that are neither run nor shown."""
    pipe: str | None = None
    """The name of a pipe in the outbox, which gets the events as they happen."""


class Started(Struct, tag=True):
    instance: str
    try_number: int


class Logged(Struct, tag=True):
    text: str


class Rendered(Struct, tag=True):
    field: str
    text: str
    secrets: list[str]


class Ended(Struct, tag=True):
    state: str
    seconds: float
    traceback: str


Event = Started | Logged | Rendered | Ended


class Write(Struct, frozen=True):
    """A file, object, table or Variable that a run changed."""

    item: Item
    summary: str
    is_removal: bool = False


@dataclass
class ShownRun:
    report: RunReport
    writes: list[Write]
    root: str
    """Where the tasks saw the project."""
    periods: list[tuple[float, float]]
    """When the run went on, by the clock that it saw."""
