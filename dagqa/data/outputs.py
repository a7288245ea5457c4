"""Validates what the first run of each DAG produced."""

from collections.abc import Callable, Sequence
from pathlib import Path

from msgspec.structs import replace

from dagqa.config.contracts import XCOM, Contract
from dagqa.facts.data import Dataset
from dagqa.facts.runs import Proof
from dagqa.project import Project
from dagqa.source.files import host_path


def contracts_of(project: Project) -> list[Contract]:
    """With globs under a container's path, such as /opt/airflow, spelt as outputs are: from the project root."""
    mounts = {inside: folder for each in project.deployments for inside, folder in each.mounts.items()}

    def from_root(glob: str) -> str:
        path = host_path(glob, mounts)
        return project.name_of_output(path) if path else glob

    return [replace(contract, files=[*map(from_root, contract.globs)]) for contract in project.settings.data]


def validate_outputs(
    project: Project, proofs: Sequence[Proof], progress: Callable[[str, int, int], None] | None = None
) -> list[Dataset]:
    """One dataset for each output and each contract that covers it, or one for an output that none covers.

    What a run left half done says nothing about the data, so only runs that completed count.
    """
    outputs = [(proof.dag_id, output) for proof in proofs if proof.completed for output in proof.outputs]
    if not outputs:
        return []
    from dagqa.data.validation import Validator

    contracts = [(contract, Validator(contract, project.root, progress)) for contract in contracts_of(project)]
    uncovered = Validator(None, project.root, progress)
    datasets = []
    for done, (dag_id, output) in enumerate(outputs):
        if progress:
            progress("Validating data", done, len(outputs))
        validators = [validator for contract, validator in contracts if contract.covers(dag_id, output.path)]
        for validator in validators or ([] if output.path.startswith(XCOM) else [uncovered]):
            dataset = validator.validate(output.path, Path(output.copy))
            dataset.dag_id, dataset.task_id, dataset.trace = dag_id, output.task_id or None, output.trace
            datasets.append(dataset)
    return datasets
