"""The ways in which a whole run comes to be repeated: at once, later, and after a neighbouring date."""

import re
from datetime import datetime, timedelta

from msgspec.structs import replace

from dagqa.facts.runs import Difference, Divergence, Post, Scenario
from dagqa.rerun.blame import blame
from dagqa.rerun.comparison import Comparison, holds_wall_clock
from dagqa.rerun.exclusions import Exclusions
from dagqa.rerun.runs import CannotRun, Checkpoint, Intervention, Run, Runner, RunSpec
from dagqa.rerun.state import State
from dagqa.rerun.verdict import why_blocked, why_failed

# Odd amounts, so that the wall clock is never mistaken for a logical date.
START_DELAY = timedelta(seconds=83)
SOON = timedelta(seconds=67)
A_DAY_ON = timedelta(days=1, hours=1, seconds=61)
A_YEAR_ON = A_DAY_ON + timedelta(days=400)

_MOST_DIFFERENCES = 200


class Scenarios:
    """Makes the first run. Each scenario starts from it, or from the untouched state before it."""

    def __init__(self, runner: Runner, spec: RunSpec, untouched: Checkpoint) -> None:
        self.runner = runner
        self.spec = spec
        self.untouched = untouched
        self.start = spec.run_after + START_DELAY
        self.exclusions = Exclusions([*runner.project.settings.volatile, *runner.settings.volatile])
        self.comparison = Comparison(self.exclusions, lambda value: holds_wall_clock(value, runner.periods))
        self.wall_clock_fields: Divergence | None = None
        """Noted once, and then left out, since it shows in every scenario and hides no other fault."""
        self.repeated_posts: list[Post] = []
        self.repeated_tasks: set[str] = set()
        """Those that ran in a repeated run."""
        runner.restore(untouched)
        self.first = runner.run(spec, self.start, traced=True)

    def rerun(self) -> Divergence | None:
        return self.repeat("rerun", self.first, self.first.end, self.start + SOON)

    def later(self) -> Divergence | None:
        if found := self.repeat("later", self.first, self.first.end, self.start + A_DAY_ON):
            return found
        # Output named by the current week, month or year shows only now. So does retention, which is meant.
        found = self.repeat("later", self.first, self.first.end, self.start + A_YEAR_ON)
        if found is None or (found.differences and all(map(self._may_be_retention, found.differences))):
            return None
        found.later_by = "a year"
        return found

    def backfill(self, neighbours: list[RunSpec]) -> Divergence | None:
        problems = []
        for neighbour in neighbours:
            self.runner.restore(self.first.end)
            at = max(neighbour.run_after, self.spec.run_after + 2 * SOON) + START_DELAY
            between = self.runner.run(neighbour, at)
            if problem := why_failed(self.runner.dag_id, between.evidence):
                problems.append(problem)
                continue
            # A branch on the date, as for the first of a month, may have taken tasks that the first run did not.
            if between.evidence.succeeded - self.repeated_tasks and (
                found := self.repeat("rerun", between, between.end, at + SOON)
            ):
                return found
            if divergence := self.repeat("backfill", self.first, between.end, at + SOON):
                divergence.neighbour = neighbour.label
                return divergence
        # One neighbour is enough: the other may lack its input, as the day before a DAG's first does.
        if problems and len(problems) == len(neighbours):
            raise CannotRun(f"A neighbouring date could not be run, so backfills are not verified. {problems[0]}")
        return None

    def repeat(self, scenario: Scenario, original: Run, start: Checkpoint, at: datetime) -> Divergence | None:
        """Clear a run and run it again from `start`, whose state it must leave as it is."""
        self.runner.restore(start)
        again = self.runner.run(original.spec, at)
        self.repeated_tasks |= original.evidence.succeeded | again.evidence.succeeded
        self.repeated_posts = self.repeated_posts or _repeated_posts(original, again)
        if failure := self.newly_failed(again, scenario):
            return failure
        differences = self.differences(start.state, again.end.state)
        if not differences:
            return None
        # Tracing is slow, so it is done only now. Random names differ each time, so this run's own are taken.
        self.runner.restore(start)
        traced = self.runner.run(original.spec, at, traced=True)
        differences = self.differences(start.state, traced.end.state) or differences
        real = [difference for difference in differences if difference.kind != "wall-clock"]
        divergence = Divergence(scenario=scenario, run=original.spec.label, differences=real or differences)
        blame(self.runner.project, divergence, self.comparison, original, traced)
        if real:
            return divergence
        self.wall_clock_fields = self.wall_clock_fields or divergence
        return None

    def newly_failed(self, run: Run, scenario: Scenario) -> Divergence | None:
        """Return the failure of a run that repeats one which passed."""
        if blocked := why_blocked(self.runner.dag_id, run.evidence):
            raise CannotRun(blocked)
        return failure_in(run, scenario)

    def from_the_start(self, intervene: Intervention | None = None) -> Run:
        """The first run once more, from the untouched state."""
        self.runner.restore(self.untouched)
        return self.runner.run(self.spec, self.start, intervene=intervene)

    def differences(self, before: State, after: State) -> list[Difference]:
        found = []
        for difference in self.comparison.differences(before, after):
            if not (difference.kind == "wall-clock" and self.wall_clock_fields):
                found.append(replace(difference, diff=tuple(map(self.runner.shown_in, difference.diff))))
            if len(found) == _MOST_DIFFERENCES:
                break
        return found

    def _may_be_retention(self, difference: Difference) -> bool:
        """Old data that goes. A file of the run's own date that is written anew with less in it is not that."""
        day = self.spec.label.partition(" ")[0]
        is_own_file = not difference.item.table and day.replace("-", "") in re.sub(r"\D", "", difference.item.name)
        return difference.kind == "removed" or (difference.kind == "shrank" and not is_own_file)


def _repeated_posts(original: Run, again: Run) -> list[Post]:
    sent = {post for record in original.tries for post in record.posts}
    repeated = {
        (record.instance.task_id, trace): Post(url, record.instance.task_id, trace)
        for record in again.tries
        for (url, key), trace in record.posts.items()
        if key is None or (url, key) not in sent
    }
    return list(repeated.values())


def failure_in(run: Run, scenario: Scenario) -> Divergence | None:
    for record in run.tries:
        if record.state == "failed" and record.error:
            task_id, index = record.instance
            return Divergence(
                scenario=scenario,
                run=run.spec.label,
                error=record.error,
                task_id=task_id,
                map_index=index,
                trace=record.error.trace,
            )
    return None
