"""The jobs that the engine orders, and what stands for the result of one that was lost."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence

from dagqa.facts.parsing import Failure, FileFacts
from dagqa.facts.runs import Proof
from dagqa.findings import Place
from dagqa.pool import Lost, Order, Pool
from dagqa.sandbox.kinds import UNSANDBOXED
from dagqa.source.files import read_bytes
from dagqa.worker.job import Call, ProofRequest, Step

# Slow to import, and safe to fork after.
_SHAREABLE = re.compile(
    rb"^\s*(?:import|from) (pandas|numpy|requests|httpx|boto3|airflow\.providers\.[\w.]+)\b", re.MULTILINE
)


def observe(pool: Pool, paths: Sequence[str], on_done: Callable[[], None]) -> Iterator[FileFacts]:
    project = pool.project
    pool.interpreter.call("dagqa.worker.parsing:warm_up")
    step = Step("parsing", project.settings.limits.parse_seconds)
    orders = [
        Order(Call("dagqa.worker.parsing:observe_file", path), project.files[path], step, reads_only=True)
        for path in paths
    ]
    for path, result in zip(paths, pool.run_all(orders, on_done), strict=True):
        if isinstance(result, Lost):
            failure = Failure(result.kind, "", f"Parsing {result.what}.", result.trace or (Place(path, 1),))
            yield FileFacts(path, observed=True, failures=[failure])
        else:
            yield result


def why_tasks_cannot_run(pool: Pool) -> str | None:
    if pool.sandbox != UNSANDBOXED:
        return None
    return (
        "Tasks were not run, since no sandbox works here (`dagqa doctor` says why). "
        'Run dagqa on Linux, in a container if need be, or set sandbox = "off" to run them unconfined.'
    )


def prove(pool: Pool, requests: Sequence[ProofRequest], on_done: Callable[[], None]) -> Iterator[Proof]:
    project = pool.project
    sources = (read_bytes(str(project.root / request.path)) or b"" for request in requests)
    uses = Counter(name.decode() for source in sources for name in set(_SHAREABLE.findall(source)))
    uses["dagqa.worker.stand_ins.http.replay"] = sum(bool(project.settings.of_dag(r.dag_id).http) for r in requests)
    pool.interpreter.call("dagqa.worker.running.warming:warm_up", [name for name, count in uses.items() if count > 1])
    pool.retire_idle_workers()  # They were forked before that, and have parsed other files.
    step = Step("starting", project.settings.limits.task_seconds)
    job = "dagqa.worker.running.proving:prove"
    orders = [Order(Call(job, request), project.deployment_of(request.path), step) for request in requests]
    for request, result in zip(requests, pool.run_all(orders, on_done), strict=True):
        yield unverified(request, result) if isinstance(result, Lost) else result


def unverified(request: ProofRequest, lost: Lost) -> Proof:
    place = f" ({lost.trace[-1]})" if lost.trace else ""
    remedy = " Stub it, or raise limits.task-seconds." if lost.kind == "timeout" else ""
    reason = f"{lost.step[0].upper()}{lost.step[1:]}{place} {lost.what}.{remedy}"
    return Proof(request.dag_id, request.path, "not-verified", reason)
