"""The `rule` decorator, for dagqa's rules and for a team's own."""

import inspect
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from dagqa.facts import Facts
from dagqa.findings import CHECKS, Fault, Severity

Judgement = Callable[[Facts], Iterable[Fault]]


@dataclass(frozen=True)
class Rule:
    name: str
    check: str
    severity: Severity
    manual: str
    default: bool
    find: Judgement
    unless: tuple[str, ...] = ()
    """Rules and checks that name the cause better."""

    @property
    def summary(self) -> str:
        return self.manual.partition("\n")[0]

    @property
    def standing(self) -> str:
        return self.severity if self.default else f"{self.severity}, opt-in"


def rule(
    check: str = "practices", severity: Severity = "error", *, default: bool = True, unless: tuple[str, ...] = ()
) -> Callable[[Judgement], Rule]:
    """Make a rule of a function from facts to faults, named after the function.

    The docstring is the rule's manual: a summary line, why it matters, then `Bad:` and `Good:`, each followed by
    fenced blocks. A `python` block is a DAG file and a `toml` block the `dagqa.toml` beside it; a block whose first
    line is `# path/name.ext` is that file. With `default=False` the rule runs only when selected by name.
    A fault is dropped where a rule or check in `unless` has an error for the same task or line.
    """
    if check not in CHECKS:
        raise ValueError(f"{check!r} is not a check. Choose one of: {', '.join(CHECKS)}.")

    def define(find: Judgement) -> Rule:
        return Rule(find.__name__.replace("_", "-"), check, severity, inspect.getdoc(find) or "", default, find, unless)

    return define
