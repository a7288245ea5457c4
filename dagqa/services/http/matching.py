"""Compares a request with the recorded ones, and tells whether it asks the server to change something."""

import difflib
import json
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Any
from urllib.parse import parse_qsl, unquote, urlsplit

from dagqa.phrases import shortened
from dagqa.secrets import MASK, is_credential

_DEFAULT_PORTS = {"http": ":80", "https": ":443"}
_SHOWN = 60


@dataclass(frozen=True)
class RequestKey:
    """A request, without what may differ between two sendings of it."""

    method: str
    origin: str
    path: str
    fields: dict[str, str]
    """The query's parameters as `?name`, and the body's by their dotted names after `body`."""

    @classmethod
    def of(cls, request: Any, volatile: Collection[str] = ()) -> "RequestKey":
        url = urlsplit(request.uri)
        host = url.netloc.rpartition("@")[2].lower().removesuffix(_DEFAULT_PORTS.get(url.scheme, ""))
        fields: dict[str, str] = {}
        query = [(f"?{name}", value) for name, value in parse_qsl(url.query, keep_blank_values=True)]
        for name, value in (*query, *_body_fields(request)):
            last = name.removeprefix("?").rpartition(".")[2]
            if last not in volatile and not is_credential(last, in_query=name.startswith("?")):
                fields[name] = f"{fields[name]},{value}" if name in fields else value
        return cls(request.method.upper(), f"{url.scheme}://{host}", unquote(url.path) or "/", fields)

    def __str__(self) -> str:
        return f"{self.method} {self.origin}{self.path}"

    @property
    def key(self) -> tuple[object, ...]:
        return str(self), *sorted(self.fields.items())

    @property
    def is_pattern(self) -> bool:
        return any(MASK in text for text in (str(self), *self.fields.values()))

    def answers(self, asked: "RequestKey") -> bool:
        return _fits(str(self), str(asked)) and not self._differing(asked)

    def contrast(self, asked: "RequestKey") -> str:
        if not _fits(str(self), str(asked)):
            return f"The nearest is {self}."
        name = self._differing(asked)[0]
        recorded, sent = (_shown(side.fields.get(name)) for side in (self, asked))
        return f"The nearest has {name.removeprefix('?')} = {recorded}, not {sent}."

    def _differing(self, asked: "RequestKey") -> list[str]:
        any_body = self.fields.get("body") == MASK
        names = [name for name in self.fields | asked.fields if name.startswith("?") or not any_body]
        return [name for name in names if not _fits(self.fields.get(name), asked.fields.get(name))]


def nearest(recorded: Sequence[RequestKey], asked: RequestKey) -> RequestKey:
    def likeness(other: RequestKey) -> tuple[float, ...]:
        place = 1 if _fits(str(other), str(asked)) else difflib.SequenceMatcher(None, str(other), str(asked)).ratio()
        return place, len(other.fields.items() & asked.fields.items())

    return max(recorded, key=likeness)


def body_of(request: Any) -> bytes:
    body = request.body
    if hasattr(body, "read"):
        body = body.read()
    if isinstance(body, dict):  # aiohttp's `json=`.
        body = json.dumps(body)
    chunks = [body or b""] if isinstance(body, str | bytes | bytearray | None) else body
    return b"".join(chunk.encode() if isinstance(chunk, str) else chunk for chunk in chunks)


def _body_fields(request: Any) -> Iterator[tuple[str, str]]:
    text, kind = body_of(request).decode(errors="backslashreplace"), str(request.headers.get("Content-Type", ""))
    if boundary := re.search(r'boundary="?([^";]+)', kind):
        text = text.replace(boundary[1], "boundary")  # Drawn at random for each request.
    if text == MASK:
        yield "body", text
    elif text.lstrip().startswith(("{", "[")):
        try:
            yield from _leaves("body", json.loads(text))
        except ValueError:
            yield "body", text
    elif "urlencoded" in kind:
        yield from ((f"body.{name}", value) for name, value in parse_qsl(text, keep_blank_values=True))
    elif text:
        yield "body", text


def _leaves(name: str, value: Any) -> Iterator[tuple[str, str]]:
    if value and isinstance(value, dict | list):
        for key, inner in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _leaves(f"{name}.{key}", inner)
    else:
        yield name, value if isinstance(value, str) else json.dumps(value)


def _fits(recorded: str | None, sent: str | None) -> bool:
    if recorded is None or sent is None or MASK not in recorded:
        return recorded == sent
    return bool(re.fullmatch(".*".join(map(re.escape, recorded.split(MASK))), sent, re.DOTALL))


def _shown(value: str | None) -> str:
    if value is None:
        return "nothing"
    return json.dumps(shortened(value, _SHOWN), ensure_ascii=False)


_READING_PATH = re.compile(
    r"[/:._](m?search|query|queries|list|lookup|find|count|filter|scroll|batch_?get\w*|run_?report|read"
    r"|token|login|auth|authenticate|sign_?in|sessions?|upsert)/?$",
    re.IGNORECASE,
)
_KEY = re.compile(r"idempoten(cy|t)|client_?(request_?)?token|dedup", re.IGNORECASE)


def has_effect(asked: RequestKey) -> bool:
    """Tell whether a request is a POST that changes something, and no search, sign-in or GraphQL query."""
    is_query = re.match(r"\s*(query\b|\{|select\b)", asked.fields.get("body.query", ""), re.IGNORECASE)
    return asked.method == "POST" and not (_READING_PATH.search(asked.path) or is_query)


def idempotency_key(asked: RequestKey, request: Any) -> str | None:
    named = (*request.headers.items(), *asked.fields.items())
    return next((str(value) for name, value in named if _KEY.search(name)), None)
