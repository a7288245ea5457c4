"""Reads DAG files without running them or importing Airflow."""

from dagqa.facts.parsing import Failure, FileFacts
from dagqa.facts.source import SourceFacts
from dagqa.findings import Place
from dagqa.project import Project
from dagqa.source.files import parse, read_bytes


class Reader:
    def __init__(self, project: Project) -> None:
        self.project = project

    def read(self, path: str) -> tuple[FileFacts, SourceFacts]:
        facts = FileFacts(path)
        try:
            parse(read_bytes(str(self.project.root / path)) or b"")
        except SyntaxError as error:
            facts.failures.append(Failure("syntax", "SyntaxError", error.msg, (Place(path, error.lineno or 1),)))
        return facts, SourceFacts(path)


def read_project(project: Project) -> tuple[dict[str, FileFacts], dict[str, SourceFacts]]:
    reader = Reader(project)
    read = {path: reader.read(path) for path in [*project.files, *project.skipped]}
    read = {path: pair for path, pair in read.items() if path in project.files or pair[0].dags}
    return {path: pair[0] for path, pair in read.items()}, {path: pair[1] for path, pair in read.items()}
