"""What happens when a DAG file is parsed. Reading the source and watching a real parse both fill these in."""

from datetime import datetime, timedelta
from typing import Any, Literal

from msgspec import Struct

from dagqa.findings import Place, Trace
from dagqa.project import Read

SCHEDULE_SPELLINGS = ("schedule", "schedule_interval", "timetable")
"""Each is listed as `schedule` among a DAG's arguments."""
WIRING = ("dag", "task_group")
"""These say where a task belongs, and are not listed among its arguments."""
APPLIED = {
    "trigger_rule": "all_success", "is_teardown": False, "on_failure_fail_dagrun": False, "pool": "default_pool",
    "pool_slots": 1, "executor": None, "max_active_tis_per_dag": None, "soft_fail": False, "never_fail": False,
    "execution_delta": None, "execution_date_fn": None,
}  # fmt: skip
"""The settings that a task's `applied` lists, with Airflow's defaults."""
RUNS_IN_A_ROW = 31
OVER_THE_YEAR = [step * timedelta(days=8, hours=17, minutes=7) for step in range(1, 43)]
"""A sensor is tried on its next runs in a row, and on one this far ahead, so in every hour, weekday and season."""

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

_PLAIN_EFFECTS = ("variable-read", "variable-write", "connection", "sleep", "heavy-import")
_PLAIN_FAILURES = ("syntax", "import")


class Effect(Struct, frozen=True):
    """Work done while the file is parsed."""

    kind: EffectKind
    subject: str
    """The key, Connection id, host, path, command or module; the called function when that is not known."""
    trace: Trace
    seconds: float | None = None
    minor: bool = False
    """It costs little and changes nothing the second time, as when a folder is made."""


class Cause(Struct, frozen=True):
    """Why a file may fail under dagqa although it loads in production."""

    kind: Literal["effect", "variable", "connection", "environment"]
    """Work that was refused or cut short, a placeholder, or an environment variable that is not set."""
    names: tuple[str, ...] = ()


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
    cause: Cause | None = None
    swallowed: bool = False
    """A library that makes DAGs logged it and went on, so the file loads without that DAG."""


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


class TemplateError(Struct, frozen=True):
    kind: Literal["syntax", "undefined", "missing-file", "missing-field", "exception"]
    message: str
    line: int | None = None
    """Within the template."""
    choices: tuple[str, ...] = ()
    """The names, or the files, that do exist."""


class Template(Struct, frozen=True):
    """A text with braces in a template field, or a template file."""

    field: str
    text: str
    """A file's content, or its name when it is missing."""
    file: str | None = None
    """From the project root."""
    error: TemplateError | None = None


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
    """Its own, without the DAG's `default_args`. The name `**` is there when the source may pass further ones."""
    outlets: tuple[str, ...] = ()
    """Assets that it updates, by URI or else by name."""
    template_fields: tuple[str, ...] | None = None
    """None when not known."""
    mapped: bool = False
    observed: bool = False
    """True when the real operator was seen, so that the fields below are filled in."""
    templates: list[Template] | None = None
    """None when they were not really rendered."""
    renders_itself: bool = False
    """Its class, or its callable, renders further text while it runs."""
    braces_in_code: tuple[tuple[str, Place], ...] = ()
    """Texts with double braces in the body of its callable, each with the callable's first line."""
    unrendered_copies: tuple[tuple[str, str], ...] = ()
    """Attributes that are no template fields, but that its class uses and fills from one, each with its text."""
    may_skip: bool = False
    """Its own code can skip it."""
    owner: str | None = None
    retries: int = 0
    """Like `owner`, with every default applied."""
    applied: dict[str, Any] = {}
    """The settings in `APPLIED`, after `default_args` and cluster policies. One that is not known is absent."""
    awaited: tuple[tuple[datetime, tuple[datetime, ...]], ...] = ()
    """Logical dates, each with what its `execution_date_fn` gives. They are of real runs only if it is `observed`."""


class Timetable(Struct, frozen=True):
    """A timetable that is passed as an object."""

    timezone: str | None = None
    lag: timedelta = timedelta(0)
    """How much earlier than the cron expression's time a run's logical date is."""
    logical_dates: tuple[datetime, ...] = ()
    """Those of the next runs, unless `schedule` holds its cron expression or period."""


class DagFacts(Struct):
    dag_id: str
    path: str
    """The DAG file, even when a helper builds the DAG."""
    trace: Trace
    id_known: bool = True
    complete: bool = True
    """False when the source alone may have missed tasks, edges or arguments."""
    arguments: dict[str, Argument] = {}
    """A date's zone is in `timezone`."""
    default_args: dict[str, Argument] = {}
    timezone: str | None = None
    assets: tuple[tuple[str, ...], ...] = ()
    """Assets that schedule it: it starts when all of any one inner tuple are updated."""
    tasks: list[TaskFacts] = []
    """A task id that is made twice is listed twice."""
    edges: list[Edge] = []
    """Between tasks; an edge to or from a group is given as the edges of its roots or leaves."""
    data_intervals: bool | None = None
    """Whether a scheduled run covers a span of time, not an instant. None when Airflow's settings decide."""
    timetable: Timetable | None = None
    invalid_params: dict[str, str] = {}
    """Why each default is refused by its own Param."""


class Reshaping(Struct, frozen=True):
    """Two parses gave other DAGs, tasks or edges."""

    varies: Literal["clock", "random", "set-order"]
    trace: Trace


class Inputs(Struct):
    """All that a parse depended on, apart from installed packages and the deployment."""

    files: list[str] = []
    """Read, or probed with `stat`, whether or not they exist. From the root, or absolute outside it."""
    folders: list[str] = []
    """Listed."""
    searched: list[str] = []
    """Folders that it put on `sys.path`, or in which a module was not found."""
    env: list[str] = []
    """Names looked up, set or not. `*` stands for the whole environment."""
    clock: bool = False
    untracked: bool = False
    """It did something whose outcome may differ next time, such as starting a process."""
    system: list[Read] | None = None
    """Every path that its system calls named, where the fields above may not be all and the sandbox can tell."""


class FileFacts(Struct):
    path: str
    observed: bool = False
    """True when Airflow really parsed it."""
    dags: list[DagFacts] = []
    effects: list[Effect] = []
    failures: list[Failure] = []
    seconds: float | None = None
    unregistered: list[DagFacts] = []
    """DAGs that were built, but that Airflow does not pick up."""
    left_out: list[DagFacts] = []
    """DAGs that a cluster policy skips on purpose."""
    reshaping: Reshaping | None = None
    chance: Trace = ()
    """The last call that draws a random value, as the source shows it."""
    homeless: list[tuple[str, Trace]] = []
    """Tasks that were made, but belong to no DAG."""
    inputs: Inputs | None = None
    """None when the parse did not come to an end."""
    missing_variables: tuple[str, ...] = ()
    """Keys read at parse time with neither a value nor a default."""

    @property
    def has_all_inputs(self) -> bool:
        """Whether watching Python was enough to see all that the parse depended on."""
        if self.inputs is None or self.inputs.untracked or any(f.kind not in _PLAIN_FAILURES for f in self.failures):
            return False
        return all(effect.kind in _PLAIN_EFFECTS for effect in self.effects)
