"""The jobs behind `run_dag` and `assert_idempotent`, which run in the sandbox."""

import os
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from datetime import time
from itertools import islice
from pathlib import Path
from typing import Any

import pendulum

from dagqa.config.settings import DagSettings
from dagqa.facts.runs import Proof
from dagqa.rerun.runs import CannotRun, Run, RunSpec
from dagqa.rerun.scenarios import START_DELAY
from dagqa.rerun.verdict import describe_unrun, why_blocked
from dagqa.services.registry import messages_in, tables_in
from dagqa.worker.host.runs import manual_run, scheduled_run
from dagqa.worker.host.xcoms import as_received
from dagqa.worker.job import Job, ProofRequest
from dagqa.worker.running.outputs import export, export_journalled, export_table
from dagqa.worker.running.proving import prove_in
from dagqa.worker.running.runner import DagRunner
from dagqa.worker.running.upstream import Upstream, given_events
from dagqa.worker.testing.request import RunReport, RunRequest


class RunObserver:
    """Lets `dagqa run` follow a run. Both methods are called with the stand-ins up."""

    def prepare(self, runner: DagRunner) -> None:
        """Called before anything is run."""

    def watching(self, runner: DagRunner, spec: RunSpec) -> AbstractContextManager[object]:
        """Entered for the DAG's own run, after those that feed it."""
        return nullcontext()


def run_once(job: Job, request: RunRequest, observer: RunObserver = RunObserver()) -> RunReport:  # noqa: B008
    """Run a DAG once with a test's inputs, after the DAGs that feed it."""
    loaded = len(sys.modules)  # To list them would copy a thousand pages of this fork.
    runner = _runner_for(job, request)
    try:
        with runner.opened():
            observer.prepare(runner)
            with runner.dag() as dag:
                spec = chosen_run(dag, runner.settings)
                spec = replace(spec, asset_events=given_events(dag, spec, request.asset_events))
            upstream = Upstream(runner, request.links)
            spec = upstream.feed(upstream.aligned(spec, [])[0])
            given = dict(runner.files.written(runner.files.capture()))
            runner.unrun.sensors_only = True
            with observer.watching(runner, spec):
                run = runner.past_obstacles(lambda: runner.run(spec, spec.run_after + START_DELAY, keep_xcoms=True))
            report = _report(runner, run, given)
            if report.errors and upstream.gaps:
                report.stopped = report.stopped or upstream.gaps[0]
    except CannotRun as cannot:
        report = RunReport(str(cannot))
    report.imported = list(islice(reversed(sys.modules), max(len(sys.modules) - loaded, 0)))
    return report


def prove(job: Job, request: RunRequest) -> Proof:
    proof = ProofRequest(request.path, request.dag_id, explore=request.explore, links=request.links)
    return prove_in(_runner_for(job, request), proof)


def _runner_for(job: Job, request: RunRequest) -> DagRunner:
    """Apply the test's inputs to the project, which is this worker's own copy, and return a runner for it."""
    settings, deployment = job.project.settings, job.project.deployment_of(request.path)
    settings.dag[request.dag_id] = request.settings(settings)
    settings.drop_stand_ins(request.connections)
    deployment.variables.update(request.variables)
    deployment.connections.update(request.connections)
    deployment.env.update(request.env)
    for name in request.overridden_names():
        os.environ.pop(name, None)
        deployment.env.pop(name, None)
    for name, content in request.files.items():
        file = job.project.root / name
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(content)
    runner = DagRunner(job, request.path, request.dag_id)
    runner.spared = request.connections
    return runner


def _report(runner: DagRunner, run: Run, given: dict[str, Path]) -> RunReport:
    report = RunReport(
        describe_unrun(runner.dag_id, unrun)
        if (unrun := runner.unrun.met)
        else why_blocked(runner.dag_id, run.evidence),
        run.spec.label,
        variables=dict(runner.variables),
        stubbed=sorted(runner.stubbed),
    )
    for instance, state in run.states.items():
        key = (instance.task_id, instance.map_index)
        report.states[key] = state
        report.xcoms[key] = {name: as_received(value) for name, value in run.xcoms[instance].items()}
    for record in run.tries:
        key = (record.instance.task_id, record.instance.map_index)
        report.states[key] = report.states[key] or record.state  # A blocked run ends before it has noted that.
        report.logs.setdefault(key, []).extend(record.log)
        if record.state == "failed" and (error := record.error):
            report.errors[key] = f"{error} ({error.trace[-1]})" if error.trace else str(error)
    report.files = dict(_written(runner, run, given)) | dict(export_journalled(runner, run.end.state))
    report.tables = {key: export_table(runner, rows) for key, rows in tables_in(run.end.state).items()}
    report.messages = messages_in(run.end.state)
    return report


def _written(runner: DagRunner, run: Run, given: dict[str, Path]) -> Iterator[tuple[str, str]]:
    """Export the files that the run wrote, without the test's own input unless a task changed it."""
    for name, copy in run.end.state.written().items():
        if given.get(name) != copy:
            with copy.open("rb") as content:
                yield name, export(runner, content)


def chosen_run(dag: Any, settings: DagSettings) -> RunSpec:
    """Return the schedule's run at the logical date, or its first on that day, or else a manual one."""
    when = settings.when()
    run = scheduled_run(dag, when)
    if when is not None:
        wanted = pendulum.instance(when, tz=dag.timezone)
        found = pendulum.instance(run.logical_date or run.run_after).in_timezone(wanted.tzinfo or "UTC")  # type: ignore[arg-type]
        if found != wanted and (when.time() != time() or found.date() != wanted.date()):
            run = manual_run(dag, when)
    return replace(run, conf=settings.params)
