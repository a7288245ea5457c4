"""Replaces secrets in the results with `***`."""

import json
import os
import re
from base64 import b64encode, urlsafe_b64encode
from collections.abc import Iterable, Iterator
from typing import Any, TypeVar
from urllib.parse import quote, quote_plus

from msgspec import Struct
from msgspec.structs import replace

from dagqa.phrases import one_line
from dagqa.project import Project
from dagqa.secrets import MASK, mask_code, mask_text, secrets_in

T = TypeVar("T")

# Fields that other results refer to, or that hold one of dagqa's own words.
_IDENTIFIERS = {"path", "rule", "check", "severity", "status", "rerun", "mode", "fail_on", "via", "edges", "tasks"}
_IDENTIFIERS |= {"dag_id", "dags", "task_id", "kind", "format", "refusal", "trace", "stubbed", "skipped"}
_BASE64_WORD = re.compile(r"[\w+/-]+=*")
_SHORTEST_START = 6


def mask_secrets(value: T, project: Project) -> T:
    """Return a copy in which no text holds a secret."""
    return Masker(project).mask(value)


class Masker:
    """Knows the secrets that the project and the shell supply, and `others`, in each of their spellings."""

    def __init__(self, project: Project, others: Iterable[str] = ()) -> None:
        secrets = {*supplied_secrets(project), *others}
        spelt = {spelling for secret in secrets for spelling in _spellings(secret)}
        self._plain = sorted(spelt, key=lambda secret: (-len(secret), secret))
        self._base64 = sorted({part for secret in secrets for part in _in_base64(secret)})

    def mask(self, value: T) -> T:
        masked: T = self._mask(value)
        return masked

    def _mask(self, value: Any, field: str = "") -> Any:
        if isinstance(value, str):
            return (mask_code if field == "code" else mask_text)(self._without_known(value))
        if isinstance(value, Struct):
            names = [name for name in value.__struct_fields__ if name not in _IDENTIFIERS]
            return replace(value, **{name: self._mask(getattr(value, name), name) for name in names})
        if isinstance(value, dict):
            return {self._mask(key): self._mask(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return type(value)(self._mask(item) for item in value)
        return value

    def _without_known(self, text: str) -> str:
        for secret in self._plain:
            text = text.replace(secret, MASK)
        if parts := [part for part in self._base64 if part in text]:
            text = _BASE64_WORD.sub(lambda word: MASK if any(part in word[0] for part in parts) else word[0], text)
        *shortened, rest = text.split("…")
        return "…".join([*map(self._without_cut_secret, shortened), rest])

    def _without_cut_secret(self, text: str) -> str:
        """A long text is shortened before it is masked, so it may end in the start of a secret."""
        for secret in (*self._plain, *self._base64):
            start = text.rfind(secret[:_SHORTEST_START])
            if start >= 0 and secret.startswith(text[start:]):
                return text[:start] + MASK
        return text


def supplied_secrets(project: Project) -> Iterator[str]:
    """Yield the secrets of the shell, and of the project's environment, Variables, Connections and params."""
    for env in (os.environ, *(deployment.env for deployment in project.deployments)):
        for name, value in env.items():
            # Airflow's settings have names such as AIRFLOW__SECRETS__BACKEND: only the key says what the value is.
            yield from secrets_in(value, name.rpartition("__")[2]) if name != "PWD" else ()
    for deployment in project.deployments:
        yield from secrets_in([deployment.variables, *deployment.connections.values()])
    yield from secrets_in([dag.params for dag in project.settings.dag.values()])


def _spellings(secret: str) -> set[str]:
    """The ways in which a message may show it: as it is, escaped, in a URL, in hex, or a long one line by line."""
    raw = secret.encode(errors="backslashreplace")
    quoted = (repr(secret), json.dumps(secret), json.dumps(secret, ensure_ascii=False))
    escaped = {one_line(secret), *(text[1:-1] for text in quoted)}
    lines = {line.strip() for line in secret.splitlines() if len(line.strip()) >= 16}
    return {secret, *escaped, quote(raw), quote(raw, safe=""), quote_plus(raw), raw.hex(), *lines}


def _in_base64(secret: str) -> Iterator[str]:
    """The characters that it becomes within a longer text, such as `user:secret`, at each of the three offsets."""
    raw = secret.encode(errors="backslashreplace")
    for offset in range(3):
        for encode in (b64encode, urlsafe_b64encode):
            yield encode(b" " * offset + raw).decode()[(offset * 8 + 5) // 6 : (offset + len(raw)) * 8 // 6]
