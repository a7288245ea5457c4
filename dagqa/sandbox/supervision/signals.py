"""Tells the sandbox's own processes from every other."""

import contextlib
import os

import psutil

from dagqa.sandbox.supervision import calls
from dagqa.sandbox.supervision.caller import Caller


def stays_inside(caller: Caller) -> bool:
    target = caller.number(0)
    if caller.call == "pidfd_send_signal":
        with open(f"/proc/{caller.process}/fdinfo/{target}") as fields:
            target = max(0, next(int(line.split()[1]) for line in fields if line.startswith("Pid:")))
    if target == 0 or caller.number(calls.SIGNALS[caller.call]) == 0:
        return True
    try:
        # The worker has a session of its own, so no process group is partly inside.
        return psutil.Process() in psutil.Process(abs(target)).parents()
    except psutil.NoSuchProcess:
        return target > 0 or not _outside_group_exists(-target)


def _outside_group_exists(group: int) -> bool:
    """For a group whose leader has ended."""
    own = {process.pid for process in psutil.Process().children(recursive=True)}
    for process in set(psutil.pids()) - own:
        with contextlib.suppress(ProcessLookupError):
            if os.getpgid(process) == group:
                return True
    return False
