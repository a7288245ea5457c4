"""The records of a run and of its tries, and the runner that the scenarios drive."""

from dataclasses import dataclass, field
from typing import Any

from dagqa.findings import Trace
from dagqa.rerun.obstacles import Obstacle
from dagqa.rerun.state import State
from dagqa.rerun.tracing import Posts, TryTrace
from dagqa.worker.host.execution import History, Instance, Try
from dagqa.worker.host.runs import RunSpec


@dataclass
class TryRecord:
    attempt: Try
    state: str
    error: str | None = None
    trace: Trace = ()
    """Of the error."""
    obstacle: Obstacle | None = None
    log: list[str] = field(default_factory=list)
    seconds: float = 0
    posts: Posts = field(default_factory=dict)
    watch: TryTrace | None = None
    """This and the states around the try are kept only for a watched run."""
    before: State | None = None
    after: State | None = None

    @property
    def instance(self) -> Instance:
        return self.attempt.instance


@dataclass(frozen=True)
class Checkpoint:
    state: State
    history: History


@dataclass
class Run:
    spec: RunSpec
    end: Checkpoint
    tries: list[TryRecord]
    states: dict[Instance, str | None]
    xcoms: dict[Instance, dict[str, Any]]
    """Kept for a watched run, or when asked for."""
    stopped: str | None
    """Why the run proves nothing: something was blocked, or the DAG could not start."""

    @property
    def failure(self) -> TryRecord | None:
        """The last try of the first instance that failed for good."""
        return next((record for record in self.tries if record.state == "failed"), None)

    @property
    def succeeded(self) -> set[str]:
        """The ids of the tasks of which an instance did."""
        return {instance.task_id for instance, state in self.states.items() if state == "success"}


class CannotRun(Exception):
    """The DAG cannot be verified. The message says why, and what would change that."""
