"""The retry scenario: each task is killed partway and tried again, and must leave what an unbroken run leaves."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from posixpath import dirname, splitext

from dagqa.facts.runs import Difference, Divergence, Item, general_name
from dagqa.facts.source import Step
from dagqa.findings import Trace
from dagqa.rerun.runs import Instance, Run, Runner, Try, TryRecord
from dagqa.rerun.scenarios import Scenarios
from dagqa.rerun.state import State
from dagqa.rerun.tracing import VISITS, Point, StateChange


@dataclass(frozen=True)
class Kill:
    """Where to kill a try. With neither a point nor a command, that is when its work is done but not yet reported."""

    unbroken: TryRecord
    trace: Trace
    """The line that last changed state."""
    point: Point | None = None
    command: tuple[str, int] | None = None
    is_last: bool = False
    """Nothing changes after it, so it leaves what an unbroken try leaves."""
    is_telling: bool = False
    """It follows the making of a file that the code looks for, which may stand for "done"."""

    @property
    def instance(self) -> Instance:
        return self.unbroken.instance

    def __str__(self) -> str:
        if self.command:
            return f"before its command `{self.command[0]}`"
        return f"just after line {self.trace[-1].line}" if self.point and self.trace else "at its very end"


def plan_kills(run: Run, per_task: int, per_dag: int, probed: Sequence[Step] = ()) -> list[Kill]:
    """Choose the kills for a traced run, within the budgets. `probed` has the files that the code looks for."""
    by_try = [_spread(_kills_of(record, probed), per_task) for record in run.tries if record.state == "success"]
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


def _kills_of(record: TryRecord, probed: Sequence[Step]) -> list[Kill]:
    traced = record.traced
    if not traced or not traced.changes:
        return []
    in_python = [
        Kill(record, change.trace, change.point, is_telling=any(_is_probed(item, probed) for item in change.items))
        for change in _worth_a_kill(traced.changes[:-1])
    ]
    in_shell = [Kill(record, (), command=command) for command in traced.commands[1:]]
    last = traced.changes[-1]
    return [*in_python, *in_shell, Kill(record, last.trace, last.point, is_last=True)]


def _worth_a_kill(changes: list[StateChange]) -> Iterator[StateChange]:
    """Late passes of a loop count only when they write something that the earlier ones did not."""
    seen: set[Item] = set()
    for change in changes:
        if change.point and (change.point.visit <= VISITS or change.items - seen):
            yield change
        seen |= change.items


def _is_probed(item: Item, probed: Sequence[Step]) -> bool:
    return any(step.is_named and step.may_touch(Step("replace", item.name)) for step in probed)


def _spread(kills: Sequence[Kill], most: int) -> list[Kill]:
    """Keep a few telling ones, the earliest ones, where a marker or an empty file appears, and the last ones."""
    telling = [position for position, kill in enumerate(kills) if kill.is_telling][: most // 4]
    from_the_ends = sorted(range(len(kills)), key=lambda position: min(position + 0.5, len(kills) - 1 - position))
    return [kills[position] for position in sorted(list(dict.fromkeys([*telling, *from_the_ends]))[:most])]


def retry(scenarios: Scenarios, probed: Sequence[Step]) -> Divergence | None:
    """Return the first kill after which the run ends otherwise than an unbroken one."""
    for kill in _suspect_kills(scenarios, probed):
        if found := _whole_run_with(scenarios, kill):
            found.killed = scenarios.runner.shown_in(str(kill))
            found.trace = found.trace or kill.trace
            return found
    return None


def _suspect_kills(scenarios: Scenarios, probed: Sequence[Step]) -> list[Kill]:
    """One run that tries every kill and rolls it back. It can only suspect: later tasks may mend the harm."""
    runner, limits = scenarios.runner, scenarios.runner.project.settings.limits
    kills = plan_kills(scenarios.first, limits.kills_per_task, limits.kills_per_dag, probed)
    kills = [kill for kill in kills if kill.instance.task_id not in scenarios.failing_tasks]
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
            if (
                retried.state != "success"
                or retried.obstacle
                or (expected and any(_lasting(scenarios, expected, left)))
            ):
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
    if differences := scenarios.in_results(_lasting(scenarios, unbroken, broken.end.state), broken):
        # What two unbroken runs disagree on, such as an id drawn once and kept, is not the kill's doing.
        control = scenarios.from_the_start()
        by_chance = {found.subject for found in _lasting(scenarios, unbroken, control.end.state)}
        differences = [found for found in differences if found.subject not in by_chance]
    if not differences:
        return None
    task_id, index = kill.instance
    return Divergence(
        scenario="retry", run=scenarios.label_of(broken), differences=differences, task_id=task_id, map_index=index
    )


def _lasting(scenarios: Scenarios, unbroken: State, retried: State) -> Iterator[Difference]:
    differences = scenarios.differences(unbroken, retried)
    return (found for found in differences if found.kind != "wall-clock" and not _is_stray(found, scenarios.first))


def _is_stray(difference: Difference, unbroken: Run) -> bool:
    """A killed task cannot tidy up. A file that it left counts only beside results that a reader would take it for."""
    item = difference.item
    if difference.kind != "added" or difference.part or item.table or item.kind not in ("file", "object"):
        return False
    results = [each.name for each, version in unbroken.end.state.versions.items() if version]
    changes = (change for record in unbroken.tries if record.traced for change in record.traced.changes)
    passing = {general_name(each.name) for change in changes for each in change.items} - {*map(general_name, results)}
    return general_name(item.name) in passing or _place_and_type(item.name) not in map(_place_and_type, results)


def _place_and_type(name: str) -> tuple[str, str]:
    return general_name(dirname(name)), splitext(name)[1]
