"""One worker: builds its sandbox, then answers calls inside it."""

import faulthandler
import os
import pkgutil
import shutil
import socket
import sys
import tempfile
import traceback
from multiprocessing.connection import Connection
from pathlib import Path
from typing import NoReturn

from dagqa.project import Deployment, Project
from dagqa.sandbox import keeper
from dagqa.sandbox.canary import try_to_reach
from dagqa.sandbox.kinds import workspace_class
from dagqa.sandbox.workspace import Workspace
from dagqa.worker.job import Broken, Done, Job


def run_worker(
    kind: str, project: Project, deployment: Deployment, scratch: Path, channel: Connection, control: socket.socket
) -> NoReturn:
    """Called in a fresh fork, which becomes the keeper and forks the worker proper."""
    private = Path(tempfile.mkdtemp(dir=scratch))
    try:
        outbox = os.open(scratch / "outbox", os.O_RDONLY)
        workspace = workspace_class(kind)(project, deployment, scratch, private)
        keeper.adopt_orphans()
        if worker := os.fork():
            channel.close()
            keeper.keep(worker, control, project.settings.limits.memory_mb)
            shutil.rmtree(private, ignore_errors=True)
        else:
            workspace.restrict()
            _report_last_place(control)
            _serve(workspace, outbox, channel)
    except Exception as error:
        channel.send(Broken(str(error), traceback.format_exc()))
    finally:
        os._exit(0)


def canary(job: Job, target: tuple[Path, int]) -> None:
    try_to_reach(*target)
    job.workspace.refusals()


def _serve(workspace: Workspace, outbox: int, channel: Connection) -> None:
    temporary = workspace.private / "tmp"
    temporary.mkdir()
    os.environ["TMPDIR"] = tempfile.tempdir = str(temporary)
    untouched = set(workspace.changed())
    channel.send(workspace.project.root)
    while True:
        function, request = channel.recv()
        job = Job(workspace, outbox, channel.send)
        result = pkgutil.resolve_name(function)(job, request)
        channel.send(Done(result, reusable=not job.retired and untouched.issuperset(workspace.changed())))


def _report_last_place(control: socket.socket) -> None:
    """However the worker is lost, leave its stack on `control`, so that a finding can name the line."""
    faulthandler.enable(control, all_threads=False)
    faulthandler.register(keeper.SHOW_STACK, control, all_threads=False)
    worker, leave = os.getpid(), os._exit

    def leave_with_stack(status: int) -> NoReturn:
        if os.getpid() == worker:
            faulthandler.dump_traceback(control, all_threads=False)
        leave(status)

    os._exit = leave_with_stack
    sys.dont_write_bytecode = True
