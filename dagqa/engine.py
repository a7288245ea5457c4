"""Plans the work, runs the workers, and hands what they saw to the checks."""

from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from itertools import count
from typing import TYPE_CHECKING, Self

from dagqa.checks.witnesses import merge
from dagqa.facts import Facts
from dagqa.facts.data import Dataset
from dagqa.facts.parsing import DagFacts, FileFacts
from dagqa.facts.runs import Proof
from dagqa.judging import judge, selected_rules
from dagqa.options import Options
from dagqa.project import Project
from dagqa.results import Results
from dagqa.source import read_project

if TYPE_CHECKING:
    from dagqa.pool import Pool

Progress = Callable[[str, int, int], None]


def lint(project: Project, options: Options) -> Results:
    read, source = read_project(project)
    return judge(Facts(project, {path: merge(facts, None) for path, facts in read.items()}, source), options)


def check(project: Project, options: Options, progress: Progress | None = None) -> Results:
    with Engine(project, options, progress) as engine:
        facts = engine.inspect()
        facts.proofs = engine.prove([dag for dag in facts.dags if options.files is None or dag.path in options.files])
        facts.datasets = engine.validate(facts.proofs)
        return judge(facts, options, notes=engine.notes)


class Engine:
    def __init__(self, project: Project, options: Options, progress: Progress | None = None) -> None:
        self.project = project
        self.options = options
        self.notes: list[str] = []
        self._progress = progress
        self._pool: Pool | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._pool:
            self._pool.close()
            self._pool = None

    @property
    def pool(self) -> "Pool":
        from dagqa.pool import Pool

        self._pool = self._pool or Pool(self.project)
        return self._pool

    def inspect(self) -> Facts:
        """Both witnesses, for every file: duplicates and loops between DAGs need them all."""
        from dagqa.pool.jobs import installed_airflow

        background = ThreadPoolExecutor(1)
        observing = background.submit(self._observe, self.pool, list(self.project.files))
        background.shutdown(wait=False)
        read, source = read_project(self.project)
        observed = observing.result()
        files = {path: merge(read.get(path) or FileFacts(path), observed.get(path)) for path in read | observed}
        return Facts(self.project, files, source, installed_airflow())

    def prove(self, dags: Sequence[DagFacts]) -> list[Proof]:
        """Run the DAGs, as far as the selected rules need them run."""
        if not dags or self._checks.isdisjoint({"rerun", "data"}):
            return []
        from dagqa.pool.jobs import prove, why_tasks_cannot_run
        from dagqa.worker.job import ProofRequest

        if note := why_tasks_cannot_run(self.pool):
            self.notes += [] if note in self.notes else [note]
            return [Proof(dag.dag_id, dag.path, "not-verified", "No sandbox works here.") for dag in dags]
        requests = [ProofRequest(dag.path, dag.dag_id, "rerun" in self._checks, self.options.explore) for dag in dags]
        return list(prove(self.pool, requests, self._counter("running", len(dags))))

    def validate(self, proofs: Iterable[Proof]) -> list[Dataset]:
        if "data" not in self._checks:
            return []
        from dagqa.data import validate_outputs

        return validate_outputs(self.project, list(proofs), self._progress)

    @cached_property
    def _checks(self) -> set[str]:
        return {rule.check for rule in selected_rules(self.project, self.options)}

    def _observe(self, pool: "Pool", paths: list[str]) -> dict[str, FileFacts]:
        from dagqa.pool.jobs import observe

        return dict(zip(paths, observe(pool, paths, self._counter("loading", len(paths))), strict=True))

    def _counter(self, label: str, total: int) -> Callable[[], None]:
        done = count(1)
        return lambda: self._progress(label, next(done), total) if self._progress else None
