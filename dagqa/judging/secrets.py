"""Which of the values that a project and the environment supply are secrets."""

import json
import os
import re
from collections.abc import Iterator
from typing import Any
from urllib.parse import parse_qsl, unquote

from dagqa.project import Project

_SECRET_NAME = re.compile(
    r"secret|token(?!iz)|passw(?:or)?d|passphrase|authorization|credentials?(?![a-z])|webhook|keyfile_dict"
    r"|service_account|(?:api|access|private|fernet|account|signing|encryption)[_-]?key|[_-](?:pwd|pass)(?![a-z])",
    re.IGNORECASE,
)
_ONLY_POINTS_TO_ONE = re.compile(r"[_-](?:id|name|path|file|dir|backend|type|variable|var|env)$", re.IGNORECASE)
_SHORTEST = 5
# Stock values of local set-ups. Masking them would garble every import line, and give them away by doing so.
_STOCK_VALUES = {"airflow", "postgres", "password", "secret", "token", "admin", "false", "mysql", "redis", "example"}


def secrets_of(project: Project) -> set[str]:
    found = set(_in_environment(dict(os.environ)))
    for deployment in project.deployments:
        found.update(_in_environment(deployment.env), _in_value(deployment.variables))
        for connection in deployment.connections.values():
            found.update(_in_value(connection))
    return {secret for secret in found if len(secret) >= _SHORTEST and secret.lower() not in _STOCK_VALUES}


def is_secret_name(name: str) -> bool:
    return bool(_SECRET_NAME.search(name)) and not _ONLY_POINTS_TO_ONE.search(name)


def _in_environment(env: dict[str, str]) -> Iterator[str]:
    # Airflow's settings have names such as AIRFLOW__SECRETS__BACKEND: only the key says what the value is.
    for name, value in env.items():
        yield from _in_value(value, is_secret_name(name.rpartition("__")[2]))


def _in_value(value: Any, secret: bool = False) -> Iterator[str]:
    if isinstance(value, dict):
        for name, item in value.items():
            yield from _in_value(item, secret or is_secret_name(str(name)))
    elif isinstance(value, list):
        for item in value:
            yield from _in_value(item, secret)
    elif isinstance(value, str):
        if secret:
            yield value
        yield from _in_text(value, secret)
    elif secret and isinstance(value, int):
        yield str(value)


def _in_text(text: str, secret: bool) -> Iterator[str]:
    if text.lstrip().startswith(("{", "[")):
        try:
            yield from _in_value(json.loads(text), secret)
        except (ValueError, RecursionError):
            return
    elif "://" in text:
        address, _, query = text.partition("://")[2].partition("?")
        yield unquote(address.rpartition("@")[0].partition(":")[2])
        yield from _in_value(dict(parse_qsl(query)))
