"""Has Hypothesis choose dates, Params and orders of runs, and shrink a failure to its shortest story."""

from dataclasses import replace
from datetime import timedelta
from typing import Any

from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st
from hypothesis.configuration import set_hypothesis_home_dir
from hypothesis.errors import Flaky

from dagqa.facts.runs import Divergence, Scenario
from dagqa.rerun.runs import CannotRun, Run, RunSpec
from dagqa.rerun.scenarios import A_DAY_ON, SOON, START_DELAY, Scenarios
from dagqa.rerun.verdict import why_blocked
from dagqa.worker import strategies
from dagqa.worker.host.runs import neighbours
from dagqa.worker.running.runner import DagRunner

# A step names the first run (0) or one of its neighbours, and whether a day passes before it.
_STEPS = st.lists(st.tuples(st.integers(0, 2), st.booleans()), max_size=4)


class _Diverged(Exception):
    pass


def explore(runner: DagRunner, scenarios: Scenarios, examples: int) -> Divergence | None:
    """Return the shortest story that diverges. The same number of examples tells the same stories, for a replay."""
    set_hypothesis_home_dir(runner.job.workspace.private / "hypothesis")
    with runner.dag() as dag:
        runs, params = strategies.runs(dag), strategies.params(dag)
    found: list[Divergence] = []

    @settings(
        max_examples=examples,
        derandomize=True,
        database=None,
        deadline=None,
        phases=(Phase.generate, Phase.shrink),
        report_multiple_bugs=False,
        suppress_health_check=list(HealthCheck),
    )
    @given(runs, params, _STEPS)
    def holds(run: RunSpec, conf: dict[str, Any], steps: list[tuple[int, bool]]) -> None:
        specs = [replace(spec, conf=runner.settings.params | conf) for spec in (run, *neighbours(dag, run))]
        try:
            divergence = _tell(scenarios.varied(specs[0]), specs, [*steps, (0, False)])
        except CannotRun:
            return  # This date needs something that the sandbox lacks, which says nothing about the DAG.
        if divergence:
            found.append(divergence)
            raise _Diverged

    try:
        holds()
    except (_Diverged, Flaky):
        return found[-1]
    return None


def _tell(scenarios: Scenarios, specs: list[RunSpec], steps: list[tuple[int, bool]]) -> Divergence | None:
    runner, first = scenarios.runner, scenarios.first
    story = [f"run {scenarios.label_of(first)}"]
    done = {0: first}
    divergence, now, latest = _first_failure(scenarios, first), scenarios.start, 0
    for wanted, day_passes in steps:
        if divergence:
            break
        index = wanted % len(specs)
        spec = specs[index]
        now = max(now + (A_DAY_ON if day_passes else SOON), spec.run_after + START_DELAY + timedelta(seconds=1))
        if index in done:
            story.append(f"clear {spec.label} and run it again" + (" a day later" if day_passes else ""))
            scenario: Scenario = "backfill" if latest != index else "later" if day_passes else "rerun"
            divergence = scenarios.repeat(scenario, done[index], runner.checkpoint(), now)
            if divergence and latest != index:
                divergence.neighbour = specs[latest].label
        else:
            story.append(f"{'backfill' if spec.run_after < first.spec.run_after else 'run'} {spec.label}")
            done[index] = runner.run(spec, now)
            divergence = _first_failure(scenarios, done[index])
        latest = index
    if divergence:
        divergence.story = story
    return divergence


def _first_failure(scenarios: Scenarios, run: Run) -> Divergence | None:
    failure, blocked = scenarios.failure_in(run, "first"), why_blocked(scenarios.runner.dag_id, run.evidence)
    if blocked or (failure and failure.error and failure.error.name == "FileNotFoundError"):
        raise CannotRun(blocked or "The input for this date is not in the project.")
    return failure
