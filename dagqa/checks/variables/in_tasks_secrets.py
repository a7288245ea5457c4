"""Secrets from Variables that reach a task's log."""

import re
from collections.abc import Iterator

from dagqa.checks.templates.texts import expressions, template_fault, templates_of
from dagqa.facts import Facts
from dagqa.facts.source import TaskSource
from dagqa.findings import Fault
from dagqa.rules import rule

# Airflow masks a value when its key holds one of these. The tests compare them with the installed masker.
_MASKED_IN_2 = (
    *("access_token", "api_key", "apikey", "authorization", "passphrase", "passwd", "password", "private_key"),
    *("proxy", "proxies", "secret", "token", "keyfile_dict", "service_account"),
)
_MASKED_IN_3 = (
    *_MASKED_IN_2,
    *("access_key", "auth_header", "bearer", "connection_string", "dsn", "service_key", "webhook_url"),
)
_MASKED_WHOLE_IN_3 = (
    "app_key",
    "certificate",
    "credential",
    "keytab",
    "kube_config",
    "oauth",
    "routing_key",
    "write_key",
    "thumbprint",
)
_SECRET = re.compile(
    r"(?:^|_)(?:pwd?|pass|passw(?:or)?d|passcode|passphrase|pin|pat|secret|token|jwt|bearer|auth|creds?|credentials?|dsn"
    r"|webhook(?:_url)?|connection_string|conn_str(?:ing)?|apikey"
    r"|(?:api|app|access|account|auth|client|encryption|license|master|private|secret|service|signing|ssh"
    r"|sa|gpg|pgp|hmac|fernet|subscription|developer|consumer|admin|licence|decryption|sftp|deploy"
    r"|stripe|sendgrid|mailgun|mailchimp|twilio|openai|anthropic|datadog|pagerduty|hubspot|adyen|maps|gateway)_key)"
    r"(?:_(?:prod|production|live|staging|stage|dev|test|eu|us|v?\d+))?$"
)
_BOOKMARK = re.compile(r"page|next|sync|cursor|continuation|resume|public")
_IN_TEMPLATE = re.compile(
    r"""\{\{\s*var\.(?:value|json)((?:\.\w+|\[['"][^'"]+['"]\])+|\.get\(['"][^'"]+['"][^()]*\))\s*\}\}"""
)
_FIX = 'do not log it, and put "secret" or "password" in its key so that Airflow masks it everywhere.'


def task_sources(facts: Facts) -> Iterator[tuple[str, TaskSource]]:
    """Every task and callback whose code was read, with its DAG file."""
    return ((path, task) for path, source in facts.source.items() for task in source.tasks)


def _words(name: str) -> str:
    return re.sub(r"\W+", "_", re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", name.strip())).lower()


def looks_secret(name: str) -> bool:
    return bool(_SECRET.search(_words(name)))


def is_masked(name: str, version: tuple[int, ...] | None, added: str = "") -> bool:
    """`added` is the setting `sensitive_var_conn_names`. An unknown version is given the benefit of the doubt."""
    own = [word.strip().lower() for word in added.split(",") if word.strip()]
    if version and version[0] < 3:
        return any(word in name.lower() for word in (*_MASKED_IN_2, *own))
    words = _words(name)
    return words in _MASKED_WHOLE_IN_3 or any(word in words or word in name.lower() for word in (*_MASKED_IN_3, *own))


@rule("variables")
def secret_logged_unmasked(facts: Facts) -> Iterator[Fault]:
    """A task logs a secret Variable whose key Airflow does not mask.

    Airflow hides a Variable in logs only when its key holds a word such as `password`, `secret` or `token`. The list
    differs between versions, and `pwd` is in none. Anyone who can read task logs then has the secret. Airflow also
    logs what a Python task returns, and a rendered shell command or SQL statement.

    Bad:

    ```python
    from datetime import datetime

    from airflow.sdk import Variable, dag, task


    @dag(schedule="@daily", start_date=datetime(2025, 1, 1), catchup=False)
    def orders():
        @task
        def export():
            print("signing in with", Variable.get("carrier_pwd", ""))

        export()


    orders()
    ```

    Good:

    ```python
    from datetime import datetime

    from airflow.sdk import Variable, dag, task


    @dag(schedule="@daily", start_date=datetime(2025, 1, 1), catchup=False)
    def orders():
        @task
        def export():
            print("signing in:", bool(Variable.get("carrier_password", "")))

        export()


    orders()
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
    for dag, owner, template in templates_of(facts):
        is_logged = template.field in ("bash_command", "sql") and "var." in template.text
        for found in _IN_TEMPLATE.finditer(expressions(template.text)) if is_logged else ():
            names = tuple(re.findall(r"[\w-]+", found[1].removeprefix(".get(").partition(",")[0]))
            if names and _is_exposed(facts, dag.path, names):
                message = _message(names, f"logged as a part of `{template.field}`")
                yield template_fault(facts, dag, owner, template, found[0], message, _FIX)


def _is_exposed(facts: Facts, path: str, names: tuple[str, ...], held_as: str = "", by_hand: bool = False) -> bool:
    added = facts.project.deployment_of(path).env.get("AIRFLOW__CORE__SENSITIVE_VAR_CONN_NAMES", "")
    secret = looks_secret(names[-1]) or (looks_secret(held_as) and not _BOOKMARK.search(_words(held_as + names[-1])))
    return secret and not any(
        is_masked(name, facts.airflow_version(path), added) for name in (names[:1] if by_hand else names)
    )


def _message(names: tuple[str, ...], how: str) -> str:
    return f"The Variable {'.'.join(names)} is {how}, and Airflow does not mask a key of that name."
