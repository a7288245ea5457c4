"""The job behind `dagqa record`. Tasks stay in the sandbox, and only their HTTP requests are passed out of it."""

import copy
import threading
from datetime import UTC, datetime
from typing import Any
from urllib.parse import urlsplit

import msgspec

from dagqa.rerun.runs import CannotRun, RunSpec
from dagqa.rerun.verdict import why_failed
from dagqa.services.http.matching import RequestKey, body_of
from dagqa.services.http.relay import RelayClient, Request
from dagqa.services.http.replay import Recording, Replay, Response
from dagqa.worker.job import Job, ProofRequest
from dagqa.worker.running.processes import Sleeps
from dagqa.worker.running.runner import DagRunner
from dagqa.worker.running.upstream import Upstream


class _Recorder(Replay):
    """Passes requests on, and keeps the responses. What an earlier run has sent is not sent again."""

    def __init__(self, runner: DagRunner) -> None:
        super().__init__(Recording(runner.project.settings, runner.dag_id), runner.dag_id, runner.obstacles.block)
        self.only_reads = False
        self._runner = runner
        self._relay = RelayClient(runner.job.outbox)
        self._turn = threading.Lock()
        self._stand_ins = runner.stand_ins.open.values()
        self._fresh: list[tuple[RequestKey, Response]] = []

    def end_run(self) -> None:
        for asked, response in self._fresh:
            self.recording.add(asked, response)
        self._fresh.clear()
        self.rewind()

    def handles(self, request: Any) -> bool:
        return urlsplit(request.uri).netloc not in [urlsplit(service.url).netloc for service in self._stand_ins]

    def answer(self, request: Any) -> Response:
        asked = RequestKey.of(request, self.recording.volatile)
        if (sender := self._runner.dag_id) != self._dag_id:  # The user has agreed to the requests of one DAG only.
            raise self._block(f"sent {asked}, which is not in a recording", f"Run `dagqa record {sender}` first.")
        if self.recording.responses_to(asked):
            return super().answer(request)
        if self.only_reads and asked.method not in ("GET", "HEAD"):
            remedy = "List the fields that differ each time under `volatile`."
            raise self._block(f"sent another {asked} than the first time", f"{self.recording.hint(asked)} {remedy}")
        headers = {name: _text(value) for name, value in request.headers.items()}
        with self._turn:
            response = self._relay.send(Request(asked.method, request.uri, headers, body_of(request)))
        if not response.status:
            raise self._block(f"got no answer from {asked.origin}", response.reason)
        self._fresh.append((asked, response.for_vcr()))
        return copy.deepcopy(response.for_vcr())


class _RealSleeps(Sleeps):
    """Really sleeps, since a service limits its rate and takes time over a job. The DAGs that feed this one do not."""

    def __init__(self, runner: DagRunner) -> None:
        super().__init__(runner.clock)
        self._runner, self._dag_id = runner, runner.dag_id

    def skip(self, seconds: float) -> None:
        (self._sleep if self._runner.dag_id == self._dag_id else super().skip)(seconds)

    def run_down_alarm(self, seconds: float) -> None:
        self.skip(seconds)  # Real time does the rest.


def record(job: Job, request: ProofRequest) -> list[tuple[str, str | None]]:
    """Make each run that the checks will make, the verified one first, and return what went wrong in it."""
    settings = job.project.settings
    settings.dag[request.dag_id] = msgspec.structs.replace(settings.of_dag(request.dag_id), http=None)
    runner = DagRunner(job, request.path, request.dag_id)
    runner.waiting = _RealSleeps(runner)
    for link in request.links:
        if link.kind == "sensor" and link.downstream == request.dag_id:
            runner.unrun.leave(link.task_id, None)  # What it waits for is run first.
    try:
        with runner.opened():
            recorder = _Recorder(runner)
            with recorder.intercepting():
                return _run_all(runner, recorder, Upstream(runner, request.links))
    except CannotRun as cannot:
        return [("", str(cannot))]


def _run_all(runner: DagRunner, recorder: _Recorder, upstream: Upstream) -> list[tuple[str, str | None]]:
    def run(spec: RunSpec) -> str | None:
        # With the real clock, since a server refuses a signature or a token of another day.
        problem = why_failed(runner.dag_id, runner.run(spec, datetime.now(UTC)).evidence)
        recorder.end_run()
        return problem

    with runner.dag() as dag:
        planned = runner.runs_to_check(dag)
    first, others = upstream.aligned(*planned)
    first = upstream.feed(first)
    if problem := run(first):
        return [(first.label, "\n".join([problem, *upstream.gaps]))]
    outcomes: list[tuple[str, str | None]] = [(first.label, None)]
    after_first = runner.checkpoint()
    for spec in others:
        outcomes.append((spec.label, run(spec)))
        runner.restore(after_first)
    recorder.only_reads = True  # A rerun may ask for other data, as when a watermark has moved.
    return [*outcomes, (f"{first.label} again", run(first))]


def _text(value: Any) -> str:
    return value.decode("latin-1") if isinstance(value, bytes) else str(value)
