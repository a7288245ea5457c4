"""The retry scenario: each task is killed partway and tried again, and must leave what an unbroken run leaves."""

import contextlib
import os
import re
import signal
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from posixpath import dirname
from typing import TypeVar

from dagqa.facts.runs import Difference, Divergence
from dagqa.findings import Trace
from dagqa.rerun.comparison import RANDOM_NAME
from dagqa.rerun.runs import CannotRun, Run, TryRecord
from dagqa.rerun.scenarios import Scenarios, newly_failed
from dagqa.rerun.state import State
from dagqa.rerun.tracing import Point, following
from dagqa.sandbox.time_limit import TimeLimit
from dagqa.worker.host.execution import DagRun, Instance, Try
from dagqa.worker.running.runner import DagRunner

T = TypeVar("T")


@dataclass(frozen=True)
class Kill:
    """With neither a point nor a command, it comes when the work is done but Airflow has not been told."""

    unbroken: TryRecord
    trace: Trace
    """The line that last changed state."""
    point: Point | None = None
    command: tuple[str, int] | None = None
    is_last: bool = False
    """Nothing changes after it, so it leaves what an unbroken try leaves."""

    @property
    def instance(self) -> Instance:
        return self.unbroken.instance

    def __str__(self) -> str:
        if self.command:
            return f"before its command `{self.command[0]}`"
        return f"just after line {self.trace[-1].line}" if self.point and self.trace else "at its very end"


def plan_kills(run: Run, per_task: int, per_dag: int) -> list[Kill]:
    by_try = [_spread(_kills_of(record), per_task) for record in run.tries if record.state == "success"]
    planned = [(rank, kill) for kills in by_try for rank, kill in enumerate(kills)]
    # Over budget, every task gets its first kill before any gets a second, and a mapped task counts once.
    urgency = [rank + max(kill.instance.map_index, 0) * per_task for rank, kill in planned]
    chosen = sorted(range(len(planned)), key=urgency.__getitem__)[:per_dag]
    return [planned[position][1] for position in sorted(chosen)]


def kill_try(runner: DagRunner, dag_run: DagRun, attempt: Try, kill: Kill) -> Try:
    """Run the try in a fork that dies by SIGKILL, so that nothing is flushed or cleaned up. Returns the next try."""
    patience = min(10 * kill.unbroken.seconds + 10, runner.project.settings.limits.task_seconds)
    runner.job.step(f"task {attempt.instance}", 2 * runner.project.settings.limits.task_seconds)
    ended, alive = os.pipe()
    with warnings.catch_warnings(action="ignore"):  # Of forking beside threads; the patience covers that.
        child = os.fork()
    if not child:
        try:
            os.setpgid(0, 0)
            if kill.command:
                runner.children.kill_before(*kill.command)
            die_at_point = following(runner.project, lambda point, _: _die() if point == kill.point else None)
            with die_at_point if kill.point else contextlib.nullcontext():
                runner.execute(dag_run, attempt)
        finally:
            _die()
    os.close(alive)
    # From the parent down, since the fork also waits for that process and for the stand-ins.
    in_time = TimeLimit(patience, os.getppid()).wait_to_read(ended)
    os.close(ended)
    with contextlib.suppress(ProcessLookupError):
        os.killpg(child, signal.SIGKILL)
    os.waitpid(child, 0)
    runner.clock.advance(0)  # The fork's sleeps may have moved the clock of stand-ins.
    if not in_time:
        raise CannotRun(f"{attempt.instance} hung in the process forked to be killed, so its retry was not tried.")
    return next_try(attempt)


def next_try(attempt: Try) -> Try:
    """A task without retries is cleared by a person, which comes to the same."""
    return Try(attempt.instance, attempt.number + 1, attempt.max_tries + 1)


def _die() -> None:
    os.kill(os.getpid(), signal.SIGKILL)


def _kills_of(record: TryRecord) -> list[Kill]:
    watch = record.watch
    if not watch or not watch.changes:
        return []
    in_python = [Kill(record, mark.trace, mark.point) for mark in watch.changes[:-1] if mark.point]
    in_shell = [Kill(record, (), command=command) for command in watch.commands[1:]]
    last = watch.changes[-1]
    return [*in_python, *in_shell, Kill(record, last.trace, last.point, is_last=True)]


def _spread(items: Sequence[T], most: int) -> list[T]:
    """The earliest ones, where a marker or an empty file appears, and the last ones."""
    return list(items) if len(items) <= most else [*items[: most // 2], *items[len(items) - (most + 1) // 2 :]]


_SCRATCH_NAME = re.compile(r"(^|/)([._]|te?mp[^a-z]|(staging|scratch)[-_.])|\.(te?mp|part|partial|lock|swp)\b", re.I)


def retry(scenarios: Scenarios) -> Divergence | None:
    for kill in _suspect_kills(scenarios):
        if found := _whole_run_with(scenarios, kill):
            found.killed = scenarios.runner.job.workspace.shown_in(str(kill))
            found.trace = found.trace or kill.trace
            return found
    return None


def _suspect_kills(scenarios: Scenarios) -> list[Kill]:
    """One run that tries every kill and rolls it back. It can only suspect: later tasks may mend the harm."""
    runner, limits = scenarios.runner, scenarios.runner.project.settings.limits
    kills = plan_kills(scenarios.first, limits.kills_per_task, limits.kills_per_dag)
    suspects = []

    def try_each(dag_run: DagRun, attempt: Try) -> Try:
        own = [kill for kill in kills if kill.instance == attempt.instance]
        before = State.of(runner.backends if own else ())
        for kill in own:
            if kill.is_last:  # A fork costs as much as ten tries.
                runner.execute(dag_run, attempt)
            else:
                kill_try(runner, dag_run, attempt, kill)
            retried = runner.execute(dag_run, next_try(attempt))
            expected, left = kill.unbroken.after, State.of(runner.backends)
            if retried.state != "success" or retried.obstacle or (expected and _lasting(scenarios, expected, left)):
                suspects.append(kill)
            before.restore()
        return attempt

    if kills:
        scenarios.from_the_start(try_each)
    return suspects


def _whole_run_with(scenarios: Scenarios, kill: Kill) -> Divergence | None:
    def kill_one(dag_run: DagRun, attempt: Try) -> Try:
        return kill_try(scenarios.runner, dag_run, attempt, kill) if attempt.instance == kill.instance else attempt

    unbroken, broken = scenarios.first.end.state, scenarios.from_the_start(kill_one)
    if failure := newly_failed(broken, "retry"):
        return failure
    if differences := _lasting(scenarios, unbroken, broken.end.state):
        # What two unbroken runs disagree on, such as an id drawn once and kept, is not the kill's doing.
        control = scenarios.from_the_start()
        by_chance = {(found.name, found.part) for found in _lasting(scenarios, unbroken, control.end.state)}
        differences = [found for found in differences if (found.name, found.part) not in by_chance]
    if not differences:
        return None
    task_id, index = kill.instance
    return Divergence(
        scenario="retry", run=broken.spec.label, differences=differences, task_id=task_id, map_index=index
    )


def _lasting(scenarios: Scenarios, unbroken: State, retried: State) -> list[Difference]:
    differences = scenarios.differences(unbroken, retried)
    return [found for found in differences if found.kind != "wall-clock" and not _is_stray(found)]


def _is_stray(difference: Difference) -> bool:
    """A killed task cannot tidy up, so a scratch file that it left does not count."""
    is_scratch = _SCRATCH_NAME.search(difference.name) or RANDOM_NAME.search(dirname(difference.name))
    return difference.kind == "added" and not difference.part and bool(is_scratch)
