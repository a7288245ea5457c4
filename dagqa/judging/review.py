"""Works out what became of the ignores, and runs the rules about them."""

from dataclasses import replace

from dagqa.checks.settings import verification_required
from dagqa.facts import Facts
from dagqa.findings import CHECKS
from dagqa.judging.collecting import Collector
from dagqa.judging.ignore_rules import Review, unknown_ignore, unused_ignore
from dagqa.judging.ignores import Comment, Ignore, Ignores
from dagqa.judging.scope import Scope
from dagqa.judging.selection import all_rules, selected_checks
from dagqa.rules import Rule


def review_ignores(collector: Collector, rules: list[Rule], facts: Facts, scope: Scope) -> None:
    """Call it when the other `rules` have run."""
    every_rule = all_rules(facts.project.root, facts.project.settings)
    sources = [facts.source[path] for path in scope.files if path in facts.source]
    paths = {*scope.files, *(path for source in sources for path in source.depends_on)}
    review = Review(
        **vars(facts),
        names={*CHECKS, *(rule.name for rule in every_rule)},
        comments=[comment for path in sorted(paths) for comment in collector.ignores.comments(path)],
    )
    if unknown_ignore in rules:
        collector.run([unknown_ignore], review)
    if unused_ignore in rules and facts.installed_airflow:
        review.unused = _unused(collector.ignores, review.comments, _names_run(rules, every_rule), scope)
        if review.unused and facts.proofs:
            needed = _used_by_suspicions(rules, facts)
            review.unused = [ignore for ignore in review.unused if ignore not in needed]
        collector.run([unused_ignore], review)


def _names_run(rules: list[Rule], every_rule: list[Rule]) -> dict[str, str]:
    """The rules that ran, and the checks that ran in full, each with its check."""
    partly = {rule.check for rule in every_rule if rule.default and rule not in rules}
    in_full = {check: check for check in selected_checks(rules) if check not in partly}
    return {rule.name: rule.check for rule in rules if rule is not unused_ignore} | in_full


def _unused(ignores: Ignores, comments: list[Comment], ran: dict[str, str], scope: Scope) -> list[Ignore]:
    def could_have_been_used(ignore: Ignore) -> bool:
        path = ignore.place.path if isinstance(ignore, Comment) else "."
        return ignore.name in ran and scope.saw_all_of(path, ran[ignore.name])

    every: list[Ignore] = [*comments, *ignores.per_file]
    return [ignore for ignore in every if ignore not in ignores.used and could_have_been_used(ignore)]


def _used_by_suspicions(rules: list[Rule], facts: Facts) -> set[Ignore]:
    """A suspicion that the run disproved is still raised by `dagqa lint`, so its ignore is needed."""
    suspecting = [rule for rule in rules if rule.check == "rerun" and rule is not verification_required]
    collector = Collector(facts.project)
    collector.run(suspecting, replace(facts, proofs=[], datasets=[]))
    return collector.ignores.used
