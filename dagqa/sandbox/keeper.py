"""The process that outlives a worker: it holds it to its memory limit, and leaves nothing of it behind."""

import contextlib
import os
import select
import signal
import socket
import sys
import time

import psutil

from dagqa.sandbox import linux
from dagqa.sandbox.kinds import OUT_OF_MEMORY

SHOW_STACK = signal.SIGUSR1
_WATCH_SECONDS = 0.1


def adopt_orphans() -> None:
    """Keep processes that detach themselves among this one's descendants, where they can be found."""
    if sys.platform == "linux":
        linux.prctl(linux.PR_SET_CHILD_SUBREAPER, 1)


def keep(worker: int, control: socket.socket, memory_mb: int) -> None:
    """Wait until the worker ends or the other end of `control` stops writing; then write why it ended."""
    try:
        ending = _watch(worker, control, memory_mb)
    finally:
        end_descendants()
    with contextlib.suppress(OSError):
        control.sendall(f"\n{ending}".encode())


def end_descendants(spared: frozenset[int] = frozenset()) -> None:
    while doomed := [child for child in psutil.Process().children() if child.pid not in spared]:
        for child in doomed:
            with contextlib.suppress(psutil.Error):
                for process in [*child.children(recursive=True), child]:
                    process.kill()
            with contextlib.suppress(ChildProcessError):
                os.waitpid(child.pid, 0)


def _watch(worker: int, control: socket.socket, memory_mb: int) -> str:
    while not select.select([control], [], [], _WATCH_SECONDS)[0]:
        if (status := _exit_status(worker)) is not None:
            return str(status)
        if _largest_process_mb() > memory_mb:
            _ask_for_stack(worker)
            return OUT_OF_MEMORY
    if control.recv(1):
        _ask_for_stack(worker)
    return str(_exit_status(worker) or 0)


def _exit_status(worker: int) -> int | None:
    while (reaped := os.waitpid(-1, os.WNOHANG))[0]:
        if reaped[0] == worker:
            return os.waitstatus_to_exitcode(reaped[1])
    return None


def _ask_for_stack(worker: int) -> None:
    os.kill(worker, SHOW_STACK)
    time.sleep(_WATCH_SECONDS)


def _largest_process_mb() -> float:
    """Forks share most of their pages, so a sum would count them many times."""
    largest = 0
    for process in psutil.Process().children(recursive=True):
        with contextlib.suppress(psutil.Error):
            largest = max(largest, process.memory_info().rss)
    return largest / 2**20
