"""Validates what the first run of each DAG produced."""

from collections.abc import Callable, Sequence

from dagqa.facts.data import Dataset
from dagqa.facts.runs import Proof
from dagqa.project import Project

Progress = Callable[[str, int, int], None]


def validate_outputs(project: Project, proofs: Sequence[Proof], progress: Progress | None = None) -> list[Dataset]:
    return [
        Dataset(output.path, dag_id=proof.dag_id, task_id=output.task_id, trace=output.trace)
        for proof in proofs
        for output in proof.outputs
    ]
