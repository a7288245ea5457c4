"""One worker: builds its sandbox, then answers calls inside it."""

import contextlib
import faulthandler
import os
import socket
import sys
import tempfile
import traceback
from multiprocessing.connection import Connection
from pathlib import Path
from typing import NoReturn

from dagqa.project import Deployment, Project
from dagqa.sandbox import watchdog
from dagqa.sandbox.kinds import NeedsCopy, workspace_class
from dagqa.sandbox.paths import outbox_of
from dagqa.sandbox.workspace import Workspace
from dagqa.worker.job import Broken, Done, Job


def run_worker(
    kind: str, project: Project, deployment: Deployment, scratch: Path, channel: Connection, control: socket.socket
) -> NoReturn:
    """Called in a fresh fork, which becomes the watchdog and forks the worker proper."""
    outermost = os.getpid()  # As the pool knows it, outside any namespace.
    try:
        private = Path(tempfile.mkdtemp(dir=scratch))
        outbox = os.open(outbox_of(scratch), os.O_RDONLY)
        workspace = workspace_class(kind)(project, deployment, scratch, private)
        watchdog.adopt_orphans()
        stacks, stack_writer = os.pipe()
        os.set_blocking(stack_writer, False)
        if worker := os.fork():
            channel.close()
            watchdog.watch(worker, control, stacks, workspace)
            workspace.close()
        else:
            control.close()
            _detach()
            workspace.restrict()
            _report_last_place(stack_writer)
            _serve(workspace, outbox, channel, outermost)
    except Exception as error:
        with contextlib.suppress(OSError):
            channel.send(Broken(str(error), traceback.format_exc()))
    finally:
        os._exit(0)


def _detach() -> None:
    """Leave the watchdog's process group, so that `kill 0` stays inside, and its standard error, which has no limit."""
    os.setsid()
    watchdog.end_with_parent()
    os.dup2(1, 2)


def _serve(workspace: Workspace, outbox: int, channel: Connection, outermost: int) -> None:
    workspace.temporary.mkdir()
    os.environ["TMPDIR"] = tempfile.tempdir = str(workspace.temporary)
    os.chdir(workspace.temporary)
    untouched = set(workspace.changed())
    channel.send((workspace.project.root, outermost))
    while True:
        call = channel.recv()
        job = Job(workspace, outbox, channel.send, retired=workspace.serves_one_job)
        workspace.begin_job()
        try:
            result = call.function(job, call.request)
        finally:
            workspace.refusals()  # The next job is not to blame for them.
            if workspace.is_full():
                os._exit(1)  # Neither a result nor an error can be trusted. The watchdog says why.
        if workspace.needs_copy():
            channel.send(Done(NeedsCopy(), reusable=False))
        else:
            channel.send(Done(result, reusable=not job.retired and untouched.issuperset(workspace.changed())))


def _report_last_place(pipe: int) -> None:
    """However the worker is lost, leave its stack with its watchdog, so that a finding can name the line."""
    faulthandler.enable(pipe, all_threads=False)
    faulthandler.register(watchdog.SHOW_STACK, pipe, all_threads=False, chain=True)
    worker, leave = os.getpid(), os._exit

    def leave_with_stack(status: int) -> NoReturn:
        if os.getpid() == worker:
            faulthandler.dump_traceback(pipe, all_threads=False)
        leave(status)

    os._exit = leave_with_stack
    sys.dont_write_bytecode = True
