"""One DAG run through the Task SDK's own task runner."""

import contextlib
import functools
import importlib
import json
import pkgutil
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any

import structlog
from airflow import settings
from airflow.sdk.api.datamodels._generated import TIRunContext
from airflow.sdk.execution_time import task_runner

from dagqa.patching import Patch, patched
from dagqa.rerun.obstacles import Blocked
from dagqa.rerun.runs import Instance, Try
from dagqa.worker.host.airflow3 import mapping
from dagqa.worker.host.airflow3.child_socket import serving_children, starts_python
from dagqa.worker.host.airflow3.scheduler import Scheduler
from dagqa.worker.host.airflow3.supervisor import Supervisor, task_instance
from dagqa.worker.host.errors import AirflowRefusal
from dagqa.worker.host.execution import FAILED, DagRun, History, StoredRun, TryResult, await_event, callback_name
from dagqa.worker.host.version import SHORTCUTS, VERSION
from dagqa.worker.host.xcoms import as_stored

_SEND_EMAIL = ("_send_error_email_notification", "_send_task_error_email")
_log = structlog.get_logger(logger_name="task")

# It builds the same one for each template field, which is half of a short task's time.
if SHORTCUTS and hasattr(task_runner, "TypeAdapter"):
    task_runner.TypeAdapter = functools.cache(task_runner.TypeAdapter)


class SupervisedRun(DagRun):
    """A run on Airflow 3, whose scheduler and supervisor are dagqa's."""

    def __init__(self, dag: Any, stored: StoredRun, history: History) -> None:
        super().__init__(dag, stored, history)
        self._supervisor = Supervisor(dag, stored, history)
        self._scheduler = Scheduler(self._supervisor)
        self._endings: dict[Instance, str] = {}
        self._last_context: Any = None
        if register := getattr(task_runner, "_register_deserialization_allowed_classes", None):
            register(dag, _log)

    def ready(self) -> Iterator[Instance]:
        for instance in self._scheduler.rounds():
            yield instance
            self._scheduler.end(instance, self._endings.pop(instance))

    def execute(self, attempt: Try) -> TryResult:
        instance, supervisor = attempt.instance, self._supervisor
        task_runner.SUPERVISOR_COMMS = supervisor
        supervisor.current, supervisor.poked_since = instance, next(iter(attempt.reschedules), None)
        supervisor.unknown = supervisor.refusal = None
        supervisor.pulled = False
        supervisor.skipped.clear()
        self.stored.xcoms.get(instance.task_id, {}).pop(instance.map_index, None)
        with patched(self._patches()):
            ending, message = self._run(attempt)
            while ending.state == "deferred":
                ending, message = self._resume(attempt, message)
        self._endings[instance] = ending.state
        refusal = supervisor.refusal if ending.state == "failed" else None
        error = supervisor.unknown or ending.error or refusal
        return ending._replace(error=error, pulled=supervisor.pulled).with_error()

    def supply(self, instance: Instance, xcoms: dict[str, Any]) -> None:
        task_id, index = instance
        self.stored.xcoms.setdefault(task_id, {})[index] = {key: as_stored(value) for key, value in xcoms.items()}
        self._scheduler.states[task_id].pop(-1, None)
        self._scheduler.states[task_id][index] = "success"
        if isinstance(returned := xcoms.get("return_value"), list | tuple | dict):
            self._supervisor.lengths[task_id] = len(returned)

    def expand(self, task_id: str) -> int:
        count = mapping.instance_count(self.dag.task_dict[task_id], self._scheduler.returned_length) or 0
        self._scheduler.states[task_id] = dict.fromkeys(range(count))
        return count

    def give_up(self, attempt: Try, error: BaseException) -> TryResult:
        self._endings[attempt.instance] = "failed"
        return TryResult("failed", error)

    def states(self) -> dict[Instance, str | None]:
        by_task = self._scheduler.states.items()
        return {Instance(task_id, index): state for task_id, states in by_task for index, state in states.items()}

    def xcoms(self, instance: Instance) -> dict[str, Any]:
        texts = self.stored.xcoms.get(instance.task_id, {}).get(instance.map_index, {})
        return {key: json.loads(text) for key, text in texts.items()}

    def finish(self) -> None:
        leaves = {task.task_id for task in self.dag.tasks if _is_leaf(task)}
        failed = any(
            state in (None, *FAILED) for instance, state in self.states().items() if instance.task_id in leaves
        )
        self.stored.state, self.stored.ended = "failed" if failed else "success", datetime.now(UTC)
        if self._last_context:
            context = {**self._last_context, "reason": "task_failure" if failed else "success"}
            with patched(self._patches()):
                self.call_each(self.dag.on_failure_callback if failed else self.dag.on_success_callback, context)

    def _patches(self) -> Iterator[Patch]:
        def call_back(task: Any, kind: str, context: Any, log: Any) -> None:
            unknown, events = self._supervisor.unknown, task_runner.context_get_outlet_events(context)
            for callback in getattr(task, kind):
                runner = task_runner.create_executable_runner(callback, events, logger=log)
                self.call_back(callback_name(callback), runner.run, context)
            self._supervisor.unknown = unknown

        yield task_runner, "_run_task_state_change_callbacks", call_back
        yield from ((task_runner, name, lambda *_, **__: None) for name in _SEND_EMAIL if hasattr(task_runner, name))
        yield settings, "Session", _NoSession

    def _run(self, attempt: Try, **resumption: Any) -> tuple[TryResult, Any]:
        task = self.dag.task_dict[attempt.instance.task_id]
        count = len(self._scheduler.states[task.task_id]) if attempt.instance.map_index >= 0 else None
        if "upstream_map_indexes" in TIRunContext.model_fields:
            resumption["upstream_map_indexes"] = self._upstream_map_indexes(task, attempt.instance.map_index)
        instance = task_instance(task, self.stored, attempt, expanded_ti_count=count, **resumption)
        try:
            context = self._last_context = instance.get_template_context()
        except Exception as error:  # Params that the run's conf does not satisfy.
            return TryResult("failed", error), None
        with serving_children(self._supervisor) if starts_python(task) else contextlib.nullcontext():
            state, message, failure = task_runner.run(instance, context, _log)
        context["exception"] = failure
        task_runner.finalize(instance, state, context, _log, failure)
        return TryResult(state.value, failure, getattr(message, "reschedule_date", None)), message

    def _resume(self, attempt: Try, deferral: Any) -> tuple[TryResult, Any]:
        codec: Any = importlib.import_module("airflow.sdk.serde") if VERSION >= (3, 2) else _Verbatim
        try:
            event = await_event(pkgutil.resolve_name(deferral.classpath)(**codec.deserialize(deferral.trigger_kwargs)))
        except (Exception, Blocked) as error:
            return TryResult("up_for_retry" if attempt.number <= attempt.max_tries else "failed", error), None
        if state := getattr(event, "task_instance_state", None):  # The trigger ends the task itself.
            return TryResult(state.value), None
        arguments = (codec.deserialize(deferral.next_kwargs) or {}) | ({"event": event.payload} if event else {})
        return self._run(attempt, next_method=deferral.next_method, next_kwargs=codec.serialize(arguments))

    def _upstream_map_indexes(self, task: Any, index: int) -> dict[str, int | list[int] | None]:
        """Before 3.2 the server, not the task, worked out which XComs of a mapped group a task receives."""
        return {
            upstream.task_id: index if mapping.shares_indexes(task, upstream) else list(self._scheduler.states[name])
            for name in task.upstream_task_ids
            if (upstream := self.dag.task_dict[name]).get_closest_mapped_task_group()
        }


class _NoSession:
    """What the supervisor leaves a task in the place of the metadata database's sessions."""

    def __init__(self) -> None:
        raise AirflowRefusal("database", "Airflow 3 does not let a task use the metadata database.")

    @staticmethod
    def remove() -> None: ...


class _Verbatim:
    """Before 3.2 a deferral's arguments reach the supervisor as they are, and return in the scheduler's encoding."""

    @staticmethod
    def deserialize(value: Any) -> Any:
        return value

    @staticmethod
    def serialize(value: Any) -> Any:
        from airflow.serialization.serialized_objects import BaseSerialization

        return BaseSerialization.serialize(value)


def _is_leaf(task: Any) -> bool:
    """Teardowns decide a run's state only when they are asked to."""

    def counts(other: Any) -> bool:
        return not other.is_teardown or other.on_failure_fail_dagrun

    return counts(task) and not any(map(counts, task.downstream_list))
