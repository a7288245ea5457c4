"""Plans the work, runs the workers, and hands what they saw to the checks."""

import gc
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from functools import cached_property
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, NamedTuple, Self

from dagqa.facts import Facts
from dagqa.facts.data import Dataset
from dagqa.facts.parsing import DagFacts, FileFacts
from dagqa.facts.runs import NO_SANDBOX, Proof
from dagqa.facts.source import SourceFacts
from dagqa.findings import CHECKS
from dagqa.judging import is_fault_ignored, judge, selected_rules
from dagqa.options import Options
from dagqa.project import Project
from dagqa.results import Results
from dagqa.source import read_around, read_project
from dagqa.source.merging import merge

if TYPE_CHECKING:
    from dagqa.cache import Cache
    from dagqa.pool import Pool
    from dagqa.worker.job import ProofRequest

Progress = Callable[[str, int, int], None]


@contextmanager
def _collecting_rarely() -> Iterator[None]:
    """Facts are many small objects that all stay alive, and the collector would walk them again and again."""
    usual = gc.get_threshold()
    gc.set_threshold(100_000)
    try:
        yield
    finally:
        gc.set_threshold(*usual)


@_collecting_rarely()
def lint(project: Project, options: Options) -> Results:
    """Judge what the source alone shows."""
    read, source = read_project(project) if options.files is None else read_around(project, options.files)
    return judge(Facts(project, read, source), options)


def check(project: Project, options: Options, progress: Progress | None = None) -> Results:
    """Load, run and validate the project, and judge all that was seen."""
    with Engine(project, options, progress) as engine:
        return judge(engine.gather(), options, notes=engine.notes)


def _is_ci_job() -> bool:
    """Tell whether this is a CI job, whose environment no later job will have."""
    return os.environ.get("CI", "").lower() in ("true", "1")


class Pools(NamedTuple):
    """Pools that outlive an engine. Runs import libraries ahead, which would hide them from the loads that follow."""

    loading: "Pool"
    running: "Pool"


class Engine:
    """Gathers the facts about a project. Its workers and their files last until it is exited."""

    def __init__(
        self, project: Project, options: Options, progress: Progress | None = None, pools: Pools | None = None
    ) -> None:
        self.project = project
        self.options = options
        self.notes: list[str] = []
        self._progress = progress
        self._given_pools = self._pools = pools
        self._resources = ExitStack()
        self._cache: Cache | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._resources.close()
        self._pools = self._given_pools

    @property
    def pools(self) -> Pools:
        """The pools that it was given, or else one for both jobs, since all its loads come before its runs."""
        from dagqa.pool import Pool

        if not self._pools:
            # Following reads slows a run, and what it lets the cache keep holds for one environment only.
            tracks_reads = self.options.cache and not _is_ci_job()
            pool = self._resources.enter_context(closing(Pool(self.project, tracks_reads=tracks_reads)))
            self._pools = Pools(pool, pool)
        return self._pools

    def gather(self) -> Facts:
        """Load, run and validate."""
        facts, files = self.inspect(), self.options.files
        facts.proofs = self.prove([dag for dag in facts.dags if files is None or dag.path in files], facts.dags)
        facts.datasets = self.validate(facts.proofs)
        return facts

    @_collecting_rarely()
    def inspect(self) -> Facts:
        """Read and load every file that is not cached. Duplicates and loops between DAGs need them all."""
        from dagqa.cache import Cache, Load
        from dagqa.worker.host.version import VERSION, untested_note

        if (note := untested_note()) and note not in self.notes:
            self.notes.append(note)
        self._cache = cache = Cache(self.project) if self.options.cache else None
        loads = cache.loads() if cache else {}
        if paths := [path for path in (*self.project.files, *self.project.skipped) if path not in loads]:
            read, source, observed = self._read_and_load(paths)
            for path in paths:
                seen = path in read or path in observed
                facts = merge(read.get(path) or FileFacts(path), observed.get(path)) if seen else None
                loads[path] = Load(facts, source.get(path))
                if cache:
                    cache.add(path, loads[path], observed.get(path))
            if cache:
                cache.save()
        files = {path: load.facts for path, load in sorted(loads.items()) if load.facts}
        sources = {path: load.source for path, load in sorted(loads.items()) if load.source}
        return Facts(self.project, files, sources, VERSION)

    def prove(self, dags: Sequence[DagFacts], among: Sequence[DagFacts]) -> list[Proof]:
        """Run the DAGs, as far as the selected rules need them run. Those that feed them are found `among` all."""
        if not dags or not any(CHECKS[name].needs_tasks for name in self._checks):
            return []
        from dagqa.pool.upstream import Links
        from dagqa.worker.job import ProofRequest

        baseline = self.project.settings.baseline
        past_faults = self.options.every_fault or bool(baseline and (self.project.root / baseline).exists())
        links, repeat = Links(self.project, among), "rerun" in self._checks
        requests = [
            ProofRequest(
                dag.path,
                dag.dag_id,
                repeat,
                self.options.explore,
                past_faults,
                links.leading_to(dag),
                "run" in self._checks,
            )
            for dag in dags
        ]
        run = self._cached_proofs if self.options.cache else self._run
        proofs = run(requests)
        # An ignore may stand on any line that leads to a fault, so only the fault tells whether to go on past it.
        further = {
            request: request._replace(past_faults=True)
            for dag, request in zip(dags, requests, strict=True)
            if not past_faults and is_fault_ignored(self.project, self.options, dag, proofs[request])
        }
        proofs |= run([*further.values()]) if further else {}
        return [proofs[further.get(request, request)] for request in requests]

    def validate(self, proofs: Iterable[Proof]) -> list[Dataset]:
        if "data" not in self._checks:
            return []
        from dagqa.data import validate_outputs

        return validate_outputs(self.project, list(proofs), self._progress)

    @cached_property
    def _checks(self) -> set[str]:
        return {rule.check for rule in selected_rules(self.project, self.options)}

    def _read_and_load(
        self, paths: list[str]
    ) -> tuple[dict[str, FileFacts], dict[str, SourceFacts], dict[str, FileFacts]]:
        """What the source says, its other facts, and what parsing showed. It is read while Airflow is imported."""
        from dagqa.pool import in_background
        from dagqa.pool.loading import observe

        loadable = [path for path in paths if path in self.project.files]
        results = observe(self.pools.loading, loadable, self._counter("loading", len(loadable))) if loadable else ()
        observing = in_background(lambda: dict(zip(loadable, results, strict=True)))
        self._checks  # noqa: B018 - the rules are imported meanwhile too, and a misspelt one is told at once
        read, source = read_project(self.project, paths)
        self._prepare_to_validate()
        observed = observing.result()
        if self._pools:
            self._pools.loading.retire_idle_workers()  # They end while the facts are judged.
        return read, source, observed

    def _cached_proofs(self, requests: list["ProofRequest"]) -> dict["ProofRequest", Proof]:
        from dagqa.cache import Cache
        from dagqa.cache.runs import RunCache

        self._cache = self._cache or Cache(self.project)  # Another process may have loaded the files.
        cache = RunCache(self.project, self._cache)
        proofs = cache.proofs(requests, Path(self._resources.enter_context(TemporaryDirectory(prefix="dagqa-"))))
        if missing := [request for request in requests if request not in proofs]:
            proofs |= (fresh := self._run(missing))
            cache.add(fresh, self.pools.running.interpreter.outbox)
        return proofs

    def _run(self, requests: list["ProofRequest"]) -> dict["ProofRequest", Proof]:
        from dagqa.pool import in_background
        from dagqa.pool.loading import import_airflow
        from dagqa.pool.proving import prove, why_tasks_cannot_run

        pool = self.pools.running
        import_airflow(pool)
        if note := why_tasks_cannot_run(pool):
            self.notes += [] if note in self.notes else [note]
            return {each: Proof(each.dag_id, each.path, "not-verified", NO_SANDBOX) for each in requests}
        proving = in_background(prove, pool, requests, self._counter("running", len(requests)))
        self._prepare_to_validate()
        return dict(zip(requests, proving.result(), strict=True))

    def _prepare_to_validate(self) -> None:
        """Great Expectations takes as long to import as Airflow, so that is done while the workers are waited for."""
        if self.project.settings.data and "data" in self._checks:
            from dagqa.data.gx import library

            library()

    def _counter(self, label: str, total: int) -> Callable[[], None]:
        done = count(1)
        return lambda: self._progress(label, next(done), total) if self._progress else None
