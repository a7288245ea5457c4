"""From facts to results: run the rules, apply the ignores and the baseline, and give each item its outcome."""

from collections.abc import Collection, Iterable
from dataclasses import replace

from dagqa.checks import rules_in
from dagqa.checks.data.contracts import unverified_contracts
from dagqa.config.loading import repository_top
from dagqa.errors import UsageError
from dagqa.facts import Facts
from dagqa.findings import CHECKS, Fault, Finding, Place
from dagqa.judging import upkeep
from dagqa.judging.baseline import read_baseline, split
from dagqa.judging.collecting import Collector
from dagqa.judging.ignores import Comment, Ignores
from dagqa.judging.masking import Masker
from dagqa.judging.outcomes import Coverage
from dagqa.judging.scope import Item, Scope
from dagqa.judging.selection import all_rules, selected_checks, selected_rules
from dagqa.judging.texts import Texts
from dagqa.options import Options
from dagqa.results import FileResult, KnownFinding, Mode, Outcome, Results

AT_LOAD = ("load", "cycles", "top-level", "catchup", "variables", "templates")


def judge(facts: Facts, options: Options, notes: Iterable[str] = (), items: Collection[Item] | None = None) -> Results:
    """`items` narrows the results further than `options` does, to these pairs of file and check."""
    return _Gate(facts, options, items).decide(list(notes))


class _Gate:
    def __init__(self, facts: Facts, options: Options, items: Collection[Item] | None) -> None:
        self.facts = facts
        self.project = facts.project
        self.mode: Mode = "check" if facts.installed_airflow else "lint" if facts.project.files else "data"
        self.rules = selected_rules(self.project, options)
        self.every_rule = all_rules(self.project.root, self.project.settings)
        self.scope = Scope(facts, options.files, items)
        self.texts = Texts(self.project.root)
        self.ignores = Ignores(self.texts, self.project.settings.per_file_ignores)
        self.collector = Collector(self.texts, self.ignores)

    def decide(self, notes: list[str]) -> Results:
        last = rules_in(upkeep)
        self.collector.run([rule for rule in self.rules if rule not in last], self.facts)
        self._report_silent_failures()
        if self.mode == "check" and "data" in selected_checks(self.rules):
            notes += unverified_contracts(self.facts)
        coverage = Coverage(self.facts, self.collector.crashes)
        self.collector.run([r for r in last if r in self.rules and r is not upkeep.unused_ignore], self._review(None))
        if upkeep.unused_ignore in self.rules and self.mode == "check":
            self.collector.run([upkeep.unused_ignore], self._review(coverage))

        masker = Masker(self.project)
        found = sorted(masker.mask(self.collector.findings), key=_in_reading_order)
        settings = self.project.settings
        entries = (
            read_baseline(self.project.root / settings.baseline) if settings.baseline and self.mode != "data" else []
        )
        new, known, unmatched = split(found, entries, self.mode) if entries else (found, [], [])
        results = Results(
            passed=True,
            mode=self.mode,
            root=self.project.root.relative_to(repository_top(self.project.root)).as_posix(),
            fail_on=settings.fail_on,
            crashed=bool(self.collector.crashes),
            known=sum(map(self.scope.includes, known)),
            ignored=sum(map(self.scope.includes, self.collector.ignored)),
            findings=[*masker.mask(self.collector.crashes), *filter(self.scope.includes, new)],
            data=masker.mask(self.facts.datasets),
            mended=self._mended(unmatched, coverage),
            notes=masker.mask(notes),
        )
        broken = {finding.rule for finding in results.findings}
        results.manuals = {rule.name: rule.manual for rule in self.rules if rule.name in broken}
        results.passed = not any(map(results.fails, results.findings))
        if results.passed:
            self._require_dags(results.findings)
        self._add_outcomes(results, coverage, masker)
        return results

    def _report_silent_failures(self) -> None:
        """Each rule leaves some failures to another. One that they all left must not pass."""
        selected = {rule.name: rule for rule in self.rules}
        if any(rule.default and rule.check in AT_LOAD and rule.name not in selected for rule in self.every_rule):
            return
        seen = [*self.collector.findings, *self.collector.ignored]
        explained = {path for finding in seen if finding.check in AT_LOAD for path in finding.paths}
        for path, file in self.facts.files.items():
            if file.observed and file.failures and path not in explained:
                failure = file.failures[0]
                message = f"The file does not load: {failure.error or failure.kind}: {failure.message}"
                fault = Fault(failure.trace or Place(path, 1), message, "mend what the error names.")
                self.collector.add(selected["import-error"], fault, self.facts)

    def _add_outcomes(self, results: Results, coverage: Coverage, masker: Masker) -> None:
        files = self.facts.files
        listed = {path for path in self.scope.files if self.scope.is_dag_file(path)}
        # A helper module gets items only for a finding that no DAG file answers for.
        helpers = {(path, f.check) for f in results.findings if f.paths.isdisjoint(listed) for path in f.paths}
        selected = selected_checks(self.rules)
        for path in sorted(listed | {path for path, _ in helpers}):
            checks = [check for check in selected if path in listed or (path, check) in helpers]
            gaps = {check: coverage.gap(path, check) for check in checks if self.scope.has(path, check)}
            outcomes = {
                check: Outcome("not-verified", masker.mask(gap)) if gap else Outcome("passed")
                for check, gap in gaps.items()
            }
            if outcomes:
                results.files.append(FileResult(path, outcomes, files[path].seconds if path in files else None))
                results.dags += masker.mask(coverage.dag_results(path)) if path in files else []
        by_item = results.by_item()
        for file in results.files:
            for check, outcome in file.checks.items():
                findings = by_item.get((file.path, check), [])
                if any(map(results.fails, findings)):
                    file.checks[check] = Outcome("failed")
                elif findings and outcome.status == "passed":
                    file.checks[check] = Outcome("warned")

    def _require_dags(self, findings: list[Finding]) -> None:
        files = self.facts.files
        # A file that was not looked at in this run may hold one.
        if self.facts.dags or not files or not self.project.files.keys() <= files.keys():
            return
        if self.mode == "lint" and any(map(self.scope.is_dag_file, files)):
            return
        folders = ", ".join(str(deployment.dags) for deployment in self.project.deployments)
        lines = [f"No DAG was found in {folders} (files read: {len(files)}). Set `dags` if they are elsewhere."]
        lines += [f"{file.path} does not load." for file in files.values() if file.failures][:10]
        lines += [f"{finding.path}:{finding.line}: {finding.message} Fix: {finding.fix}" for finding in findings[:10]]
        raise UsageError("\n".join(lines))

    def _review(self, coverage: Coverage | None) -> upkeep.Review:
        sources = [self.facts.source[path] for path in self.scope.files if path in self.facts.source]
        paths = {*self.scope.files, *(path for source in sources for path in source.depends_on)}
        comments = [comment for path in sorted(paths) for comment in self.ignores.comments(path)]
        names = {*CHECKS, *(rule.name for rule in self.every_rule)}
        unused = self._unused(comments, coverage) if coverage else []
        return upkeep.Review(**vars(self.facts), names=names, comments=comments, unused=unused)

    def _unused(self, comments: list[Comment], coverage: Coverage) -> list[Comment | tuple[str, str]]:
        ran = {rule.name: rule.check for rule in self.rules if rule is not upkeep.unused_ignore}
        partly = {rule.check for rule in self.every_rule if rule.default and rule not in self.rules}
        ran |= {check: check for check in selected_checks(self.rules) if check not in partly}

        def is_unused(ignore: Comment | tuple[str, str], name: str, path: str) -> bool:
            return name in ran and ignore not in self.ignores.used and self.scope.saw_all_of(path, ran[name], coverage)

        unused: list[Comment | tuple[str, str]] = [c for c in comments if is_unused(c, c.name, c.place.path)]
        for pattern, names in self.project.settings.per_file_ignores.items():
            unused += [(pattern, name) for name in names if is_unused((pattern, name), name, ".")]
        if unused and self.facts.proofs:
            # A suspicion that the run disproved is still raised by `dagqa lint`, so its ignore is needed.
            suspecting = [rule for rule in self.rules if rule.check == "rerun" and rule not in rules_in(upkeep)]
            Collector(self.texts, self.ignores).run(suspecting, replace(self.facts, proofs=[], datasets=[]))
        return [ignore for ignore in unused if ignore not in self.ignores.used]

    def _mended(self, unmatched: list[KnownFinding], coverage: Coverage) -> list[KnownFinding]:
        ran = {rule.name: rule.check for rule in self.rules}
        candidates = [entry for entry in unmatched if self.mode in entry.seen_by and entry.rule in ran]
        return [entry for entry in candidates if self.scope.saw_all_of(entry.path, ran[entry.rule], coverage)]


def _in_reading_order(finding: Finding) -> tuple[str, int, int, str, str]:
    return finding.path, finding.line, CHECKS.index(finding.check), finding.rule, finding.message
