"""Reports secrets from Variables that reach a task's log."""

import json
from collections.abc import Iterator

from dagqa.checks.shared.airflow import setting, traits
from dagqa.checks.shared.tasks import task_sources
from dagqa.checks.shared.templates import templates_of
from dagqa.facts import Facts
from dagqa.findings import Fault
from dagqa.rules import rule
from dagqa.secrets import as_words, is_bookmark, is_secret, secrets_in
from dagqa.source.versions import Traits

_FIX = 'do not log it, and put "secret" or "password" in its key so that Airflow masks it everywhere.'


def is_masked(name: str, airflow: Traits, added: str = "") -> bool:
    """Tell whether Airflow masks a Variable of this name. `added` is the setting `sensitive_var_conn_names`."""
    words = [*airflow.masked_words, *filter(None, (word.strip().lower() for word in added.split(",")))]
    spellings = (name.lower(), as_words(name)) if airflow.masks_any_spelling else (name.lower(),)
    return any(each in airflow.masked_keys or any(word in each for word in words) for each in spellings)


@rule("variables")
def secret_logged_unmasked(facts: Facts) -> Iterator[Fault]:
    """A task logs a secret Variable whose key Airflow does not mask.

    Airflow hides a Variable in logs only when its key holds a word such as `password`, `secret` or `token`. The list
    differs between versions, and `pwd` is in none. Anyone who can read task logs then has the secret. Airflow also
    logs what a Python task returns, and a rendered shell command or SQL statement.

    A Variable is a secret by its key, or by the value that the project gives it, such as a token or a connection string
    with a password.

    Bad:
    ```python
    from airflow.sdk import DAG, Variable, task

    with DAG("orders"):

        @task
        def export():
            print("signing in with", Variable.get("carrier_pwd", ""))

        export()
    ```

    Good:
    ```python
    from airflow.sdk import DAG, Variable, task

    with DAG("orders"):

        @task
        def export():
            print("signing in:", bool(Variable.get("carrier_password", "")))

        export()
    ```
    """
    for path, task in task_sources(facts):
        for logged in task.logged:
            if _is_exposed(facts, path, logged.names, logged.held_as, logged.decoded_by_hand):
                how = "returned, and so logged" if logged.returned else "logged"
                callers = () if logged.returned else logged.trace[-2:-1]
                yield Fault(
                    logged.trace, _message(logged.names, how), _FIX, callers, dag_id=task.dag_id, task_id=task.task_id
                )
    for each in templates_of(facts):
        field = each.template.field
        for written, names in each.printed_variables() if field in ("bash_command", "sql") else ():
            if _is_exposed(facts, each.dag.path, names):
                yield each.fault(written, _message(names, f"logged as a part of `{field}`"), _FIX)


def _is_exposed(facts: Facts, path: str, names: tuple[str, ...], held_as: str = "", by_hand: bool = False) -> bool:
    added = setting(facts, path, "CORE__SENSITIVE_VAR_CONN_NAMES") or ""
    by_name = is_secret(names[-1]) or (is_secret(held_as) and not is_bookmark(names[-1]))
    secret = by_name or bool(secrets_in(_supplied_text(facts, path, names), names[-1], doubtful=False))
    seen_by_airflow = names[:1] if by_hand else names
    return secret and not any(is_masked(name, traits(facts, path), added) for name in seen_by_airflow)


def _supplied_text(facts: Facts, path: str, names: tuple[str, ...]) -> str:
    """What the project gives for the Variable or its field. Nothing for JSON, whose fields Airflow may mask."""
    value = facts.project.deployment_of(path).variables.get(names[0], "")
    try:
        for name in names[1:]:
            value = (json.loads(value) if isinstance(value, str) else value)[name]
    except (ValueError, LookupError, TypeError):
        return ""
    return value if isinstance(value, str) and not value.lstrip().startswith(("{", "[")) else ""


def _message(names: tuple[str, ...], how: str) -> str:
    return f"The Variable {'.'.join(names)} is {how}, and Airflow does not mask a key of that name."
