"""The pool's handle on the process that imports Airflow and forks workers."""

import contextlib
import os
import socket
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator
from multiprocessing.connection import Connection
from typing import Any

from dagqa.errors import InternalError, UsageError
from dagqa.pool.environment import worker_environment
from dagqa.project import Deployment, Project
from dagqa.sandbox.scratch import make_scratch, outbox_of, remove_scratch
from dagqa.worker.job import Broken, Call


class Interpreter:
    def __init__(self, project: Project) -> None:
        self.project = project
        try:
            self.scratch = make_scratch()
        except OSError as error:
            raise UsageError(f"No scratch folder could be made: {error}. Set TMPDIR to a folder with space.") from error
        self.outbox = outbox_of(self.scratch)
        self._lock = threading.Lock()
        self._forked = False
        self._socket, theirs = socket.socketpair()
        self._requests = Connection(os.dup(self._socket.fileno()))
        with theirs, tempfile.TemporaryFile(dir=self.scratch) as errors:
            self._errors = os.dup(errors.fileno())
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", "dagqa.worker", str(theirs.fileno()), self.scratch],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=errors,
                pass_fds=[theirs.fileno()],
                cwd=self.scratch,
                env=worker_environment(project, self.scratch),
                start_new_session=True,  # Ctrl-C is for the front end, which then stops everything in order.
            )
        self._introduced = False

    def call(self, function: str, *arguments: object) -> Any:
        """Run dagqa's own code in the interpreter itself, so that every later worker has what it imported."""
        with self._talking():
            self._requests.send(Call(function, arguments))
            answer = self._requests.recv()
        if isinstance(answer, Broken):
            raise InternalError(f"Airflow could not be started: {answer.message}\n{answer.traceback}")
        return answer

    def fork(self, kind: str, deployment: Deployment) -> tuple[Connection, socket.socket]:
        """A new worker's channel for jobs, and the control socket of its keeper."""
        (channel, their_channel), (control, their_control) = socket.socketpair(), socket.socketpair()
        with their_channel, their_control, self._talking():
            self._forked = True
            self._requests.send((kind, self.project.deployments.index(deployment)))
            socket.send_fds(self._socket, [b"+"], [their_channel.fileno(), their_control.fileno()])
        return Connection(channel.detach()), control

    def interrupt(self) -> None:
        """Take no more requests. The process ends once its workers have."""
        with contextlib.suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)
        if not self._forked:
            self._process.kill()

    def close(self) -> None:
        self._process.wait()
        with self._lock:
            self._requests.close()
            self._socket.close()
            os.close(self._errors)
        remove_scratch(self.scratch)

    @contextlib.contextmanager
    def _talking(self) -> Iterator[None]:
        with self._lock:
            try:
                if not self._introduced:
                    self._introduced = True
                    self._requests.send((self.project, self.scratch, [os.path.abspath(path) for path in sys.path]))
                yield
            except (EOFError, OSError) as error:
                said = "" if self._requests.closed else os.pread(self._errors, 4000, 0).decode(errors="replace")
                raise InternalError(f"The process that runs Airflow ended unexpectedly.\n{said}".strip()) from error
