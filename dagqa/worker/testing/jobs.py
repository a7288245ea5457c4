"""The jobs behind `run_dag` and `assert_idempotent`."""

import json
import os
import sys
import tempfile
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from dagqa.facts.runs import Proof
from dagqa.rerun.runs import CannotRun, Run
from dagqa.rerun.scenarios import START_DELAY
from dagqa.rerun.verdict import why_blocked
from dagqa.services import tables_in
from dagqa.worker.host.xcoms import as_received
from dagqa.worker.job import Job, ProofRequest
from dagqa.worker.running.proving import export, prove_in
from dagqa.worker.running.runner import DagRunner
from dagqa.worker.testing.choosing import chosen_run
from dagqa.worker.testing.scene import RunReport, Scene


def run_once(job: Job, scene: Scene) -> RunReport:
    loaded = len(sys.modules)  # To list them would copy a thousand pages of this fork.
    runner = _staged(job, scene)
    try:
        with runner.opened():
            with runner.dag() as dag:
                spec = chosen_run(dag, runner.settings)
            given = dict(runner.files.written(runner.files.capture()))
            report = _report(runner, runner.run(spec, spec.run_after + START_DELAY, keep_xcoms=True), given)
    except CannotRun as cannot:
        report = RunReport(str(cannot))
    report.imported = list(islice(reversed(sys.modules), max(len(sys.modules) - loaded, 0)))
    return report


def prove(job: Job, scene: Scene) -> Proof:
    return prove_in(_staged(job, scene), ProofRequest(scene.path, scene.dag_id, explore=scene.explore))


def _staged(job: Job, scene: Scene) -> DagRunner:
    """The project is this worker's own copy, and the worker serves no other job."""
    settings, deployment = job.project.settings, job.project.deployment_of(scene.path)
    settings.dag[scene.dag_id] = scene.settings(settings)
    settings.drop_stand_ins(scene.connections)
    deployment.variables.update(scene.variables)
    deployment.connections.update(scene.connections)
    deployment.env.update(scene.env)
    for name in scene.overridden_names():
        os.environ.pop(name, None)
        deployment.env.pop(name, None)
    for name, content in scene.files.items():
        file = job.project.root / name
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(content)
    return DagRunner(job, scene.path, scene.dag_id)


def _report(runner: DagRunner, run: Run, given: dict[str, Path]) -> RunReport:
    report = RunReport(
        why_blocked(runner.dag_id, run.evidence),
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
    report.files = dict(_written(runner, run, given))
    for table, rows in tables_in(run.end.state).items():
        with tempfile.TemporaryFile(dir=runner.job.workspace.private) as lines:
            lines.writelines(json.dumps(row).encode() + b"\n" for row in rows.read())
            lines.seek(0)
            report.tables[table] = export(runner, lines)
    return report


def _written(runner: DagRunner, run: Run, given: dict[str, Path]) -> Iterator[tuple[str, str]]:
    """Without the test's own input, unless a task changed it."""
    for name, copy in run.end.state.written().items():
        if given.get(name) != copy:
            with copy.open("rb") as content:
                yield name, export(runner, content)
