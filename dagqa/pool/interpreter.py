"""The pool's handle on the process that imports Airflow and forks workers."""

import contextlib
import getpass
import os
import socket
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator
from functools import partial
from multiprocessing.connection import Connection
from pathlib import Path
from typing import ParamSpec

from dagqa.clock import preload_environment
from dagqa.errors import InternalError, UsageError
from dagqa.project import Deployment, Project, is_safe_airflow_setting
from dagqa.sandbox.paths import make_scratch, outbox_of, remove_scratch
from dagqa.worker.job import Broken

P = ParamSpec("P")


class Interpreter:
    """Starts that process, has it import modules, and asks it for workers."""

    def __init__(self, project: Project, tracks_reads: bool = False) -> None:
        self.project = project
        self._tracks_reads = tracks_reads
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

    def call(self, function: Callable[P, None], *arguments: P.args, **options: P.kwargs) -> None:
        """Run dagqa's own code in the interpreter itself, so that every later worker has what it imported."""
        with self._talking():
            self._requests.send(partial(function, *arguments, **options))
            answer = self._requests.recv()
        if isinstance(answer, Broken):
            raise InternalError(f"Airflow could not be started: {answer.message}\n{answer.traceback}")

    def switch_to(self, project: Project) -> None:
        """Give later workers a newer state of the project, which has the same root and deployments."""
        with self._talking():
            self.project = project
            self._requests.send(project)

    def fork(self, kind: str, deployment: Deployment) -> tuple[Connection, socket.socket]:
        """A new worker's channel for jobs, and the control socket of its watchdog."""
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
                    paths = [os.path.abspath(path) for path in sys.path]
                    self._requests.send((self.project, self.scratch, paths, self._tracks_reads))
                yield
            except (EOFError, OSError) as error:
                said = "" if self._requests.closed else os.pread(self._errors, 4000, 0).decode(errors="replace")
                raise InternalError(f"The process that runs Airflow ended unexpectedly.\n{said}".strip()) from error


def worker_environment(project: Project, scratch: Path) -> dict[str, str]:
    """Return the user's environment without their Airflow's home and database."""
    # Airflow reads some settings while it is imported, so those that every deployment shares are given now.
    first, *others = (deployment.env.items() for deployment in project.deployments)
    shared = {key: value for key, value in set(first).intersection(*others) if key.startswith("AIRFLOW__")}
    home = scratch / "airflow"
    return {
        **{key: value for key, value in (shared | os.environ).items() if is_safe_airflow_setting(key)},
        **preload_environment(),
        **_user_name(),
        "AIRFLOW_HOME": str(home),
        "AIRFLOW__DATABASE__SQL_ALCHEMY_CONN": f"sqlite:///{home}/airflow.db",
        "AIRFLOW__CORE__LOAD_EXAMPLES": "False",
        "AIRFLOW__CORE__FERNET_KEY": "",
        "DO_NOT_TRACK": "1",  # dbt and Cosmos would report their use.
        "PYTHONHASHSEED": "0",  # The order of sets must not change a verdict from one run to the next.
    }


def _user_name() -> dict[str, str]:
    """Airflow 2 runs no task for a user without a name, as under `docker run --user 1000`."""
    try:
        getpass.getuser()
    except (KeyError, OSError):
        return {"USER": "airflow"}
    return {}
