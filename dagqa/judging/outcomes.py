"""What each check of each file came to."""

from dagqa.facts import Facts
from dagqa.judging.masking import Masker
from dagqa.judging.scope import Scope
from dagqa.results import FileResult, Outcome, Results


def add_outcomes(results: Results, facts: Facts, checks: list[str], scope: Scope, masker: Masker) -> None:
    """Fill in `files` and `dags`, from the findings that are there and from what the run could not see."""
    for path, of_file in sorted(_items(results, checks, scope).items()):
        gaps = {check: masker.mask(scope.coverage.gap(path, check)) for check in of_file}
        outcomes = {check: Outcome("not-verified", gap) if gap else Outcome("passed") for check, gap in gaps.items()}
        file = facts.files.get(path)
        results.files.append(FileResult(path, outcomes, file.seconds if file else None))
        if file:
            results.dags += masker.mask(scope.coverage.dag_results(path))
    by_item = results.by_item()
    for result in results.files:
        for check, outcome in result.checks.items():
            result.checks[check] = results.outcome_with(outcome, by_item.get((result.path, check), []))


def _items(results: Results, checks: list[str], scope: Scope) -> dict[str, list[str]]:
    """The checks to show for each file. A helper module has one only for a finding that no DAG file answers for."""
    dag_files = set(filter(scope.is_dag_file, scope.files))
    unanswered = (finding for finding in results.findings if finding.paths.isdisjoint(dag_files))
    of_helpers = {(path, finding.check) for finding in unanswered for path in finding.paths}
    items: dict[str, list[str]] = {}
    for path in dag_files | {path for path, _ in of_helpers}:
        for check in checks:
            if (path in dag_files or (path, check) in of_helpers) and scope.has(path, check):
                items.setdefault(path, []).append(check)
    return items
