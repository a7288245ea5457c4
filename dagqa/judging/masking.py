"""Keeps secrets out of the results."""

import json
import re
from typing import Any, TypeVar
from urllib.parse import quote, quote_plus

from msgspec import Struct
from msgspec.structs import replace

from dagqa.judging.secrets import is_secret_name, secrets_of
from dagqa.project import Project

T = TypeVar("T")

MASK = "***"
# Fields that other results refer to, or that hold one of dagqa's own words.
_IDENTIFIERS = {"path", "rule", "check", "severity", "status", "rerun", "mode", "fail_on", "via", "edges", "tasks"}
_IDENTIFIERS |= {"dag_id", "task_id", "kind", "refusal", "trace", "stubbed", "skipped"}

# How a secret that nobody supplied is told by where it stands. It is one when `name` suggests that, or there is none.
_NAME = r"(?<![\w-])(?P<name>[\w-]+)"
_WORD = r"(?P<value>(?![{$%<])[^\s&#'\"`\\]{5,})"
_LITERAL = r"b?(?P<quote>['\"])(?P<value>[^'\"{}\s]{5,})(?P=quote)"
_IN_ANY_TEXT = (
    r"://[^\s/:@'\"]*:(?P<value>(?![{$%<])[^\s/@'\"]+)@",  # ftp://me:secret@host
    rf"[?&]{_NAME}={_WORD}",  # ?api_key=secret
    r"\b(?:Bearer|Basic) (?P<value>(?=[\w.+/~-]*\d)[\w.+/~=-]{8,})",
)
_IN_CODE = (
    rf"{_NAME}(?:['\"]]?|: *str)? *[=:] *{_LITERAL}",  # token = "secret", "token": "secret"
    rf"(?:get|getenv|setdefault)\( *['\"]{_NAME}['\"], *(?:\w+ *= *)?{_LITERAL}",  # get("token", "secret")
    rf"{_NAME} *= *[\w.]+\( *['\"][^'\"]*['\"], *(?:default\w* *= *)?{_LITERAL}",  # token = get("t", "secret")
    rf"\b(?P<name>[A-Z][A-Z_]*)={_WORD}(?<![,)]) +[\w./&]",  # PGPASSWORD=secret psql
    rf" --(?P<name>[\w-]+)[= ](?!-){_WORD}",  # --password secret
)


def mask_secrets(value: T, project: Project) -> T:
    """A copy in which no text holds a secret."""
    return Masker(project).mask(value)


def mask_code(line: str) -> str:
    """Without the secrets that the line itself spells out."""
    return _mask_by_place(line, (*_IN_ANY_TEXT, *_IN_CODE))


class Masker:
    def __init__(self, project: Project) -> None:
        spelt = {spelling for secret in secrets_of(project) for spelling in _spellings(secret)}
        self._secrets = sorted(spelt, key=lambda secret: (-len(secret), secret))

    def mask(self, value: T) -> T:
        masked: T = self._mask(value)
        return masked

    def _mask(self, value: Any) -> Any:
        if isinstance(value, str):
            for secret in self._secrets:
                value = value.replace(secret, MASK)
            return _mask_by_place(value, _IN_ANY_TEXT)
        if isinstance(value, Struct):
            names = [name for name in value.__struct_fields__ if name not in _IDENTIFIERS]
            fields = {name: self._mask(getattr(value, name)) for name in names}
            if isinstance(fields.get("code"), str):
                fields["code"] = mask_code(fields["code"])
            return replace(value, **fields)
        if isinstance(value, dict):
            return {self._mask(key): self._mask(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return type(value)(self._mask(item) for item in value)
        return value


def _mask_by_place(text: str, patterns: tuple[str, ...]) -> str:
    for pattern in patterns:
        text = re.sub(pattern, _mask_value, text)
    return text


def _mask_value(match: re.Match[str]) -> str:
    name, text = match.groupdict().get("name"), match.string
    if name and not is_secret_name(name):
        return match[0]
    return text[match.start() : match.start("value")] + MASK + text[match.end("value") : match.end()]


def _spellings(secret: str) -> set[str]:
    """The ways in which a message may show it: as it is, escaped, in a URL, or a long one line by line."""
    raw = secret.encode(errors="surrogateescape")
    in_json = {json.dumps(secret, ensure_ascii=escaped)[1:-1] for escaped in (True, False)}
    lines = {line.strip() for line in secret.splitlines() if len(line.strip()) >= 16}
    return {secret, repr(secret)[1:-1], *in_json, quote(raw, safe=""), quote_plus(raw), *lines}
