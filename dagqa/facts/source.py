"""Defines the facts that only the source shows, such as what the code of tasks would do."""

import re
from typing import Literal

from msgspec import Struct

from dagqa.findings import Place, Trace

UNKNOWN_PART = "__unknown__"
"""Stands in a text for a part that the source does not tell. It is a valid SQL name."""
VARYING_PART = "__varying__"
"""The same, for a part that comes from the clock or from chance."""
ELLIPSIS = "…"
"""Stands for either in an id, and in what a finding shows."""

ActionKind = Literal["append", "replace", "upload", "remove", "create", "read", "sql", "shell", "varying"]
StepKind = Literal["append", "replace", "remove", "create", "read", "varying"]
CrashKind = Literal["name", "key", "parameter", "database", "xcom", "variable-value", "variable-fallback"]
UsedAs = Literal["dict", "list", "number"]


def has_unknown_parts(text: str) -> bool:
    return UNKNOWN_PART in text or VARYING_PART in text


def with_ellipses(text: str) -> str:
    return text.replace(UNKNOWN_PART, ELLIPSIS).replace(VARYING_PART, ELLIPSIS)


def may_be(partly_known: str, name: str) -> bool:
    """Tell whether an id with unknown parts could be `name`."""
    return bool(re.fullmatch(".*".join(map(re.escape, partly_known.split(ELLIPSIS))), name))


class VariableUse(Struct, frozen=True):
    """A call of `Variable.get` or `Variable.set` while a task runs."""

    writes: bool
    key: str
    """It may have unknown parts."""
    trace: Trace
    module: str
    """Where `Variable` was imported from."""
    keywords: tuple[str, ...] = ()
    optional: bool = False
    """It has a default, or stands in a `try` or in a branch that may not be taken."""
    repeated: bool = False
    """A loop makes the call on every pass."""


class LoggedVariable(Struct, frozen=True):
    names: tuple[str, ...]
    """The key, then the fields that lead into a JSON value."""
    trace: Trace
    held_as: str = ""
    """The name that the code gives the value."""
    decoded_by_hand: bool = False
    """Airflow knows the fields of a JSON value only when it decodes the value itself."""
    returned: bool = False
    """It is the task's result, which Airflow logs."""


class UndecodedUse(Struct, frozen=True):
    """A Variable that was read as text is used as something else."""

    key: str
    used_as: UsedAs
    trace: Trace
    part: str = ""
    """For a dict, the key or the method that is asked for."""


class Pull(Struct, frozen=True):
    """A call of `xcom_pull` that surely runs, for a task of the same DAG."""

    task_id: str
    trace: Trace


class Action(Struct, frozen=True):
    """Something that a task does to a file or a table."""

    kind: ActionKind
    target: str
    """A path, a table's name, or the text of SQL or of a command."""
    trace: Trace
    on_table: bool = False
    certain: bool = True
    """False in a branch that may not be taken, and where an error is caught."""
    cause: str | None = None
    """The call that makes the target vary."""
    origin: Place | None = None
    repeated: bool = False
    """It is done in a loop, or for each of many rows."""


class Step(Struct, frozen=True):
    """One thing that a task does to a table or a file, in SQL, a shell or Python."""

    kind: StepKind
    target: str
    on_table: bool = False
    certain: bool = True
    whole: bool = False
    """It empties the whole table."""
    cause: str | None = None
    """The call that makes the target, or the rows that are selected, vary."""
    line: int = 0
    """Within the SQL or the script, counted from 0."""
    origin: Place | None = None
    task_id: str = ""
    trace: Trace = ()

    @property
    def name(self) -> str:
        """The target with its unknown parts alike. A table goes without its schema, which may be left to a default."""
        name = self.target.replace(VARYING_PART, UNKNOWN_PART)
        if self.on_table:
            return name.partition("$")[0].replace(":", ".").rpartition(".")[2].strip('`"[] ').lower()
        return name.removeprefix("./")

    @property
    def is_named(self) -> bool:
        return bool(self.name.replace(UNKNOWN_PART, "").strip("/._"))

    @property
    def is_log_file(self) -> bool:
        """Whether it is a `.log` file. Only a real run can tell whether one holds records, so none is suspected."""
        return not self.on_table and self.target.endswith(".log")

    @property
    def known_start(self) -> str:
        return self.name.partition(UNKNOWN_PART)[0]

    @property
    def shown(self) -> str:
        if not self.is_named:
            return "a table" if self.on_table else "a file"
        return (self.name if self.on_table else self.target).replace(UNKNOWN_PART, "…").replace(VARYING_PART, "…")

    @property
    def decides(self) -> str:
        if self.target == "the request":
            return "what is requested"
        if VARYING_PART in self.target:
            return f"the name of {'a table' if self.on_table else 'a file'}"
        return "which rows are selected"

    def may_touch(self, other: "Step") -> bool:
        """Tell whether the two could be about the same thing, whatever fills their unknown parts."""
        if self.on_table != other.on_table:
            return False
        mine, theirs = self.name.split(UNKNOWN_PART), other.name.split(UNKNOWN_PART)
        if self.kind == "remove" and not self.on_table:
            mine.append("")  # It may be a folder above.
        if len(mine) == len(theirs) == 1:
            return mine == theirs
        starts = mine[0].startswith(theirs[0]) or theirs[0].startswith(mine[0])
        return starts and (mine[-1].endswith(theirs[-1]) or theirs[-1].endswith(mine[-1]))


ANY_TABLE = Step("remove", UNKNOWN_PART, on_table=True, certain=False)
"""Stands for something that could not be read, and so may be the delete that makes a load safe."""
ANY_FILE = Step("remove", UNKNOWN_PART, certain=False)


class Crash(Struct, frozen=True):
    """A line of a task's code that raises. For most kinds it depends on Airflow's version and the kind of run."""

    kind: CrashKind
    subject: str
    """The name, the context key, the parameter, the call, or the type of the value."""
    trace: Trace
    choices: tuple[str, ...] = ()
    """The names or the keys that may have been meant."""


class ContextUse(Struct, frozen=True):
    key: str
    """A key of the context, or an attribute such as `ti.execution_date`."""
    trace: Trace
    required: bool
    """The line surely runs, and raises without it."""


class DateUse(Struct, frozen=True):
    """Dates of the run that go, unchanged, into one call, comparison, difference or result. Logging does not count."""

    keys: tuple[str, ...]
    trace: Trace
    compared: bool


class Branching(Struct, frozen=True):
    """What a branch's function may return."""

    choices: tuple[tuple[str, ...], ...]
    complete: bool
    """False when it may also return something that is not known."""
    places: dict[str, Place] = {}
    """The line of each text in the function."""
    invalid: tuple[str, ...] = ()
    """What it may return that is no id and no list of ids."""


class Lock(Struct, frozen=True):
    path: str
    exclusive: bool
    trace: Trace


class TaskSource(Struct):
    """What the code of a task, or of a callback, would do."""

    dag_id: str
    task_id: str | None
    """None for a callback."""
    place: Place
    texts: dict[str, str] = {}
    """The operator's text arguments, with unknown parts. A nested one is named by its keys, joined with dots."""
    variables: list[VariableUse] = []
    logged: list[LoggedVariable] = []
    undecoded: list[UndecodedUse] = []
    pulls: list[Pull] = []
    pushed: list[str] = []
    """The keys of its XComs, with unknown parts."""
    actions: list[Action] = []
    crashes: list[Crash] = []
    possible_crashes: list[Crash] = []
    """Uses of the metadata database in a branch or a `try`."""
    context: list[ContextUse] = []
    dates: list[DateUse] = []
    branching: Branching | None = None
    locks: list[Lock] = []
    takes: list[str] = []
    """The tasks whose results it is given."""
    raises: bool | None = None
    """Whether its code has a `raise` on some path. None when no code was read."""
    complete: bool = True
    """False when its code was not read to the end, or was left out since many other tasks share it."""
    too_long: bool = False
    """It was not read to the end for want of steps."""


class UncalledDag(Struct, frozen=True):
    """Code that would build a DAG, and that parsing never runs."""

    kind: Literal["dag-function", "plain-function", "main-block"]
    function: str
    place: Place
    first_line: int
    """Of its decorators."""


class RuffHit(Struct, frozen=True):
    code: str
    message: str
    advice: str | None
    place: Place


class TextOperation(Struct, frozen=True):
    """A string operation that parsing applies to a template."""

    template: str
    name: str
    arguments: str
    trace: Trace
    broken: tuple[str, ...]
    """What is left of the template, if the operation changes it."""


class Import(Struct, frozen=True):
    """An import that nothing guards."""

    name: str
    trace: Trace
    file: str | None = None
    """For a top-level module of the project, its file or folder. None for a name in Airflow."""
    hides: str | None = None
    """Another of the project's modules with that name, further down the import path."""


class SourceFacts(Struct):
    path: str
    depends_on: tuple[str, ...] = ()
    """Project files that it imports or names, however indirectly: helpers, YAML, SQL."""
    tasks: list[TaskSource] = []
    scripts: dict[str, tuple[str, str]] = {}
    """For each SQL or shell file that an operator names: its path and its text."""
    uncalled: list[UncalledDag] = []
    stopped: Place | None = None
    """Where reading was given up, at one of its limits."""
    crash: str | None = None
    """The error, when a fault of dagqa's own ended the reading."""
    ruff: list[RuffHit] = []
    imports: list[Import] = []
    """Those of the project's own modules, until the code changes `sys.path`, and of what Airflow 3 has removed."""
    text_operations: list[TextOperation] = []
    secrets: list[tuple[Place, str]] = []
    """Where it, or a helper, spells out a secret, and the name beside it."""
