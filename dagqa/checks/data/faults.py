"""Puts a dataset's problems on the line that answers for them."""

from collections.abc import Iterator

from dagqa.data.wording import problems
from dagqa.facts import Facts
from dagqa.facts.data import Dataset, Kind, Refusal
from dagqa.findings import Fault, Place


def faults(facts: Facts, *kinds: Kind | Refusal) -> Iterator[Fault]:
    for dataset in facts.datasets:
        for problem in problems(dataset):
            if problem.kind in kinds:
                writer = _writer(facts, dataset)
                yield Fault(
                    Place(dataset.suite, dataset.error_line or 1) if dataset.suite else writer,
                    problem.message,
                    problem.fix,
                    related=writer[:1] if dataset.suite and dataset.dag_id else (),
                    detail=problem.detail,
                    dag_id=dataset.dag_id,
                    task_id=dataset.task_id,
                    severity="warning" if problem.warns else None,
                )


def _writer(facts: Facts, dataset: Dataset) -> tuple[Place, ...]:
    """From the DAG file to the line that wrote the data. A file that existed already answers for itself."""
    dag = next((dag for dag in facts.dags if dag.dag_id == dataset.dag_id), None)
    if dag is None:
        return dataset.trace or (Place(dataset.path, dataset.error_line or 1),)
    if dataset.trace and dataset.trace[0].path == dag.path:
        return dataset.trace
    made_at = next((task.trace for task in dag.tasks if task.task_id == dataset.task_id), dag.trace)
    return (*(made_at or (Place(dag.path, 1),)), *dataset.trace)
