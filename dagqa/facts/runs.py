"""What really running a DAG showed."""

import re
from typing import Literal

from msgspec import Struct, field

from dagqa.findings import Place, Trace
from dagqa.nondeterminism import Nondeterminism
from dagqa.project import Read

Verdict = Literal["idempotent", "not-idempotent", "not-verified"]
Scenario = Literal["first", "rerun", "later", "retry", "backfill"]
DifferenceKind = Literal["added", "removed", "grew", "shrank", "changed", "reordered", "wall-clock"]

ItemKind = Literal["file", "object", "database", "variable", "asset-state", "task-state"]
AccessKind = Literal["read", "replace", "append", "update", "remove"]
ExclusionReason = Literal["volatile", "temporary", "log", "tool", "scratch"]
MemoryKind = Literal["global", "attribute", "variable", "environment", "module", "cache"]
FaultKind = Literal[
    "name", "import", "unfinished", "type", "key", "value", "context", "sql", "bash",
    "xcom", "xcom-value", "map-length", "map-input", "branch", "variable", "database", "timeout",
]  # fmt: skip

NO_SANDBOX = "No sandbox works here."
"""The reason of each proof on a machine where tasks cannot run."""
RANDOM_NAME = re.compile(r"[0-9a-f]{8}(-?[0-9a-f]{4}){4}[0-9a-f]{8}")
_VARYING = re.compile(rf"{RANDOM_NAME.pattern}|[0-9a-f]{{6,}}|\d\d+")

GREW = " (grew)"
_NOUNS: dict[ItemKind, str] = {
    "variable": "Variable ",
    "asset-state": "the state of Asset ",
    "task-state": "task state ",
}


def general_name(name: str) -> str:
    """Return a name with a `*` for each part that may differ from run to run: dates, numbers and random ids."""
    return _VARYING.sub("*", name)


def table_name(written: str) -> str:
    """Return a table's name in lower case, without quotes or the default schema."""
    return written.replace('"', "").lower().removeprefix("public.").removeprefix("main.")


class Item(Struct, frozen=True, order=True):
    """One piece of state: a file, an object, a database or one of its tables, a Variable."""

    name: str
    kind: ItemKind = "file"
    table: str = ""

    def __str__(self) -> str:
        return f"{f'table {self.table} of ' if self.table else ''}{_NOUNS.get(self.kind, '')}{self.name}"

    @property
    def whole(self) -> "Item":
        """The database of a table, and anything else itself."""
        return Item(self.name, self.kind)

    def is_in(self, other: "Item") -> bool:
        """Tell whether it is the other item, or a table of it."""
        return self.whole == other.whole and (not other.table or table_name(self.table) == table_name(other.table))


class Access(Struct, frozen=True):
    """One use of an item by a task. For a table, `replace` empties it and `remove` deletes some rows."""

    kind: AccessKind
    item: Item
    trace: Trace = ()
    rows: int | None = None
    """How many rows or lines the try added or changed there, counted up to 1,000. None if they were not counted."""


class Exclusion(Struct, frozen=True, order=True):
    """An item that was left out of the comparison."""

    item: Item
    reason: ExclusionReason


class Obstacle(Struct, frozen=True):
    """Something that a task needed and could not have."""

    what: str
    """The rest of a sentence about the task: "tried to reach api.example.com"."""
    remedy: str = ""
    trace: Trace = ()
    is_network: bool = False
    setting: str = ""
    """The line for [tool.dagqa] that would remove it. Otherwise that is a stub."""


class TaskError(Struct, frozen=True):
    """The exception that ended a try."""

    name: str
    """Of its class."""
    message: str
    trace: Trace = ()
    fault: FaultKind | None = None
    """Set when it is the DAG's own fault, so that production would see it too."""
    guess: str | None = None
    """The name or key that was probably meant."""
    handled: bool = False
    """A trigger rule downstream expects this task to fail now and then."""
    lacked: str | None = None
    """What keeps it from being the DAG's fault. It ends the sentence "It ran with ..."."""

    def __str__(self) -> str:
        return f"{self.name}: {self.message}".removesuffix(": ")


class CallbackFailure(Struct, frozen=True):
    """A callback that raised."""

    callback: str
    task_id: str | None
    """None for one of the DAG."""
    error: TaskError


class Memory(Struct, frozen=True):
    """Something that lasts only as long as a task's process."""

    kind: MemoryKind
    name: str


class Handoff(Struct, frozen=True):
    """Memory that one task changes, and without which a later one does something else."""

    memory: Memory
    writer: str
    reader: str
    trace: Trace
    """The writer's line, if that is known."""


class TaskEvidence(Struct):
    """What one task instance did in one run, over all its tries."""

    task_id: str
    map_index: int = -1
    state: str | None = None
    accesses: list[Access] = []
    """In order. Empty unless the run was traced."""
    locks: list[Access] = []
    """The DuckDB files that it opened, to `read` or to `update`. One process that may write keeps all others out."""
    error: TaskError | None = None
    obstacle: Obstacle | None = None

    def __str__(self) -> str:
        return self.task_id if self.map_index < 0 else f"{self.task_id}[{self.map_index}]"

    @property
    def writes(self) -> list[Access]:
        return [access for access in self.accesses if access.kind != "read"]


class RunEvidence(Struct):
    """What one run showed."""

    label: str
    """Its logical date."""
    tasks: list[TaskEvidence] = []
    """In the order in which they ran, then those that did not."""
    obstacle: Obstacle | None = None
    """One that the DAG met outside its tasks."""
    callback_failures: list[CallbackFailure] = []
    options: tuple[str, ...] = ()
    """Those with which `dagqa run` makes the same run."""

    @property
    def succeeded(self) -> set[str]:
        """The ids of the tasks of which an instance did."""
        return {task.task_id for task in self.tasks if task.state == "success"}


class Output(Struct, frozen=True):
    """Data that the first run produced."""

    path: str
    """From the project root, or absolute outside it. `xcom://DAG/TASK` for a returned value."""
    copy: str
    """Where it can be read until the engine closes."""
    task_id: str
    trace: Trace
    """The line that wrote it."""
    table: tuple[str, str] | None = None
    """Its database and name, for a table. The copy is then JSON Lines."""


class Difference(Struct, frozen=True):
    """How one part of one file, table or Variable differs from what it should have stayed."""

    item: Item
    part: str
    """Of a file: a member of an archive, or a list in a JSON object."""
    kind: DifferenceKind
    unit: str = ""
    counts: tuple[int, int] = (0, 0)
    fields: tuple[str, ...] = ()
    """When the difference is confined to some."""
    diff: tuple[str, ...] = ()

    @property
    def subject(self) -> str:
        return f"{self.part} of {self.item}" if self.part else str(self.item)


class Divergence(Struct, kw_only=True):
    """A scenario that ended in another state, or in which a task newly failed."""

    scenario: Scenario
    run: str
    """The logical date."""
    neighbour: str | None = None
    """The date that ran in between."""
    later_by: str = "a day"
    differences: list[Difference] = []
    error: TaskError | None = None
    task_id: str | None = None
    map_index: int = -1
    trace: Trace = ()
    """Empty when no line of the project's Python did it: a shell command, a provider's operator."""
    write: AccessKind | None = None
    """What the task at fault did to the first item that differs."""
    store: Item | None = None
    """For a failure, the first thing that the task wrote when it passed."""
    walked_a_set: bool = False
    kept_task_state: bool = False
    killed: str | None = None
    """Where the task was killed, as the end of a sentence."""
    source: Place | None = None
    """The line that read the clock or drew a random value."""
    source_kind: Nondeterminism | None = None
    story: list[str] = []
    """The steps that exploration found. Empty for the standard scenarios."""

    @property
    def is_wall_clock(self) -> bool:
        return bool(self.differences) and self.differences[0].kind == "wall-clock"

    @property
    def state(self) -> tuple[str, ...]:
        """What it is about, in words that stay the same from one day to the next. A baseline accepts no more."""
        names = (each.subject + (GREW if each.counts[1] > each.counts[0] else "") for each in self.differences)
        return (self.error.name,) if self.error else tuple(dict.fromkeys(map(general_name, names)))


class IdleWrite(Struct, frozen=True):
    """A write that no run exercised, so that the runs say nothing of it."""

    kind: Literal["never-ran", "moved-nothing", "task-not-taken", "not-traced"]
    task_id: str
    trace: Trace
    target: str = ""
    cause: str = ""
    """Why it never ran, as the end of a sentence, or else what its task read."""
    item: Item | None = None
    """Known only if it ran."""


class SharedScratch(Struct, frozen=True):
    """Scratch that every run keeps under the same name, with its own content."""

    item: Item
    writer: str
    reader: str
    trace: Trace


class Message(Struct, frozen=True):
    """What a task sent to Slack or by mail."""

    service: Literal["slack", "smtp"]
    to: tuple[str, ...]
    """The recipients, or the channel. A webhook may name none."""
    subject: str
    text: str
    attachments: dict[str, bytes]


class Post(Struct, frozen=True):
    """A POST that a rerun sent again, with nothing by which the server could tell."""

    url: str
    """For a `Message`, its service and a colon."""
    task_id: str
    trace: Trace


class Evidence(Struct, kw_only=True):
    """All that running a DAG showed. `dagqa.rerun.verdict.decide` makes a verdict of it."""

    first: RunEvidence | None = None
    others: list[RunEvidence] = []
    """The first runs of other dates and Params."""
    handoffs: list[Handoff] = []
    working: set[str] = set()
    """The tasks that do more than mark, wait or choose."""
    stubbed: set[str] = set()
    unrun: dict[str, Obstacle] = {}
    """Those among the stubbed that the user did not name, and why each could not run."""
    upstream_gaps: list[str] = []
    """Why the DAGs that feed it may have left less than they do in production."""
    repeated: set[str] = set()
    """The tasks that ran in a repeated run."""
    divergences: list[Divergence] = []
    """In the order in which they were found. Each later one is about other state."""
    exclusions: list[Exclusion] = []
    made_up: list[str] = []
    """The tables and files whose rows dagqa made up."""
    idle_writes: list[IdleWrite] = []
    shared_scratch: list[SharedScratch] = []
    interruption: str | None = None
    """Why the scenarios were not all tried."""
    missed_clock: bool = False
    """It used a shell or a database that does not see the moved clock on this machine."""


class Proof(Struct):
    """A DAG's verdict, and what the rules need to know of its runs."""

    dag_id: str
    path: str
    verdict: Verdict
    reason: str | None = None
    """Why it is not verified, and what would make it verifiable."""
    completed: bool = False
    """The first run ended with nothing failed or blocked, so its outputs are all there."""
    outputs: list[Output] = []
    stubbed: list[str] = []
    xcom_bytes: dict[str, int] = {}
    """The largest XCom of each task."""
    divergences: list[Divergence] = []
    skipped: list[str] = []
    """Tasks that no repeated run took, so that the verdict says nothing of them."""
    explored: int = 0
    crash: str | None = None
    """The traceback of an error in dagqa's own code."""
    repeated_posts: list[Post] = []
    evidence: Evidence = field(default_factory=Evidence)
    reads: list[Read] | None = None
    """Every path that its runs named, if the sandbox could tell. It is cached until one of them changes."""

    def settles(self, task_id: str) -> bool:
        """Whether the verdict says more about a task than reading its source can."""
        evidence = self.evidence
        is_idle = any(write.task_id == task_id for write in evidence.idle_writes)
        is_proved = task_id in evidence.repeated - evidence.stubbed and not (
            evidence.interruption or evidence.missed_clock
        )
        return not is_idle and (is_proved or self.verdict == "not-idempotent")
