"""Runs jobs in sandboxed workers, several at a time."""

import os
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, Generic, NamedTuple, TypeVar

from dagqa.config.settings import Settings
from dagqa.errors import InternalError, UsageError
from dagqa.pool.interpreter import Interpreter
from dagqa.pool.worker import Lost, SandboxRefused, Worker
from dagqa.project import Deployment, Project
from dagqa.sandbox.kinds import KERNEL_SANDBOXES, UNSANDBOXED, WITHOUT_COPY, Canary, NeedsCopy
from dagqa.worker import jobs
from dagqa.worker.job import Call, Step

__all__ = ["JobRequest", "Lost", "Pool", "in_background", "probe_sandboxes"]

T = TypeVar("T")


class JobRequest(NamedTuple, Generic[T]):
    call: Call[Any, T]
    deployment: Deployment
    first_step: Step
    reads_only: bool = False
    """True spares the job a copy of the project. Should it write there after all, it is run again in one."""


class Pool:
    """Hands jobs to sandboxed workers. Starting one is cheap: another process imports Airflow meanwhile."""

    def __init__(self, project: Project, *, tracks_reads: bool = False) -> None:
        """`tracks_reads` has jobs list the paths that they use, as the cache needs."""
        if sys.platform == "win32":
            raise UsageError("Airflow does not run on Windows. Use WSL 2 or a container; `dagqa lint` works here.")
        self.interpreter = Interpreter(project, tracks_reads)
        self.refused: dict[str, str] = {}
        """Why each sandbox that was tried does not work here."""
        self._sandbox: str | None = None
        self._idle: list[Worker] = []
        self._workers: set[Worker] = set()
        self._lock = threading.Lock()
        self._closed = False

    @property
    def project(self) -> Project:
        return self.interpreter.project

    @property
    def sandbox(self) -> str:
        with self._lock:
            self._sandbox = self._sandbox or self._choose_sandbox()
            return self._sandbox

    def run(self, request: JobRequest[T]) -> T | Lost:
        """The job's result, or `Lost` when its worker exited, crashed or passed a limit."""
        kind = WITHOUT_COPY.get(self.sandbox, self.sandbox) if request.reads_only else self.sandbox
        try:
            worker = self._take(kind, request.deployment)
        except SandboxRefused as refusal:
            if len(self.project.deployments) == 1 and request.reads_only:
                raise
            return Lost("crash", f"got no sandbox ({refusal})", request.first_step.label, ())
        result = worker.call(request.call, request.first_step)
        with self._lock:
            if worker.reusable:
                self._idle.append(worker)
                if len(self._idle) > parallel_workers():  # Each serves one deployment, and there may be hundreds.
                    self._retire(self._idle.pop(0))
            else:
                self._retire(worker)
        return self.run(request._replace(reads_only=False)) if isinstance(result, NeedsCopy) else result

    def run_all(
        self, requests: Sequence[JobRequest[T]], on_done: Callable[[], None] = lambda: None
    ) -> Iterator[T | Lost]:
        """Start the jobs at once, and give their results in order."""
        threads = ThreadPoolExecutor(parallel_workers())
        futures = [threads.submit(self.run, request) for request in requests]
        threads.shutdown(wait=False)

        def results() -> Iterator[T | Lost]:
            for future in futures:
                yield future.result()
                on_done()

        return results()

    def stock(self, deployment: Deployment) -> None:
        """Build a sandbox now, for a job that is yet to come."""
        worker = self._start(self.sandbox, deployment)
        with self._lock:
            self._idle.append(worker)

    def retire_idle_workers(self) -> None:
        with self._lock:
            while self._idle:
                self._retire(self._idle.pop())

    def close(self) -> None:
        self._closed = True
        self.interpreter.interrupt()
        with self._lock:
            for worker in self._workers:
                worker.stop()
        self.retire_idle_workers()
        self.interpreter.close()

    def why_not(self, kind: str) -> str | None:
        """Return why a sandbox does not hold against the canary, or None if it does."""
        if sys.platform != "linux":
            return "it needs Linux"
        canary = Canary(self.interpreter.scratch.parent)
        try:
            worker = Worker(self.interpreter, WITHOUT_COPY.get(kind, kind), self.project.deployments[0])
        except SandboxRefused as refusal:
            canary.breach()
            return str(refusal)
        lost = worker.call(Call(jobs.try_canary, canary.target), Step("canary", 30))
        if reason := canary.breach() or (lost and f"its worker {lost.what}"):
            worker.close()
            return str(reason)
        self._workers.add(worker)
        self._idle.append(worker)
        return None

    def _choose_sandbox(self) -> str:
        wanted = self.project.settings.sandbox
        if wanted == "off":
            return wanted
        for kind in KERNEL_SANDBOXES if wanted == "auto" else (wanted,):
            if (reason := self.why_not(kind)) is None:
                return kind
            self.refused[kind] = reason
        if wanted != "auto":
            raise UsageError(f'sandbox = "{wanted}" does not work here: {self.refused[wanted]}. See `dagqa doctor`.')
        return UNSANDBOXED

    def _take(self, kind: str, deployment: Deployment) -> Worker:
        with self._lock:
            self._refuse_when_closed()
            for worker in self._idle:
                if worker.kind == kind and worker.deployment is deployment:
                    self._idle.remove(worker)
                    return worker
        return self._start(kind, deployment)

    def _start(self, kind: str, deployment: Deployment) -> Worker:
        worker = Worker(self.interpreter, kind, deployment)
        with self._lock:
            self._workers.add(worker)
            if self._closed:
                worker.close()
            self._refuse_when_closed()
        return worker

    def _retire(self, worker: Worker) -> None:
        self._workers.discard(worker)
        worker.close()

    def _refuse_when_closed(self) -> None:
        if self._closed:
            raise InternalError("The workers have been stopped.")


def in_background(function: Callable[..., T], *arguments: object) -> Future[T]:
    thread = ThreadPoolExecutor(1)
    future = thread.submit(function, *arguments)
    thread.shutdown(wait=False)
    return future


def parallel_workers() -> int:
    usable = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(usable or 1, 8)


def probe_sandboxes() -> dict[str, str | None]:
    """Each kernel sandbox, with the reason why it does not work on this machine."""
    import tempfile
    from pathlib import Path

    with tempfile.TemporaryDirectory() as folder:
        root = Path(folder).resolve()
        pool = Pool(Project(root, Settings(), None, (Deployment(root, root, ()),), {}))
        try:
            return {kind: pool.why_not(kind) for kind in KERNEL_SANDBOXES}
        finally:
            pool.close()
