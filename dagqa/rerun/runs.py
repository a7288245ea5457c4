"""The records of a run and of its tries, and the runner that the scenarios drive."""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property
from typing import Any, Literal, NamedTuple, Protocol

from dagqa.config.settings import DagSettings
from dagqa.facts.runs import CallbackFailure, Memory, Obstacle, RunEvidence, TaskError, TaskEvidence
from dagqa.project import Project
from dagqa.rerun.state import State
from dagqa.rerun.tracing import Point, Posts, TryTrace


class CannotRun(Exception):
    """The DAG cannot be verified. The message says why, and what would change that."""


class AssetEvent(NamedTuple):
    uri: str
    name: str
    extra: dict[str, Any]
    timestamp: datetime
    source: "tuple[str, str, Instance] | None" = None
    """The DAG, the run and the task that made it."""
    alias: str | None = None


class TriggerRequest(NamedTuple):
    """A task's request for a run of another DAG."""

    dag_id: str
    run_id: str
    logical_date: datetime | None
    conf: dict[str, Any]
    made: datetime


@dataclass(frozen=True)
class RunSpec:
    """Which run to make."""

    run_id: str
    kind: Literal["scheduled", "manual", "asset_triggered"]
    run_after: datetime
    logical_date: datetime | None
    """None for a run that an Asset triggers on Airflow 3."""
    interval: tuple[datetime, datetime] | None
    conf: dict[str, Any] = field(default_factory=dict)
    partition_key: str | None = None
    asset_events: tuple[AssetEvent, ...] = ()
    """Those that started it."""
    upstream: tuple[Any, ...] | None = None
    """What Airflow's database holds of the runs of other DAGs that fed it. None until they have run."""
    fed_for: datetime | None = None
    """The date for which they ran. A run that one of them starts has a later date of its own."""

    @property
    def moment(self) -> datetime:
        return self.logical_date or self.run_after

    @property
    def label(self) -> str:
        return self.moment.strftime("%Y-%m-%d %H:%M").removesuffix(" 00:00")

    @property
    def options(self) -> tuple[str, ...]:
        """Those of `dagqa run`."""
        texts = {
            name: each if isinstance(each, str) else json.dumps(each, default=str) for name, each in self.conf.items()
        }
        date = (self.fed_for or self.moment).isoformat().replace("+00:00", "Z")
        return (f"--date={date}", *(f"--param={name}={text}" for name, text in texts.items()))


class Instance(NamedTuple):
    """A task, or one of its mapped instances."""

    task_id: str
    map_index: int = -1

    def __str__(self) -> str:
        return self.task_id if self.map_index < 0 else f"{self.task_id}[{self.map_index}]"


class Try(NamedTuple):
    """Which try to make."""

    instance: Instance
    number: int
    max_tries: int
    """The last try that may be followed by a retry."""
    reschedules: tuple[datetime, ...] = ()
    """When each earlier poke of this try started."""


@dataclass
class TryRecord:
    """How a try went."""

    attempt: Try
    state: str
    error: TaskError | None = None
    obstacle: Obstacle | None = None
    log: list[str] = field(default_factory=list)
    seconds: float = 0
    posts: Posts = field(default_factory=dict)
    memory: list[Memory] = field(default_factory=list)
    """What it changed in its process."""
    lacked_program: bool = False
    traced: TryTrace | None = None
    """This and the states around the try are kept only for a traced run."""
    before: State | None = None
    after: State | None = None

    @property
    def instance(self) -> Instance:
        return self.attempt.instance


@dataclass(frozen=True)
class Checkpoint:
    """All that a run can be rolled back to."""

    state: State
    history: Mapping[str, Any]
    """What Airflow's database holds of each run."""


@dataclass
class Run:
    """How a run went."""

    spec: RunSpec
    end: Checkpoint
    tries: list[TryRecord]
    states: dict[Instance, str | None]
    xcoms: dict[Instance, dict[str, Any]]
    """Kept for a traced run, or when asked for."""
    obstacle: Obstacle | None = None
    """One that the DAG met outside its tasks."""
    callback_failures: list[CallbackFailure] = field(default_factory=list)
    walked_a_set: bool = False
    """In another order than the first time."""

    @cached_property
    def evidence(self) -> RunEvidence:
        tasks: dict[Instance, TaskEvidence] = {}
        for record in self.tries:
            task = tasks.setdefault(record.instance, TaskEvidence(*record.instance))
            task.state, task.error, task.obstacle = record.state, record.error, task.obstacle or record.obstacle
            if record.traced:
                task.accesses += record.traced.accesses
                task.locks += record.traced.locks
        unrun = (TaskEvidence(*instance, state) for instance, state in self.states.items() if instance not in tasks)
        spec = self.spec
        return RunEvidence(spec.label, [*tasks.values(), *unrun], self.obstacle, self.callback_failures, spec.options)


Intervention = Callable[[Try], Try]
"""Called before an instance's first try. It returns the try to go on with."""


class Runner(Protocol):
    """Runs one DAG in a sandbox. `dagqa.worker.running.runner.DagRunner` does so with Airflow."""

    project: Project
    dag_id: str
    settings: DagSettings
    periods: list[tuple[float, float]]
    """When each run went on, by the clock that it saw."""

    def run(self, spec: RunSpec, at: datetime, *, traced: bool = False, intervene: Intervention | None = None) -> Run:
        """Run `spec`, or clear it and run it again, with the clock set to `at`."""

    def execute(self, attempt: Try) -> TryRecord:
        """Make a further try within the current run."""

    def kill(self, attempt: Try, point: Point | None, command: tuple[str, int] | None, seconds: float) -> None:
        """Make a try in a fork that is killed at a point, before a Bash command, or else at its end."""

    def checkpoint(self) -> Checkpoint: ...

    def restore(self, checkpoint: Checkpoint) -> None: ...

    def shown_in(self, text: str) -> str:
        """Return a text with its paths as reports give them."""
