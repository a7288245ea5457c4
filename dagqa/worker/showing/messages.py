"""What those jobs are asked, and what they send back. Importing this does not import Airflow."""

from dataclasses import dataclass, field
from datetime import datetime

from msgspec import Struct

from dagqa.facts.parsing import DagFacts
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
    makes_up_input: bool = False
    """Whether empty tables and missing files get the rows that the checks make up."""
    spare_stubs: bool = False
    """Whether its stubs may name tasks that only another version of the DAG has."""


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
    why: str = ""
    """The traceback of a failure, or what the task needed that the sandbox lacks."""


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
    fed_by: list[str] = field(default_factory=list)
    """The DAGs that were run before it."""
    made_up: list[str] = field(default_factory=list)
    """The tables and files whose rows dagqa made up."""


@dataclass(frozen=True)
class OutlineRequest:
    path: str
    now: datetime
    dates: dict[str, datetime]
    """The logical date for which each DAG's templates are rendered. Any other DAG takes its own."""
    default_date: datetime | None = None


class Value(Struct, frozen=True):
    """An argument as text, with any template file in place of its name."""

    written: str
    rendered: str


class Code(Struct, frozen=True):
    """A function without its comments and layout, or the value of a constant."""

    path: str
    """Empty for a constant."""
    text: str


class Outline(Struct):
    """Of a task, or of a DAG without its tasks."""

    arguments: dict[str, Value]
    code: dict[str, Code]
    """By name, all of the project's code that its arguments lead to."""


class DagOutline(Struct):
    facts: DagFacts
    own: Outline
    tasks: dict[str, Outline]
    date: datetime | None
    """Of the run for which its templates were rendered."""
    next_runs: list[str]


class FileOutline(Struct):
    dags: list[DagOutline] = []
    failure: str | None = None
    secrets: set[str] = set()
    inputs: set[str] = set()
    """The files that parsing it read."""
