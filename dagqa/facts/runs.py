"""What really running a DAG showed."""

from typing import Literal

from msgspec import Struct

from dagqa.findings import Place, Trace

Verdict = Literal["idempotent", "not-idempotent", "not-verified"]
Scenario = Literal["first", "rerun", "later", "retry", "backfill"]
DifferenceKind = Literal["added", "removed", "grew", "shrank", "changed", "reordered", "wall-clock"]
SourceKind = Literal["clock", "random"]

VARIABLE = "Variable "
"""How the name of a difference in a Variable starts."""
TABLE = "table "
"""How the part of a difference in a table starts."""


class Output(Struct, frozen=True):
    """JSON that the first run produced."""

    path: str
    """From the project root, or absolute outside it. `xcom://DAG/TASK` for a returned value."""
    copy: str
    """Where it can be read until the engine closes."""
    task_id: str
    trace: Trace
    """The line that wrote it."""


class Difference(Struct, frozen=True):
    """How one part of one file, table or Variable differs from what it should have stayed."""

    name: str
    part: str
    kind: DifferenceKind
    unit: str = ""
    counts: tuple[int, int] = (0, 0)
    fields: tuple[str, ...] = ()
    """When the difference is confined to some."""
    diff: tuple[str, ...] = ()

    @property
    def in_variable(self) -> bool:
        return self.name.startswith(VARIABLE)

    @property
    def in_table(self) -> bool:
        return self.part.startswith(TABLE)


class Divergence(Struct, kw_only=True):
    """A scenario that ended in another state, or in which a task newly failed."""

    scenario: Scenario
    run: str
    """The logical date."""
    neighbour: str | None = None
    """The date that ran in between."""
    later_by: str = "a day"
    differences: list[Difference] = []
    error: str | None = None
    task_id: str | None = None
    map_index: int = -1
    trace: Trace = ()
    """Empty when no line of the project's Python did it: a shell command, a provider's operator."""
    killed: str | None = None
    """Where the task was killed, as the end of a sentence."""
    source: Place | None = None
    """The line that read the clock or drew a random value."""
    source_kind: SourceKind | None = None
    story: list[str] = []
    """The steps that exploration found. Empty for the standard scenarios."""

    @property
    def is_wall_clock(self) -> bool:
        return bool(self.differences) and self.differences[0].kind == "wall-clock"


class Post(Struct, frozen=True):
    """A POST that a rerun sent again, with nothing by which the server could tell."""

    url: str
    task_id: str
    trace: Trace


class Proof(Struct):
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
    wrote_nothing: bool = False
    """The first run left no state, as when its input is empty, so there was nothing to compare."""
    explored: int = 0
    crash: str | None = None
    """The traceback of an error in dagqa's own code."""
    repeated_posts: list[Post] = []

    def settles(self, task_id: str) -> bool:
        """Whether the verdict says more about a task than reading its source can."""
        if self.verdict == "idempotent":
            return not self.wrote_nothing and task_id not in self.skipped and task_id not in self.stubbed
        return self.verdict == "not-idempotent"
