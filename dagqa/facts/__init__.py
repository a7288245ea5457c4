"""Plain data about a project: all that a rule can see."""

from dataclasses import dataclass, field
from datetime import UTC, datetime

from dagqa.facts.data import Dataset
from dagqa.facts.parsing import DagFacts, FileFacts
from dagqa.facts.runs import Proof
from dagqa.facts.source import SourceFacts
from dagqa.project import Project


@dataclass(eq=False)
class Facts:
    project: Project
    files: dict[str, FileFacts]
    """What parsing each file does, from its source and from a real parse together."""
    source: dict[str, SourceFacts]
    """What only the source shows, such as what tasks would do."""
    installed_airflow: tuple[int, ...] | None = None
    """None under `dagqa lint`, which loads nothing."""
    proofs: list[Proof] = field(default_factory=list)
    datasets: list[Dataset] = field(default_factory=list)
    now: datetime = field(default_factory=lambda: datetime.now(UTC))

    @property
    def dags(self) -> list[DagFacts]:
        return [dag for file in self.files.values() for dag in file.dags]

    def airflow_version(self, path: str) -> tuple[int, ...] | None:
        return self.installed_airflow or self.project.deployment_of(path).airflow_version
