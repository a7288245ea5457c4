"""The job that runs one DAG through every scenario and gives its verdict."""

import json
import os
import traceback
from collections.abc import Callable
from typing import Any

import msgspec

from dagqa.facts.runs import Divergence, Proof
from dagqa.worker.host.execution import derives_from
from dagqa.worker.job import Job, ProofRequest
from dagqa.worker.running.lab import Lab
from dagqa.worker.running.outputs import export_outputs
from dagqa.worker.running.reasons import why_void
from dagqa.worker.running.records import CannotRun, Run
from dagqa.worker.running.retrying import retry
from dagqa.worker.running.scenarios import Scenarios


def prove(job: Job, request: ProofRequest) -> Proof:
    return prove_in(Lab(job, request.path, request.dag_id), request)


def prove_together(job: Job, batch: tuple[list[ProofRequest], str]) -> None:
    """DAGs of one file. Each proof is added to a file of the outbox at once, since the next DAG may end the worker."""
    requests, name = batch
    lab = Lab(job, requests[0].path, requests[0].dag_id)
    lab.shares_parses = True
    untouched = lab.checkpoint()
    with open(os.open(name, os.O_WRONLY | os.O_APPEND, dir_fd=job.outbox), "ab", buffering=0) as proofs:
        for request in requests:
            lab.turn_to(request.dag_id)
            proofs.write(msgspec.json.encode(prove_in(lab, request)) + b"\n")
            lab.restore(untouched)


def prove_in(lab: Lab, request: ProofRequest) -> Proof:
    proof = Proof(request.dag_id, request.path, "not-verified")
    try:
        with lab.opened():
            _prove(lab, request, proof)
    except CannotRun as cannot:
        proof.reason = lab.job.workspace.shown_in(str(cannot))
    except Exception:  # Tasks share this process and can break anything in it. That must cost only their DAG.
        proof.reason, proof.crash = "dagqa could not finish running it.", traceback.format_exc(limit=-4)
    proof.stubbed = sorted(lab.stubbed)
    return proof


def _prove(lab: Lab, request: ProofRequest, proof: Proof) -> None:
    untouched = lab.checkpoint()
    with lab.dag() as dag:
        spec, others = lab.runs_to_check(dag)
        working = {task.task_id for task in dag.tasks if _does_work(task)}
    scenarios = Scenarios(lab, spec, untouched)
    _note_first_run(lab, scenarios.first, proof, working)
    proof.wrote_nothing = not any(untouched.state.changes_to(scenarios.first.end.state))
    if not request.repeat:
        raise CannotRun("It ran once: the rerun check is not selected.")
    steps: list[Callable[[], Divergence | None]] = [
        scenarios.rerun,
        scenarios.later,
        lambda: retry(scenarios),
        lambda: scenarios.backfill(others),
    ]
    if request.explore:
        from dagqa.worker.running.exploring import explore

        steps.append(lambda: explore(lab, untouched, request.explore))
    fault = next(filter(None, (step() for step in steps)), None)
    proof.skipped = sorted(working - scenarios.repeated_tasks)
    proof.explored = request.explore
    proof.repeated_posts = scenarios.repeated_posts
    proof.divergences = list(filter(None, [fault or scenarios.wall_clock_fields]))
    if not proof.divergences and lab.missed_the_clock:
        raise CannotRun("Its shell or SQL would not see a moved clock on this machine. Install libfaketime.")
    proof.verdict = "not-idempotent" if proof.divergences else "idempotent"


def _note_first_run(lab: Lab, run: Run, proof: Proof, working: set[str]) -> None:
    for instance, xcoms in run.xcoms.items():
        for value in xcoms.values():
            proof.xcom_bytes[instance.task_id] = max(proof.xcom_bytes.get(instance.task_id, 0), len(json.dumps(value)))
    if problem := why_void(run):
        raise CannotRun(problem)
    if stuck := [str(instance) for instance, state in run.states.items() if state in (None, "upstream_failed")]:
        raise CannotRun(f"In the run for {run.spec.label}, {stuck[0]} could not start: what it needs never came.")
    ran = run.succeeded
    if not ran or (working and not (working & ran) - lab.stubbed):
        raise CannotRun(
            f"In the run for {run.spec.label} every task that does work was skipped or stubbed. "
            "Choose a `logical-date`, `params` or Variables with which one runs."
        )
    proof.completed = True
    proof.skipped = sorted(working - ran)
    proof.outputs = list(export_outputs(lab, run))


def _does_work(task: Any) -> bool:
    """False for a task that only marks, waits or chooses."""
    return not derives_from(task, "BaseSensorOperator", "EmptyOperator", "SkipMixin")
