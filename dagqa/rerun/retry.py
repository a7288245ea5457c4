"""The retry scenario: each task is killed partway and tried again, and must leave what an unbroken run leaves."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from posixpath import dirname
from typing import TypeVar

from dagqa.facts.runs import Difference, Divergence
from dagqa.findings import Trace
from dagqa.rerun.comparison import RANDOM_NAME
from dagqa.rerun.runs import Instance, Run, Runner, Try, TryRecord
from dagqa.rerun.scenarios import Scenarios
from dagqa.rerun.state import State
from dagqa.rerun.tracing import Point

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


def kill_try(runner: Runner, attempt: Try, kill: Kill) -> Try:
    """Make the try in a fork that is killed, and return the next try."""
    runner.kill(attempt, kill.point, kill.command, 10 * kill.unbroken.seconds + 10)
    return next_try(attempt)


def next_try(attempt: Try) -> Try:
    """A task without retries is cleared by a person, which comes to the same."""
    return Try(attempt.instance, attempt.number + 1, attempt.max_tries + 1)


def _kills_of(record: TryRecord) -> list[Kill]:
    traced = record.traced
    if not traced or not traced.changes:
        return []
    in_python = [Kill(record, change.trace, change.point) for change in traced.changes[:-1] if change.point]
    in_shell = [Kill(record, (), command=command) for command in traced.commands[1:]]
    last = traced.changes[-1]
    return [*in_python, *in_shell, Kill(record, last.trace, last.point, is_last=True)]


def _spread(items: Sequence[T], most: int) -> list[T]:
    """The earliest ones, where a marker or an empty file appears, and the last ones."""
    return list(items) if len(items) <= most else [*items[: most // 2], *items[len(items) - (most + 1) // 2 :]]


_SCRATCH_NAME = re.compile(r"(^|/)([._]|te?mp[^a-z]|(staging|scratch)[-_.])|\.(te?mp|part|partial|lock|swp)\b", re.I)


def retry(scenarios: Scenarios) -> Divergence | None:
    for kill in _suspect_kills(scenarios):
        if found := _whole_run_with(scenarios, kill):
            found.killed = scenarios.runner.shown_in(str(kill))
            found.trace = found.trace or kill.trace
            return found
    return None


def _suspect_kills(scenarios: Scenarios) -> list[Kill]:
    """One run that tries every kill and rolls it back. It can only suspect: later tasks may mend the harm."""
    runner, limits = scenarios.runner, scenarios.runner.project.settings.limits
    kills = plan_kills(scenarios.first, limits.kills_per_task, limits.kills_per_dag)
    suspects = []

    def try_each(attempt: Try) -> Try:
        own = [kill for kill in kills if kill.instance == attempt.instance]
        if not own:
            return attempt
        before = runner.checkpoint().state
        for kill in own:
            if kill.is_last:  # A fork costs as much as ten tries.
                runner.execute(attempt)
            else:
                kill_try(runner, attempt, kill)
            retried = runner.execute(next_try(attempt))
            expected, left = kill.unbroken.after, runner.checkpoint().state
            if retried.state != "success" or retried.obstacle or (expected and _lasting(scenarios, expected, left)):
                suspects.append(kill)
            before.restore()
        return attempt

    if kills:
        scenarios.from_the_start(try_each)
    return suspects


def _whole_run_with(scenarios: Scenarios, kill: Kill) -> Divergence | None:
    def kill_one(attempt: Try) -> Try:
        return kill_try(scenarios.runner, attempt, kill) if attempt.instance == kill.instance else attempt

    unbroken, broken = scenarios.first.end.state, scenarios.from_the_start(kill_one)
    if failure := scenarios.newly_failed(broken, "retry"):
        return failure
    if differences := _lasting(scenarios, unbroken, broken.end.state):
        # What two unbroken runs disagree on, such as an id drawn once and kept, is not the kill's doing.
        control = scenarios.from_the_start()
        by_chance = {found.subject for found in _lasting(scenarios, unbroken, control.end.state)}
        differences = [found for found in differences if found.subject not in by_chance]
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
    is_scratch = _SCRATCH_NAME.search(difference.item.name) or RANDOM_NAME.search(dirname(difference.item.name))
    return difference.kind == "added" and not (difference.part or difference.item.table) and bool(is_scratch)
