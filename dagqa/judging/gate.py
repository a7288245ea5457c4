"""From facts to results: run the rules, apply the ignores and the baseline, and decide what passes."""

from collections.abc import Collection, Iterable

from dagqa.checks.data.contracts import unverified_contracts
from dagqa.config.loading import repository_top
from dagqa.errors import UsageError
from dagqa.facts import Facts
from dagqa.findings import CHECKS, Fault, Finding, Place
from dagqa.judging.baseline import read_baseline, split
from dagqa.judging.collecting import Collector
from dagqa.judging.coverage import Coverage
from dagqa.judging.ignore_rules import IGNORE_RULES
from dagqa.judging.masking import Masker
from dagqa.judging.outcomes import add_outcomes
from dagqa.judging.review import review_ignores
from dagqa.judging.scope import Item, Scope
from dagqa.judging.selection import all_rules, selected_checks, selected_rules
from dagqa.options import Options
from dagqa.results import KnownFinding, Mode, Results
from dagqa.rules import Rule

AT_LOAD = ("load", "cycles", "top-level", "catchup", "variables", "templates")


def judge(facts: Facts, options: Options, notes: Iterable[str] = (), items: Collection[Item] | None = None) -> Results:
    """`items` narrows the results further than `options` does, to these pairs of file and check."""
    project, settings = facts.project, facts.project.settings
    mode: Mode = "check" if facts.installed_airflow else "lint" if project.files else "data"
    rules = selected_rules(project, options)
    checks = selected_checks(rules)

    collector = Collector(project)
    collector.run([rule for rule in rules if rule not in IGNORE_RULES], facts)
    _add_unexplained_failures(collector, rules, facts)
    scope = Scope(facts, Coverage(facts, rules, collector.crashes), options.files, items)
    review_ignores(collector, rules, facts, scope)

    if mode == "lint":  # It lists no files as not verified.
        notes = [*notes, *dict.fromkeys(scope.coverage.unchecked_by_ruff.values())]

    masker = Masker(project)
    found = sorted(masker.mask(collector.findings), key=_in_reading_order)
    entries = read_baseline(project.root / settings.baseline) if settings.baseline and mode != "data" else []
    new, known, unmatched = split(found, entries, mode) if entries else (found, [], [])
    findings = [*masker.mask(collector.crashes), *filter(scope.includes, new)]
    broken = {finding.rule for finding in findings}
    results = Results(
        passed=True,
        mode=mode,
        root=project.root.relative_to(repository_top(project.root)).as_posix(),
        fail_on=settings.fail_on,
        crashed=bool(collector.crashes),
        known=sum(map(scope.includes, known)),
        mended=_mended(unmatched, rules, mode, scope),
        ignored=sum(map(scope.includes, collector.ignored)),
        findings=findings,
        data=masker.mask(facts.datasets),
        notes=masker.mask([*notes, *(unverified_contracts(facts) if "data" in checks else ())]),
        manuals={rule.name: rule.manual for rule in rules if rule.name in broken},
    )
    results.passed = not any(map(results.fails, findings))
    if results.passed:
        _require_dags(facts, findings, scope)
    add_outcomes(results, facts, checks, scope, masker)
    return results


def _add_unexplained_failures(collector: Collector, rules: list[Rule], facts: Facts) -> None:
    """Each load-time rule leaves some failures to another. One that they all left must not pass."""
    selected = {rule.name: rule for rule in rules}
    every_rule = all_rules(facts.project.root, facts.project.settings)
    if any(rule.default and rule.check in AT_LOAD and rule.name not in selected for rule in every_rule):
        return
    seen = [*collector.findings, *collector.ignored]
    explained = {path for finding in seen if finding.check in AT_LOAD for path in finding.paths}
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
    raise UsageError("\n".join(lines))


def _in_reading_order(finding: Finding) -> tuple[str, int, int, str, str]:
    return finding.path, finding.line, CHECKS.index(finding.check), finding.rule, finding.message
