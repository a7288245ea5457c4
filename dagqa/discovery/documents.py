"""Reads the JSON, YAML and .env files of a project. Each parser is imported when it is first needed."""

from pathlib import Path
from typing import Any

from dagqa.source.files import parse_yaml, read_text


def read_dotenv(path: Path) -> dict[str, str]:
    if not (text := read_text(path)):
        return {}
    from io import StringIO

    from dotenv.parser import parse_stream

    return {entry.key: entry.value for entry in parse_stream(StringIO(text)) if entry.key and entry.value is not None}


def read_document(path: Path) -> Any:
    """Raises ValueError, with the cause, for a file that cannot be read."""
    try:
        content = path.read_bytes()
    except OSError as error:
        raise ValueError(error.strerror) from error
    if path.suffix.lower() in (".yaml", ".yml"):
        return parse_yaml(content)
    if ".env" in (path.suffix.lower(), path.name):
        return read_dotenv(path)
    import json

    return json.loads(content)
