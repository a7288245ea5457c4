"""Kills a try for real, at the points where it was seen to have changed state."""

import contextlib
import os
import signal
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeVar

from dagqa.findings import Trace
from dagqa.sandbox.time_limit import TimeLimit
from dagqa.worker.host.execution import DagRun, Instance, Try
from dagqa.worker.running.lab import Lab
from dagqa.worker.running.records import CannotRun, Run, TryRecord
from dagqa.worker.running.watching import Point, following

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


def kill_try(lab: Lab, dag_run: DagRun, attempt: Try, kill: Kill) -> Try:
    """Run the try in a fork that dies by SIGKILL, so that nothing is flushed or cleaned up. Returns the next try."""
    patience = min(10 * kill.unbroken.seconds + 10, lab.project.settings.limits.task_seconds)
    lab.job.step(f"task {attempt.instance}", 2 * lab.project.settings.limits.task_seconds)
    ended, alive = os.pipe()
    with warnings.catch_warnings(action="ignore"):  # Of forking beside threads; the patience covers that.
        child = os.fork()
    if not child:
        try:
            os.setpgid(0, 0)
            if kill.command:
                lab.shells.kill_before(*kill.command)
            die_at_point = following(lab.project, lambda point, _: _die() if point == kill.point else None)
            with die_at_point if kill.point else contextlib.nullcontext():
                lab.execute(dag_run, attempt)
        finally:
            _die()
    os.close(alive)
    # From the parent down, since the fork also waits for that process and for the stand-ins.
    in_time = TimeLimit(patience, os.getppid()).wait_to_read(ended)
    os.close(ended)
    with contextlib.suppress(ProcessLookupError):
        os.killpg(child, signal.SIGKILL)
    os.waitpid(child, 0)
    lab.clock.advance(0)  # The fork's sleeps may have moved the clock of stand-ins.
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
    if not watch or not watch.marks:
        return []
    in_python = [Kill(record, mark.trace, mark.point) for mark in watch.marks[:-1] if mark.point]
    in_shell = [Kill(record, (), command=command) for command in watch.commands[1:]]
    last = watch.marks[-1]
    return [*in_python, *in_shell, Kill(record, last.trace, last.point, is_last=True)]


def _spread(items: Sequence[T], most: int) -> list[T]:
    """The earliest ones, where a marker or an empty file appears, and the last ones."""
    return list(items) if len(items) <= most else [*items[: most // 2], *items[len(items) - (most + 1) // 2 :]]
