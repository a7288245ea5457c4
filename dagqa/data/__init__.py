"""Validates records with Great Expectations. Importing this package loads neither that nor pandas."""

from collections.abc import Callable, Sequence
from pathlib import Path

from dagqa.config.contracts import XCOM
from dagqa.data.production import DataError, validate
from dagqa.facts.data import Dataset
from dagqa.facts.runs import Proof
from dagqa.project import Project

__all__ = ["DataError", "validate", "validate_outputs"]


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

    contracts = [(contract, Validator(contract, project.root, progress)) for contract in project.contracts]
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
