"""The job that runs one DAG through every scenario, and takes its outputs out of the sandbox."""

import json
import os
import re
import shutil
import traceback
import uuid
from collections.abc import Callable, Iterator
from io import BytesIO
from itertools import starmap
from typing import IO, Any

import msgspec

from dagqa.config.contracts import XCOM
from dagqa.facts.runs import Divergence, Exclusion, Output, Proof
from dagqa.rerun.retry import retry
from dagqa.rerun.runs import CannotRun, Run
from dagqa.rerun.scenarios import Scenarios
from dagqa.rerun.verdict import decide, why_incomplete
from dagqa.sandbox.paths import outbox_of
from dagqa.worker.host.execution import derives_from
from dagqa.worker.job import Job, ProofRequest
from dagqa.worker.running.runner import DagRunner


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
    proof.verdict, reason = decide(request.dag_id, evidence)
    proof.reason = reason and runner.shown_in(reason)
    proof.stubbed, proof.divergences = sorted(evidence.stubbed), evidence.divergences
    return proof


def _gather(runner: DagRunner, request: ProofRequest, proof: Proof) -> None:
    evidence, untouched = proof.evidence, runner.checkpoint()
    with runner.dag() as dag:
        spec, others = runner.runs_to_check(dag)
        evidence.working = {task.task_id for task in dag.tasks if _does_work(task)}
    scenarios = Scenarios(runner, spec, untouched)
    first = scenarios.first
    evidence.first, evidence.stubbed = first.evidence, runner.stubbed
    for instance, xcoms in first.xcoms.items():
        for value in xcoms.values():
            proof.xcom_bytes[instance.task_id] = max(proof.xcom_bytes.get(instance.task_id, 0), len(json.dumps(value)))
    if why_incomplete(request.dag_id, evidence):
        return
    proof.completed = True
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


def _does_work(task: Any) -> bool:
    """False for a task that only marks, waits or chooses."""
    return not derives_from(task, "BaseSensorOperator", "EmptyOperator", "SkipMixin")


_LOOKS_LIKE_JSON = re.compile(r"\.(json|jsonl|ndjson)(\.gz)?$", re.I)


def export_outputs(runner: DagRunner, run: Run) -> Iterator[Output]:
    contracts = runner.project.contracts

    def covered(name: str) -> bool:
        return any(contract.covers(runner.dag_id, name) for contract in contracts)

    writers = {
        item.name: (record.instance.task_id, change.trace)
        for record in run.tries
        if record.traced
        for change in reversed(record.traced.changes)
        for item in change.items
    }
    for name, copy in run.end.state.written().items():
        if _LOOKS_LIKE_JSON.search(name) or covered(name):
            with copy.open("rb") as content:
                yield Output(name, export(runner, content), *writers.get(name, ("", ())))
    for task_id, value in _returned_values(run).items():
        if covered(name := f"{XCOM}{runner.dag_id}/{task_id}"):
            if isinstance(value, list) and all(isinstance(page, list) for page in value):
                value = [record for page in value for record in page]  # Mapped instances that each give a page.
            yield Output(name, export(runner, BytesIO(json.dumps(value).encode())), task_id, ())


def _returned_values(run: Run) -> dict[str, object]:
    """A mapped task's values are listed in order, as a task downstream receives them."""
    values: dict[str, object] = {}
    lists: dict[str, list[object]] = {}
    for instance, xcoms in sorted(run.xcoms.items()):
        if "return_value" in xcoms and instance.map_index < 0:
            values[instance.task_id] = xcoms["return_value"]
        elif "return_value" in xcoms:
            lists.setdefault(instance.task_id, []).append(xcoms["return_value"])
    return values | lists


def export(runner: DagRunner, content: IO[bytes]) -> str:
    """Returns where the engine will find the copy."""
    name = uuid.uuid4().hex
    with open(os.open(name, os.O_WRONLY | os.O_CREAT, 0o600, dir_fd=runner.job.outbox), "wb") as copy:
        shutil.copyfileobj(content, copy)
    return str(outbox_of(runner.job.workspace.scratch) / name)
