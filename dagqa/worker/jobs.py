"""The jobs that the front end can ask a worker for. Each imports Airflow only when a worker calls it."""

import functools
import importlib
from collections.abc import Collection
from pathlib import Path

from dagqa.facts.parsing import FileFacts
from dagqa.facts.runs import Proof
from dagqa.project import Project
from dagqa.sandbox.kinds import try_to_reach
from dagqa.worker.host.version import without_local_settings
from dagqa.worker.job import Job, ProofRequest
from dagqa.worker.showing.messages import FileOutline, OutlineRequest, ShownRun, ShowRequest
from dagqa.worker.testing.request import RunReport, RunRequest


@functools.cache
def prepare_to_load() -> None:
    with without_local_settings():
        from dagqa.worker.parsing import observing

    observing.warm_up()


def import_providers(project: Project, modules: Collection[str]) -> None:
    from dagqa.worker.parsing import libraries

    libraries.import_ahead(project, modules)


def prepare_to_run(modules: Collection[str]) -> None:
    from dagqa.worker.running import warming

    warming.warm_up(modules)


def prepare_to_outline() -> None:
    importlib.import_module("dagqa.worker.showing.outlining")


def load_file(job: Job, path: str) -> FileFacts:
    from dagqa.worker.parsing import observing

    facts = observing.observe(job, path)
    if facts.inputs and not facts.has_all_inputs:
        facts.inputs.system = job.workspace.reads()
    return facts


def prove(job: Job, request: ProofRequest) -> Proof:
    from dagqa.worker.running import proving

    return proving.prove(job, request)


def prove_together(job: Job, batch: tuple[list[ProofRequest], str]) -> None:
    from dagqa.worker.running import proving

    proving.prove_together(job, batch)


def record(job: Job, request: ProofRequest) -> list[tuple[str, str | None]]:
    from dagqa.worker.running import recording

    return recording.record(job, request)


def run_for_test(job: Job, request: RunRequest) -> RunReport:
    from dagqa.worker.testing import jobs

    return jobs.run_once(job, request)


def prove_for_test(job: Job, request: RunRequest) -> Proof:
    from dagqa.worker.testing import jobs

    return jobs.prove(job, request)


def show_run(job: Job, request: ShowRequest) -> ShownRun:
    from dagqa.worker.showing import running

    return running.show_run(job, request)


def outline_file(job: Job, request: OutlineRequest) -> FileOutline:
    from dagqa.worker.showing import outlining

    return outlining.outline_file(job, request)


def import_from_copy(original: Path, copy: Path) -> None:
    from dagqa.worker.showing.imports import CopyFinder

    CopyFinder(original, copy).install()


def try_canary(job: Job, target: tuple[Path, int]) -> None:
    try_to_reach(*target)
