"""Rules about the ignores themselves. They run after the others, on what those left."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from dagqa.checks.settings import verification_required
from dagqa.facts import Facts
from dagqa.findings import CHECKS, Fault
from dagqa.judging.collecting import Collector
from dagqa.judging.coverage import Scope
from dagqa.judging.ignores import Comment, Ignore, Ignores
from dagqa.phrases import did_you_mean
from dagqa.rules import Rule, rule


@dataclass
class IgnoreFacts(Facts):
    """The facts, and what became of the ignores."""

    names: set[str] = field(default_factory=set)
    """Every rule and check."""
    comments: list[Comment] = field(default_factory=list)
    unused: list[Ignore] = field(default_factory=list)


@rule("practices", "warning")
def unknown_ignore(facts: Facts) -> Iterator[Fault]:
    """An ignore comment names no rule or check.

    It ignores nothing, while it tells the reader that the matter has been looked at.

    Bad:
    ```python
    from airflow import DAG

    dag = DAG("orders", schedule=None)  # dagqa: ignore[variabel-at-parse-time]
    ```

    Good:
    ```python
    from airflow import DAG
    from airflow.models import Variable

    team = Variable.get("team", "data")  # dagqa: ignore[variable-at-parse-time]
    dag = DAG("orders", schedule=None, tags=[team])
    ```
    """
    assert isinstance(facts, IgnoreFacts)
    for comment in facts.comments:
        if not comment.name:
            yield Fault(comment.place, "This comment names no rule.", "write `# dagqa: ignore[rule-name]`.")
        elif comment.name not in facts.names:
            message = f"`{comment.name}` is no rule or check.{did_you_mean(comment.name, facts.names, '`')}"
            yield Fault(comment.place, message, "use a name that `dagqa explain` lists.")


@rule("practices", "warning")
def unused_ignore(facts: Facts) -> Iterator[Fault]:
    """An ignore comment or a per-file ignore has nothing left to ignore.

    It would hide the next fault of that kind. Only a run that could have seen the fault reports this: `dagqa lint`
    does not, nor does a run in which the file failed to load or its rerun was not verified.

    Bad:
    ```python
    from airflow import DAG

    dag = DAG("orders", schedule=None, tags=["data"])  # dagqa: ignore[variable-at-parse-time]
    ```

    Good:
    ```python
    from airflow import DAG

    dag = DAG("orders", schedule=None, tags=["data"])
    ```
    """
    assert isinstance(facts, IgnoreFacts)
    for ignore in facts.unused:
        if isinstance(ignore, Comment):
            yield Fault(ignore.place, f"There is no `{ignore.name}` finding here to ignore.", "remove the ignore.")
        else:
            message = f"No file that matches {ignore.pattern} has a `{ignore.name}` finding to ignore."
            yield Fault(facts.project.place_in_settings(ignore.pattern), message, "remove it from `per-file-ignores`.")


IGNORE_RULES = (unknown_ignore, unused_ignore)


def run_ignore_rules(
    collector: Collector, rules: list[Rule], every_rule: list[Rule], facts: Facts, scope: Scope
) -> None:
    """Run the rules about ignores. Call it when the other `rules` have run."""
    sources = [facts.source[path] for path in scope.files if path in facts.source]
    paths = {*scope.files, *(path for source in sources for path in source.depends_on)}
    ignore_facts = IgnoreFacts(
        **vars(facts),
        names={*CHECKS, *(rule.name for rule in every_rule)},
        comments=[comment for path in sorted(paths) for comment in collector.ignores.comments(path)],
    )
    if unknown_ignore in rules:
        collector.run([unknown_ignore], ignore_facts)
    if unused_ignore in rules and facts.installed_airflow:
        ignore_facts.unused = _unused(collector.ignores, ignore_facts.comments, _names_run(rules, every_rule), scope)
        if ignore_facts.unused and facts.proofs:
            needed = _used_by_suspicions(rules, facts)
            ignore_facts.unused = [ignore for ignore in ignore_facts.unused if ignore not in needed]
        collector.run([unused_ignore], ignore_facts)


def _names_run(rules: list[Rule], every_rule: list[Rule]) -> dict[str, str]:
    """The rules that ran, and the checks that ran in full, each with its check."""
    partly = {rule.check for rule in every_rule if rule.default and rule not in rules}
    in_full = {rule.check: rule.check for rule in rules if rule.check not in partly}
    return {rule.name: rule.check for rule in rules if rule is not unused_ignore} | in_full


def _unused(ignores: Ignores, comments: list[Comment], ran: dict[str, str], scope: Scope) -> list[Ignore]:
    def could_have_been_used(ignore: Ignore) -> bool:
        path = ignore.place.path if isinstance(ignore, Comment) else "."
        return ignore.name in ran and scope.saw_all_of(path, ran[ignore.name])

    every: list[Ignore] = [*comments, *ignores.per_file]
    return [ignore for ignore in every if ignore not in ignores.used and could_have_been_used(ignore)]


def _used_by_suspicions(rules: list[Rule], facts: Facts) -> set[Ignore]:
    """Return the ignores that `dagqa lint` needs, since it still raises a suspicion that the run disproved."""
    suspecting = [rule for rule in rules if rule.check == "rerun" and rule is not verification_required]
    collector = Collector(facts.project)
    collector.run(suspecting, replace(facts, proofs=[], datasets=[]))
    return collector.ignores.used
