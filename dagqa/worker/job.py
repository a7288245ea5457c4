"""What a job is given, and the messages that pass between a worker and the pool."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Generic, Literal, NamedTuple, TypeVar

from dagqa.project import Project
from dagqa.sandbox.workspace import Workspace

Request = TypeVar("Request")
Result = TypeVar("Result")


@dataclass(frozen=True)
class Call(Generic[Request, Result]):
    """A function of `dagqa.worker.jobs`, which is pickled by its name, and its argument."""

    function: Callable[["Job", Request], Result]
    request: Request


class Step(NamedTuple):
    """Starts the time limit anew, and says what to blame if the worker is lost."""

    label: str
    seconds: float


class Link(NamedTuple):
    """How a DAG depends on the one that `path` and `dag_id` name."""

    downstream: str
    kind: Literal["trigger", "asset", "sensor", "started-before"]
    """The last is a DAG that the same one triggers earlier."""
    path: str
    dag_id: str
    task_id: str = ""
    """The trigger or the sensor."""


class ProofRequest(NamedTuple):
    path: str
    dag_id: str
    repeat: bool = True
    """False stops after the first run, which is all that data contracts need."""
    explore: int = 0
    past_faults: bool = False
    """Go on after a fault, which a baseline or an ignore may excuse."""
    links: tuple[Link, ...] = ()
    for_run: bool = False
    """Make the further runs that the `run` check needs, with or without `repeat`."""


class Done(NamedTuple):
    result: Any
    reusable: bool


class Broken(NamedTuple):
    """dagqa's own code raised, or the sandbox could not be built."""

    message: str
    traceback: str


@dataclass
class Job:
    """What a job has of its worker: the sandbox, and the way to the pool."""

    workspace: Workspace
    outbox: int
    """A descriptor of the one folder whose files are kept for the engine."""
    send: Callable[[Step], None]
    retired: bool = False

    @property
    def project(self) -> Project:
        return self.workspace.project

    @property
    def confined(self) -> bool:
        return self.workspace.confined

    def step(self, label: str, seconds: float) -> None:
        self.send(Step(label, seconds))

    def retire(self) -> None:
        """Give this process no further job."""
        self.retired = True
