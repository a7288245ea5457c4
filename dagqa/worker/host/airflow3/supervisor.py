"""Answers a running task's requests as Airflow's supervisor and API server would, from memory."""

import json
import uuid
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from types import SimpleNamespace
from typing import Any

import msgspec
from airflow.configuration import conf
from airflow.sdk import Asset
from airflow.sdk.api.datamodels import _generated as models
from airflow.sdk.exceptions import AirflowRuntimeError, ErrorType
from airflow.sdk.execution_time import comms, task_runner

from dagqa.facts.runs import FaultKind
from dagqa.rerun.obstacles import Blocked
from dagqa.rerun.runs import Instance, RunSpec, TriggerRequest, Try
from dagqa.source.versions import traits_of
from dagqa.worker.host.airflow3 import assets
from dagqa.worker.host.errors import AirflowRefusal
from dagqa.worker.host.execution import ANOTHER_DAG, History, StoredRun, note_trigger, was_triggered
from dagqa.worker.host.version import VERSION

_FRAMES_ARE_MSGPACK = hasattr(comms, "_RequestFrame")
_ONLY_NOTED = frozenset(
    {
        "TaskState",
        "RetryTask",
        "DeferTask",
        "RescheduleTask",
        "SetRenderedFields",
        "SetRenderedMapIndex",
        "SetExecutionTimeout",
        "UpdateDagRunNote",
        "MaskSecret",
    }
)
_UNKNOWN = {
    "CreateHITLDetailPayload": "waits for a person's answer",
    "AwaitInputTask": "waits for a person's answer",
}


class DagRunAlreadyExists(Exception):
    """What Airflow 2 raises. The Task SDK fails the task with no error."""


def describe_run(dag: Any, stored: StoredRun) -> Any:
    """Return the run as a task gets it from the server: with plain datetimes, and a `conf` of its own."""
    spec = stored.spec
    start, end = spec.interval or (None, None)
    fields = {
        "dag_id": stored.dag_id or dag.dag_id,
        "run_id": spec.run_id,
        "logical_date": spec.logical_date,
        "data_interval_start": start,
        "data_interval_end": end,
        "run_after": spec.run_after,
        "start_date": stored.started,
        "end_date": stored.ended,
        "clear_number": stored.clears,
        "run_type": models.DagRunType(spec.kind),
        "state": models.DagRunState(stored.state),
        "conf": spec.conf,
        "consumed_asset_events": [assets.as_consumed(event) for event in spec.asset_events],
        "partition_key": spec.partition_key,
    }
    plain = {name: _plain(value) for name, value in fields.items() if name in models.DagRun.model_fields}
    return models.DagRun.model_validate(plain)


def _plain(value: Any) -> Any:
    if isinstance(value, datetime):
        return datetime.fromisoformat(value.isoformat()).astimezone(UTC)
    return msgspec.to_builtins(value, enc_hook=str) if isinstance(value, dict) else value


def _refused(kind: FaultKind, message: str) -> Exception:
    """Return the error that a task gets for a request that the supervisor or the server refuses."""
    error = AirflowRuntimeError(comms.ErrorResponse(error=ErrorType.API_SERVER_ERROR, detail={"message": message}))
    error.__cause__ = AirflowRefusal(kind, message)
    return error  # type: ignore[no-any-return]


def _index(msg: Any) -> int:
    return -1 if msg.map_index is None else int(msg.map_index)


class Supervisor:
    """Answers the requests of one run's tasks. Each method is named after the request that it answers."""

    def __init__(self, dag: Any, stored: StoredRun, history: History) -> None:
        self.dag = dag
        self.stored = stored
        self.history = history
        self.states: dict[str, dict[int, str | None]] = {}
        self.current = Instance("")
        self.poked_since: Any = None
        self.lengths: dict[str, int] = {}
        """How long each returned value that a task is mapped over was."""
        self.skipped: list[tuple[str, int | None]] = []
        self.pulled = False
        self.unknown: Blocked | None = None
        self.refusal: Exception | None = None
        """Why the server refused a request of the current try."""

    def send(self, msg: Any) -> Any:
        name = type(msg).__name__
        if name in _ONLY_NOTED:
            return None
        if "StateStore" in name:
            return self._state_store(name, msg)
        if answer := getattr(self, name, None):
            return answer(msg)
        raise self._unknown(_UNKNOWN.get(name, f"asks Airflow for what dagqa does not keep ({name})"))

    async def asend(self, msg: Any) -> Any:
        return self.send(msg)

    def SetXCom(self, msg: Any) -> None:
        # Through JSON, as over the wire: the stored value must share nothing with the task's own.
        try:
            if _FRAMES_ARE_MSGPACK:
                msgspec.msgpack.encode(msg.value)
            text = json.dumps(msg.value, allow_nan=not traits_of(VERSION).refuses_nan_xcoms)
        except (ValueError, OverflowError) as error:
            raise _refused("xcom-value", f"The XCom cannot be stored: {error}")  # noqa: B904 - it has its cause
        if msg.mapped_length is not None:
            if msg.mapped_length > (most := conf.getint("core", "max_map_length", fallback=1024)):
                raise _refused("map-length", f"{msg.mapped_length} values are more than max_map_length, {most}.")
            self.lengths[msg.task_id] = msg.mapped_length
        self.stored.xcoms.setdefault(msg.task_id, {}).setdefault(_index(msg), {})[msg.key] = text

    def DeleteXCom(self, msg: Any) -> None:
        self.stored.xcoms.get(msg.task_id, {}).get(_index(msg), {}).pop(msg.key, None)

    def GetXCom(self, msg: Any) -> Any:
        texts = (run.xcoms.get(msg.task_id, {}).get(_index(msg), {}).get(msg.key) for run in self._runs_meant(msg))
        return comms.XComResult(key=msg.key, value=json.loads(next(filter(None, texts), "null")))

    def GetXComCount(self, msg: Any) -> Any:
        return comms.XComCountResponse(len=len(self._sequence(msg)))

    def GetXComSequenceItem(self, msg: Any) -> Any:
        try:
            return comms.XComSequenceIndexResult(root=json.loads(self._sequence(msg)[msg.offset]))
        except IndexError:
            return comms.ErrorResponse(error=ErrorType.XCOM_NOT_FOUND, detail={"offset": msg.offset})

    def GetXComSequenceSlice(self, msg: Any) -> Any:
        chosen = self._sequence(msg)[msg.start : msg.stop : msg.step]
        return comms.XComSequenceSliceResult(root=[json.loads(text) for text in chosen])

    def SkipDownstreamTasks(self, msg: Any) -> None:
        self.skipped += [(task, None) if isinstance(task, str) else tuple(task) for task in msg.tasks]

    def SucceedTask(self, msg: Any) -> None:
        self.stored.asset_events[self.current] = list(assets.emitted(msg, self.stored, self.current))

    def GetAssetEventByAsset(self, msg: Any) -> Any:
        runs = [self.stored, *self.history.values(), *(self.stored.spec.upstream or ())]
        every = (
            event for run in runs for events in (run.spec.asset_events, *run.asset_events.values()) for event in events
        )
        wanted = {getattr(msg, key, None) for key in ("name", "uri", "alias_name")} - {None}
        found = {id(event): event for event in every if wanted & {event.name, event.uri, event.alias}}
        if not found:
            raise self._unknown("reads the events of an Asset that no DAG before it has updated")
        return assets.as_found(found.values(), msg)

    GetAssetEventByAssetAlias = GetAssetEventByAsset

    def GetTICount(self, msg: Any) -> Any:
        states = [state or "null" for _, _, state in self._instances(msg)]
        return comms.TICount(count=sum(not msg.states or state in msg.states for state in states))

    def GetTaskStates(self, msg: Any) -> Any:
        states: dict[str, dict[str, str | None]] = {}
        for run, (task_id, index), state in self._instances(msg):
            states.setdefault(run.spec.run_id, {})[task_id if index < 0 else f"{task_id}_{index}"] = state
        return comms.TaskStatesResult(task_states=states)

    def GetPreviousTI(self, msg: Any) -> Any:
        instance = Instance(msg.task_id, msg.map_index)
        for run in self._earlier(msg.logical_date, self._runs_of(msg.dag_id)):
            if instance in run.states and msg.state in (None, run.states[instance]):
                of_run = {"dag_id": msg.dag_id, "run_id": run.spec.run_id, "logical_date": run.spec.logical_date}
                of_try = {"state": run.states[instance], "try_number": run.tries.get(instance, 0)}
                times = {"start_date": run.started, "end_date": run.ended}
                return comms.PreviousTIResult(task_instance=of_run | of_try | times | instance._asdict())
        return comms.PreviousTIResult()

    def GetDagRun(self, msg: Any) -> Any:
        return comms.DagRunResult(**describe_run(self.dag, self._run_named(msg)).model_dump())

    def GetTaskRescheduleStartDate(self, msg: Any) -> Any:
        return comms.TaskRescheduleStartDate(start_date=self.poked_since)

    def ValidateInletsAndOutlets(self, msg: Any) -> Any:
        return comms.InactiveAssetsResult(inactive_assets=[])

    def GetAssetByName(self, msg: Any) -> Any:
        name, uri = getattr(msg, "name", None), getattr(msg, "uri", None)
        for task in self.dag.tasks:
            for asset in (*task.inlets, *task.outlets):
                if isinstance(asset, Asset) and (asset.name == name or asset.uri == uri):
                    return comms.AssetResult(name=asset.name, uri=asset.uri, group=asset.group, extra=asset.extra)
        raise self._unknown(f"looks up the Asset {name or uri}, which this DAG does not define")

    GetAssetByUri = GetAssetByName

    def GetAssetsByAlias(self, msg: Any) -> Any:
        return comms.AssetsByAliasResult(assets=[])

    def GetDRCount(self, msg: Any) -> Any:
        """Runs that this DAG triggers count as successes."""
        if self._knows(msg.dag_id) and not any(msg.dag_id == dag_id for dag_id, _ in self.stored.triggered):
            return comms.DRCount(count=sum(not msg.states or run.state in msg.states for run in self._chosen(msg)))
        identities = msg.run_ids or msg.logical_dates or ()
        count = sum(was_triggered(self.history, msg.dag_id, identity) for identity in identities)
        if not identities or (msg.states and not count):
            raise self._unknown(ANOTHER_DAG)
        return comms.DRCount(count=count if not msg.states or "success" in msg.states else 0)

    def GetDagRunState(self, msg: Any) -> Any:
        if not was_triggered(self.history, msg.dag_id, msg.run_id):
            return comms.DagRunStateResult(state=self._run_named(msg).state)
        return comms.DagRunStateResult(state=models.DagRunState.SUCCESS)

    def GetPrevSuccessfulDagRun(self, msg: Any) -> Any:
        earlier = self._earlier(self.stored.spec.logical_date, self.history.values())
        run = next((run for run in earlier if run.state == "success"), None)
        if run is None or run.spec.interval is None:
            return comms.PrevSuccessfulDagRunResult()
        start, end = run.spec.interval
        return comms.PrevSuccessfulDagRunResult(
            data_interval_start=start, data_interval_end=end, start_date=run.started, end_date=run.ended
        )

    def GetPreviousDagRun(self, msg: Any) -> Any:
        earlier = self._earlier(msg.logical_date, self._runs_of(msg.dag_id))
        run = next((run for run in earlier if msg.state in (None, run.state)), None)
        return comms.PreviousDagRunResult(dag_run=run and describe_run(self.dag, run))

    def TriggerDagRun(self, msg: Any) -> Any:
        request = TriggerRequest(msg.dag_id, msg.run_id, msg.logical_date, _plain(msg.conf or {}), datetime.now(UTC))
        is_new = note_trigger(self.history, self.stored, self.current, request)
        if is_new or msg.reset_dag_run:
            return comms.OKResponse(ok=True)
        self.refusal = DagRunAlreadyExists(f"A run of {msg.dag_id} with this id or logical date already exists.")
        return comms.ErrorResponse(error=ErrorType.DAGRUN_ALREADY_EXISTS)

    def _state_store(self, name: str, msg: Any) -> Any:
        if "Task" in name:
            store, owner = (
                self.stored.task_state,
                f"{self.stored.spec.run_id} {self.stored.task_state_since} {self.current} ",
            )
            found, missing = comms.TaskStateStoreResult, ErrorType.TASK_STORE_NOT_FOUND
        else:
            store, owner = self.stored.asset_state, f"{getattr(msg, 'name', None) or msg.uri} "
            found, missing = comms.AssetStateStoreResult, ErrorType.ASSET_STORE_NOT_FOUND
        if name.startswith("Get"):
            text = store.get(owner + msg.key)
            return comms.ErrorResponse(error=missing) if text is None else found(value=json.loads(text))
        if name.startswith("Set"):
            store[owner + msg.key] = json.dumps(msg.value)
        elif name.startswith("Delete"):
            store.pop(owner + msg.key, None)
        else:
            for key in [key for key in store if key.startswith(owner)]:
                del store[key]
        return comms.OKResponse(ok=True)

    def _unknown(self, what: str) -> Blocked:
        self.unknown = Blocked(what)
        return self.unknown

    def _knows(self, dag_id: str) -> bool:
        return dag_id in (self.dag.dag_id, *(run.dag_id for run in self.stored.spec.upstream or ()))

    def _runs_of(self, dag_id: str) -> list[StoredRun]:
        if not self._knows(dag_id):
            raise self._unknown(ANOTHER_DAG)
        if dag_id == self.dag.dag_id:
            return list((self.history | {self.stored.spec.run_id: self.stored}).values())
        return [run for run in self.stored.spec.upstream or () if run.dag_id == dag_id]

    def _run_named(self, msg: Any) -> StoredRun:
        run = next((run for run in self._runs_of(msg.dag_id) if run.spec.run_id == msg.run_id), None)
        if run is None:
            raise self._unknown(ANOTHER_DAG)
        return run

    def _chosen(self, msg: Any) -> list[StoredRun]:
        runs = (run for run in self._runs_of(msg.dag_id) if not msg.run_ids or run.spec.run_id in msg.run_ids)
        return [run for run in runs if not msg.logical_dates or run.spec.logical_date in msg.logical_dates]

    def _instances(self, msg: Any) -> Iterator[tuple[StoredRun, Instance, str | None]]:
        group, index = getattr(msg, "task_group_id", None), getattr(msg, "map_index", None)
        for run in self._chosen(msg):
            states = run.states
            if run is self.stored:
                own = self.states.items()
                states = {Instance(task_id, at): state for task_id, each in own for at, state in each.items()}
                states[self.current] = "running"
            for instance, state in states.items():
                is_in_group = not group or instance.task_id.startswith(f"{group}.")
                is_named = not msg.task_ids or instance.task_id in msg.task_ids
                if is_in_group and is_named and index in (None, instance.map_index):
                    yield run, instance, state

    def _earlier(self, moment: Any, among: Iterable[StoredRun]) -> list[StoredRun]:
        """Return the runs before a logical date, the latest first."""
        runs = [run for run in among if moment and (run.spec.logical_date or moment) < moment]
        return sorted(runs, key=lambda run: run.spec.run_after, reverse=True)

    def _runs_meant(self, msg: Any) -> list[StoredRun]:
        self.pulled = True
        if not self._knows(msg.dag_id):
            raise self._unknown(f"reads an XCom of the DAG {msg.dag_id}")
        runs = self._runs_of(msg.dag_id)
        named = [run for run in runs if run.spec.run_id == msg.run_id]
        if not getattr(msg, "include_prior_dates", False):
            return named
        return [*named, *self._earlier((named[0] if named else self.stored).spec.logical_date, runs)]

    def _sequence(self, msg: Any) -> list[str]:
        return [
            values[msg.key]
            for run in self._runs_meant(msg)
            for _, values in sorted(run.xcoms.get(msg.task_id, {}).items())
            if msg.key in values
        ]


def template_context(task: Any, run: RunSpec) -> Any:
    stored = StoredRun(run, run.run_after)
    task_runner.SUPERVISOR_COMMS = Supervisor(task.dag, stored, {})
    return task_instance(task, stored, Try(Instance(task.task_id), 1, task.retries or 0)).get_template_context()


def task_instance(task: Any, stored: StoredRun, attempt: Try, **from_server: Any) -> Any:
    """Build the Task SDK's task instance for a try. `model_construct` leaves out the fields that a release lacks."""
    context = models.TIRunContext.model_construct(
        dag_run=describe_run(task.dag, stored),
        max_tries=attempt.max_tries,
        should_retry=attempt.number <= attempt.max_tries,
        task_reschedule_count=len(attempt.reschedules),
        first_task_reschedule_start_date=next(iter(attempt.reschedules), None),
        **from_server,
    )
    return task_runner.RuntimeTaskInstance.model_construct(
        id=uuid.uuid4(),
        dag_version_id=uuid.UUID(int=0),
        task_id=task.task_id,
        dag_id=task.dag_id,
        run_id=stored.spec.run_id,
        try_number=attempt.number,
        map_index=attempt.instance.map_index,
        task=task,
        bundle_instance=SimpleNamespace(name="dags-folder", version=None, path=task.dag.folder),
        _ti_context_from_server=context,
        max_tries=attempt.max_tries,
        start_date=datetime.now(UTC),
        state=models.TaskInstanceState.RUNNING,
    )
