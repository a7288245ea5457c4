"""A time limit counts only the time that a job had, and still stops one that hangs or spins."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import time

import psutil
import pytest

from dagqa.pool import Pool
from dagqa.sandbox.time_limit import TimeLimit
from tests.sandbox.driver import project_at, run
from tests.sandbox.machines import BOTH, new_site
from tests.sandbox.test_faults import until

WORK = "import time\nend = time.monotonic() + 0.8\nwhile time.monotonic() < end: pass"
IN_A_THREAD = f"import threading; (work := threading.Thread(target=exec, args=({WORK!r}, {{}}))).start(); work.join()"


def reader_of_gate(front_end):
    with contextlib.suppress(psutil.Error):
        family = psutil.Process(front_end.pid).children(recursive=True)
        return next((each for each in family if each.cmdline() == ["sleep", "602"]), None)


@pytest.mark.parametrize("whole_tree", [False, True], ids=["front end", "every process"])
@pytest.mark.parametrize("machine", BOTH, ids=str)
def test_a_suspension_longer_than_the_limit_costs_no_result(machine, whole_tree):
    with new_site() as (site, root):
        job = "subprocess.run(['sleep', '602']); result = 'done'"
        with machine.start(site, {"root": root, "jobs": {"job": job}, "seconds": {"job": 1.5}}) as front_end:
            gate = until(lambda: reader_of_gate(front_end))
            stopped = [psutil.Process(front_end.pid)]
            stopped += stopped[0].children(recursive=True) if whole_tree else []
            for process in stopped:
                process.send_signal(signal.SIGSTOP)
            time.sleep(1.6)
            for process in stopped:
                process.send_signal(signal.SIGCONT)
            time.sleep(0.1)
            gate.kill()
            assert json.loads(front_end.communicate()[0])["job"].get("result") == "done"


@pytest.mark.skipif(sys.platform != "linux", reason="pins processes to one processor")
@pytest.mark.parametrize("code", [WORK, IN_A_THREAD], ids=["main thread", "other thread"])
def test_waiting_for_a_processor_does_not_count(code):
    pin = f"import os; os.sched_setaffinity(0, [{min(os.sched_getaffinity(0))}])\n"

    def started(code):
        process = subprocess.Popen([sys.executable, "-Suc", pin + code], stdout=subprocess.PIPE)
        process.stdout.readline()
        return process

    with started("print()\nwhile True: pass") as rival:
        try:
            with started(f"os.nice(10); print()\n{code}\nos._exit(0)") as job:
                assert TimeLimit(0.5, job.pid).wait_to_read(job.stdout.fileno())
        finally:
            rival.kill()


def test_a_hang_ends_where_every_process_is_said_to_run(monkeypatch):
    monkeypatch.setattr("psutil.Process.status", lambda _: psutil.STATUS_RUNNING)
    monkeypatch.setattr("sys.platform", "darwin")
    with subprocess.Popen(["sleep", "60"], stdout=subprocess.PIPE) as job:
        assert not TimeLimit(0.01, job.pid).wait_to_read(job.stdout.fileno())
        job.kill()


@pytest.mark.parametrize(
    "code",
    [
        "time.sleep(99)",
        "while True: pass",
        "while True: time.sleep(0.001)",
        "sh('while true; do /bin/true; done')",
        "os.kill(os.getpid(), signal.SIGSTOP)",
        "signal.signal(signal.SIGUSR1, signal.SIG_IGN); time.sleep(99)",
    ],
)
def test_a_job_that_hangs_or_spins_is_stopped(tmp_path, code):
    with contextlib.closing(Pool(project_at(tmp_path))) as pool:
        assert run(pool, code, seconds=0.2)["kind"] == "timeout"
