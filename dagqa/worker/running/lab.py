"""Runs one DAG in this sandbox, as often as asked, under a clock that can be set and state that can be rolled back."""

import contextlib
import gc
import os
import random
import signal
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from typing import Any

from dagqa.sandbox.state.files import Files
from dagqa.sandbox.state.holders import Holder, State
from dagqa.sandbox.state.variables import Variables
from dagqa.worker.clock import Clock
from dagqa.worker.frames import project_trace
from dagqa.worker.hashing import Hashing
from dagqa.worker.host.execution import DagRun, Ending, History, Instance, Try, Unknown, begin, derives_from
from dagqa.worker.host.logs import Log
from dagqa.worker.host.runner import start_run
from dagqa.worker.host.runs import RunSpec, neighbours, scheduled_run
from dagqa.worker.host.serializing import load_plugins, plugins_folder
from dagqa.worker.host.shortcuts import shortcuts
from dagqa.worker.job import Job
from dagqa.worker.parsing.importing import Parsed, parsed
from dagqa.worker.patching import patched
from dagqa.worker.running import reasons
from dagqa.worker.running.listening import Listener
from dagqa.worker.running.obstacles import SandboxObstacles
from dagqa.worker.running.parses import shared_parse
from dagqa.worker.running.records import CannotRun, Checkpoint, Run, TryRecord
from dagqa.worker.running.shells import Shells
from dagqa.worker.running.stand_ins import stand_ins
from dagqa.worker.running.waiting import NEVER_COMES, Waiting
from dagqa.worker.running.watching import Watch, Watcher
from dagqa.worker.stand_ins.services import ServedStore
from dagqa.worker.store import serving

# Of the Connections that Airflow makes by default, those that lead to no service.
_DEFAULT_CONNECTIONS: dict[str, Any] = {
    "fs_default": {"conn_type": "fs", "extra": '{"path": "/"}'},
    "sqlite_default": {"conn_type": "sqlite", "host": "/tmp/sqlite_default.db"},
}

Intervention = Callable[[DagRun, Try], Try]
"""Called before an instance's first try. It returns the try to go on with."""


class Lab:
    """It takes over the process's logging, clock and audit hooks, so its worker serves no other job."""

    def __init__(self, job: Job, path: str, dag_id: str) -> None:
        job.retire()
        self.job, self.path = job, path
        self.project = job.project
        deployment, private = job.project.deployment_of(path), job.workspace.private
        self.clock = Clock()
        self.log = Log()
        self.files = Files(job.workspace)
        self.variables = Variables(private / "variables.json", deployment.variables)
        self._task_state = Variables(private / "task-state.json", {}, "task state ", counts=False)
        self._asset_state = Variables(private / "asset-state.json", {}, "the state of Asset ")
        self.obstacles = SandboxObstacles(job.workspace)
        self.store = ServedStore(
            self.variables, _DEFAULT_CONNECTIONS | deployment.connections, on_missing=self.obstacles.note_missing
        )
        self.listener = Listener(job.project, self.files, self.obstacles)
        self.shells = Shells(private / "shells", self.clock)
        self.waiting = Waiting(self.clock, self.shells.running)
        self.shares_parses = False
        """For a file with many DAGs that are all proved here."""
        self.used_server = False
        self._looked_for_macros = False
        self._process = os.getpid()
        # The Task SDK's handler ignores SIGTERM in a task's forks, so a process pool could never be ended.
        os.register_at_fork(after_in_child=lambda: signal.signal(signal.SIGTERM, signal.SIG_DFL))
        self.turn_to(dag_id)

    def turn_to(self, dag_id: str) -> None:
        """Start on a DAG of the file. Rolling back what the one before left is up to the caller."""
        self.dag_id = dag_id
        self.settings = self.project.settings.of_dag(dag_id)
        self.holders: list[Holder] = [self.files, self.variables, self._task_state, self._asset_state]
        self.history: History = {}
        self.preparations: list[Callable[[Any], contextlib.AbstractContextManager[object]]] = []
        """Each is entered with the freshly parsed DAG, for the length of a run."""
        self.stubbed: set[str] = set()
        self.periods: list[tuple[float, float]] = []
        """When each run went on, by the clock that it saw."""
        self._runs = 0
        self.clock.reset()

    @contextlib.contextmanager
    def opened(self) -> Iterator["Lab"]:
        os.environ["AIRFLOW__CORE__HOSTNAME_CALLABLE"] = "socket.gethostname"  # The default asks DNS.
        with stand_ins(self), serving(self.store), contextlib.redirect_stdout(self.log):
            self.job.workspace.refusals()
            with patched([*self.waiting.patches(), *self.shells.patches(), *self.listener.patches()]):
                yield self

    @property
    def missed_the_clock(self) -> bool:
        """Whether a shell or a database was used that does not see the moved clock on this machine."""
        used = self.shells.started or self.listener.used_sqlite or self.used_server
        return used and not self.clock.reaches_everything

    def checkpoint(self) -> Checkpoint:
        self.job.step("comparing state", self.project.settings.limits.task_seconds * 10)
        return Checkpoint(State.of(self.holders), dict(self.history))

    def restore(self, checkpoint: Checkpoint) -> None:
        gc.collect()  # A database connection of an earlier run must not close, and write, in the middle of the next.
        checkpoint.state.restore()
        self.history = dict(checkpoint.history)

    @contextlib.contextmanager
    def dag(self, lateness: timedelta | None = None) -> Iterator[Any]:
        """Parsed afresh, as every task of a real deployment would find it, this long after the run was due."""
        self.job.step("parsing", self.project.settings.limits.parse_seconds)
        with contextlib.ExitStack() as stack:
            with self.listener.listening():
                result = stack.enter_context(self._parse(lateness))
                self._load_macros()
            dag = next((dag for dag in result.dags if dag.dag_id == self.dag_id), None)
            if obstacle := self.obstacles.take(failed=dag is None):
                raise CannotRun(reasons.blocked(self.dag_id, None, replace(obstacle, what=f"{obstacle.what} to load")))
            if dag is None:
                why = f": {result.failures[0].error}: {result.failures[0].message}" if result.failures else "."
                raise CannotRun(f"Parsed again, the file does not give the DAG {self.dag_id}{why}")
            yield dag

    def runs_to_check(self, dag: Any) -> tuple[RunSpec, list[RunSpec]]:
        """The run that is verified, and its neighbours."""
        try:
            spec = scheduled_run(dag, self.settings.when())
            others = neighbours(dag, spec)
        except Exception as error:
            raise CannotRun(f"Its timetable gives no run: {type(error).__name__}: {error}") from None
        conf = self.settings.params
        return replace(spec, conf=conf), [replace(other, conf=conf) for other in others]

    def run(
        self,
        spec: RunSpec,
        at: datetime,
        *,
        watch: bool = False,
        intervene: Intervention | None = None,
        keep_xcoms: bool = False,
    ) -> Run:
        """Run `spec`, or clear it and run it again, with the clock set to `at`."""
        self.clock.set(at)
        self._reseed()
        with contextlib.ExitStack() as stack:
            stack.enter_context(patched([Hashing(self.project).patch()]))
            dag = stack.enter_context(self.dag(at - spec.run_after))
            stack.enter_context(patched(shortcuts(dag)))
            for prepare in self.preparations:
                stack.enter_context(prepare(dag))
            stored = begin(self.history, spec, at)
            stored.task_state, stored.asset_state = self._task_state, self._asset_state
            try:
                dag_run = start_run(dag, stored, self.history)
                tries, stopped = self._run_tasks(
                    dag_run, Watcher(self.project, self.holders) if watch else None, intervene
                )
            except Unknown as unknown:
                raise CannotRun(f"The DAG {unknown}.") from None
            states = dag_run.states()
            xcoms = {instance: dag_run.xcoms(instance) for instance in states} if watch or keep_xcoms else {}
        self.periods.append((at.timestamp(), time.time()))
        self.stubbed |= {instance.task_id for instance in stored.triggered.values()}
        return Run(spec, self.checkpoint(), tries, states, xcoms, stopped)

    def execute(self, dag_run: DagRun, attempt: Try, watch: Watch | None = None) -> TryRecord:
        """One try, through all the pokes of a sensor that reschedules itself."""
        is_sensor = derives_from(dag_run.dag.task_dict[attempt.instance.task_id], "BaseSensorOperator")
        if os.getpid() == self._process:  # A fork that is to be killed has its own time limit.
            self.job.step(f"task {attempt.instance}", self.project.settings.limits.task_seconds)
        self.waiting.begin(polls=is_sensor)
        self.log.clear()
        self.shells.processes.clear()
        started = time.perf_counter()
        # A task that changes folder does so for itself alone.
        with self.listener.listening(watch), contextlib.chdir("."):
            ending = self._poke_until_ended(dag_run, attempt)
        self.shells.processes.clear()
        gc.collect(1)  # A file or a connection that the task dropped is closed, as at the end of its process.
        record = TryRecord(attempt, ending.state, log=self.log.take(), seconds=time.perf_counter() - started)
        record.posts = self.listener.take_posts()
        if ending.error:
            record.error = reasons.describe_error(ending.error, record.log, self.job.workspace)
            record.trace = project_trace(self.project, ending.error.__traceback__)
        if is_sensor and self.waiting.waited and ending.state != "success":
            self.obstacles.block(NEVER_COMES)
        record.obstacle = self.obstacles.take(ending.error)
        return record

    def _run_tasks(
        self, dag_run: DagRun, watcher: Watcher | None, intervene: Intervention | None
    ) -> tuple[list[TryRecord], str | None]:
        """The tries, and why the run proves nothing if something was blocked."""
        tries: list[TryRecord] = []
        for instance in dag_run.ready():
            own = self._run_instance(dag_run, instance, watcher, intervene)
            tries += own
            if obstacle := next((record.obstacle for record in own if record.obstacle), None):
                return tries, reasons.blocked(self.dag_id, instance, obstacle)
        with self.listener.listening():
            dag_run.finish()
        obstacle = self.obstacles.take()
        return tries, reasons.blocked(self.dag_id, None, obstacle) if obstacle else None

    def _run_instance(
        self, dag_run: DagRun, instance: Instance, watcher: Watcher | None, intervene: Intervention | None
    ) -> list[TryRecord]:
        task = dag_run.dag.task_dict[instance.task_id]
        earlier = dag_run.stored.tries.get(instance, 0)
        attempt = Try(instance, earlier + 1, earlier + (task.retries or 0))
        attempt = intervene(dag_run, attempt) if intervene else attempt
        records: list[TryRecord] = []
        while not records or records[-1].state == "up_for_retry":
            if records:
                self.clock.advance(timedelta.total_seconds(task.retry_delay))
                # A blocked task would only be blocked again, so its next try is its last.
                last = 0 if records[-1].obstacle else attempt.max_tries
                attempt = Try(instance, attempt.number + 1, last)
            if watcher and watcher.allowance > 0:
                records.append(self._watch(dag_run, attempt, watcher))
            else:
                records.append(self.execute(dag_run, attempt))
        dag_run.stored.tries[instance] = attempt.number
        return records

    def _watch(self, dag_run: DagRun, attempt: Try, watcher: Watcher) -> TryRecord:
        watch, before = Watch(), State.of(self.holders)
        self.shells.note_commands()
        with watcher.watching(watch):
            record = self.execute(dag_run, attempt, watch)
        watch.commands = self.shells.take_commands()
        return replace(record, watch=watch, before=before, after=State.of(self.holders) if watch.marks else before)

    def _poke_until_ended(self, dag_run: DagRun, attempt: Try) -> Ending:
        while True:
            poked = datetime.now(UTC)
            ending = dag_run.execute(attempt)
            if ending.state != "up_for_reschedule":
                return ending
            attempt = attempt._replace(reschedules=(*attempt.reschedules, poked))
            try:
                self.waiting.skip(max(((ending.resume_at or poked) - poked).total_seconds(), 1))
            except Unknown as unknown:
                return dag_run.give_up(attempt, unknown)

    def _parse(self, lateness: timedelta | None) -> contextlib.AbstractContextManager[Parsed]:
        if not self.shares_parses:
            return parsed(self.project, self.path)
        occasion = (self._runs, lateness and lateness.days, *self.variables.stamps().items())
        return shared_parse(self.project, self.path, occasion)

    def _load_macros(self) -> None:
        """Plugins are slow to load, and only their macros matter to a task."""
        if not self._looked_for_macros:
            self._looked_for_macros = True
            folder = plugins_folder(self.project.deployment_of(self.path))
            if folder and any(b"macros" in file.read_bytes() for file in folder.rglob("*.py")):
                load_plugins(folder)

    def _reseed(self) -> None:
        """Each run draws other random numbers, as it would in production, but the same ones every time dagqa runs."""
        self._runs += 1
        random.seed(self._runs)
        if numpy := sys.modules.get("numpy"):
            numpy.random.seed(self._runs)
