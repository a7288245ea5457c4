"""The retry scenario: each task is killed partway and tried again, and must leave what an unbroken run leaves."""

import re
from posixpath import dirname

from dagqa.facts.runs import Difference, Divergence
from dagqa.sandbox.state.comparing import RANDOM_NAME
from dagqa.sandbox.state.holders import State
from dagqa.worker.host.execution import DagRun, Try
from dagqa.worker.running.killing import Kill, kill_try, next_try, plan_kills
from dagqa.worker.running.scenarios import Scenarios, newly_failed

_SCRATCH_NAME = re.compile(r"(^|/)([._]|te?mp[^a-z]|(staging|scratch)[-_.])|\.(te?mp|part|partial|lock|swp)\b", re.I)


def retry(scenarios: Scenarios) -> Divergence | None:
    for kill in _suspect_kills(scenarios):
        if found := _whole_run_with(scenarios, kill):
            found.killed = scenarios.lab.job.workspace.shown_in(str(kill))
            found.trace = found.trace or kill.trace
            return found
    return None


def _suspect_kills(scenarios: Scenarios) -> list[Kill]:
    """One run that tries every kill and rolls it back. It can only suspect: later tasks may mend the harm."""
    lab, limits = scenarios.lab, scenarios.lab.project.settings.limits
    kills = plan_kills(scenarios.first, limits.kills_per_task, limits.kills_per_dag)
    suspects = []

    def try_each(dag_run: DagRun, attempt: Try) -> Try:
        own = [kill for kill in kills if kill.instance == attempt.instance]
        before = State.of(lab.holders if own else ())
        for kill in own:
            if kill.is_last:  # A fork costs as much as ten tries.
                lab.execute(dag_run, attempt)
            else:
                kill_try(lab, dag_run, attempt, kill)
            retried = lab.execute(dag_run, next_try(attempt))
            expected, left = kill.unbroken.after, State.of(lab.holders)
            if retried.state != "success" or retried.obstacle or (expected and _lasting(scenarios, expected, left)):
                suspects.append(kill)
            before.restore()
        return attempt

    if kills:
        scenarios.from_the_start(try_each)
    return suspects


def _whole_run_with(scenarios: Scenarios, kill: Kill) -> Divergence | None:
    def kill_one(dag_run: DagRun, attempt: Try) -> Try:
        return kill_try(scenarios.lab, dag_run, attempt, kill) if attempt.instance == kill.instance else attempt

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
