"""Stand-ins for the Variables and Connections that a project does not supply, so that its DAGs still load."""

import json
import re
from collections.abc import Iterator
from typing import Any

PREFIX = "dagqa_placeholder_"
_loads = json.loads


class Text(str):
    """A Variable's text. It converts to a number, and is otherwise as strict as any string."""

    def __int__(self) -> int:
        return 1

    def __float__(self) -> float:
        return 1.0


class Json(Text):
    """A JSON value of unknown shape: it can be indexed, looped over and counted with."""

    def __getitem__(self, key: Any) -> "Json":
        # Each part has its own text, so that ids made from two of them differ.
        return Json(text_for(f"{self.removeprefix(PREFIX)}_{key}"))

    def __iter__(self) -> Iterator["Json"]:
        yield self

    def __index__(self) -> int:
        return 1

    def get(self, key: Any, default: Any = None) -> Any:
        return self[key] if default is None else default

    pop = setdefault = get

    def keys(self) -> list["Json"]:
        return []  # Keeps `**settings` from passing a made-up keyword.

    def values(self) -> list["Json"]:
        return [self]

    def items(self) -> list[tuple["Json", "Json"]]:
        return [(self, self)]


class Extras(dict[str, Any]):
    """A Connection's extras: empty, yet any key can be asked for."""

    def __missing__(self, key: str) -> Json:
        return Json(text_for(key))


def text_for(key: str) -> Text:
    """It is valid in a DAG id, a task id and a file name."""
    return Text(PREFIX + re.sub(r"\W", "_", str(key)))


def connection_for(conn_id: str) -> dict[str, Any]:
    name = str(text_for(conn_id))
    return {
        "conn_type": "generic",
        "host": f"{name}.invalid",
        "login": name,
        "password": f"{PREFIX}password",
        "schema": name,
        "port": 1,
        "extra": "{}",
    }


def loads(s: Any, **options: Any) -> Any:
    """`json.loads`, for code that decodes a Variable itself."""
    return Json(s) if isinstance(s, Text) else _loads(s, **options)
