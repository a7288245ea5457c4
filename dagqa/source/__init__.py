"""Reads DAG files without running them or importing Airflow."""

import os
from collections.abc import Iterable

from dagqa.facts.parsing import FileFacts
from dagqa.facts.source import SourceFacts
from dagqa.findings import Place
from dagqa.project import Project
from dagqa.source.codebase import Codebase
from dagqa.source.neighbours import Pair, read_with_neighbours

Read = tuple[dict[str, FileFacts], dict[str, SourceFacts]]


class Reader:
    """Reads the files of one project, and parses each helper once."""

    def __init__(self, project: Project) -> None:
        self.project = project
        self._codebases: dict[int, Codebase] = {}

    def interpret(self, path: str) -> Pair:
        """Read one file, without ruff's findings, which cost less for many files at once."""
        from dagqa.source.reading import read_module

        deployment = self.project.deployment_of(path)
        if id(deployment) not in self._codebases:
            self._codebases[id(deployment)] = Codebase(self.project.root, deployment)
        codebase = self._codebases[id(deployment)]
        file = os.path.normpath(os.path.join(self.project.root, path))
        facts, source = FileFacts(path), SourceFacts(path)
        try:
            if path.endswith(".zip"):
                for member in sorted(name for name in codebase.listing(file) if name.endswith(".py")):
                    read_module(codebase, os.path.join(file, member), facts, source, [file, *codebase.search])
            else:
                read_module(codebase, file, facts, source, codebase.search)
        except Exception as error:  # It fails this file, and the others are still read.
            source.stopped, source.crash = Place(path, 1), f"{type(error).__name__}: {error}"
        codebase.forget(file)
        return facts, source

    def _add_ruff(self, sources: list[SourceFacts]) -> None:
        from dagqa.source.ruff import airflow_hits

        paths = {path for source in sources for path in (source.path, *source.depends_on)}
        hits = airflow_hits(self.project.root, sorted(p for p in paths if p.endswith(".py") and ".zip/" not in p))
        for source in sources:
            source.ruff = [hit for path in (source.path, *source.depends_on) for hit in hits.get(path, ())]

    def collect(self, read: dict[str, Pair]) -> Read:
        """Leave out the skipped files that build no DAG, and add ruff's findings to the rest."""
        kept = {
            path: pair
            for path, pair in sorted(read.items())
            if path in self.project.files or pair[0].dags or pair[1].crash
        }
        self._add_ruff([source for _, source in kept.values()])
        return {path: pair[0] for path, pair in kept.items()}, {path: pair[1] for path, pair in kept.items()}


def read_project(project: Project, paths: Iterable[str] | None = None) -> Read:
    """Return every DAG file, or those in `paths`. One that safe mode skips is listed only if it builds a DAG."""
    reader = Reader(project)
    chosen = [*project.files, *project.skipped] if paths is None else paths
    return reader.collect({path: reader.interpret(path) for path in chosen})


def read_around(project: Project, paths: Iterable[str]) -> Read:
    """Return the files in `paths`, and the others that a finding in them could involve."""
    reader = Reader(project)
    return reader.collect(read_with_neighbours(project, paths, reader.interpret))
