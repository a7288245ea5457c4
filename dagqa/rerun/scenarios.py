"""The ways in which a whole run comes to be repeated: at once, later, and after a neighbouring date."""

import copy
import json
import re
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from datetime import datetime, timedelta
from functools import cached_property
from itertools import filterfalse, islice

from msgspec.structs import replace

from dagqa.facts.runs import Difference, Divergence, Item, Post, Scenario, SharedScratch, general_name
from dagqa.rerun.accesses import rows_added
from dagqa.rerun.blame import blame
from dagqa.rerun.comparison import Comparison, holds_wall_clock
from dagqa.rerun.exclusions import Consumption, Exclusions, consumed_in
from dagqa.rerun.runs import CannotRun, Checkpoint, Intervention, Run, Runner, RunSpec
from dagqa.rerun.state import State
from dagqa.rerun.verdict import why_blocked, why_failed

# Odd amounts, so that the wall clock is never mistaken for a logical date.
START_DELAY = timedelta(seconds=83)
SOON = timedelta(seconds=67)
A_DAY_ON = timedelta(days=1, hours=1, seconds=61)
A_YEAR_ON = A_DAY_ON + timedelta(days=400)

_MOST_DIFFERENCES = 200

Trial = Callable[[], Divergence | None]
"""One scenario, ready to be tried."""


class Scenarios:
    """Makes the first run. Each scenario starts from it, or from the untouched state before it."""

    def __init__(self, runner: Runner, spec: RunSpec, untouched: Checkpoint, neighbours: Sequence[RunSpec]) -> None:
        self.runner = runner
        self.untouched = untouched
        self.exclusions = Exclusions([*runner.project.settings.volatile, *runner.settings.volatile])
        self.comparison = Comparison(self.exclusions, lambda value: holds_wall_clock(value, runner.periods))
        self.traced: list[Run] = []
        """Every run that was traced."""
        self.wall_clock_fields: list[Divergence] = []
        """Noted once, and then left out, since it shows in every scenario and hides no other fault."""
        self.repeated_posts: list[Post] = []
        self.repeated_tasks: set[str] = set()
        """Those that ran in a repeated run."""
        self.failing_tasks: set[str | None] = set()
        self._reported: set[str] = set()
        self._tried: set[Hashable] = set()
        self._neighbours = neighbours
        self._between: dict[str, Run] = {}
        self._may_stage = False
        self._begin(spec)
        self._usual = self.first

    def _begin(self, spec: RunSpec) -> None:
        self.spec, self.start = spec, spec.run_after + START_DELAY
        self.first = self.trace(spec, self.untouched, self.start)

    def varied(self, spec: RunSpec) -> "Scenarios":
        """Return the scenarios of another first run. What they find is added to these."""
        other = copy.copy(self)
        other._begin(spec)
        return other

    def trace(self, spec: RunSpec, start: Checkpoint, at: datetime) -> Run:
        """Make a traced run from `start`."""
        self.runner.restore(start)
        self.traced.append(self.runner.run(spec, at, traced=True))
        self._may_stage |= bool(consumed_in(self.traced[-1]))
        return self.traced[-1]

    def takes_new_path(self, run: Run) -> bool:
        """Tell whether a run does something that no run which was asked about before did."""
        self._tried.update(_path_of(self._usual))
        new = set(_path_of(run)) - self._tried
        self._tried |= new
        return bool(new)

    def set_aside(self, divergence: Divergence) -> None:
        """Leave what a divergence names out of the scenarios to come, so that they can show another fault."""
        self._reported.update(general_name(difference.subject) for difference in divergence.differences)
        if divergence.error:
            self.failing_tasks.add(divergence.task_id)

    def rerun(self) -> Divergence | None:
        """Repeat the first run at once."""
        return self.repeat("rerun", self.first, self.first.end, self.start + SOON)

    def later(self) -> Divergence | None:
        """Repeat the first run a day on, and a year on."""
        if found := self.repeat("later", self.first, self.first.end, self.start + A_DAY_ON):
            return found
        # Output named by the current week, month or year shows only now. So does retention, which is meant.
        found = self.repeat("later", self.first, self.first.end, self.start + A_YEAR_ON)
        if found is None:
            return None
        late = next(run for run in reversed(self.traced) if run.spec.run_id == self.spec.run_id)
        if found.differences and all(self._may_be_retention(each, late) for each in found.differences):
            return None
        found.later_by = "a year"
        return found

    def backfill(self) -> Divergence | None:
        """Repeat the first run after that of each neighbouring date."""
        problems = []
        for between in self.neighbour_runs():
            if problem := why_failed(self.runner.dag_id, between.evidence):
                problems.append(problem)
                continue
            at = self._start_of(between.spec) + SOON
            # A branch on the date, as for the first of a month, may have gone another way than in the first run.
            if self.takes_new_path(between) and (found := self.repeat("rerun", between, between.end, at)):
                return found
            if divergence := self.repeat("backfill", self.first, between.end, at):
                divergence.neighbour = between.spec.label
                return divergence
        # One neighbour is enough: the other may lack its input, as the day before a DAG's first does.
        if problems and len(problems) == len(self._neighbours):
            raise CannotRun(f"A neighbouring date could not be run, so backfills are not verified. {problems[0]}")
        return None

    def neighbour_runs(self, traced: bool = False) -> Iterator[Run]:
        """Yield the run of each neighbouring date, after the first run. It is made again only to be traced."""
        traced = traced or self._may_stage
        for spec in self._neighbours:
            run = self._between.get(spec.run_id)
            if traced and not any(run is each for each in self.traced):
                run = self.trace(spec, self._usual.end, self._start_of(spec))
            elif run is None:
                self.runner.restore(self._usual.end)
                run = self.runner.run(spec, self._start_of(spec))
            assert run
            self._between[spec.run_id] = run
            yield run

    @cached_property
    def scratch(self) -> dict[Item, Consumption]:
        """What the first run wrote, and the run of another date replaced before it read it, and consumed."""
        written = {access.item for task in self._usual.evidence.tasks for access in task.writes}
        consumed = (pair for run in self.neighbour_runs(traced=True) for pair in consumed_in(run).items())
        return {item: use for item, use in consumed if item in written}

    def shared_scratch(self) -> Iterator[SharedScratch]:
        """Yield the scratch in which the runs of two dates hold different things."""
        if not self._may_stage:
            return
        usual = {record.instance: record for record in self._usual.tries}
        for item, (writer, write, reader) in self.scratch.items():
            other, within_task = usual.get(reader.instance), writer is reader
            # Within one task, a database keeps another run waiting.
            if other and not (within_task and item.table):
                one, another = (record.after if within_task else record.before for record in (other, reader))
                found = self.comparison.differences(one, another) if one and another else ()
                if any(each.kind != "wall-clock" and each.item.is_in(item) for each in found):
                    yield SharedScratch(item, writer.instance.task_id, reader.instance.task_id, write.trace)

    def repeat(self, scenario: Scenario, original: Run, start: Checkpoint, at: datetime) -> Divergence | None:
        """Clear a run and run it again from `start`, whose state it must leave as it is."""
        self.runner.restore(start)
        again = self.runner.run(original.spec, at)
        self.repeated_tasks |= original.evidence.succeeded | again.evidence.succeeded
        self.repeated_posts[:] = self.repeated_posts or _repeated_posts(original, again)
        if failure := self.newly_failed(again, scenario):
            return failure
        differences = self.in_results(self.differences(start.state, again.end.state), again)
        if not differences:
            return None
        # Tracing is slow, so it is done only now. Random names differ each time, so this run's own are taken.
        traced = self.trace(original.spec, start, at)
        own = self.in_results(self.differences(start.state, traced.end.state), traced)
        differences = own or self.in_results(differences, again)
        if not differences:
            return None
        real = [difference for difference in differences if difference.kind != "wall-clock"]
        divergence = Divergence(scenario=scenario, run=self.label_of(original), differences=real or differences)
        divergence.walked_a_set = traced.walked_a_set
        blame(self.runner.project, divergence, self.comparison, original, traced)
        if real:
            return divergence
        self.wall_clock_fields.append(divergence)
        return None

    def newly_failed(self, run: Run, scenario: Scenario) -> Divergence | None:
        """Return the failure of a run that repeats one which passed."""
        if blocked := why_blocked(self.runner.dag_id, run.evidence):
            raise CannotRun(blocked)
        return self.failure_in(run, scenario)

    def failure_in(self, run: Run, scenario: Scenario) -> Divergence | None:
        """Return the first failure that has not been reported yet."""
        for record in run.tries:
            task_id, index = record.instance
            if record.state == "failed" and (error := record.error) and task_id not in self.failing_tasks:
                passed = (task for task in self.first.evidence.tasks if task.task_id == task_id)
                written = [each.item for task in passed for each in task.writes if each.kind != "remove"]
                label = self.label_of(run)
                return Divergence(
                    scenario=scenario,
                    run=label,
                    error=error,
                    task_id=task_id,
                    map_index=index,
                    trace=error.trace,
                    store=min(written, key=lambda item: not item.table, default=None),
                )
        return None

    def label_of(self, run: Run) -> str:
        """Return a run's date, with the Params that dagqa chose for it."""
        usual = self._usual.spec.conf
        chosen = {name: value for name, value in run.spec.conf.items() if name not in usual or usual[name] != value}
        return run.spec.label + (f" with {json.dumps(chosen)}" if chosen else "")

    def from_the_start(self, intervene: Intervention | None = None) -> Run:
        """The first run once more, from the untouched state."""
        self.runner.restore(self.untouched)
        return self.runner.run(self.spec, self.start, intervene=intervene)

    def differences(self, before: State, after: State) -> Iterator[Difference]:
        """Yield the differences that have not been reported yet, those of scratch among them."""
        for difference in self.comparison.differences(before, after):
            is_noted = difference.kind == "wall-clock" and self.wall_clock_fields
            if not is_noted and general_name(difference.subject) not in self._reported:
                yield replace(difference, diff=tuple(map(self.runner.shown_in, difference.diff)))

    def in_results(self, differences: Iterable[Difference], run: Run) -> list[Difference]:
        """Return the first of those that are not of scratch. It may make further runs."""
        if any(task.state == "failed" for task in run.evidence.tasks):  # What it left undone follows from that.
            differences = (difference for difference in differences if difference.kind == "grew")
        return list(islice(filterfalse(self._leave_out_scratch, differences), _MOST_DIFFERENCES))

    def _leave_out_scratch(self, difference: Difference) -> bool:
        if not self._may_stage or difference.kind in ("added", "removed"):
            return False
        is_scratch = any(map(difference.item.is_in, self.scratch))
        if is_scratch:
            self.exclusions.reasons[difference.item] = "scratch"
        return is_scratch

    def _start_of(self, neighbour: RunSpec) -> datetime:
        return max(neighbour.run_after, self._usual.spec.run_after + 2 * SOON) + START_DELAY

    def _may_be_retention(self, difference: Difference, late: Run) -> bool:
        """Tell whether it is old data that goes. The run's own file or rows, written anew with less, are not that."""
        item = difference.item
        if difference.kind != "shrank":
            return difference.kind == "removed"
        if not item.table:
            return self.spec.label.partition(" ")[0].replace("-", "") not in re.sub(r"\D", "", item.name)
        kinds = [each.kind for task in late.evidence.tasks for each in task.writes if each.item.is_in(item)]
        if not kinds or kinds[-1] == "remove" or "replace" in kinds:
            return True
        own, kept = (rows_added(item, self.untouched.state, run.end.state) for run in (self.first, late))
        return kept >= own


def _path_of(run: Run) -> Iterator[Hashable]:
    """Yield the tasks, lines and kinds of write that a traced run went through."""
    yield from run.evidence.succeeded
    yield from (place for record in run.tries if record.traced for place in record.traced.lines)
    for task in run.evidence.tasks:
        yield from ((task.task_id, each.kind, general_name(str(each.item)), each.rows == 0) for each in task.writes)


def _repeated_posts(original: Run, again: Run) -> list[Post]:
    sent = {post for record in original.tries for post in record.posts}
    repeated = {
        (record.instance.task_id, trace): Post(url, record.instance.task_id, trace)
        for record in again.tries
        for (url, key), trace in record.posts.items()
        if key is None or (url, key) not in sent
    }
    return list(repeated.values())
