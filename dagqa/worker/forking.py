"""Answers the pool's requests to import modules and to fork workers."""

import contextlib
import functools
import gc
import os
import socket
import sys
import traceback
from collections.abc import Callable
from multiprocessing.connection import Connection

from dagqa import clock
from dagqa.project import Project
from dagqa.sandbox import watchdog
from dagqa.sandbox.kinds import workspace_class
from dagqa.sandbox.workspace import Workspace
from dagqa.worker.job import Broken
from dagqa.worker.serve import run_worker


def fork_workers(descriptor: int) -> None:
    """Serve the pool until it is closed or its process is killed. No process is left afterwards."""
    clock.forget_shared_memory()
    watchdog.adopt_orphans()
    watchdogs: set[int] = set()
    try:
        with contextlib.suppress(EOFError, ConnectionError):
            _serve(descriptor, watchdogs)
    finally:
        for process in watchdogs:
            with contextlib.suppress(ChildProcessError):
                os.waitpid(process, 0)
        watchdog.end_descendants()  # Those of a watchdog that was killed.


def _serve(descriptor: int, watchdogs: set[int]) -> None:
    requests = Connection(descriptor)
    carrier = socket.socket(fileno=os.dup(descriptor))
    project, scratch, front_end_paths, Workspace.tracks_reads = requests.recv()
    withheld = _withhold_checked_code(project)
    while True:
        request = requests.recv()
        if callable(request):
            requests.send(_answer(request))
            continue
        if isinstance(request, Project):
            project = request
            continue
        kind, deployment = request
        _, (channel, control), _, _ = socket.recv_fds(carrier, 1, 2)
        _prepare(kind)
        gc.freeze()
        if not (child := os.fork()):
            requests.close()
            carrier.close()
            os.set_inheritable(channel, False)
            os.set_inheritable(control, False)
            # What pytest and conftest.py put on the path is for checked code only, never for Airflow's own imports.
            sys.path = list(dict.fromkeys([*withheld, *sys.path, *front_end_paths]))
            gc.set_threshold(50_000)  # A DAG is many small objects that all live until its file is done.
            gc.enable()
            sockets = Connection(channel), socket.socket(fileno=control)
            run_worker(kind, project, project.deployments[deployment], scratch, *sockets)
        watchdogs.add(child)
        os.close(channel)
        os.close(control)
        with contextlib.suppress(ChildProcessError):
            while ended := os.waitpid(-1, os.WNOHANG)[0]:
                watchdogs.discard(ended)


def _withhold_checked_code(project: Project) -> list[str]:
    """Take the project's folders that PYTHONPATH names off the path, since this process has no sandbox."""
    named = {os.path.realpath(path) for path in os.environ.get("PYTHONPATH", "").split(os.pathsep)}
    own = {os.path.realpath(path) for each in project.deployments for path in (each.dags, *each.import_paths)}
    withheld = [path for path in sys.path if os.path.realpath(path) in named & own]
    sys.path = [path for path in sys.path if path not in withheld]
    return withheld


@functools.cache
def _prepare(kind: str) -> None:
    with contextlib.suppress(ImportError, OSError):  # The worker meets the same error, and reports it.
        workspace_class(kind).prepare()


def _answer(call: Callable[[], object]) -> object:
    try:
        return call()
    except Exception as error:
        return Broken(f"{type(error).__name__}: {error}", traceback.format_exc())
