"""Parses a DAG and runs one task in the test's own process, where its mocks, debugger and coverage apply."""

import contextlib
import os
import re
import sys
import tempfile
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from airflow.exceptions import AirflowSkipException
from msgspec import structs

from dagqa.errors import UsageError
from dagqa.facts.runs import Message
from dagqa.frames import project_trace
from dagqa.patching import patched
from dagqa.phrases import did_you_mean
from dagqa.project import Project
from dagqa.records.tables import Rows
from dagqa.rerun.obstacles import Blocked, Obstacles
from dagqa.rerun.runs import Instance, Try
from dagqa.rerun.state import State
from dagqa.rerun.verdict import describe_obstacle
from dagqa.sandbox.addresses import is_local
from dagqa.sandbox.refusals import Attempt, Refusal
from dagqa.secrets import secrets_in
from dagqa.services import Fields, ServiceContext
from dagqa.services.registry import StandIns, messages_in, tables_in
from dagqa.worker.host.definitions import is_mapped
from dagqa.worker.host.execution import DagRun, History, TryResult, begin
from dagqa.worker.host.in_process import restoring_process
from dagqa.worker.host.runner import start_run
from dagqa.worker.host.serializing import load_macros
from dagqa.worker.host.stubs import Action, replacing
from dagqa.worker.host.xcoms import as_received
from dagqa.worker.parsing.importing import load, parse_environment
from dagqa.worker.running.warming import warm_up
from dagqa.worker.store import ServedStore, Store, redirections, serving
from dagqa.worker.testing.guard import PROGRAMS, Guard, Permissions, address_in, address_of, remedy_for
from dagqa.worker.testing.jobs import chosen_run
from dagqa.worker.testing.patches import adopt_patches
from dagqa.worker.testing.request import RunRequest

_LEADS_TO_A_SERVICE = re.compile(r"AIRFLOW_CONN_|PG[A-Z]+$|MYSQL_|AWS_|AZURE_|GOOGLE_APPLICATION|KUBECONFIG|SSH_AUTH")


@dataclass
class TaskReport:
    """One try of one task."""

    result: TryResult
    xcoms: dict[str, Any] = field(default_factory=dict)
    variables: dict[str, str] = field(default_factory=dict)
    files: dict[str, Path] = field(default_factory=dict)
    tables: dict[tuple[str, str], Rows] = field(default_factory=dict)
    messages: list[Message] = field(default_factory=list)
    stopped: str | None = None


@dataclass
class _WithholdingStore(ServedStore):
    """For a machine that cannot confine: gives only stand-ins and the Connections that the test has named."""

    named: Collection[str] = ()
    withheld: Collection[str] = ()
    """The names of the environment variables that were taken away."""
    refuse: Callable[[str], BaseException] = KeyError

    def connection(self, conn_id: str) -> str | Fields | None:
        found = super().connection(conn_id)
        is_real = found == Store.connection(self, conn_id) and (found or _in_environment(conn_id) in self.withheld)
        if not is_real or conn_id in self.named:
            return found
        if self.placeholders:
            return None
        raise self.refuse(conn_id)


class InProcessRunner:
    """Runs tasks in this process. Its stand-ins last for the session, and go back to their seeds before each task."""

    def __init__(self, project: Project, context: ServiceContext, guard: Guard, lifetime: contextlib.ExitStack) -> None:
        self.temporary = context.folder
        """The folder below which a call may write, besides dagqa's own."""
        self._project = project
        self._context = context
        self._guard = guard
        self._obstacles = Obstacles(project)
        self._stand_ins = StandIns(
            replace(context, starting=self._starting_stand_in, block=self._obstacles.block, in_process=True)
        )
        lifetime.callback(self._stand_ins.close)
        with restoring_process():
            warm_up(())
        self._lookups = [(owner, name, vars(owner).get(name)) for owner, name, _ in redirections()]

    def dag(self, request: RunRequest) -> tuple[Any, str | None]:
        """Parse a DAG, and say what was refused. A missing Variable gets a placeholder, as in the `load` check."""
        return self._guarded(request, self._store(request, placeholders=True), None, lambda dag: dag)

    def run_task(
        self, request: RunRequest, instance: Instance, xcoms: Mapping[str, Any], act: Action | None = None
    ) -> TaskReport:
        """Run one try. With `act`, that is called with the rendered operator, which does not run."""
        self._stand_ins.restore({})
        folder = self._working_folder(request)
        store = self._store(request, stand_ins=self._stand_ins, on_missing=self._obstacles.note_missing)
        report = TaskReport(TryResult("failed"))

        def run(dag: Any) -> None:
            with contextlib.chdir(folder), self._replaying(request):
                _check_names(dag, [instance.task_id, *xcoms])
                load_macros(self._project.deployment_of(request.path))
                adopt_patches(self._project.root / request.path)
                history: History = {}
                past = begin(history, chosen_run(dag, request.settings(self._project.settings)), datetime.now(UTC))
                with replacing(dag, {instance.task_id: act} if act else {}, render=True):
                    dag_run = start_run(dag, past, history)
                    _supply(dag_run, instance, xcoms)
                    report.result = dag_run.execute(Try(instance, 1, 0))
                report.xcoms = {key: as_received(value) for key, value in dag_run.xcoms(instance).items()}

        before = self._stamps(folder)
        _, report.stopped = self._guarded(request, store, instance, run, lambda: report.result.error)
        state = State.of([self._stand_ins])
        written = {str(file.relative_to(folder)): file for file, _ in sorted(self._stamps(folder) - before)}
        report.variables, report.files, report.tables = (
            dict(store.variables),
            written | state.written(),
            tables_in(state),
        )
        report.messages = messages_in(state)
        return report

    def _guarded(
        self,
        request: RunRequest,
        store: ServedStore,
        instance: Instance | None,
        use: Callable[[Any], Any],
        failure: Callable[[], BaseException | None] = lambda: None,
    ) -> tuple[Any, str | None]:
        """Parse the DAG and use it, under guard. Return the result, and why it proves nothing."""

        def parse_and_use() -> Any:
            parsed = load(self._project, request.path)
            dag = next((dag for dag in parsed.dags if dag.dag_id == request.dag_id), None)
            if dag is None:
                why = "".join(
                    f" {each.error}: {each.message}" for each in parsed.failures if each.dag_id == request.dag_id
                )
                missing = UsageError(f"{request.path} does not give the DAG {request.dag_id} here.{why}")
                raise next(iter(parsed.errors), missing)
            dag.resolve_template_files()
            return use(dag)

        self._obstacles.take()
        result, folder = None, Path.cwd()
        # What the test has patched, such as Variable.get, must outrank the store.
        mocks = [(owner, name, now) for owner, name, was in self._lookups if (now := vars(owner).get(name)) is not was]
        with (
            restoring_process(),
            parse_environment(self._project, self._project.deployment_of(request.path), dict(request.env)),
            serving(store),
            patched(mocks),
            contextlib.ExitStack() as stack,
        ):
            allowed = self._prepare_environment(request, store, folder)
            if store.stand_ins:
                stack.enter_context(store.stand_ins.serving(os.environ, spared={*request.connections, *request.allow}))
            for url in filter(None, (service.url for service in self._stand_ins.open.values())):
                allowed.allow(address_in(url))
            try:
                result = self._guard.call(parse_and_use, allowed, self._refuse)
            except (Exception, Blocked) as error:
                obstacle, instance = self._obstacles.take(error if isinstance(error, Blocked) else None), None
                if obstacle is None:
                    raise
            else:
                unmet = self._stand_ins.take_obstacle(failed=bool(failure()))
                obstacle = self._obstacles.take(failure()) or unmet
        if obstacle and obstacle.trace == project_trace(self._project, sys._getframe()):
            # The kernel's refusals are read afterwards, so only the task's error can tell their line.
            trace = project_trace(self._project, getattr(failure(), "__traceback__", None))
            obstacle = structs.replace(obstacle, trace=trace)
        return result, describe_obstacle(request.dag_id, instance and str(instance), obstacle) if obstacle else None

    def _refuse(self, refusal: Refusal) -> BaseException:
        what = f"reach {refusal.target}" if refusal.kind is Attempt.CONNECT else refusal
        return self._obstacles.block(f"tried to {what}", remedy_for(refusal))

    def _store(self, request: RunRequest, **options: Any) -> ServedStore:
        deployment = self._project.deployment_of(request.path)
        contents = {**deployment.variables, **request.variables}, {**deployment.connections, **request.connections}
        if self._guard.confines:
            return ServedStore(*contents, **options)

        def refuse(conn_id: str) -> BaseException:
            remedy = f'This machine cannot confine a task. Give it in `connections`, or pass `allow=["{conn_id}"]`.'
            return self._obstacles.block(f"asked for the Connection {conn_id}, which is withheld", remedy)

        return _WithholdingStore(*contents, **options, named={*request.connections, *request.allow}, refuse=refuse)

    def _prepare_environment(self, request: RunRequest, store: ServedStore, folder: Path) -> Permissions:
        """Set the call's environment, which `parse_environment` puts back, and return what it may do."""
        allowed = Permissions([os.path.realpath(each) for each in (self.temporary, self._context.folder)])
        if not self._is_temporary(self._project.root):
            allowed.shadowed = {os.path.realpath(self._project.root / name) for name in request.files}
        for name in request.overridden_names():
            os.environ.pop(name, None)
        for conn_id in request.connections:  # Tests give made-up logins for real hosts, so those are not meant.
            address = address_of(Store.connection(store, conn_id) or {})
            if address and (isinstance(address, str) or is_local(address[0])):
                allowed.allow(address)
        for name in request.allow:
            connection = Store.connection(store, name)
            if name == PROGRAMS:
                allowed.programs = True
            elif address := address_of(connection) if connection else address_in(name):
                allowed.allow(os.path.join(folder, address) if isinstance(address, str) else address)
        private = self.temporary / "dagqa-tmp"
        private.mkdir(exist_ok=True)
        os.environ["TMPDIR"] = str(private)
        if isinstance(store, _WithholdingStore):
            found = {name for name, value in os.environ.items() if _is_credential(name, value)}
            store.withheld = found - {*request.env, *request.allow, *map(_in_environment, request.allow)}
            for name in store.withheld:
                os.environ.pop(name, None)
            os.environ["HOME"] = request.env.get("HOME", str(private))  # With ~/.pgpass, ~/.aws and ~/.ssh.
        return allowed

    def _working_folder(self, request: RunRequest) -> Path:
        """Write the test's files to the current folder if that is temporary, else to a new one, and return it."""
        folder = Path.cwd()
        if request.files and not self._is_temporary(folder):
            folder = Path(tempfile.mkdtemp(prefix="files-", dir=self.temporary))
        for name, content in request.files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(content)
        return folder

    def _is_temporary(self, folder: Path) -> bool:
        return folder.resolve().is_relative_to(self.temporary.resolve())

    def _stamps(self, folder: Path) -> set[tuple[Path, tuple[int, ...]]]:
        files = filter(Path.is_file, folder.rglob("*")) if self._is_temporary(folder) else ()
        return {(file, (file.stat().st_size, file.stat().st_ctime_ns)) for file in files}

    @contextlib.contextmanager
    def _starting_stand_in(self) -> Iterator[None]:
        with self._guard.excusing(), self._obstacles.starting_stand_in():
            yield

    def _replaying(self, request: RunRequest) -> contextlib.AbstractContextManager[None]:
        name = self._project.settings.of_dag(request.dag_id).http
        if not name:
            return contextlib.nullcontext()
        from dagqa.services.http.replay import Recording, Replay

        recording = Recording.of(self._project, request.dag_id, name)
        return Replay(recording, request.dag_id, self._obstacles.block).intercepting()


def _is_credential(name: str, value: str) -> bool:
    return not name.startswith("AIRFLOW__") and bool(_LEADS_TO_A_SERVICE.match(name) or secrets_in(value, name))


def _in_environment(conn_id: str) -> str:
    return f"AIRFLOW_CONN_{conn_id.upper()}"


def capture_fields(fields: dict[str, Any]) -> Action:
    """Return an action that puts the operator's rendered fields into `fields`."""

    def note(operator: Any, context: Any) -> None:
        fields.update({name: getattr(operator, name) for name in operator.template_fields})
        raise AirflowSkipException  # A task that others are mapped over may not return nothing.

    return note


def _check_names(dag: Any, task_ids: Iterable[str]) -> None:
    for task_id in task_ids:
        if task_id not in dag.task_dict:
            raise UsageError(f"{dag.dag_id} has no task {task_id}.{did_you_mean(task_id, dag.task_ids)}")


def _is_expanded(task: Any) -> bool:
    return is_mapped(task) or task.get_closest_mapped_task_group() is not None


def _supply(dag_run: DagRun, instance: Instance, xcoms: Mapping[str, Any]) -> None:
    tasks = dag_run.dag.task_dict
    for task_id, value in xcoms.items():
        task = tasks[task_id]
        expanded = _is_expanded(task)
        if expanded and not isinstance(value, list):
            raise UsageError(f"{task_id} is mapped, so give its XComs as a list with one value for each instance.")
        for index, returned in enumerate(value) if expanded else [(-1, value)]:
            by_key = returned if getattr(task, "multiple_outputs", False) and isinstance(returned, Mapping) else {}
            dag_run.supply(Instance(task_id, index), {**by_key, "return_value": returned})
    if _is_expanded(tasks[instance.task_id]):
        count = dag_run.expand(instance.task_id)
        if not 0 <= instance.map_index < count:
            raise UsageError(
                f"{instance.task_id} is mapped, and has {count} instances with these XComs. Choose one with map_index."
            )
    elif instance.map_index >= 0:
        raise UsageError(f"{instance.task_id} is not mapped, so it takes no map_index.")
