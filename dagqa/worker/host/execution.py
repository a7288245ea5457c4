"""What running one DAG run means, whichever Airflow does it."""

import contextlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, MutableMapping
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Any, NamedTuple

from dagqa.rerun.obstacles import Blocked
from dagqa.rerun.runs import AssetEvent, Instance, RunSpec, TriggerRequest, Try

FAILED = frozenset({"failed", "upstream_failed"})
ANOTHER_DAG = "waits for another DAG"


class TryResult(NamedTuple):
    """How a try ended."""

    state: str
    error: BaseException | None = None
    resume_at: datetime | None = None
    """When a sensor that rescheduled itself wants its next poke."""
    pulled: bool = False
    """It read an XCom."""

    def with_error(self) -> "TryResult":
        """Return this ending, with an error if it is a failure that has none."""
        if self.error or self.state not in ("failed", "up_for_retry"):
            return self
        return self._replace(error=TaskFailed("Airflow marked the task as failed."))


class TaskFailed(Exception):
    """Stands for the error of a task that Airflow failed without raising one."""


@dataclass
class StoredRun:
    """What Airflow's database would hold about one run."""

    spec: RunSpec
    started: datetime
    dag_id: str = ""
    clears: int = 0
    state: str = "running"
    ended: datetime | None = None
    tries: dict[Instance, int] = field(default_factory=dict)
    xcoms: dict[str, dict[int, dict[str, Any]]] = field(default_factory=dict)
    """By task, map index and key, as stored."""
    triggered: dict[tuple[str, object], Instance] = field(default_factory=dict)
    """Runs of other DAGs that it asked for, by DAG and run id or logical date."""
    requests: list[TriggerRequest] = field(default_factory=list)
    """The same in full and in order, since it was last cleared."""
    asset_events: dict[Instance, list[AssetEvent]] = field(default_factory=dict)
    states: dict[Instance, str | None] = field(default_factory=dict)
    """Filled in when it ends."""
    task_state: MutableMapping[str, str] = field(default_factory=dict)
    asset_state: MutableMapping[str, str] = field(default_factory=dict)
    """Airflow's state stores, as JSON texts. They must outlive a killed try, and the second outlives the run."""
    task_state_since: int = 0
    """The last clear that discarded what tasks had stored."""


History = dict[str, StoredRun]
Callback = Callable[[Any], object]


def begin(history: History, spec: RunSpec, now: datetime, *, keeps_task_state: bool = False) -> StoredRun:
    """Start a run, or clear it when it has run before. Earlier copies of the history stay as they were."""
    stored = StoredRun(spec, now)
    if before := history.get(spec.run_id):
        stored = replace(stored, clears=before.clears + 1, tries=dict(before.tries), triggered=dict(before.triggered))
        stored.task_state_since = before.task_state_since if keeps_task_state else stored.clears
    history[spec.run_id] = stored
    return stored


def was_triggered(history: History, dag_id: str, identity: object) -> bool:
    """Whether any run has triggered this DAG with this run id or logical date."""
    return any((dag_id, identity) in run.triggered for run in history.values())


def note_trigger(history: History, stored: StoredRun, by: Instance, request: TriggerRequest) -> bool:
    """Note a triggered run by its id and its logical date, and return whether it is a new one."""
    dag_id, identities = request.dag_id, (request.run_id, request.logical_date)
    stored.requests.append(request)
    is_new = not any(was_triggered(history, dag_id, identity) for identity in identities if identity)
    stored.triggered.update({(dag_id, identity): by for identity in identities if identity})
    return is_new


def callback_name(callback: Any) -> str:
    callback = getattr(callback, "func", callback)
    return str(getattr(callback, "__name__", type(callback).__name__))


def _ignoring_errors(name: str, callback: Callback, context: Any) -> None:
    with contextlib.suppress(Exception, Blocked):
        callback(context)


class DagRun(ABC):
    """One run of a DAG, which the caller drives try by try."""

    def __init__(self, dag: Any, stored: StoredRun, history: History) -> None:
        self.dag = dag
        self.stored = stored
        stored.dag_id = dag.dag_id
        self.history = history
        self.call_back: Callable[[str, Callback, Any], None] = _ignoring_errors
        """Makes the call of a callback. As in Airflow, nothing that happens there changes the task or the run."""

    def call_each(self, callbacks: Any, context: Any) -> None:
        for callback in callbacks if isinstance(callbacks, list | tuple) else filter(None, [callbacks]):
            self.call_back(callback_name(callback), callback, context)

    @abstractmethod
    def ready(self) -> Iterator[Instance]:
        """Yield each instance whose dependencies are met. The caller ends it before asking for the next."""

    @abstractmethod
    def execute(self, attempt: Try) -> TryResult:
        """Make one try through Airflow's own runner, with its callbacks. A deferral's trigger is awaited in line."""

    @abstractmethod
    def supply(self, instance: Instance, xcoms: dict[str, Any]) -> None:
        """Have an instance succeed with these XComs, without running it."""

    @abstractmethod
    def expand(self, task_id: str) -> int:
        """Make a mapped task's instances from what was supplied, and count them."""

    @abstractmethod
    def give_up(self, attempt: Try, error: BaseException) -> TryResult:
        """Fail the instance without running it further."""

    @abstractmethod
    def states(self) -> dict[Instance, str | None]: ...

    @abstractmethod
    def xcoms(self, instance: Instance) -> dict[str, Any]:
        """Return an instance's XComs as they are stored: plain JSON values."""

    @abstractmethod
    def finish(self) -> None:
        """Settle the run's own state, and call the DAG's callbacks."""


def operator_class(task: Any) -> Any:
    mapped_class = getattr(task, "operator_class", None)
    return mapped_class if isinstance(mapped_class, type) else type(task)


def derives_from(task: Any, *class_names: str) -> bool:
    """Tell by name whether a task is of one of these classes, since each release keeps them in other modules."""
    return any(kind.__name__ in class_names for kind in operator_class(task).__mro__)


def is_stubbed(task: Any) -> bool:
    return task.task_id in getattr(operator_class(task).execute, "stubbed", ())


def await_event(trigger: Any) -> Any:
    """Run a deferral's trigger, and return its first event."""
    import asyncio

    async def first() -> Any:
        return await anext(trigger.run(), None)

    return asyncio.run(first())
