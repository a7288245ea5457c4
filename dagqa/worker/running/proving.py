"""The job that runs one DAG through every scenario, and takes its outputs out of the sandbox."""

import json
import os
import traceback
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import islice, starmap
from typing import Any

import msgspec

from dagqa.facts.runs import Divergence, Evidence, Exclusion, IdleWrite, Proof
from dagqa.patching import patched
from dagqa.rerun.retry import retry
from dagqa.rerun.runs import CannotRun
from dagqa.rerun.scenarios import SOON, Scenarios, Trial
from dagqa.rerun.verdict import decide, did_work, why_failed, why_incomplete
from dagqa.rerun.writes import idle_writes
from dagqa.worker.job import Job, ProofRequest
from dagqa.worker.running.alerts import try_failure_callbacks
from dagqa.worker.running.handoffs import find_handoffs
from dagqa.worker.running.inputs import begin_scenarios
from dagqa.worker.running.outputs import export_outputs
from dagqa.worker.running.parses import SharedParses
from dagqa.worker.running.paths import DagSource, variants
from dagqa.worker.running.runner import DagRunner
from dagqa.worker.running.upstream import Upstream

_MOST_FAULTS = 8


def prove(job: Job, request: ProofRequest) -> Proof:
    """Prove one DAG, in a worker of its own."""
    return prove_in(DagRunner(job, request.path, request.dag_id), request)


def prove_together(job: Job, batch: tuple[list[ProofRequest], str]) -> None:
    """DAGs of one file. Each proof is added to a file of the outbox at once, since the next DAG may end the worker."""
    requests, name = batch
    runner = DagRunner(job, requests[0].path, requests[0].dag_id)
    runner.shared_parses = SharedParses(job.project, runner.path)
    untouched = runner.checkpoint()
    with open(os.open(name, os.O_WRONLY | os.O_APPEND, dir_fd=job.outbox), "ab", buffering=0) as proofs:
        for request in requests:
            runner.turn_to(request.dag_id)
            proofs.write(msgspec.json.encode(prove_in(runner, request)) + b"\n")
            runner.restore(untouched)


def prove_in(runner: DagRunner, request: ProofRequest) -> Proof:
    """Prove a DAG with a runner that has been set up for it."""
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
    proof.reads = runner.job.workspace.reads()
    return proof


def _gather(runner: DagRunner, request: ProofRequest, proof: Proof) -> None:
    """Fill in the proof as the runs are made, so that what they showed stays if a later one cannot be made."""
    evidence = proof.evidence
    with runner.dag() as dag:
        spec, neighbours = runner.runs_to_check(dag)
    with runner.job.workspace.listing_unnoted():  # The cache's key has the files that it finds.
        source = DagSource(runner.project, request.path, dag)
    evidence.working = set(source.writes)
    upstream = Upstream(runner, request.links)
    spec, neighbours = upstream.aligned(spec, neighbours)
    spec, evidence.upstream_gaps = upstream.feed(spec), list(upstream.gaps)
    scenarios = begin_scenarios(runner, spec, neighbours, source.writes)
    first, untouched, evidence.made_up = scenarios.first, scenarios.untouched, runner.made_up
    evidence.first, evidence.stubbed = first.evidence, runner.stubbed
    for instance, xcoms in first.xcoms.items():
        for value in xcoms.values():
            proof.xcom_bytes[instance.task_id] = max(proof.xcom_bytes.get(instance.task_id, 0), len(json.dumps(value)))
    if request.for_run:
        evidence.handoffs = list(find_handoffs(runner, scenarios))
        first.evidence.callback_failures = try_failure_callbacks(runner, scenarios, dag)
    if why_incomplete(request.dag_id, evidence):
        return
    if did_work(evidence, first.evidence):
        proof.outputs = list(export_outputs(runner, first, untouched.state.written()))
        proof.completed = not (runner.unrun.met or (runner.made_up and proof.outputs))
    try:
        if request.repeat:
            proof.explored = request.explore
            faults = _faults(scenarios, _trials(runner, scenarios, dag, source, evidence, request.explore))
            for fault in islice(faults, _MOST_FAULTS if request.past_faults else 1):
                evidence.divergences.append(fault)
            if len(evidence.divergences) == _MOST_FAULTS:
                evidence.interruption = f"The scenarios stopped at {_MOST_FAULTS} faults."
        elif request.for_run:
            varied = (scenarios.varied(each).first for each in variants(dag, spec, source.lines, thorough=True))
            evidence.others += [run.evidence for run in (*scenarios.neighbour_runs(), *varied)]
        if request.for_run and (request.past_faults or not evidence.divergences):
            evidence.shared_scratch = list(scenarios.shared_scratch())
    finally:
        evidence.repeated = scenarios.repeated_tasks
        evidence.divergences += scenarios.wall_clock_fields[:1]
        evidence.exclusions = sorted(starmap(Exclusion, (runner.files.left_out | scenarios.exclusions.reasons).items()))
        proof.skipped = sorted(evidence.working - (evidence.repeated if request.repeat else first.evidence.succeeded))
        proof.repeated_posts = scenarios.repeated_posts
    if not request.repeat:
        raise CannotRun("It ran once: the rerun check is not selected.")


def _faults(scenarios: Scenarios, trials: Iterable[Trial]) -> Iterator[Divergence]:
    """Yield what each trial finds. It is made again without that, until it finds nothing more."""
    for trial in trials:
        while fault := trial():
            yield fault
            scenarios.set_aside(fault)


def _rerun_keeping_task_state(runner: DagRunner, scenarios: Scenarios) -> Divergence | None:
    """`airflow tasks clear` keeps the task state store. The API discards it, as the other scenarios do."""
    with patched([(runner, "clear_keeps_task_state", True)]):
        if found := scenarios.rerun():
            found.kept_task_state = True
    return found


def _trials(
    runner: DagRunner, scenarios: Scenarios, dag: Any, source: DagSource, evidence: Evidence, stories: int
) -> Iterator[Trial]:
    """Yield the scenarios of the usual run, then those of runs that take other paths."""

    def idle_now() -> list[IdleWrite]:
        stubbed = runner.stubbed | runner.stubs_of(dag).keys()
        expected = {task_id: writes for task_id, writes in source.writes.items() if task_id not in stubbed}
        found = idle_writes(runner.project.root, expected, scenarios.traced)
        return [write for write in found if not (write.item and scenarios.exclusions.covers(write.item))]

    yield scenarios.rerun
    if runner.has_task_state(scenarios.first.end):
        yield partial(_rerun_keeping_task_state, runner, scenarios)
    yield from (scenarios.later, partial(retry, scenarios, source.probed), scenarios.backfill)
    idle = idle_now()
    evidence.others += [run.evidence for run in scenarios.neighbour_runs(traced=bool(idle))]
    if idle:  # Some lines run only the second time.
        scenarios.trace(scenarios.spec, scenarios.first.end, scenarios.start + SOON)
        idle = idle_now()
    others = variants(dag, scenarios.spec, source.lines, thorough=bool(idle))
    for varied in map(scenarios.varied, others):
        evidence.others.append(run := varied.first.evidence)
        if not why_failed(runner.dag_id, run) and scenarios.takes_new_path(varied.first):
            # No backfill: Params that rebuild everything are meant to touch other dates.
            yield from (varied.rerun, varied.later, partial(retry, varied, source.probed))
    evidence.idle_writes = idle_now() if others else idle
    if stories:
        from dagqa.worker.running.exploring import explore

        yield partial(explore, runner, scenarios, stories)
