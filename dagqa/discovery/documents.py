"""Reads the JSON, YAML and .env files of a project. Each parser is imported when it is first needed."""

import json
import re
from functools import cache
from pathlib import Path
from typing import Any

from dagqa.source.files import parse_yaml, read_text

_YAML_TYPES = "tag:yaml.org,2002:"


class _Decimal(float):
    """A number of a YAML file. As text it is what was written: version 1.10 is not 1.1."""

    written: str

    def __str__(self) -> str:
        return self.written


def read_dotenv(path: Path) -> dict[str, str]:
    if not (text := read_text(path)):
        return {}
    from io import StringIO

    from dotenv.parser import parse_stream

    return {entry.key: entry.value for entry in parse_stream(StringIO(text)) if entry.key and entry.value is not None}


def read_document(path: Path) -> Any:
    """Return None for an empty file. Raise ValueError, with the cause and the line, for one that cannot be read."""
    try:
        content = path.read_bytes()
        if ".env" in (path.suffix.lower(), path.name):
            return read_dotenv(path)
        text = content.decode(json.detect_encoding(content))
    except OSError as error:
        raise ValueError(error.strerror) from error
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise ValueError(f"line {line} is not UTF-8 text") from None
    if path.suffix.lower() in (".yaml", ".yml"):
        return parse_yaml(text, _loader())
    return json.loads(text) if text.strip() else None


@cache
def _loader() -> Any:
    import yaml

    loader: Any = type("Loader", (getattr(yaml, "CSafeLoader", yaml.SafeLoader),), {})
    for name in ("bool", "int", "float", "timestamp"):
        loader.add_constructor(_YAML_TYPES + name, lambda _, node: _scalar(node.value))
    return loader


def _scalar(text: str) -> object:
    """Only JSON's numbers and booleans are not text. YAML 1.1 would change 2025-03-01, 01234, 12:30 and NO."""
    if text.lower() in ("true", "false"):
        return text.lower() == "true"
    if not (match := re.fullmatch(r"-?(?:0|[1-9]\d*)(\.\d+(?:[eE][-+]\d+)?)?", text)):
        return text
    if not match[1]:
        return int(text)
    number = _Decimal(text)
    number.written = text
    return number
