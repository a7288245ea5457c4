"""Holds the state of the interpreter and its limits, and defines the objects that act on that state."""

import ast
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from enum import Enum
from typing import Any, ClassVar, TypeVar

from dagqa.facts.parsing import Effect, EffectKind, Failure, Reshaping
from dagqa.facts.source import Import, TaskSource, TextOperation, UsedAs
from dagqa.findings import Place, Trace
from dagqa.source.codebase import Codebase, Location
from dagqa.source.python.values import (
    MAX_LENGTH,
    MISSING,
    Call,
    DictValue,
    ListValue,
    Object,
    SetValue,
    Taint,
    Unknown,
    escape,
    join,
)

MAX_DEPTH = 24
PARSE_STEPS = 600_000
# Steps differ in cost. This stops a file that spends all of its own on the dearest.
_PROCESSOR_SECONDS = 10
_OWN: dict[type, Any] = {list: ListValue, dict: DictValue, set: SetValue}
_FAILURES: dict[str, Any] = {"ImportError": "import", "ModuleNotFoundError": "import", "SystemExit": "exit"}

Handler = TypeVar("Handler", bound=Callable[..., Any])
HANDLERS: dict[type, Callable[["Machine", Any], Any]] = {}


def handles(*kinds: type[ast.AST]) -> Callable[[Handler], Handler]:
    def register(handler: Handler) -> Handler:
        HANDLERS.update(dict.fromkeys(kinds, handler))
        return handler

    return register


class Flow(Enum):
    """How a block is left, other than by its end."""

    CONTINUE = 1
    BREAK = 2
    RETURN = 3


class Raised(Exception):
    """The code that is read raises here. `error` is the exception's class."""

    def __init__(self, error: str) -> None:
        self.error = error


class OutOfSteps(Exception):
    """The budget of steps is spent."""


class Modelled(Object):
    """An object whose behaviour is modelled: a function, a class, a DAG, a task."""

    def attribute(self, machine: "Machine", name: str) -> Any:
        return Unknown()

    def assign(self, machine: "Machine", name: str, value: Any) -> None:
        escape(value)

    def call(self, machine: "Machine", call: Call) -> Any:
        escape(call.values())
        return Unknown()

    def operate(self, machine: "Machine", operator: str, other: Any, reflected: bool) -> Any:
        """Apply a binary operator, which is named by its class in `ast`."""
        return MISSING

    def item(self, machine: "Machine", key: Any) -> Any:
        return Unknown()

    def elements(self, machine: "Machine") -> Any:
        return Unknown()

    def enter(self, machine: "Machine") -> Any:
        return self

    def leave(self, machine: "Machine") -> None:
        pass


class Module(Modelled):
    def __init__(self, name: str, location: Location, path: str) -> None:
        self.name = name
        self.location = location
        self.path = path
        self.package = name if location.folders else name.rpartition(".")[0]
        self.scope = Scope(self, None, 0)
        self.scope.names.update(__name__=name, __file__=location.file, __doc__=Unknown(), __package__=self.package)
        self.generators: frozenset[ast.AST] = frozenset()
        self.finished = False
        """Read to its end, so that a name which it lacks is really absent."""

    def attribute(self, machine: "Machine", name: str) -> Any:
        return self.scope.names.get(name, Unknown())

    def assign(self, machine: "Machine", name: str, value: Any) -> None:
        machine.store(self.scope.names, name, value)


class Scope:
    __slots__ = ("module", "names", "outer", "parent")

    def __init__(self, module: Module, parent: "Scope | None", region: int) -> None:
        self.module = module
        self.parent = parent
        self.names = DictValue()
        self.names.region = region
        self.outer: dict[str, Scope] = {}
        """The scopes of names that are declared global or nonlocal."""

    def owner_of(self, name: str) -> "Scope | None":
        scope: Scope | None = self
        while scope and name not in scope.names:
            scope = scope.parent
        return scope


class Frame:
    """A module, a class body or a call that is being run."""

    def __init__(self, scope: Scope, line: int = 1) -> None:
        self.scope = scope
        self.closure = scope
        """What a function that is defined here can see. It differs from `scope` in a class body."""
        self.path = scope.module.path
        self.line = line
        self.left: set[Flow] = set()
        """The ways in which it may have been left already."""
        self.jumps: list[tuple[Flow, dict[str, Any]]] = []
        """The names as they were on each path that left the current pass of a loop."""
        self.returned: list[Any] = []
        self.yielded: ListValue | None = None
        self.definition: ast.AST | None = None
        self.owner: Any = None
        self.subject: Any = None
        """For a method, `owner` is its class and `subject` its first argument."""


@dataclass
class Imports:
    """One DAG file's `sys.path` and `sys.modules`. Airflow parses each file afresh, and so does this."""

    search: list[str]
    modules: dict[str, Module] = field(default_factory=dict)
    foreign: dict[str, Trace] = field(default_factory=dict)
    """Where each module from outside the project is first imported while parsing."""
    named: set[str] = field(default_factory=set)
    """Other files that the code names."""
    listed: dict[str, Import] = field(default_factory=dict)
    path_changed: bool = False


@dataclass
class Notes:
    """What reading a file has shown so far."""

    effects: dict[Effect, None] = field(default_factory=dict)
    failures: list[Failure] = field(default_factory=list)
    built: list[Modelled] = field(default_factory=list)
    """The DAGs and `@dag` functions that parsing has made."""
    nodes: int = 0
    """How many DAGs and tasks it has made."""
    used_names: set[str] = field(default_factory=set)
    """The names from outside the project that parsing uses."""
    set_walk: Trace = ()
    """Where a set of texts was last walked through."""
    reshaping: Reshaping | None = None
    """A branch on the clock or on chance in which tasks are made."""
    chance: Trace = ()
    """Where parsing last drew a random value."""
    seeded: bool = False
    masked: set[Taint] = field(default_factory=set)
    """The values of Variables that the code masks itself."""
    held_as: dict[Taint, str] = field(default_factory=dict)
    """The name that each Variable's value is first assigned to."""
    read_as_text: set[Place] = field(default_factory=set)
    text_operations: dict[TextOperation, None] = field(default_factory=dict)


class Machine:
    """Interprets one DAG file: first what runs while it is parsed, then the code of each task.

    It knows only the Python language. A subclass sets the hooks below, which say what libraries and Airflow do.
    """

    foreign_value: ClassVar[Callable[["Machine", str], Any]]
    """Gives the value of a dotted name from outside the project."""
    call_foreign: ClassVar[Callable[["Machine", Unknown, Call], Any]]
    call_method: ClassVar[Callable[["Machine", Any, str, Call], Any]]
    """Calls a method of anything that is not `Modelled`."""
    init_foreign_base: ClassVar[Callable[["Machine", Any, Call], None]]
    """Runs the `__init__` that an instance inherits from outside the project."""
    inherited_attribute: ClassVar[Callable[["Machine", Any, str], Any]]
    """Gives an attribute that a class inherits from outside the project."""
    enter_unknown: ClassVar[Callable[["Machine", Unknown], Modelled | None]]
    """Starts a `with` block on an unknown value, and gives what to leave at its end."""
    shift: ClassVar[Callable[["Machine", str, Any, Any], Any]]
    """Applies `>>` or `<<` when neither side is `Modelled`."""
    lose_track: ClassVar[Callable[["Machine"], None]]
    """Notes that code runs here which cannot be followed."""
    note_assignment: ClassVar[Callable[["Machine", str, Any], None]]
    note_used_as: ClassVar[Callable[["Machine", Any, UsedAs, str], None]]
    note_logged: ClassVar[Callable[["Machine", Any, Trace], None]]
    note_access: ClassVar[Callable[["Machine", Any, Any], None]]
    """Is told of each item that a task takes from a value, and with None for the key, of each attribute."""
    context_item: ClassVar[Callable[["Machine", Any, Any, bool], Unknown | None]]
    note_dates: ClassVar[Callable[["Machine", Any], None]]
    note_comparison: ClassVar[Callable[["Machine", list[Any]], None]]
    note_text_operation: ClassVar[Callable[["Machine", Any, str, list[Any], Any], None]]
    note_undefined: ClassVar[Callable[["Machine", str], None]]

    def __init__(self, codebase: Codebase, search: list[str], sets_backwards: bool = False) -> None:
        self.codebase = codebase
        self.imports = Imports(list(search))
        self.entered: list[Modelled] = []
        """The DAGs and task groups whose blocks are open, outermost first."""
        self.frames: list[Frame] = []
        self.frame: Frame
        """The innermost frame. Once all are left, the outermost one."""
        self.gave_up_at: int | None = None
        """The DAG file's line at which a limit ended the reading."""
        self.steps = self._next_check = PARSE_STEPS
        self._deadline = time.thread_time() + _PROCESSOR_SECONDS
        self.region = 0
        self._regions = 0
        self.branches = 0
        """How many undecided branches are around the current line."""
        self.guards = 0
        """How many `try` blocks are."""
        self.muted = 0
        self.passes = 1
        """How often the loops of known length run the current line."""
        self.loop_branches: int | None = None
        """`branches` at the top of the innermost loop."""
        self.open_loops = 0
        """How many of the `branches` are only loops of unknown length."""
        self.cuts = 0
        """How many loops were too long to follow."""
        self.sets_backwards = sets_backwards
        self.notes = Notes()
        self.task: TaskSource | None = None
        """Set while the code of a task is read, and not what runs at parse time."""

    def begin(self, task: TaskSource, steps: int) -> None:
        """Start on the code of a task, whatever state the last reading ended in."""
        self.task, self.steps, self.frames, self.passes, self.loop_branches = task, steps, [], 1, None
        self._next_check = steps
        self.branches = self.guards = self.muted = self.open_loops = 0
        self.new_region()

    def evaluate(self, node: ast.AST) -> Any:
        self.steps -= 1
        handler = HANDLERS.get(type(node))
        return handler(self, node) if handler else Unknown()

    def run(self, block: list[ast.stmt]) -> Flow | None:
        frame = self.frame
        for statement in block:
            self.spend(1)
            frame.line = statement.lineno
            handler = HANDLERS.get(type(statement))
            if handler and (flow := handler(self, statement)):
                return flow  # type: ignore[no-any-return]
        return None

    def spend(self, steps: int) -> None:
        self.steps -= steps
        if self.steps < self._next_check:
            self._next_check = max(0, self.steps - 200)
            if self.steps < 0 or time.thread_time() > self._deadline:
                raise OutOfSteps

    @property
    def is_low_on_steps(self) -> bool:
        """Most steps are spent. Loops are cut short from here on, so that the rest of the file is still read."""
        return self.task is None and self.steps < PARSE_STEPS // 4

    @contextmanager
    def inside(self, frame: Frame) -> Iterator[Frame]:
        region = self.region
        self.frames.append(frame)
        self.frame = frame
        try:
            yield frame
        finally:
            self.frames.pop()
            self.frame = self.frames[-1] if self.frames else frame
            self.region = region

    @contextmanager
    def at(self, line: int) -> Iterator[None]:
        """Move to another line of the current statement."""
        before, self.frame.line = self.frame.line, line
        yield
        self.frame.line = before

    def new_region(self) -> None:
        self._regions += 1
        self.region = self._regions

    @contextmanager
    def maybe(self) -> Iterator[None]:
        """Enter code that may not run."""
        region = self.region
        self.new_region()
        self.branches += 1
        try:
            yield
        finally:
            self.branches -= 1
            self.region = region

    @contextmanager
    def muting(self) -> Iterator[None]:
        self.muted += 1
        try:
            yield
        finally:
            self.muted -= 1

    @property
    def in_branch(self) -> bool:
        return self.branches > self.open_loops

    @property
    def would_fail(self) -> bool:
        """Whether an error here fails the file: the line surely runs at parse time, and nothing can catch it."""
        return self.task is None and self.region == 0 and not self.guards

    @property
    def surely_runs(self) -> bool:
        """Whether the task gets to this line, with nothing to catch an error in it."""
        return not (self.in_branch or self.guards or self.muted or self.may_have_returned)

    @property
    def may_have_returned(self) -> bool:
        return any(Flow.RETURN in frame.left for frame in self.frames)

    @property
    def place(self) -> Place:
        return Place(self.frame.path, self.frame.line)

    @property
    def trace(self) -> Trace:
        return tuple([Place(frame.path, frame.line) for frame in self.frames])

    def effect(self, kind: EffectKind, subject: str, minor: bool = False) -> None:
        if self.task is None and not self.muted:
            self.notes.effects[Effect(kind, subject, self.trace, minor=minor)] = None

    def fail(self, error: str, message: str, subject: str | None = None) -> None:
        """Record that the current line raises, if that fails the file."""
        if self.would_fail:
            self.notes.failures.append(Failure(_FAILURES.get(error, "exception"), error, message, self.trace, subject))

    def own(self, value: Any, incomplete: bool = False) -> Any:
        """Make a value that Python itself has built one of the interpreter's."""
        kind = _OWN.get(type(value))
        if kind:
            self.steps -= len(value) // 16
            value = kind(value)
            value.region = self.region
            value.incomplete = incomplete
        return Unknown() if isinstance(value, str | bytes | list | tuple) and len(value) > MAX_LENGTH else value

    def store(self, entries: DictValue, key: Any, value: Any) -> None:
        """Set a key or an attribute, allowing for the case that this line does not run."""
        if entries.region != self.region:
            old = entries.get(key, MISSING)
            if old is not MISSING:
                value = join(old, value)
            else:
                entries.incomplete = True
        entries[key] = value
