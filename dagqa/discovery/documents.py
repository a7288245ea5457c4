"""Reads the JSON, YAML and .env files of a project. Each parser is imported when it is first needed."""

from pathlib import Path
from typing import Any


def read_text(path: Path) -> str:
    """The text of a file that need not be there."""
    try:
        return path.read_text(encoding="utf-8-sig", errors="replace")
    except OSError:
        return ""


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


def parse_yaml(content: bytes | str) -> Any:
    import yaml

    try:
        return yaml.load(content, getattr(yaml, "CSafeLoader", yaml.SafeLoader))
    except yaml.YAMLError as error:
        # The error's own text may quote a line, and the line may hold a password.
        mark = getattr(error, "problem_mark", None)
        raise ValueError("it is not valid YAML" + (f" at line {mark.line + 1}" if mark else "")) from None
