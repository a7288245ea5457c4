"""One version of the project, which is loaded and run in sandboxes of its own."""

from datetime import datetime
from functools import cached_property

from dagqa.commands.diff.structure import Side
from dagqa.facts import Facts
from dagqa.pool import Lost, Pool, in_background
from dagqa.pool.loading import import_airflow, import_providers, parse_job
from dagqa.pool.proving import prepare_to_run, task_job, why_lost
from dagqa.pool.upstream import Links
from dagqa.project import Project
from dagqa.source import Reader
from dagqa.worker import jobs
from dagqa.worker.host.version import VERSION
from dagqa.worker.job import Link
from dagqa.worker.showing.messages import FileOutline, OutlineRequest, ShownRun, ShowRequest
from dagqa.worker.testing.request import RunRequest


class ProjectVersion:
    """The outlines of its files and DAGs, and the pool that runs them."""

    def __init__(self, project: Project) -> None:
        self.project = project
        self.pool = Pool(project)
        self.files: dict[str, FileOutline] = {}
        self.dags: dict[str, Side] = {}
        self.duplicates: dict[str, str] = {}
        """For an id that two files define, the file that was passed over."""
        self._importing = in_background(import_airflow, self.pool)
        self._reader = Reader(project)
        self._named: dict[str, set[str]] = {}

    def close(self) -> None:
        self.pool.close()

    def load(self, now: datetime, dates: dict[str, datetime], date: datetime | None) -> None:
        self._importing.result()
        self.pool.interpreter.call(jobs.prepare_to_outline)
        import_providers(self.pool, self.project.files)
        paths = self.project.files
        requests = [
            parse_job(self.pool, jobs.outline_file, OutlineRequest(path, now, dates, date), path) for path in paths
        ]
        facts = Facts(self.project, {}, {}, VERSION, now=now)
        for path, result in zip(paths, self.pool.run_all(requests), strict=True):
            self.files[path] = FileOutline(failure=f"Parsing {result.what}.") if isinstance(result, Lost) else result
            for dag in self.files[path].dags:
                if self.dags.setdefault(dag.facts.dag_id, Side(dag, facts)).dag is not dag:
                    self.duplicates[dag.facts.dag_id] = path

    @cached_property
    def parse_inputs(self) -> set[str]:
        return {*self.files, *(name for file in self.files.values() for name in file.inputs)}

    def named_by(self, path: str) -> set[str]:
        """The files that a DAG file imports or names, however indirectly, by its source."""
        if path not in self._named:
            self._named[path] = set(self._reader.interpret(path)[1].depends_on)
        return self._named[path]

    def ids_in_source(self, path: str) -> set[str]:
        return {dag.dag_id for dag in self._reader.interpret(path)[0].dags}

    def links_to(self, dag_id: str) -> tuple[Link, ...]:
        return self._links.leading_to(self.dags[dag_id].dag.facts)

    @cached_property
    def _links(self) -> Links:
        return Links(self.project, (side.dag.facts for side in self.dags.values()))

    def run(self, dates: dict[str, datetime | None], params: dict[str, str]) -> dict[str, ShownRun | str]:
        """Run each of these DAGs once. A text says why a worker was lost."""
        prepare_to_run(self.pool, ["dagqa.worker.showing.running"])
        requests = [
            RunRequest(self.dags[dag_id].dag.facts.path, dag_id, date, links=self.links_to(dag_id))
            for dag_id, date in dates.items()
        ]
        job_requests = [
            task_job(self.pool, jobs.show_run, ShowRequest(request, params, spare_stubs=True), request.path)
            for request in requests
        ]
        return {
            request.dag_id: why_lost(result) if isinstance(result, Lost) else result
            for request, result in zip(requests, self.pool.run_all(job_requests), strict=True)
        }
