"""Rules about dagqa's own settings and comments. They run after the others, on what those left."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from dagqa.config.loading import line_of
from dagqa.facts import Facts
from dagqa.findings import Fault, Place
from dagqa.judging.ignores import Comment
from dagqa.phrases import did_you_mean
from dagqa.rules import rule


@dataclass
class Review(Facts):
    """The facts, and what became of the ignores."""

    names: set[str] = field(default_factory=set)
    """Every rule and check."""
    comments: list[Comment] = field(default_factory=list)
    unused: list[Comment | tuple[str, str]] = field(default_factory=list)


def _in_settings(facts: Facts, text: str) -> Place:
    file = facts.project.settings_file or "dagqa.toml"
    return Place(file, line_of(facts.project.root / file, text) if facts.project.settings_file else 1)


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
            pattern, name = ignore
            message = f"No file that matches {pattern} has a `{name}` finding to ignore."
            yield Fault(_in_settings(facts, pattern), message, "remove it from `per-file-ignores`.")


@rule("rerun")
def verification_required(facts: Facts) -> Iterator[Fault]:
    """A DAG that `require-verified` covers could not be verified.

    Without the setting a DAG whose tasks cannot run offline is skipped, with the reason. With it, a DAG that was
    verified once cannot quietly stop being so.

    Bad:
    ```toml
    require-verified = true
    ```
    ```python
    from airflow import DAG
    from airflow.decorators import task

    with DAG("orders", schedule=None):

        @task
        def extract():
            raise ConnectionError("the warehouse is out of reach")

        extract()
    ```

    Good:
    ```toml
    require-verified = true
    ```
    ```python
    from airflow import DAG
    from airflow.decorators import task

    with DAG("orders", schedule=None):

        @task
        def extract():
            return 3

        extract()
    ```
    """
    required = facts.project.settings.require_verified
    if not required or facts.installed_airflow is None:
        return
    fix = "supply what it needs to run offline, or leave it out of `require-verified`."
    proofs = {(proof.path, proof.dag_id): proof for proof in facts.proofs}
    for dag in facts.dags:
        proof = proofs.get((dag.path, dag.dag_id))
        if (required is True or dag.dag_id in required) and (proof is None or proof.verdict == "not-verified"):
            reason = proof.reason if proof else "Its tasks did not run."
            message = f"{dag.dag_id} must be verified, and is not. {reason}"
            yield Fault(dag.trace or Place(dag.path, 1), message, fix, dag_id=dag.dag_id)
    for file in facts.files.values():
        if required is True and file.failures and not file.dags:
            yield Fault(Place(file.path, 1), "Every DAG must be verified, and this file did not load.", fix)


@rule("load", "warning")
def unknown_dag_in_settings(facts: Facts) -> Iterator[Fault]:
    """The settings name a DAG that does not exist.

    After a DAG is renamed its settings no longer apply. In `require-verified` that is an error, since the gate
    would pass without it.

    Bad:
    ```toml
    require-verified = ["order"]
    ```
    ```python
    from airflow import DAG

    dag = DAG("orders", schedule=None)
    ```

    Good:
    ```toml
    [dag.orders]
    volatile = ["loaded_at"]
    ```
    ```python
    from airflow import DAG

    dag = DAG("orders", schedule=None)
    ```
    """
    settings = facts.project.settings
    loaded = [facts.files.get(path) for path in facts.project.files]
    if not all(file and file.observed for file in loaded):
        return
    ids = {dag.dag_id for dag in facts.dags}
    required = settings.require_verified if isinstance(settings.require_verified, list) else []
    # A file that failed to load may hold the DAG; that excuses its settings, but does not verify it.
    configured = [] if any(file and file.failures for file in loaded) else list(settings.dag)
    for dag_id in dict.fromkeys([*required, *configured]):
        if dag_id not in ids:
            yield Fault(
                _in_settings(facts, dag_id),
                f"No DAG that loads has the id `{dag_id}`.{did_you_mean(dag_id, ids, '`')}",
                "correct the id, or remove it from the settings.",
                severity="error" if dag_id in required else None,
            )
