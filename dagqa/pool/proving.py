"""Has the workers run DAGs. A lost worker leaves its DAG not verified."""

import re
import uuid
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence

import msgspec

from dagqa.facts.runs import Proof
from dagqa.pool import JobRequest, Lost, Pool, parallel_workers
from dagqa.pool.loading import imported_by
from dagqa.sandbox.kinds import UNSANDBOXED
from dagqa.worker import jobs
from dagqa.worker.job import Call, Job, ProofRequest, Request, Result, Step

_MANY_DAGS = 20
# Slow to import, and safe both to import outside the sandbox and to fork after.
_SHAREABLE = re.compile(r"(airflow|dagqa|pandas|numpy|requests|httpx|boto3|botocore|psycopg2?|sqlalchemy|vcr)\b")
_GOOGLE = re.compile(r"airflow\.providers\.google\.|google\.cloud\.(bigquery|storage)$")


def why_tasks_cannot_run(pool: Pool) -> str | None:
    if pool.sandbox != UNSANDBOXED:
        return None
    return (
        "Tasks were not run, since no sandbox works here (`dagqa doctor` says why). "
        'Run dagqa on Linux, in a container if need be, or set sandbox = "off" to run them unconfined.'
    )


def shareable(modules: Iterable[str]) -> list[str]:
    """Return the modules that may be imported once for all workers."""
    return [name for name in modules if (_SHAREABLE.match(name) or _GOOGLE.match(name)) and "__main__" not in name]


def prepare_to_run(pool: Pool, modules: Sequence[str] = ()) -> None:
    """Import once what runs need, and these modules too. Idle workers were forked without them."""
    pool.interpreter.call(jobs.prepare_to_run, modules)
    pool.retire_idle_workers()


def prepare_to_run_any(pool: Pool) -> None:
    """Import all that the project's DAG files share, for a pool that will run them many times."""
    names = {name for path in pool.project.files for name in imported_by(pool.project.root / path)}
    prepare_to_run(pool, shareable(sorted(names)))


def task_job(pool: Pool, job: Callable[[Job, Request], Result], request: Request, path: str) -> JobRequest[Result]:
    """Return the request for a job that runs tasks of the file at `path`."""
    step = Step("starting", pool.project.settings.limits.task_seconds)
    return JobRequest(Call(job, request), pool.project.deployment_of(path), step)


def prove(pool: Pool, requests: Sequence[ProofRequest], on_done: Callable[[], None]) -> list[Proof]:
    """Run these DAGs side by side, and return their proofs in order."""
    project = pool.project
    imports = {path: imported_by(project.root / path) for path in {request.path for request in requests}}
    uses = Counter(name for request in requests for name in imports[request.path])
    # The modules of Google's provider and clients take seconds to import, and share most of that.
    google = [name for name in uses if _GOOGLE.match(name)]
    uses.update(google if len(google) > 1 else ())
    uses["dagqa.services.http.replay"] = sum(bool(project.settings.of_dag(r.dag_id).http) for r in requests)
    prepare_to_run(pool, shareable(name for name, count in uses.items() if count > 1))
    crowded = _batches(pool, requests)
    batched = {request for batch in crowded for request in batch}
    alone = [request for request in requests if request not in batched]
    job_requests = [task_job(pool, jobs.prove, request, request.path) for request in alone]
    proofs = {
        request: _unverified(request, result) if isinstance(result, Lost) else result
        for request, result in zip(alone, pool.run_all(job_requests, on_done), strict=True)
    }
    while crowded:
        crowded = _prove_together(pool, crowded, proofs, on_done)
    return [proofs[request] for request in requests]


def _batches(pool: Pool, requests: Sequence[ProofRequest]) -> list[list[ProofRequest]]:
    """Each run parses its file afresh, which is too slow when the file makes many DAGs."""
    by_file = defaultdict(list)
    for request in dict.fromkeys(requests):
        by_file[request.path].append(request)
    workers = parallel_workers()
    crowded = [many for many in by_file.values() if len(many) > _MANY_DAGS]
    return [many[start::workers] for many in crowded for start in range(workers)]


def _prove_together(
    pool: Pool, batches: list[list[ProofRequest]], proofs: dict[ProofRequest, Proof], on_done: Callable[[], None]
) -> list[list[ProofRequest]]:
    """Returns what is left of each batch whose worker was lost."""
    files = [pool.interpreter.outbox / uuid.uuid4().hex for _ in batches]
    job_requests = []
    for batch, file in zip(batches, files, strict=True):
        file.touch()
        job_requests.append(task_job(pool, jobs.prove_together, (batch, file.name), batch[0].path))
    unfinished = []
    for batch, file, result in zip(batches, files, pool.run_all(job_requests), strict=True):
        finished = msgspec.json.Decoder(Proof).decode_lines(file.read_bytes().rpartition(b"\n")[0])
        if isinstance(result, Lost) and len(finished) < len(batch):
            finished.append(_unverified(batch[len(finished)], result))
        for request, proof in zip(batch, finished, strict=False):
            proofs[request] = proof
            on_done()
        unfinished += [batch[len(finished) :]] if len(finished) < len(batch) else []
    return unfinished


def _unverified(request: ProofRequest, lost: Lost) -> Proof:
    return Proof(request.dag_id, request.path, "not-verified", why_lost(lost), crash=lost.traceback)


def why_lost(lost: Lost) -> str:
    """Say in a sentence how a job that ran tasks lost its worker."""
    place = f" ({lost.trace[-1]})" if lost.trace else ""
    remedy = " Stub it, or raise limits.task-seconds." if lost.kind == "timeout" else ""
    return f"{lost.step[0].upper()}{lost.step[1:]}{place} {lost.what}.{remedy}"
