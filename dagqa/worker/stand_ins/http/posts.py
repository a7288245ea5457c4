"""Tells a POST that asks a server to do something from one that only reads."""

import re
from typing import Any

from dagqa.worker.stand_ins.http.matching import Asked

_READING_PATH = re.compile(
    r"[/:._](m?search|query|queries|list|lookup|find|count|filter|scroll|batch_?get\w*|run_?report|read"
    r"|token|login|auth|authenticate|sign_?in|sessions?|upsert)/?$",
    re.IGNORECASE,
)
_KEY = re.compile(r"idempoten(cy|t)|client_?(request_?)?token|dedup", re.IGNORECASE)


def has_effect(asked: Asked) -> bool:
    """Searches, sign-ins and GraphQL queries are sent by POST too."""
    is_query = re.match(r"\s*(query\b|\{|select\b)", asked.fields.get("body.query", ""), re.IGNORECASE)
    return asked.method == "POST" and not (_READING_PATH.search(asked.path) or is_query)


def idempotency_key(asked: Asked, request: Any) -> str | None:
    named = (*request.headers.items(), *asked.fields.items())
    return next((str(value) for name, value in named if _KEY.search(name)), None)
