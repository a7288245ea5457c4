"""Has the workers load DAG files, and finds a DAG by its id. A lost worker becomes a failure of its file."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from pathlib import Path

from dagqa.errors import UsageError
from dagqa.facts.parsing import DagFacts, Failure, FileFacts
from dagqa.findings import Place
from dagqa.phrases import did_you_mean
from dagqa.pool import JobRequest, Lost, Pool, in_background
from dagqa.pool.upstream import Links
from dagqa.source import read_project
from dagqa.source.files import read_bytes
from dagqa.worker import jobs
from dagqa.worker.job import Call, Job, Link, Request, Result, Step

_IMPORT = re.compile(rb"^\s*(?:import|from) ([\w.]+)", re.MULTILINE)


def import_airflow(pool: Pool) -> None:
    pool.interpreter.call(jobs.prepare_to_load)


def import_providers(pool: Pool, paths: Iterable[str], least: int = 3) -> None:
    """Import once, for all workers, the providers' modules that at least so many of these files import."""
    uses = Counter(name for path in paths for name in imported_by(pool.project.root / path))
    if names := sorted(name for name in uses if uses[name] >= least and name.startswith("airflow.providers.")):
        pool.interpreter.call(jobs.import_providers, pool.project, names)


def imported_by(file: Path) -> set[str]:
    """Return the modules that a file seems to import, by its text alone."""
    source = (read_bytes(str(file)) or b"").replace(b"from google.cloud import ", b"import google.cloud.")
    return {name.decode() for name in _IMPORT.findall(source)}


def parse_job(pool: Pool, job: Callable[[Job, Request], Result], request: Request, path: str) -> JobRequest[Result]:
    """Return the request for a job that parses the file at `path`, and runs no task."""
    step = Step("parsing", pool.project.settings.limits.parse_seconds)
    return JobRequest(Call(job, request), pool.project.files[path], step, reads_only=True)


def observe(pool: Pool, paths: Sequence[str], on_done: Callable[[], None]) -> Iterator[FileFacts]:
    """Load these files side by side, and yield what each showed, in order."""
    import_airflow(pool)
    import_providers(pool, paths)
    requests = [parse_job(pool, jobs.load_file, path, path) for path in paths]
    for path, result in zip(paths, pool.run_all(requests, on_done), strict=True):
        if isinstance(result, Lost):
            failure = Failure(result.kind, "", f"Parsing {result.what}.", result.trace or (Place(path, 1),))
            yield FileFacts(path, observed=True, failures=[failure])
        else:
            yield result


class UnknownDag(UsageError, KeyError):
    def __str__(self) -> str:
        return str(self.args[0])


class Catalogue:
    """Finds DAGs by id. The source suggests where one is, and a sandboxed load of that file confirms it."""

    def __init__(self, pool: Pool) -> None:
        self._pool = pool
        self.files: dict[str, FileFacts] = {}
        """Those that have been loaded."""

    def start(self) -> None:
        """Have the workers' interpreter import Airflow while the caller does something else."""
        in_background(import_airflow, self._pool)

    def find(self, dag_id: str) -> DagFacts:
        likely = self._by_source.get(dag_id, [])
        found = self._load(likely, dag_id) or self._load(self._pool.project.files, dag_id)
        if len(found) > 1:
            raise UsageError(f"{dag_id} is defined in both {found[0].path} and {found[1].path}.")
        if found:
            return found[0]
        if failure := self._failure(likely):
            raise UsageError(failure)
        known = [dag.dag_id for file in self.files.values() for dag in file.dags]
        raise UnknownDag(f"There is no DAG {dag_id}.{did_you_mean(dag_id, known)} {self._failure(self.files)}".strip())

    def links_to(self, dag_id: str) -> tuple[Link, ...]:
        """Return how other DAGs feed one. That takes loading every file."""
        return Links(self._pool.project, self._load(self._pool.project.files)).leading_to(self.find(dag_id))

    def ids(self) -> list[str]:
        """Return every DAG's id. A file that does not load is an error, since a loop would pass without it."""
        dags = self._load(self._pool.project.files)
        if failure := self._failure(self.files):
            raise UsageError(failure)
        return sorted({dag.dag_id for dag in dags})

    @cached_property
    def _by_source(self) -> dict[str, list[str]]:
        paths: dict[str, list[str]] = {}
        for path, file in read_project(self._pool.project, self._pool.project.files)[0].items():
            for dag_id in {dag.dag_id for dag in file.dags}:
                paths.setdefault(dag_id, []).append(path)
        return paths

    def _load(self, paths: Iterable[str], dag_id: str | None = None) -> list[DagFacts]:
        if missing := [path for path in paths if path not in self.files]:
            self.files.update(zip(missing, observe(self._pool, missing, lambda: None), strict=True))
        return [dag for path in paths for dag in self.files[path].dags if dag_id in (None, dag.dag_id)]

    def _failure(self, paths: Iterable[str]) -> str:
        for path in paths:
            for failure in self.files[path].failures:
                what = f"{failure.error}: {failure.message}".removeprefix(": ")
                return f"{path} does not load ({failure.trace[-1]}): {what}"
        return ""
