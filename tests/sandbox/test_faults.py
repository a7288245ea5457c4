"""A worker that is lost gives a clear result, and however a run ends, nothing of it is left."""

import contextlib
import json
import os
import signal
import time
from dataclasses import replace
from pathlib import Path

import psutil
import pytest

from dagqa.pool import JobRequest, Pool, parallel_workers
from dagqa.project import Deployment
from dagqa.worker.job import Call, Step
from tests.sandbox import jobs
from tests.sandbox.driver import project_at
from tests.sandbox.machines import BOTH, NAMESPACE_CALLS, Machine, new_site, require

FILL = "for n in range(99):\n    with attempt: Path({}, str(n)).write_bytes(bytes(2**20))"
FAULTS = {
    "killed": "os.kill(os.getpid(), signal.SIGKILL)",
    "segfault": "ctypes.string_at(0)",
    "exit": "os._exit(0)",
    "exit from a deep stack": "(deeper := lambda n: deeper(n - 1) if n else os._exit(0))(200)",
    "hang": "time.sleep(99)",
    "memory": "ballast = b'x' * 200 * 2**20; time.sleep(99)",
    "memory of a child": "os.wait() if os.fork() else (b'x' * 200 * 2**20, time.sleep(99))",
    "disk": FILL.format("'.'"),
    "temporary files": FILL.format("os.environ['TMPDIR']"),
    "one endless file": "sh('yes > endless || true')",
    "afterwards": "result = os.listdir()",
}
LINGER = """
import multiprocessing
semaphore = multiprocessing.get_context('spawn').Semaphore()
Path('/dev/shm', NAME).touch()
sh('(setsid sleep 600 >/dev/null 2>&1 &)')
subprocess.run(['sleep', '601'])
"""


@pytest.fixture(scope="module", params=BOTH, ids=str)
def results(request):
    with new_site() as (site, root):
        plan = {"root": root, "jobs": FAULTS, "limits": {"memory_mb": 150, "disk_mb": 8}, "seconds": {"hang": 0.3}}
        yield request.param.run(site, plan)


@pytest.mark.parametrize(
    ("fault", "kind", "words"),
    [
        ("killed", "crash", "Killed"),
        ("segfault", "crash", "Segmentation fault"),
        ("exit", "exit", "status 0"),
        ("exit from a deep stack", "exit", "status 0"),
        ("hang", "timeout", "within 0.3 s"),
        ("memory", "crash", "150 MB (limits.memory-mb)"),
        ("memory of a child", "crash", "150 MB (limits.memory-mb)"),
        ("disk", "crash", "8 MB (limits.disk-mb)"),
        ("temporary files", "crash", "8 MB (limits.disk-mb)"),
        ("one endless file", "crash", "8 MB (limits.disk-mb)"),
    ],
)
def test_a_lost_worker_says_why(results, fault, kind, words):
    assert results[fault]["kind"] == kind
    assert words in results[fault]["what"]


def test_a_lost_worker_names_its_line(results):
    assert [results[fault]["trace"] for fault in ("segfault", "exit", "hang", "memory")] == [["task.py:2"]] * 4


def test_a_fault_costs_only_its_own_job(results):
    assert results["afterwards"]["result"] == ["dags"]


def until(condition):
    deadline = time.monotonic() + 30
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return found


def lingering(front_end):
    """All of the run's processes, once the job has started both of its own."""
    try:
        family = psutil.Process(front_end.pid).children(recursive=True)
        return family if {("sleep", "600"), ("sleep", "601")} <= {tuple(each.cmdline()) for each in family} else None
    except psutil.Error:
        return None


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL], ids=lambda each: each.name)
@pytest.mark.parametrize("machine", BOTH, ids=str)
def test_nothing_outlives_a_run_that_is_stopped(machine, number):
    with new_site() as (site, root):
        plan = {"root": root, "jobs": {"linger": f"NAME = {site.name!r}{LINGER}"}}
        with machine.start(site, plan) as front_end:
            family = until(lambda: lingering(front_end))
            front_end.send_signal(number)
            assert front_end.wait() != 0
        until(lambda: all(map(has_ended, family)))
        assert os.listdir(site / "tmp, a:b") == []
        ours = (site.name, *(f"_{each.pid}" for each in family))
        assert [name for name in os.listdir("/dev/shm") if name.endswith(ours)] == []


@pytest.mark.parametrize("machine", BOTH, ids=str)
def test_a_killed_watchdog_loses_its_job_and_leaves_no_process(machine):
    with new_site() as (site, root):
        # Without libfaketime, whose half-made files in /dev/shm only the watchdog would remove.
        code = "sh('(setsid env -i sleep 600 >/dev/null 2>&1 &)'); subprocess.run(['env', '-i', 'sleep', '601'])"
        with machine.start(site, {"root": root, "jobs": {"linger": code}}) as front_end:
            family = until(lambda: lingering(front_end))
            next(each for each in family if each.cmdline() == ["sleep", "601"]).parent().parent().kill()
            assert json.loads(front_end.communicate()[0])["linger"]["kind"] == "crash"
        assert all(map(has_ended, family))
        assert os.listdir(site / "tmp, a:b") == []


def test_a_real_disk_that_fills_before_the_limit_loses_the_job():
    with new_site() as (site, root):
        plan = {"root": root, "mounts": {str(site / "tmp, a:b"): "4m"}, "jobs": {"disk": FAULTS["disk"]}}
        assert "filled its scratch space" in Machine("landlock", "namespace-root").run(site, plan)["disk"]["what"]


def test_shared_memory_segments_are_removed():
    with new_site() as (site, root):
        job = Machine("landlock").run(site, {"root": root, "jobs": {"job": "result = libc.shmget(0, 64, 0o1600)"}})[
            "job"
        ]
    segments = [int(row.split()[1]) for row in Path("/proc/sysvipc/shm").read_text().splitlines()[1:]]
    assert job["result"] >= 0
    assert job["result"] not in segments


def test_with_every_sandbox_refused_jobs_run_in_place_and_each_reason_is_kept():
    require("landlock")
    with new_site() as (site, root):
        code = "result = os.getcwd(), workspace.confined, workspace.runs_tasks"
        plan = {"root": root, "refused": [*NAMESPACE_CALLS, "landlock_restrict_self"], "jobs": {"job": code}}
        results = json.loads(Machine("landlock").start(site, plan).communicate()[0])
    assert (results["sandbox"], results["job"]["result"]) == ("none", [str(root), False, False])
    assert list(results["refused"]) == ["namespaces", "landlock"]


def test_idle_workers_do_not_grow_with_the_number_of_deployments(tmp_path):
    project = project_at(tmp_path)
    deployments = tuple(Deployment(tmp_path / str(number), tmp_path, ()) for number in range(20))
    call = Call(jobs.run, "")
    with contextlib.closing(Pool(replace(project, deployments=deployments, files={}))) as pool:
        list(pool.run_all([JobRequest(call, each, Step("job", 30), reads_only=True) for each in deployments]))
        (interpreter,) = [
            each for each in psutil.Process().children() if str(pool.interpreter.scratch) in each.cmdline()
        ]
        until(lambda: sum(not has_ended(each) for each in interpreter.children()) <= parallel_workers())
