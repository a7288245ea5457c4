"""The four ways in which a run comes to be repeated."""

import re
from collections.abc import Iterator
from datetime import datetime, timedelta
from posixpath import dirname

from msgspec.structs import replace

from dagqa.facts.runs import Difference, Divergence, Post, Scenario
from dagqa.sandbox.state.comparing import RANDOM_NAME, Comparison
from dagqa.sandbox.state.holders import State
from dagqa.worker.host.execution import DagRun, Try
from dagqa.worker.host.runs import RunSpec
from dagqa.worker.running.blaming import blame
from dagqa.worker.running.killing import Kill, kill_try, next_try, plan_kills
from dagqa.worker.running.lab import Intervention, Lab
from dagqa.worker.running.reasons import why_void
from dagqa.worker.running.records import CannotRun, Checkpoint, Run
from dagqa.worker.running.wall_clock import holds_wall_clock

# Odd amounts, so that the wall clock is never mistaken for a logical date.
START_DELAY = timedelta(seconds=83)
SOON = timedelta(seconds=67)
A_DAY_ON = timedelta(days=1, hours=1, seconds=61)
A_YEAR_ON = A_DAY_ON + timedelta(days=400)

_MOST_DIFFERENCES = 200
_SCRATCH_NAME = re.compile(r"(^|/)([._]|te?mp[^a-z]|(staging|scratch)[-_.])|\.(te?mp|part|partial|lock|swp)\b", re.I)


class Scenarios:
    """Makes the first run. Each scenario starts from it, or from the untouched state before it."""

    def __init__(self, lab: Lab, spec: RunSpec, untouched: Checkpoint) -> None:
        self.lab = lab
        self.spec = spec
        self.untouched = untouched
        self.start = spec.run_after + START_DELAY
        volatile = [*lab.project.settings.volatile, *lab.settings.volatile]
        self.comparison = Comparison(volatile, lambda value: holds_wall_clock(value, lab.periods))
        self.wall_clock_fields: Divergence | None = None
        """Noted once, and then left out, since it shows in every scenario and hides no other fault."""
        self.repeated_posts: list[Post] = []
        self.repeated_tasks: set[str] = set()
        """Those that ran in a repeated run."""
        lab.restore(untouched)
        self.first = lab.run(spec, self.start, watch=True)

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
            self.lab.restore(self.first.end)
            at = max(neighbour.run_after, self.spec.run_after + 2 * SOON) + START_DELAY
            between = self.lab.run(neighbour, at)
            if problem := why_void(between):
                problems.append(problem)
                continue
            # A branch on the date, as for the first of a month, may have taken tasks that the first run did not.
            if between.succeeded - self.repeated_tasks and (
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

    def retry(self) -> Divergence | None:
        for kill in self._suspect_kills():
            broken = self._from_the_start(self._killing(kill))
            found = self._failure("retry", broken) or self._after_kill(broken)
            if found:
                found.killed = self.lab.job.workspace.shown_in(str(kill))
                found.trace = found.trace or kill.trace
                if not found.error:
                    found.task_id, found.map_index = kill.instance
                return found
        return None

    def repeat(self, scenario: Scenario, original: Run, start: Checkpoint, at: datetime) -> Divergence | None:
        """Clear a run and run it again from `start`, whose state it must leave as it is."""
        self.lab.restore(start)
        again = self.lab.run(original.spec, at)
        self.repeated_tasks |= original.succeeded | again.succeeded
        self.repeated_posts = self.repeated_posts or _repeated_posts(original, again)
        if failure := self._failure(scenario, again):
            return failure
        differences = self._differences(start.state, again.end.state)
        if not differences:
            return None
        # Watching is slow, so it is done only now. Random names differ each time, so this run's own are taken.
        self.lab.restore(start)
        watched = self.lab.run(original.spec, at, watch=True)
        differences = self._differences(start.state, watched.end.state) or differences
        real = [difference for difference in differences if difference.kind != "wall-clock"]
        divergence = Divergence(scenario=scenario, run=original.spec.label, differences=real or differences)
        blame(self.lab.project, divergence, self.comparison, original, watched)
        if real:
            return divergence
        self.wall_clock_fields = self.wall_clock_fields or divergence
        return None

    def _may_be_retention(self, difference: Difference) -> bool:
        """Old data that goes. A file of the run's own date that is written anew with less in it is not that."""
        day = self.spec.label.partition(" ")[0]
        is_own_file = not difference.in_table and day.replace("-", "") in re.sub(r"\D", "", difference.name)
        return difference.kind == "removed" or (difference.kind == "shrank" and not is_own_file)

    def _suspect_kills(self) -> list[Kill]:
        """One pass that tries every kill and rolls it back. It can only suspect: later tasks may mend the harm."""
        limits = self.lab.project.settings.limits
        kills = plan_kills(self.first, limits.kills_per_task, limits.kills_per_dag)
        suspects = []

        def try_each(dag_run: DagRun, attempt: Try) -> Try:
            own = [kill for kill in kills if kill.instance == attempt.instance]
            before = State.of(self.lab.holders if own else ())
            for kill in own:
                if kill.is_last:  # A fork costs as much as ten tries.
                    self.lab.execute(dag_run, attempt)
                else:
                    kill_try(self.lab, dag_run, attempt, kill)
                retried = self.lab.execute(dag_run, next_try(attempt))
                expected, state = kill.unbroken.after, State.of(self.lab.holders)
                if retried.state != "success" or retried.obstacle or (expected and any(self._lasting(expected, state))):
                    suspects.append(kill)
                before.restore()
            return attempt

        if kills:
            self._from_the_start(try_each)
        return suspects

    def _killing(self, kill: Kill) -> Intervention:
        return lambda dag_run, attempt: (
            kill_try(self.lab, dag_run, attempt, kill) if attempt.instance == kill.instance else attempt
        )

    def _after_kill(self, broken: Run) -> Divergence | None:
        differences = list(self._lasting(self.first.end.state, broken.end.state))
        if differences:
            # What two unbroken runs disagree on, such as an id drawn once and kept, is not the kill's doing.
            control = self._from_the_start(None)
            chance = [(found.name, found.part) for found in self._lasting(self.first.end.state, control.end.state)]
            differences = [found for found in differences if (found.name, found.part) not in chance]
        return Divergence(scenario="retry", run=self.spec.label, differences=differences) if differences else None

    def _from_the_start(self, intervene: Intervention | None) -> Run:
        self.lab.restore(self.untouched)
        return self.lab.run(self.spec, self.start, intervene=intervene)

    def _lasting(self, unbroken: State, retried: State) -> Iterator[Difference]:
        """A killed task cannot tidy up, so a scratch file that it left does not count."""
        for difference in self._differences(unbroken, retried):
            is_scratch = _SCRATCH_NAME.search(difference.name) or RANDOM_NAME.search(dirname(difference.name))
            is_stray = difference.kind == "added" and not difference.part and is_scratch
            if not is_stray and difference.kind != "wall-clock":
                yield difference

    def _differences(self, before: State, after: State) -> list[Difference]:
        found = []
        for difference in self.comparison.differences(before, after):
            if not (difference.kind == "wall-clock" and self.wall_clock_fields):
                found.append(replace(difference, diff=tuple(map(self.lab.job.workspace.shown_in, difference.diff))))
            if len(found) == _MOST_DIFFERENCES:
                break
        return found

    def _failure(self, scenario: Scenario, run: Run) -> Divergence | None:
        if run.stopped:
            raise CannotRun(run.stopped)
        return failure_in(run, scenario)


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
    if (record := run.failure) is None:
        return None
    task_id, index = record.instance
    return Divergence(
        scenario=scenario, run=run.spec.label, error=record.error, task_id=task_id, map_index=index, trace=record.trace
    )
