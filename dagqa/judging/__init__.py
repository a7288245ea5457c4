"""Turns facts into results: runs the rules, applies the ignores and the baseline, and decides what passes."""

from collections.abc import Collection, Iterable

from dagqa.checks.data.contracts import unverified_contracts
from dagqa.config.loading import repository_top
from dagqa.errors import NoDagFound
from dagqa.facts import Facts
from dagqa.facts.parsing import DagFacts, FileFacts
from dagqa.facts.runs import Proof
from dagqa.findings import CHECKS, Fault, Finding, Place
from dagqa.judging.baseline import is_about, read_baseline, split
from dagqa.judging.collecting import Collector
from dagqa.judging.coverage import Coverage, Item, Scope
from dagqa.judging.ignore_rules import IGNORE_RULES, run_ignore_rules
from dagqa.judging.masking import Masker
from dagqa.judging.selection import all_rules, selected_checks, selected_rules
from dagqa.options import Options
from dagqa.project import Project
from dagqa.results import FileResult, KnownFinding, Mode, Outcome, Results
from dagqa.rules import Rule

__all__ = ["all_rules", "is_fault_ignored", "judge", "selected_checks", "selected_rules"]


def judge(facts: Facts, options: Options, notes: Iterable[str] = (), items: Collection[Item] | None = None) -> Results:
    """Run the selected rules and return the results. `items` narrows them to these pairs of file and check."""
    project, settings = facts.project, facts.project.settings
    mode: Mode = "check" if facts.installed_airflow else "lint" if project.files else "data"
    rules = selected_rules(project, options)
    every_rule, checks = all_rules(project.root, settings), selected_checks(rules)

    collector = Collector(project, options.under_pytest)
    collector.run([rule for rule in rules if rule not in IGNORE_RULES], facts)
    _add_unexplained_failures(collector, rules, every_rule, facts)
    scope = Scope(facts, Coverage(facts, rules, collector.crashes), options.files, items)
    run_ignore_rules(collector, rules, every_rule, facts, scope)

    if mode == "lint":  # It lists no files as not verified.
        notes = [*notes, *dict.fromkeys(scope.coverage.unchecked_by_ruff.values())]

    masker = Masker(project)
    found = sorted(masker.mask(collector.findings), key=_in_reading_order)
    entries = read_baseline(project.root / settings.baseline) if settings.baseline and mode != "data" else []
    new, known, unmatched = split(found, entries, mode) if entries else (found, [], [])
    unmatched = [entry for entry in unmatched if not any(is_about(entry, finding) for finding in new if finding.state)]
    new = new if options.every_fault else _first_of_each_dag(new)
    findings = [*masker.mask(collector.crashes), *filter(scope.includes, new)]
    broken = {finding.rule for finding in findings}
    results = Results(
        passed=True,
        mode=mode,
        root=project.root.relative_to(repository_top(project.root)).as_posix(),
        fail_on=settings.fail_on,
        crashed=bool(collector.crashes),
        known=sum(map(scope.includes, known)),
        mended=masker.mask(_mended(unmatched, rules, mode, scope)),
        ignored=sum(map(scope.includes, collector.ignored)),
        findings=findings,
        data=masker.mask(facts.datasets),
        notes=masker.mask([*notes, *(unverified_contracts(facts) if "data" in checks else ())]),
        manuals={rule.name: rule.manual for rule in rules if rule.name in broken},
    )
    results.passed = not any(map(results.fails, findings))
    if results.passed:
        _require_dags(facts, findings, scope)
    _add_outcomes(results, facts, checks, scope, masker)
    return results


def is_fault_ignored(project: Project, options: Options, dag: DagFacts, proof: Proof) -> bool:
    """Tell whether the scenarios stopped at a fault that is ignored, or that no selected rule reports."""
    if all(divergence.is_wall_clock for divergence in proof.divergences):
        return False
    collector = Collector(project)
    facts = Facts(project, {dag.path: FileFacts(dag.path, True, [dag])}, {}, proofs=[proof])
    collector.run([rule for rule in selected_rules(project, options) if rule.check == "rerun"], facts)
    return all(finding.order != 0 for finding in collector.findings)


def _first_of_each_dag(findings: list[Finding]) -> list[Finding]:
    """Keep the first fault of each DAG's scenarios, since a later one may share its cause.

    A finding that DAGs share is kept, as it may be the first of another.
    """
    first: dict[str | None, int] = {}
    for finding in findings:
        if finding.order is not None:
            first[finding.dag_id] = min(finding.order, first.get(finding.dag_id, finding.order))
    return [each for each in findings if each.order in (None, first.get(each.dag_id)) or len(each.dags) > 1]


def _add_unexplained_failures(collector: Collector, rules: list[Rule], every_rule: list[Rule], facts: Facts) -> None:
    """Report each file that failed to load and that no load-time rule reported."""
    selected = {rule.name: rule for rule in rules}
    if any(rule.default and CHECKS[rule.check].at_load and rule.name not in selected for rule in every_rule):
        return
    seen = [*collector.findings, *collector.ignored]
    explained = {path for finding in seen if CHECKS[finding.check].at_load for path in finding.paths}
    for path, file in facts.files.items():
        if file.observed and file.failures and path not in explained:
            failure = file.failures[0]
            message = f"The file does not load: {failure.error or failure.kind}: {failure.message}"
            fault = Fault(failure.trace or Place(path, 1), message, "mend what the error names.")
            collector.add(selected["import-error"], fault, facts)


def _mended(unmatched: list[KnownFinding], rules: list[Rule], mode: Mode, scope: Scope) -> list[KnownFinding]:
    """The entries of the baseline that this run would have met again, had they not been mended."""
    checks = {rule.name: rule.check for rule in rules}
    candidates = [entry for entry in unmatched if mode in entry.seen_by and entry.rule in checks]
    return [entry for entry in candidates if scope.saw_all_of(entry.path, checks[entry.rule])]


def _require_dags(facts: Facts, findings: list[Finding], scope: Scope) -> None:
    files = facts.files
    # A file that was not looked at in this run may hold one.
    if facts.dags or not files or not facts.project.files.keys() <= files.keys():
        return
    # The source alone does not show every DAG that a factory builds.
    if facts.installed_airflow is None and any(map(scope.is_dag_file, files)):
        return
    folders = ", ".join(str(deployment.dags) for deployment in facts.project.deployments)
    lines = [f"No DAG was found in {folders} (files read: {len(files)}). Set `dags` if they are elsewhere."]
    lines += [f"{file.path} does not load." for file in files.values() if file.failures][:10]
    lines += [f"{finding.path}:{finding.line}: {finding.message} Fix: {finding.fix}" for finding in findings[:10]]
    raise NoDagFound("\n".join(lines))


def _in_reading_order(finding: Finding) -> tuple[bool, str, int, int, str, str]:
    can_wait = (finding.rule, finding.severity) == ("airflow-migration", "warning")  # It works on after an upgrade.
    return can_wait, finding.path, finding.line, list(CHECKS).index(finding.check), finding.rule, finding.message


def _add_outcomes(results: Results, facts: Facts, checks: list[str], scope: Scope, masker: Masker) -> None:
    """Fill in `files` and `dags`, from the findings that are there and from what the run could not see."""
    for path, of_file in sorted(_items(results, checks, scope).items()):
        gaps = {check: masker.mask(scope.coverage.why_not_verified(path, check)) for check in of_file}
        outcomes = {check: Outcome("not-verified", gap) if gap else Outcome("passed") for check, gap in gaps.items()}
        file = facts.files.get(path)
        results.files.append(FileResult(path, outcomes, file.seconds if file else None))
        if file:
            results.dags += masker.mask(scope.coverage.dag_results(path, of_file))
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
