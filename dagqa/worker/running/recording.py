"""The job behind `dagqa record`. Tasks stay in the sandbox, and only their HTTP requests are passed out of it."""

import copy
import threading
from datetime import UTC, datetime
from typing import Any
from urllib.parse import urlsplit

import msgspec

from dagqa.worker.host.runs import RunSpec
from dagqa.worker.job import Job, ProofRequest
from dagqa.worker.running.lab import Lab
from dagqa.worker.running.reasons import why_void
from dagqa.worker.running.records import CannotRun
from dagqa.worker.running.waiting import Waiting
from dagqa.worker.stand_ins.http.matching import Asked, body_of
from dagqa.worker.stand_ins.http.relay import Inside, Request
from dagqa.worker.stand_ins.http.replay import Recording, Replay, Response
from dagqa.worker.stand_ins.s3.buckets import Buckets


class _Recorder(Replay):
    """What an earlier run has sent is not sent again."""

    def __init__(self, lab: Lab) -> None:
        super().__init__(Recording(lab.project.settings, lab.dag_id), lab.dag_id, lab.obstacles.block)
        self.only_reads = False
        self._relay = Inside(lab.job.outbox)
        self._turn = threading.Lock()
        self._stand_ins = [urlsplit(holder.url).netloc for holder in lab.holders if isinstance(holder, Buckets)]
        self._fresh: list[tuple[Asked, Response]] = []

    def end_run(self) -> None:
        for asked, response in self._fresh:
            self.recording.add(asked, response)
        self._fresh.clear()
        self.rewind()

    def handles(self, request: Any) -> bool:
        return urlsplit(request.uri).netloc not in self._stand_ins

    def answer(self, request: Any) -> Response:
        asked = Asked.of(request, self.recording.volatile)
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


class _RealWaiting(Waiting):
    """A real service limits its rate, and takes real time over a job."""

    def skip(self, seconds: float) -> None:
        self._sleep(seconds)


def record(job: Job, request: ProofRequest) -> list[tuple[str, str | None]]:
    """Each run that the checks will make, with what went wrong in it. The first is the one that they verify."""
    settings = job.project.settings
    settings.dag[request.dag_id] = msgspec.structs.replace(settings.of_dag(request.dag_id), http=None)
    lab = Lab(job, request.path, request.dag_id)
    lab.waiting = _RealWaiting(lab.clock)
    try:
        with lab.opened():
            recorder = _Recorder(lab)
            with recorder.intercepting():
                return _run_all(lab, recorder)
    except CannotRun as cannot:
        return [("", str(cannot))]


def _run_all(lab: Lab, recorder: _Recorder) -> list[tuple[str, str | None]]:
    def run(spec: RunSpec) -> str | None:
        # With the real clock, since a server refuses a signature or a token of another day.
        problem = why_void(lab.run(spec, datetime.now(UTC)))
        recorder.end_run()
        return problem

    with lab.dag() as dag:
        first, others = lab.runs_to_check(dag)
    outcomes = [(first.label, run(first))]
    if outcomes[0][1]:
        return outcomes
    after_first = lab.checkpoint()
    for spec in others:
        outcomes.append((spec.label, run(spec)))
        lab.restore(after_first)
    recorder.only_reads = True  # A rerun may ask for other data, as when a watermark has moved.
    return [*outcomes, (f"{first.label} again", run(first))]


def _text(value: Any) -> str:
    return value.decode("latin-1") if isinstance(value, bytes) else str(value)
