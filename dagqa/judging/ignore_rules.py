"""Rules about the ignores themselves. They run after the others, on what those left."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from dagqa.facts import Facts
from dagqa.findings import Fault
from dagqa.judging.ignores import Comment, Ignore
from dagqa.phrases import did_you_mean
from dagqa.rules import rule


@dataclass
class Review(Facts):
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
    assert isinstance(facts, Review)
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
    assert isinstance(facts, Review)
    for ignore in facts.unused:
        if isinstance(ignore, Comment):
            yield Fault(ignore.place, f"There is no `{ignore.name}` finding here to ignore.", "remove the ignore.")
        else:
            message = f"No file that matches {ignore.pattern} has a `{ignore.name}` finding to ignore."
            yield Fault(facts.project.place_in_settings(ignore.pattern), message, "remove it from `per-file-ignores`.")


IGNORE_RULES = (unknown_ignore, unused_ignore)
