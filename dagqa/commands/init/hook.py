"""Adds the lint hook to `.pre-commit-config.yaml`, keeping its comments and layout."""

import json
import textwrap
from pathlib import Path
from typing import Any

import yaml

from dagqa.commands.init.appending import inserted, read_exactly
from dagqa.writing import write_atomically

CONFIG = ".pre-commit-config.yaml"
ENTRY = """\
- repo: local
  hooks:
    - id: dagqa
      name: dagqa lint
      entry: dagqa lint --changed
      language: system
      require_serial: true
      always_run: true
"""


def add_hook(top: Path, folder: str) -> str:
    """`folder` is the project's, from the top of the repository, where pre-commit runs its hooks."""
    arguments = [] if folder == "." else ["--project", folder]
    entry = ENTRY + (f"      args: {json.dumps(arguments, ensure_ascii=False)}\n" if arguments else "")
    text = read_exactly(top / CONFIG)
    try:
        before = yaml.safe_load(text) or {}
        repos = before.get("repos") or []
        if any(_is_ours(hook, arguments) for repo in repos for hook in repo["hooks"]):
            return f"{CONFIG} has the hook already."
        edited = _with_entry(text, entry)
        if yaml.safe_load(edited) == {**before, "repos": [*repos, *yaml.safe_load(entry)]}:
            write_atomically(top / CONFIG, edited)
            return f"Added the hook to {CONFIG}."
    except (yaml.YAMLError, AttributeError, LookupError, TypeError, ValueError):
        pass
    return f"{CONFIG} could not be extended safely. Add this under `repos:`\n{textwrap.indent(entry, '  ').rstrip()}"


def _is_ours(hook: dict[str, Any], arguments: list[str]) -> bool:
    return hook["id"] in ("dagqa", "dagqa-check") and set(arguments) <= set(hook.get("args", ()))


def _with_entry(text: str, entry: str) -> str:
    document = yaml.compose(text)
    repos = next((value for key, value in document.value if key.value == "repos"), None) if document else None
    if repos is None:
        return inserted(text, len(text), f"repos:\n{textwrap.indent(entry, '  ')}")
    start, end = repos.start_mark.index, repos.end_mark.index
    if not repos.value:
        return inserted(
            text[:start].rstrip(" ") + text[end:], len(text[:start].rstrip(" ")), textwrap.indent(entry, "  ")
        )
    # The list ends where the next key starts; comments just above that key belong to it.
    lines = text[:end].splitlines(keepends=True)
    while lines[-1].strip() == "" or lines[-1].startswith("#"):
        lines.pop()
    first = repos.value[0].start_mark.index
    dash = text.rindex("-", 0, first)
    return inserted(text, len("".join(lines)), textwrap.indent(entry, " " * (dash - text.rfind("\n", 0, dash) - 1)))
