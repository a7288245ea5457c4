"""Parses and runs in the test's own process, where its mocks, debugger and coverage apply."""

import contextlib
import os
import socket
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from airflow.exceptions import AirflowSkipException

from dagqa.errors import UsageError
from dagqa.patching import Patch, patched
from dagqa.phrases import did_you_mean
from dagqa.project import Project
from dagqa.records.tables import Rows
from dagqa.rerun import verdict as reasons
from dagqa.rerun.obstacles import Obstacles
from dagqa.rerun.state import State
from dagqa.sandbox.addresses import is_local
from dagqa.services import ServedStore, Service, ServiceContext, open_services, tables_in
from dagqa.worker.host.borrowing import borrowed_process
from dagqa.worker.host.definitions import is_mapped
from dagqa.worker.host.execution import DagRun, History, Instance, Try, TryResult, begin
from dagqa.worker.host.runner import start_run
from dagqa.worker.host.stubs import Action, replacing
from dagqa.worker.host.xcoms import as_received
from dagqa.worker.parsing.importing import load
from dagqa.worker.parsing.surroundings import surroundings
from dagqa.worker.running.warming import warm_up
from dagqa.worker.store import redirections, serving
from dagqa.worker.testing.choosing import chosen_run
from dagqa.worker.testing.patches import adopt_patches
from dagqa.worker.testing.scene import Scene


@dataclass
class Tried:
    """One try of one task."""

    ending: TryResult
    xcoms: dict[str, Any]
    variables: dict[str, str]
    files: dict[str, Path]
    tables: dict[tuple[str, str], Rows]
    stopped: str | None


class Host:
    """Airflow in this process. Its stand-ins last for the session, and go back to their seeds before each task."""

    def __init__(self, project: Project, site: ServiceContext, lifetime: contextlib.ExitStack) -> None:
        self._project = project
        self._site = site
        self._lifetime = lifetime
        self._services: list[Service] | None = None
        self._seeded = State(())
        self._obstacles = Obstacles(project)
        with borrowed_process():
            warm_up(())
        self._lookups = [(owner, name, vars(owner).get(name)) for owner, name, _ in redirections()]

    def dag(self, scene: Scene) -> Any:
        """For looking at, so a Variable that is not supplied gets a placeholder, as in the `load` check."""
        with self._parsed(scene, ServedStore(placeholders=True)) as dag:
            return dag

    def run_task(self, scene: Scene, instance: Instance, xcoms: Mapping[str, Any], act: Action | None = None) -> Tried:
        """One try. With `act`, that is called with the rendered operator, which does not run."""
        self._obstacles.take()
        services, folder = self._fresh_services(), Path.cwd()
        store = ServedStore(services=services, on_missing=self._obstacles.note_missing)
        with self._parsed(scene, store) as dag, contextlib.chdir(folder), self._replaying(scene):
            _check_names(dag, [instance.task_id, *xcoms])
            adopt_patches(self._project.root / scene.path)
            history: History = {}
            past = begin(history, chosen_run(dag, scene.settings(self._project.settings)), datetime.now(UTC))
            with replacing(dag, {instance.task_id: act} if act else {}, render=True):
                dag_run = start_run(dag, past, history)
                _supply(dag_run, instance, xcoms)
                ending = dag_run.execute(Try(instance, 1, 0))
            pushed = {key: as_received(value) for key, value in dag_run.xcoms(instance).items()}
        obstacle = self._obstacles.take(ending.error)
        state = State.of(services)
        stopped = reasons.blocked(scene.dag_id, instance, obstacle) if obstacle else None
        return Tried(ending, pushed, dict(store.variables), state.written(), tables_in(state), stopped)

    @contextlib.contextmanager
    def _parsed(self, scene: Scene, store: ServedStore) -> Iterator[Any]:
        deployment = self._project.deployment_of(scene.path)
        store.variables = {**deployment.variables, **scene.variables}
        store.connections = {**deployment.connections, **scene.connections}
        # What the test has patched, such as Variable.get, must outrank the store.
        mocks = [
            (owner, name, now)
            for owner, name, original in self._lookups
            if (now := vars(owner).get(name)) is not original
        ]
        with (
            borrowed_process(),
            surroundings(self._project, deployment, dict(scene.env)),
            serving(store),
            patched([*mocks, *_refusing_other_machines(self._obstacles)]),
        ):
            for name in scene.overridden_names():
                os.environ.pop(name, None)
            for service in store.services:
                service.redirect(os.environ)
            result = load(self._project, scene.path)
            dag = next((dag for dag in result.dags if dag.dag_id == scene.dag_id), None)
            if dag is None:
                raise next(iter(result.errors), UsageError(f"{scene.path} does not give the DAG {scene.dag_id} here."))
            dag.resolve_template_files()
            yield dag

    def _fresh_services(self) -> list[Service]:
        if self._services is None:
            site = replace(self._site, starting=self._obstacles.starting_stand_in)
            self._services = self._lifetime.enter_context(open_services(site))
            self._seeded = State.of(self._services)
        self._seeded.restore()
        return self._services

    def _replaying(self, scene: Scene) -> contextlib.AbstractContextManager[None]:
        name = self._project.settings.of_dag(scene.dag_id).http
        if not name:
            return contextlib.nullcontext()
        from dagqa.services.http.replay import Recording, Replay

        recording = Recording.of(self._project, scene.dag_id, name)
        return Replay(recording, scene.dag_id, self._obstacles.block).intercepting()


def _refusing_other_machines(obstacles: Obstacles) -> Iterator[Patch]:
    look_up, connect = socket.getaddrinfo, socket.socket.connect

    def refuse_remote(host: Any) -> None:
        name = os.fsdecode(host or "localhost")
        if not is_local(name):
            raise obstacles.block(f"tried to reach {name}", "Patch the call, or record it with `dagqa record`.")

    def look_up_local(host: Any, *arguments: Any, **options: Any) -> Any:
        refuse_remote(host)
        return look_up(host, *arguments, **options)

    def connect_local(handle: socket.socket, address: Any) -> None:
        refuse_remote(address[0] if isinstance(address, tuple) else None)
        connect(handle, address)

    yield socket, "getaddrinfo", look_up_local
    yield socket.socket, "connect", connect_local


def noting_fields(fields: dict[str, Any]) -> Action:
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
