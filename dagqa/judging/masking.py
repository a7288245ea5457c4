"""Keeps secrets out of the results."""

import json
import os
import re
from collections.abc import Iterator
from typing import Any, TypeVar
from urllib.parse import parse_qsl, quote, quote_plus, unquote

from msgspec import Struct
from msgspec.structs import replace

from dagqa.project import Project

T = TypeVar("T")

MASK = "***"
SECRET_WORDS = (
    r"secret|token(?!iz)|passw(?:or)?d|passphrase|authorization|credentials?(?![a-z])|webhook|keyfile_dict"
    r"|service_account|(?:api|access|private|fernet|account|signing|encryption)[_-]?key|[_-](?:pwd|pass)(?![a-z])"
)
SECRET_NAME = re.compile(SECRET_WORDS, re.IGNORECASE)
NAMES_A_SECRET = re.compile(r"[_-](?:id|name|path|file|dir|backend|type|variable|var|env)$", re.IGNORECASE)
SHORTEST = 5
# Stock values of local set-ups. Masking them would garble every import line, and give them away by doing so.
NOT_SECRET = {"airflow", "postgres", "password", "secret", "token", "admin", "false", "mysql", "redis", "example"}
IN_URL = re.compile(r"(?<=://)([^\s/:@'\"]*:)(?![{$%<])[^\s/@'\"]+(?=@)")
IN_CODE = re.compile(r"""(?<![\w-])([\w-]+)(["']?\s*[=:]\s*b?)(["'])([^"'{}\s]{5,})\3""")
IDENTIFIERS = {"path", "rule", "check", "severity", "status", "rerun", "mode", "fail_on", "via", "edges", "tasks"}
IDENTIFIERS |= {"dag_id", "task_id", "kind", "refusal", "trace", "stubbed", "skipped"}


def mask_secrets(value: T, project: Project) -> T:
    """A copy in which no text holds a secret that the project or the environment supplies."""
    return Masker(project).mask(value)


class Masker:
    def __init__(self, project: Project) -> None:
        found = set(_in_environment(dict(os.environ)))
        for deployment in project.deployments:
            found.update(_in_environment(deployment.env), _in_value(deployment.variables))
            for connection in deployment.connections.values():
                found.update(_in_value(connection))
        secrets = {secret for secret in found if len(secret) >= SHORTEST and secret.lower() not in NOT_SECRET}
        spelt = {spelling for secret in secrets for spelling in _spellings(secret)}
        self._secrets = sorted(spelt, key=lambda secret: (-len(secret), secret))

    def mask(self, value: T) -> T:
        masked: T = self._mask(value)
        return masked

    def _mask(self, value: Any) -> Any:
        if isinstance(value, str):
            for secret in self._secrets:
                value = value.replace(secret, MASK)
            return IN_URL.sub(rf"\1{MASK}", value) if "@" in value else value
        if isinstance(value, Struct):
            names = [name for name in value.__struct_fields__ if name not in IDENTIFIERS]
            fields = {name: self._mask(getattr(value, name)) for name in names}
            if isinstance(fields.get("code"), str):
                fields["code"] = IN_CODE.sub(_mask_literal, fields["code"])
            return replace(value, **fields)
        if isinstance(value, dict):
            return {self._mask(key): self._mask(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return type(value)(self._mask(item) for item in value)
        return value


def _is_secret_name(name: str) -> bool:
    return bool(SECRET_NAME.search(name)) and not NAMES_A_SECRET.search(name)


def _mask_literal(match: re.Match[str]) -> str:
    name, between, quote_mark, _ = match.groups()
    return f"{name}{between}{quote_mark}{MASK}{quote_mark}" if _is_secret_name(name) else match[0]


def _in_environment(env: dict[str, str]) -> Iterator[str]:
    # Airflow's settings have names such as AIRFLOW__SECRETS__BACKEND: only the key says what the value is.
    for name, value in env.items():
        yield from _in_value(value, _is_secret_name(name.rpartition("__")[2]))


def _in_value(value: Any, secret: bool = False) -> Iterator[str]:
    if isinstance(value, dict):
        for name, item in value.items():
            yield from _in_value(item, secret or _is_secret_name(str(name)))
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


def _spellings(secret: str) -> set[str]:
    """The ways in which a message may show it: as it is, escaped, in a URL, or a long one line by line."""
    raw = secret.encode(errors="surrogateescape")
    in_json = {json.dumps(secret, ensure_ascii=escaped)[1:-1] for escaped in (True, False)}
    lines = {line.strip() for line in secret.splitlines() if len(line.strip()) >= 16}
    return {secret, repr(secret)[1:-1], *in_json, quote(raw, safe=""), quote_plus(raw), *lines}
