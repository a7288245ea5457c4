"""Great Expectations' own validation results: a list, with one ExpectationSuiteValidationResult for each dataset."""

from typing import Any

from dagqa.facts.data import Dataset
from dagqa.reports.json import dumps
from dagqa.results import Results


def render(results: Results) -> str:
    return dumps([_result(dataset) for dataset in results.data if dataset.great_expectations or dataset.error])


def _result(dataset: Dataset) -> dict[str, Any]:
    """A refused dataset is there too, as a failure, so that the export cannot look better than the run."""
    result = dataset.great_expectations or {"success": False, "suite_name": dataset.contract or "", "results": []}
    origin = {"path": dataset.path, "dag_id": dataset.dag_id, "task_id": dataset.task_id, "error": dataset.error}
    return {**result, "meta": {**result.get("meta", {}), "dagqa": origin}}
