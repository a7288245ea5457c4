"""Runs one DAG in this sandbox as often as asked, with a clock that can be set and state that can be rolled back."""

import contextlib
import gc
import os
import random
import signal
import sys
import time
import warnings
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import Any, TypeVar

from msgspec import structs

from dagqa.clock import Clock
from dagqa.config.settings import Stub
from dagqa.errors import UsageError
from dagqa.facts.runs import CallbackFailure, Obstacle, TaskError
from dagqa.frames import project_trace
from dagqa.patching import patched
from dagqa.phrases import shortened
from dagqa.rerun.accesses import accesses_of
from dagqa.rerun.exclusions import is_used
from dagqa.rerun.files import Files
from dagqa.rerun.obstacles import Blocked, SandboxObstacles
from dagqa.rerun.runs import CannotRun, Checkpoint, Instance, Intervention, Run, RunSpec, Try, TryRecord
from dagqa.rerun.state import State, StateBackend, Variables
from dagqa.rerun.tracing import Listener, Point, Tracer, TryTrace, following
from dagqa.rerun.verdict import describe_obstacle
from dagqa.sandbox.paths import restoring_working_folder
from dagqa.sandbox.time_limit import TimeLimit
from dagqa.services import ServiceContext
from dagqa.services.registry import StandIns
from dagqa.worker.hashing import Hashing, SetOrder
from dagqa.worker.host.execution import Callback, DagRun, History, TryResult, begin, derives_from
from dagqa.worker.host.logs import Log
from dagqa.worker.host.runner import start_run
from dagqa.worker.host.runs import neighbours, scheduled_run
from dagqa.worker.host.serializing import load_macros
from dagqa.worker.host.shortcuts import shortcuts
from dagqa.worker.host.stubs import choose_stubs, stubbing
from dagqa.worker.job import Job
from dagqa.worker.parsing.importing import Parsed, parsed, project_modules
from dagqa.worker.running.attribution import Attribution, Failure
from dagqa.worker.running.diagnosis import diagnose, summarize
from dagqa.worker.running.lacks import Grade, Inputs, Lacks
from dagqa.worker.running.memory import ProcessMemory
from dagqa.worker.running.parses import SharedParses
from dagqa.worker.running.processes import NEVER_COMES, ChildProcesses, Sleeps, let_forks_end
from dagqa.worker.running.unrun import UnrunTasks
from dagqa.worker.store import ServedStore, serving

# Of the Connections that Airflow makes by default, those that lead to no service.
_DEFAULT_CONNECTIONS: dict[str, Any] = {
    "fs_default": {"conn_type": "fs", "extra": '{"path": "/"}'},
    "sqlite_default": {"conn_type": "sqlite", "host": "/tmp/sqlite_default.db"},
}

_LONGEST_ERROR = 300

T = TypeVar("T")


class DagRunner:
    """Runs a DAG. It takes over the process's logging, clock and audit hooks, so its worker serves no other job."""

    def __init__(self, job: Job, path: str, dag_id: str) -> None:
        job.retire()
        self.job, self.path = job, path
        self.project = job.project
        deployment, private = job.project.deployment_of(path), job.workspace.private
        self.clock = Clock()
        self.log = Log()
        self.files = Files(job.workspace)
        self.variables = Variables(private / "variables.json", deployment.variables)
        self._task_state = Variables(private / "task-state.json", {}, "task-state")
        self._asset_state = Variables(private / "asset-state.json", {}, "asset-state")
        self.obstacles = SandboxObstacles(job.workspace)
        self.lacks = Lacks(job.project, self.clock.real())
        self.stand_ins = StandIns(
            ServiceContext(
                job.project,
                private,
                job.outbox,
                self.clock,
                self._starting_server,
                self.obstacles.block,
                note_made_up=partial(self.lacks.note, grade=Grade.MADE_UP),
                note_message=lambda message: self.listener.note_post(f"{message.service}:", None),
            )
        )
        self.store = ServedStore(
            self.variables,
            _DEFAULT_CONNECTIONS | deployment.connections,
            on_missing=self.obstacles.note_missing,
            stand_ins=self.stand_ins,
        )
        self.store.on_access = self._note_lookup
        self._attribution = Attribution(job.project, path, self.lacks)
        self._task_id: str | None = None
        self.memory = ProcessMemory(job.project, partial(project_modules, job.project))
        self.listener = Listener(job.project, self.files, self.obstacles)
        self.children = ChildProcesses(private / "children", self.clock)
        self.waiting = Sleeps(self.clock, self.children.running)
        self.on_start: Callable[[Try], object] = lambda _: None
        self.on_end: Callable[[TryRecord, BaseException | None], object] = lambda *_: None
        self.on_callback_error: Callable[[str, BaseException], object] = lambda *_: None
        """These let `dagqa run` show each try as it goes."""
        self.shared_parses: SharedParses | None = None
        """For a file with many DAGs that are all proved here."""
        self.feed: Callable[[RunSpec], RunSpec] = lambda spec: spec
        """Runs the DAGs that come before a run."""
        self.note_input: Callable[[], object] = lambda: None
        """Called at each parse, to note what all tasks lack."""
        self.spared: Collection[str] = ()
        """The Connections that a test has given, for which nothing stands in."""
        self.clear_keeps_task_state = False
        self.used_server = False
        self._process = os.getpid()
        self._dag_run: DagRun
        let_forks_end()
        self.turn_to(dag_id)

    def turn_to(self, dag_id: str) -> None:
        """Start on a DAG of the file. Rolling back what the one before left is up to the caller."""
        self.dag_id = dag_id
        self.settings = self.project.settings.of_dag(dag_id)
        self.backends: list[StateBackend] = [self.files, self.variables, self._task_state, self._asset_state]
        self.backends.append(self.stand_ins)
        self.history: History = {}
        self.preparations: list[Callable[[Any], contextlib.AbstractContextManager[object]]] = []
        """Each is entered with the freshly parsed DAG, for the length of a run."""
        self.stubbed: set[str] = set()
        self.made_up: list[str] = []
        """The tables and files whose rows dagqa made up."""
        self.unrun = UnrunTasks(self.stubbed.add)
        self.periods: list[tuple[float, float]] = []
        """When each run went on, by the clock that it saw."""
        self._callback_failures: dict[CallbackFailure, None] = {}
        """Of all runs so far, since a failure callback may run only in one that is then made again."""
        self._runs = 0
        self.clock.reset()

    @contextmanager
    def visiting(self, path: str, dag_id: str) -> Iterator[None]:
        """Turn to another DAG for the length of the block. The state that its runs leave stays."""
        own = dict(vars(self))
        try:
            self.path, self.shared_parses = path, None
            self.turn_to(dag_id)
            with self._stubs_and_recording():
                yield
        finally:
            vars(self).update(own, used_server=self.used_server)

    def stubs_of(self, dag: Any) -> dict[str, Stub]:
        return choose_stubs(dag, self.settings.stubs, self.project.settings.stubs)

    @contextmanager
    def opened(self) -> Iterator["DagRunner"]:
        """Put the stubs, stand-ins and patches in place, for all the runs of a DAG."""
        os.environ["AIRFLOW__CORE__HOSTNAME_CALLABLE"] = "socket.gethostname"  # The default asks DNS.
        environment = self.project.deployment_of(self.path).env
        with self._stubs_and_recording(), ExitStack() as stack:
            if not self.shared_parses:  # A shared parse may hold a client, so the file's DAGs share the servers.
                stack.callback(self.stand_ins.close)
            stack.enter_context(self.stand_ins.serving(os.environ, environment, spared=self.spared))
            with serving(self.store), contextlib.redirect_stdout(self.log.stdout), self.lacks.installed():
                self.job.workspace.refusals()
                children = self.children.patches(self.waiting.run_down_alarm)
                with patched([SetOrder().patch(), *self.waiting.patches(), *children, *self.listener.patches()]):
                    yield self

    @property
    def missed_the_clock(self) -> bool:
        """Whether a shell or a database was used that does not see the moved clock on this machine."""
        used = self.children.started or self.listener.used_sqlite or self.used_server
        return used and not self.clock.reaches_everything

    def checkpoint(self) -> Checkpoint:
        self.job.step("comparing state", self.project.settings.limits.task_seconds * 10)
        return Checkpoint(State.of(self.backends), dict(self.history))

    def has_task_state(self, checkpoint: Checkpoint) -> bool:
        return any(captured for backend, captured in checkpoint.state.captures if backend is self._task_state)

    def restore(self, checkpoint: Checkpoint) -> None:
        gc.collect()  # A database connection of an earlier run must not close, and write, in the middle of the next.
        checkpoint.state.restore()
        self.history = dict(checkpoint.history)

    @contextmanager
    def dag(self, lateness: timedelta | None = None) -> Iterator[Any]:
        """Parsed afresh, as every task of a real deployment would find it, this long after the run was due."""
        self.job.step("parsing", self.project.settings.limits.parse_seconds)
        with ExitStack() as stack:
            with self.listener.listening(), self._attribution.parsing(shared=bool(self.shared_parses)):
                result = stack.enter_context(self._parse(lateness))
                load_macros(self.project.deployment_of(self.path))
                self.note_input()
            if cosmos := sys.modules.get("cosmos.settings"):
                self.files.mark_incidental(str(cosmos.cache_dir), "tool")
            dag = next((dag for dag in result.dags if dag.dag_id == self.dag_id), None)
            if obstacle := self.obstacles.take(failed=dag is None):
                raise CannotRun(
                    describe_obstacle(self.dag_id, None, structs.replace(obstacle, what=f"{obstacle.what} to load"))
                )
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
        traced: bool = False,
        intervene: Intervention | None = None,
        keep_xcoms: bool = False,
    ) -> Run:
        """Run `spec`, or clear it and run it again, with the clock set to `at`."""
        if spec.upstream is None and (fed := self.feed(spec)) is not spec:
            spec, at = fed, max(at, fed.run_after)
        self.clock.set(at)
        self._reseed()
        set_order = SetOrder(backwards=spec.run_id in self.history)
        with ExitStack() as stack:
            stack.enter_context(patched([Hashing(self.project).patch(), set_order.patch()]))
            dag = stack.enter_context(self.dag(at - spec.run_after))
            stack.enter_context(patched(shortcuts(dag)))
            for prepare in self.preparations:
                stack.enter_context(prepare(dag))
            stack.enter_context(self.memory.after_parsing(dag))
            stored = begin(self.history, spec, at, keeps_task_state=self.clear_keeps_task_state)
            stored.task_state, stored.asset_state = self._task_state, self._asset_state
            try:
                self._dag_run = dag_run = start_run(dag, stored, self.history)
                dag_run.call_back = self._call_back
                tracer = Tracer(self.project, self.backends, self.listener) if traced else None
                tries, obstacle = self._run_tasks(tracer, intervene)
            except Blocked as unknown:
                raise CannotRun(f"The DAG {unknown}.") from None
            stored.states = states = dag_run.states()
            xcoms = {instance: dag_run.xcoms(instance) for instance in states} if traced or keep_xcoms else {}
        if traced and all(record.state == "success" and record.traced for record in tries):
            self.files.keep_unused(partial(is_used, tries, xcoms))
        self.periods.append((at.timestamp(), time.time()))
        self.stubbed |= {instance.task_id for instance in stored.triggered.values()}
        return Run(spec, self.checkpoint(), tries, states, xcoms, obstacle, [*self._callback_failures], set_order.used)

    def past_obstacles(self, first_run: Callable[[], T]) -> T:
        """Make the first run, and again without the tasks that turn out not to run here, as all later runs will be."""
        start = self.checkpoint()
        self.unrun.enabled = True
        with patched([(self.unrun, "learning", True)]):
            while True:
                known, result = self.unrun.learnt, first_run()
                if self.unrun.learnt == known:
                    return result
                self.restore(start)

    def execute(self, attempt: Try, traced: TryTrace | None = None) -> TryRecord:
        """Make one try, through all the pokes of a sensor that reschedules itself."""
        dag_run, task_id = self._dag_run, attempt.instance.task_id
        is_sensor = derives_from(dag_run.dag.task_dict[task_id], "BaseSensorOperator")
        if os.getpid() == self._process:  # A fork that is to be killed has its own time limit.
            self.job.step(f"task {attempt.instance}", self.project.settings.limits.task_seconds)
        self.waiting.begin(polls=is_sensor)
        self.log.clear()
        self.children.processes.clear()
        self.on_start(attempt)
        started = time.perf_counter()
        # A task that changes folder does so for itself alone.
        with self.listener.listening(traced), restoring_working_folder(), self._attribution.running(task_id):
            self._task_id = task_id
            ending = self._poke_until_ended(dag_run, attempt)
            self._task_id = None
        lacked_program = self.children.lacked_program()
        self.children.processes.clear()
        memory = self.memory.put_back()
        if adapter := sys.modules.get("dbt.adapters.duckdb.connections"):  # It holds its file until the process ends.
            adapter.DuckDBConnectionManager.close_all_connections()
            gc.collect()
        gc.collect(1)  # A file or a connection that the task dropped is closed, as at the end of its process.
        record = TryRecord(attempt, ending.state, log=self.log.take(), seconds=time.perf_counter() - started)
        record.posts, record.memory = self.listener.take_posts(), memory
        record.lacked_program = lacked_program
        if is_sensor and self.waiting.waited and ending.state != "success":
            self.obstacles.block(NEVER_COMES)
        record.obstacle = self.obstacles.take(ending.error)
        unmet = self.stand_ins.take_obstacle(failed=bool(ending.error))
        if ending.error and attempt.number == 1:  # What a later try misses, an earlier one may have removed.
            unmet = unmet or self.stand_ins.lacked(ending.error)
        if unmet and not record.obstacle:
            trace = project_trace(self.project, ending.error.__traceback__ if ending.error else None)
            record.obstacle = structs.replace(unmet, trace=trace)
        self._attribution.note_try(task_id, pulled=ending.pulled, blocked=bool(record.obstacle))
        if ending.error:
            record.error = self._describe(ending.error, record.log, task_id, record.obstacle)
        self.on_end(record, ending.error)
        return record

    def kill(self, attempt: Try, point: Point | None, command: tuple[str, int] | None, seconds: float) -> None:
        """Make a try in a fork that dies by SIGKILL, so that nothing is flushed or cleaned up."""
        limit = self.project.settings.limits.task_seconds
        self.job.step(f"task {attempt.instance}", 2 * limit)
        ended, alive = os.pipe()
        with warnings.catch_warnings(action="ignore"):  # Of forking beside threads; the time limit covers that.
            child = os.fork()
        if not child:
            try:
                os.setpgid(0, 0)
                if command:
                    self.children.kill_before(*command)
                dying = following(self.project, lambda reached, _: _die() if reached == point else None, TryTrace())
                with dying if point else contextlib.nullcontext():
                    self.execute(attempt)
            finally:
                _die()
        os.close(alive)
        # From the parent down, since the fork also waits for that process and for the stand-ins.
        in_time = TimeLimit(min(seconds, limit), os.getppid()).wait_to_read(ended)
        os.close(ended)
        with contextlib.suppress(ProcessLookupError):
            os.killpg(child, signal.SIGKILL)
        os.waitpid(child, 0)
        self.clock.advance(0)  # The fork's sleeps may have moved the clock of stand-ins.
        if not in_time:
            raise CannotRun(f"{attempt.instance} hung in the process forked to be killed, so its retry was not tried.")

    def shown_in(self, text: str) -> str:
        return self.job.workspace.shown_in(text)

    @contextmanager
    def _stubs_and_recording(self) -> Iterator[None]:
        self.preparations.append(lambda dag: stubbing(dag, self.stubs_of(dag), self.stubbed.add))
        self.preparations.append(self.unrun.applied)
        try:
            with self._replaying(self.settings.http) if self.settings.http else contextlib.nullcontext():
                yield
        except UsageError as mistake:
            raise CannotRun(str(mistake)) from None

    def _replaying(self, name: str) -> contextlib.AbstractContextManager[object]:
        from dagqa.services.http.matching import RequestKey, has_effect, idempotency_key
        from dagqa.services.http.replay import Recording, Replay

        def note(asked: RequestKey, request: Any) -> None:
            if has_effect(asked):
                self.listener.note_post(asked.origin + asked.path, idempotency_key(asked, request))

        @contextmanager
        def from_the_start(dag: Any) -> Iterator[None]:
            replay.rewind()
            yield

        replay = Replay(Recording.of(self.project, self.dag_id, name), self.dag_id, self.obstacles.block, note)
        self.backends.append(replay)
        self.preparations.append(from_the_start)
        return replay.intercepting()

    @contextmanager
    def _starting_server(self) -> Iterator[None]:
        self.used_server = True
        # A server is no child of the task's.
        with self.obstacles.starting_stand_in(), patched([(self.children, "processes", [])]), self.listener.untraced():
            yield

    def _note_lookup(self, kind: str, key: str) -> None:
        if kind == "connection":
            self.lacks.note_fetch(f"the Connection {key}, which is not production's")
        elif kind == "variable-read" and not (key in self.variables or f"AIRFLOW_VAR_{key.upper()}" in os.environ):
            self.lacks.note(f"no Variable {key}")

    def _call_back(self, name: str, callback: Callback, context: Any) -> None:
        """What a callback meets, posts or raises is not its task's."""
        task_id = self._task_id
        with self.obstacles.set_aside(), self.listener.ignoring_posts(), self._attribution.calling_back() as inputs:
            try:
                if context.get("exception"):
                    self.lacks.note("a task that ended early", Grade.SAMPLE)
                callback(context)
            except Blocked:
                pass
            except Exception as error:
                with self.lacks.watching(None):
                    described = self._describe(error, [], task_id, self.obstacles.take(error), inputs)
                self._callback_failures[CallbackFailure(name, task_id, described)] = None
                self.on_callback_error(name, error)

    def _describe(
        self,
        error: BaseException,
        log: list[str],
        task_id: str | None,
        obstacle: Obstacle | None,
        of_callback: Inputs | None = None,
    ) -> TaskError:
        name, message = summarize(error, log)
        trace = project_trace(self.project, error.__traceback__)
        described = TaskError(name, shortened(self.shown_in(message), _LONGEST_ERROR), trace)
        found = diagnose(self.project, error, self.stand_ins)
        failure = Failure(self._dag_run, task_id, self.stubbed, bool(obstacle), of_callback, self.made_up)
        return self._attribution.attribute(described, found, failure) if found else described

    def _run_tasks(
        self, tracer: Tracer | None, intervene: Intervention | None
    ) -> tuple[list[TryRecord], Obstacle | None]:
        """Return the tries, and any obstacle that the DAG's own callbacks met.

        A blocked task ends the run, unless it is then left unrun.
        """
        tries: list[TryRecord] = []
        for instance in self._dag_run.ready():
            own = self._run_instance(instance, tracer, intervene)
            if passing := self.unrun.learn(self._dag_run.dag.task_dict[instance.task_id], own):
                with passing:
                    own = self._run_instance(instance, None, None)
            tries += own
            if any(record.obstacle for record in own):
                return tries, None
        with self.listener.listening():
            self._dag_run.finish()
        return tries, self.obstacles.take()

    def _run_instance(
        self, instance: Instance, tracer: Tracer | None, intervene: Intervention | None
    ) -> list[TryRecord]:
        dag_run = self._dag_run
        task = dag_run.dag.task_dict[instance.task_id]
        earlier = dag_run.stored.tries.get(instance, 0)
        attempt = Try(instance, earlier + 1, earlier + (task.retries or 0))
        attempt = intervene(attempt) if intervene else attempt
        records: list[TryRecord] = []
        while not records or records[-1].state == "up_for_retry":
            if records:
                self.clock.advance(timedelta.total_seconds(task.retry_delay))
                # A blocked task would only be blocked again, so its next try is its last.
                last = 0 if records[-1].obstacle else attempt.max_tries
                attempt = Try(instance, attempt.number + 1, last)
            if tracer and tracer.admits(instance.task_id):
                records.append(self._trace(attempt, tracer))
            else:
                records.append(self.execute(attempt))
        dag_run.stored.tries[instance] = attempt.number
        return records

    def _trace(self, attempt: Try, tracer: Tracer) -> TryRecord:
        traced, before = TryTrace(), State.of(self.backends)
        self.children.note_commands()
        with tracer.tracing(traced):
            record = self.execute(attempt, traced)
        after = State.of(self.backends) if traced.changes or traced.statements else before
        traced.commands = self.children.take_commands()
        traced.accesses = accesses_of(traced.events.values(), before, after)
        return replace(record, traced=traced, before=before, after=after)

    def _poke_until_ended(self, dag_run: DagRun, attempt: Try) -> TryResult:
        while True:
            poked = datetime.now(UTC)
            ending = dag_run.execute(attempt)
            if ending.state != "up_for_reschedule":
                return ending
            self.memory.put_back()
            attempt = attempt._replace(reschedules=(*attempt.reschedules, poked))
            try:
                self.waiting.skip(max(((ending.resume_at or poked) - poked).total_seconds(), 1))
            except Blocked as unknown:
                return dag_run.give_up(attempt, unknown)

    def _parse(self, lateness: timedelta | None) -> contextlib.AbstractContextManager[Parsed]:
        if not self.shared_parses:
            return parsed(self.project, self.path)
        occasion = (self._runs, lateness and lateness.days, *self.variables.stamps().items())
        return self.shared_parses.parsed(occasion)

    def _reseed(self) -> None:
        """Each run draws other random numbers, as it would in production, but the same ones every time dagqa runs."""
        self._runs += 1
        random.seed(self._runs)
        if numpy := sys.modules.get("numpy"):
            numpy.random.seed(self._runs)


def _die() -> None:
    os.kill(os.getpid(), signal.SIGKILL)
