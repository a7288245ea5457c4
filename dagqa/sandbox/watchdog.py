"""A worker's parent process, which enforces the limits on memory and disk, and ends all that the worker started."""

import contextlib
import os
import select
import signal
import socket
import sys
import time

import psutil

from dagqa.sandbox import linux
from dagqa.sandbox.kinds import OUT_OF_DISK, OUT_OF_MEMORY
from dagqa.sandbox.time_limit import TimeLimit
from dagqa.sandbox.workspace import Workspace

SHOW_STACK = signal.SIGUSR1
_PIPE_SIZE = 2**16
_WATCH_SECONDS = 0.1
_STACK_SECONDS = 0.5
_REST_PER_LOOK = 10
"""Looking at the limits takes at most a tenth of the time, however many files and processes there are."""


def adopt_orphans() -> None:
    """Keep processes that detach themselves among this one's descendants, where they can be found."""
    if sys.platform == "linux":
        linux.prctl(linux.PR_SET_CHILD_SUBREAPER, 1)


def end_with_parent() -> None:
    if sys.platform == "linux":
        linux.prctl(linux.PR_SET_PDEATHSIG, signal.SIGKILL)


def watch(worker: int, control: socket.socket, stacks: int, workspace: Workspace) -> None:
    """Wait until the worker ends or the other end of `control` stops writing; then send its stack and why it ended."""
    try:
        workspace.start_monitor()
        ending = _wait_for_end(worker, control, workspace)
    finally:
        with contextlib.suppress(OSError):
            os.killpg(worker, signal.SIGKILL)  # Where orphans cannot be adopted, this is how they are found.
        end_descendants()
    stack = os.read(stacks, _PIPE_SIZE) if select.select([stacks], [], [], 0)[0] else b""
    with contextlib.suppress(OSError):
        control.sendall(stack + f"\n{ending}".encode())
    control.close()


def end_descendants() -> None:
    while doomed := psutil.Process().children():
        for child in doomed:
            family = [child]
            with contextlib.suppress(psutil.Error):
                family += child.children(recursive=True)
            for process in family:
                with contextlib.suppress(psutil.Error):
                    process.kill()
            with contextlib.suppress(ChildProcessError):
                os.waitpid(child.pid, 0)


def _wait_for_end(worker: int, control: socket.socket, workspace: Workspace) -> str:
    rest = _WATCH_SECONDS
    while not select.select([control], [], [], rest)[0]:
        began = time.thread_time()
        if (status := _exit_status(worker)) is not None:
            return OUT_OF_DISK if workspace.is_full() else str(status)
        if passed := _passed_limit(workspace):
            _ask_for_stack(worker)
            return passed
        rest = max(_WATCH_SECONDS, (time.thread_time() - began) * _REST_PER_LOOK)
    with contextlib.suppress(ConnectionError):
        if control.recv(1):
            _ask_for_stack(worker)
            return "0"
    return str(_exit_status(worker) or 0)


def _passed_limit(workspace: Workspace) -> str | None:
    if _largest_process_mb() > workspace.project.settings.limits.memory_mb:
        return OUT_OF_MEMORY
    return OUT_OF_DISK if workspace.is_full() else None


def _exit_status(worker: int) -> int | None:
    while (reaped := os.waitpid(-1, os.WNOHANG))[0]:
        if reaped[0] == worker:
            return os.waitstatus_to_exitcode(reaped[1])
    return None


def _ask_for_stack(worker: int) -> None:
    """The worker writes it and ends, unless checked code has taken the signal over."""
    os.kill(worker, SHOW_STACK)
    limit = TimeLimit(_STACK_SECONDS, worker)
    while _exit_status(worker) is None and not limit.has_passed():
        time.sleep(0.005)


def _largest_process_mb() -> float:
    """Forks share most of their pages, so a sum would count them many times."""
    largest = 0
    for process in psutil.Process().children(recursive=True):
        with contextlib.suppress(psutil.Error):
            largest = max(largest, process.memory_info().rss)
    return largest / 2**20
