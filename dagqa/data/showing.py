"""How values and names from the data appear in messages and reports."""

import json
from collections.abc import Iterable
from typing import Any

from dagqa.phrases import nearest

_LONGEST_SHOWN = 200

TYPE_NAMES = {
    str: "string",
    int: "number",
    float: "number",
    bool: "boolean",
    list: "list",
    dict: "object",
    type(None): "null",
}


def kind_of(value: Any) -> str:
    name = TYPE_NAMES[type(value)]
    return name if value is None else f"an {name}" if name == "object" else f"a {name}"


def encodable(text: str) -> str:
    """JSON can spell half a surrogate pair, which no report can hold."""
    return text.encode(errors="backslashreplace").decode()


def as_strict_json(value: Any) -> Any:
    """A copy with no NaN, no half surrogate pair and only JSON's types."""
    text = json.dumps(value, ensure_ascii=False, default=str).encode(errors="replace")
    return json.loads(text, parse_constant=lambda _: None)


def shown(value: Any) -> str:
    """As JSON. A long value is described and not cut, because masking would miss a part of a secret."""
    text = encodable(json.dumps(value, ensure_ascii=False))
    if len(text) <= _LONGEST_SHOWN:
        return text
    if isinstance(value, list) and len(value) > 5:
        return f"[{', '.join(map(shown, value[:5]))} and {len(value) - 5:,} more]"
    return f"({kind_of(value)} of {len(value if isinstance(value, str) else text):,} characters)"


def brief(value: Any) -> Any:
    """The value itself if it is short enough to be shown, or else its description."""
    return value if len(json.dumps(value, ensure_ascii=False)) <= _LONGEST_SHOWN else shown(value)


def suggestion(name: str, names: Iterable[str]) -> str:
    """A remark to put before a message's full stop, or nothing."""
    meant = nearest(name, names)
    return f" (did you mean {encodable(meant)}?)" if meant else ""
