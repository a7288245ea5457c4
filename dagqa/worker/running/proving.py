"""The job that runs one DAG through every scenario, and takes its outputs out of the sandbox."""

import json
import os
import traceback
from collections.abc import Callable
from itertools import starmap

import msgspec

from dagqa.facts.runs import Divergence, Exclusion, Proof
from dagqa.rerun.retry import retry
from dagqa.rerun.runs import CannotRun
from dagqa.rerun.scenarios import Scenarios
from dagqa.rerun.verdict import decide, why_incomplete
from dagqa.worker.job import Job, ProofRequest
from dagqa.worker.running.outputs import export_outputs
from dagqa.worker.running.runner import DagRunner
from dagqa.worker.running.unrun import does_work


def prove(job: Job, request: ProofRequest) -> Proof:
    return prove_in(DagRunner(job, request.path, request.dag_id), request)


def prove_together(job: Job, batch: tuple[list[ProofRequest], str]) -> None:
    """DAGs of one file. Each proof is added to a file of the outbox at once, since the next DAG may end the worker."""
    requests, name = batch
    runner = DagRunner(job, requests[0].path, requests[0].dag_id)
    runner.shares_parses = True
    untouched = runner.checkpoint()
    with open(os.open(name, os.O_WRONLY | os.O_APPEND, dir_fd=job.outbox), "ab", buffering=0) as proofs:
        for request in requests:
            runner.turn_to(request.dag_id)
            proofs.write(msgspec.json.encode(prove_in(runner, request)) + b"\n")
            runner.restore(untouched)


def prove_in(runner: DagRunner, request: ProofRequest) -> Proof:
    proof = Proof(request.dag_id, request.path, "not-verified")
    evidence = proof.evidence
    try:
        with runner.opened():
            _gather(runner, request, proof)
    except CannotRun as cannot:
        evidence.interruption = str(cannot)
    except Exception:  # Tasks share this process and can break anything in it. That must cost only their DAG.
        evidence.interruption, proof.crash = "dagqa could not finish running it.", traceback.format_exc(limit=-4)
    evidence.stubbed, evidence.missed_clock = runner.stubbed, runner.missed_the_clock
    evidence.unrun = runner.unrun.met
    proof.verdict, reason = decide(request.dag_id, evidence)
    proof.reason = reason and runner.shown_in(reason)
    proof.stubbed, proof.divergences = sorted(evidence.stubbed), evidence.divergences
    return proof


def _gather(runner: DagRunner, request: ProofRequest, proof: Proof) -> None:
    evidence, untouched = proof.evidence, runner.checkpoint()
    with runner.dag() as dag:
        spec, others = runner.runs_to_check(dag)
        evidence.working = {task.task_id for task in dag.tasks if does_work(task)}
    scenarios = runner.past_obstacles(lambda: Scenarios(runner, spec, untouched))
    first = scenarios.first
    evidence.first, evidence.stubbed = first.evidence, runner.stubbed
    for instance, xcoms in first.xcoms.items():
        for value in xcoms.values():
            proof.xcom_bytes[instance.task_id] = max(proof.xcom_bytes.get(instance.task_id, 0), len(json.dumps(value)))
    if why_incomplete(request.dag_id, evidence):
        return
    proof.completed = not runner.unrun.met
    proof.skipped = sorted(evidence.working - first.evidence.succeeded)
    proof.outputs = list(export_outputs(runner, first))
    proof.wrote_nothing = not any(untouched.state.changes_to(first.end.state))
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

        steps.append(lambda: explore(runner, untouched, request.explore))
    fault = next(filter(None, (step() for step in steps)), None)
    evidence.repeated = scenarios.repeated_tasks
    evidence.divergences = list(filter(None, [fault or scenarios.wall_clock_fields]))
    evidence.exclusions = sorted(starmap(Exclusion, (runner.files.left_out | scenarios.exclusions.reasons).items()))
    proof.skipped = sorted(evidence.working - evidence.repeated)
    proof.explored = request.explore
    proof.repeated_posts = scenarios.repeated_posts
