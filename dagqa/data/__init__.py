"""Validates records with Great Expectations. Importing this package loads neither that nor pandas."""

from collections.abc import Callable, Sequence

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
    proofs = [proof for proof in proofs if proof.completed and proof.outputs]
    if not proofs:
        return []
    from dagqa.data.targets import Produced
    from dagqa.data.validation import Validator

    validators = [(contract, Validator(contract, project.root, progress)) for contract in project.contracts]
    uncovered = Validator(None, project.root, progress)
    datasets = []
    for done, proof in enumerate(proofs):
        if progress:
            progress("Validating data", done, len(proofs))
        produced = Produced.of(proof)
        plan = [(validator, target) for contract, validator in validators for target in produced.under(contract)]
        plan += [(uncovered, target) for target in produced.outside(project.contracts)]
        outputs = {output.path: (position, output) for position, output in enumerate(proof.outputs)}
        for validator, target in sorted(plan, key=lambda pair: outputs[pair[1].first][0]):
            dataset, (_, output) = validator.validate(target.name, target.source), outputs[target.first]
            dataset.dag_id, dataset.task_id, dataset.trace = proof.dag_id, output.task_id or None, output.trace
            datasets.append(dataset)
    return datasets
