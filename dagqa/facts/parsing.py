"""What happens when a DAG file is parsed. Reading the source and watching a real parse both fill these in."""

from typing import Any, Literal

from msgspec import Struct

from dagqa.findings import Place, Trace

EffectKind = Literal[
    "network",
    "database",
    "subprocess",
    "sleep",
    "file-write",
    "connection",
    "variable-read",
    "variable-write",
    "heavy-import",
    "computation",
]


class Effect(Struct, frozen=True):
    """Work done while the file is parsed."""

    kind: EffectKind
    subject: str
    """The key, Connection id, host, path, command or module; the called function when that is not known."""
    trace: Trace
    seconds: float | None = None


class Failure(Struct, frozen=True):
    """Why the file, or one DAG in it, does not load."""

    kind: Literal["syntax", "import", "exception", "exit", "crash", "timeout", "invalid", "serialization"]
    error: str
    """The exception's class."""
    message: str
    trace: Trace
    subject: str | None = None
    """The module that is missing."""
    dag_id: str | None = None


class Argument(Struct, frozen=True):
    """What the author passed for a parameter."""

    value: Any = None
    """JSON values, `datetime` and `timedelta`, in lists and dicts. A part that is anything else is None."""
    known: bool = True
    """False when the value is of another type, or the source alone does not tell it."""
    place: Place | None = None
    varies: Literal["clock", "random"] | None = None
    """Set when another parse gives another value."""
    origin: Place | None = None
    """The call that makes it vary."""


class Edge(Struct, frozen=True):
    upstream: str
    downstream: str
    trace: Trace
    certain: bool = True
    """False when it stands in a branch that the source alone cannot decide."""


class TaskFacts(Struct):
    task_id: str
    """With the prefixes of its groups."""
    operator: str
    """The class, by its bare name."""
    trace: Trace
    bases: tuple[str, ...] = ()
    """Bare names of the classes that it inherits from, as far as they are known."""
    groups: tuple[str, ...] = ()
    """Ids of the groups around it, outermost first."""
    arguments: dict[str, Argument] = {}
    """Its own, without the DAG's `default_args`."""
    outlets: tuple[str, ...] = ()
    """Assets that it updates, by URI or else by name."""
    template_fields: tuple[str, ...] | None = None
    """None when not known."""
    mapped: bool = False


class DagFacts(Struct):
    dag_id: str
    path: str
    """The DAG file, even when a helper builds the DAG."""
    trace: Trace
    id_known: bool = True
    complete: bool = True
    """False when the source alone may have missed tasks, edges or arguments."""
    arguments: dict[str, Argument] = {}
    """`schedule_interval` and `timetable` are listed as `schedule`. A date's zone is in `timezone`."""
    default_args: dict[str, Argument] = {}
    timezone: str | None = None
    assets: tuple[tuple[str, ...], ...] = ()
    """Assets that schedule it: it starts when all of any one inner tuple are updated."""
    tasks: list[TaskFacts] = []
    """A task id that is made twice is listed twice."""
    edges: list[Edge] = []
    """Between tasks; an edge to or from a group is given as the edges of its roots or leaves."""


class FileFacts(Struct):
    path: str
    observed: bool = False
    """True when Airflow really parsed it."""
    dags: list[DagFacts] = []
    effects: list[Effect] = []
    failures: list[Failure] = []
    seconds: float | None = None
