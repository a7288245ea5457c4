"""Adds dagqa's settings and its pre-commit hook to the project's files, keeping comments, layout and line endings."""

import json
import textwrap
import tomllib
from pathlib import Path
from typing import Any

import yaml

from dagqa.commands.git import is_ignored
from dagqa.config.loading import OWN_FILE, PYPROJECT
from dagqa.discovery.values import CONNECTIONS, VARIABLES
from dagqa.errors import UsageError
from dagqa.project import Project
from dagqa.writing import write_atomically

HOOKS_FILE = ".pre-commit-config.yaml"
HOOK = """\
- repo: local
  hooks:
    - id: dagqa
      name: dagqa lint
      entry: dagqa lint --changed
      language: system
      require_serial: true
      always_run: true
"""


def add_settings(project: Project) -> str:
    """Write down what discovery found, so that it no longer depends on guesses. Return what to tell the user."""
    if project.settings_file:
        return f"{project.settings_file} has dagqa's settings already."
    lines = "".join(f"{key} = {json.dumps(value, ensure_ascii=False)}\n" for key, value in _found(project).items())
    name, text = (PYPROJECT, f"[tool.dagqa]\n{lines}") if _pyproject_takes_a_table(project) else (OWN_FILE, lines)
    _append(project.root / name, text)
    return f"Wrote to {name}:\n" + "".join(f"  {line}\n" for line in text.splitlines()).rstrip()


def _found(project: Project) -> dict[str, object]:
    deployments = project.deployments
    found: dict[str, object] = {"dags": [project.name_of(each.dags) for each in deployments]}
    # These apply to every DAG folder, so they are written only when the folders agree.
    versions = {each.airflow_version for each in deployments}
    if len(versions) == 1 and (version := versions.pop()):
        found["airflow-version"] = ".".join(map(str, version))
    for kind in (VARIABLES, CONNECTIONS) if len(deployments) == 1 else ():
        homes = [deployments[0].dags, deployments[0].home, project.root]
        exports = kind.exports_in(project.settings, project.root, homes)
        # Astro's template lists nothing, and naming it would make every Variable an unknown one.
        files = [path for path, entries in exports.items() if entries]
        # A file that git ignores would be missing in CI. Unnamed, it is still used where it exists.
        if len(files) == 1 and not is_ignored(files[0]):
            found[kind.name] = project.name_of(files[0])
    return found


def _pyproject_takes_a_table(project: Project) -> bool:
    path = project.root / PYPROJECT
    try:
        tomllib.loads(_read_exactly(path).removeprefix("\ufeff") + "\n[tool.dagqa]\n")
    except tomllib.TOMLDecodeError:  # `tool` is an inline table, which nothing may extend.
        return False
    return path.exists()


def add_hook(top: Path, folder: str) -> str:
    """`folder` is the project's, from the top of the repository, where pre-commit runs its hooks."""
    arguments = [] if folder == "." else ["--project", folder]
    entry = HOOK + (f"      args: {json.dumps(arguments, ensure_ascii=False)}\n" if arguments else "")
    text = _read_exactly(top / HOOKS_FILE)
    try:
        before = yaml.safe_load(text) or {}
        repos = before.get("repos") or []
        if any(_is_ours(hook, arguments) for repo in repos for hook in repo["hooks"]):
            return f"{HOOKS_FILE} has the hook already."
        edited = _with_entry(text, entry)
        if yaml.safe_load(edited) == {**before, "repos": [*repos, *yaml.safe_load(entry)]}:
            write_atomically(top / HOOKS_FILE, edited)
            return f"Added the hook to {HOOKS_FILE}."
    except (yaml.YAMLError, AttributeError, LookupError, TypeError, ValueError):
        pass
    return (
        f"{HOOKS_FILE} could not be extended safely. Add this under `repos:`\n{textwrap.indent(entry, '  ').rstrip()}"
    )


def _is_ours(hook: dict[str, Any], arguments: list[str]) -> bool:
    return hook["id"] in ("dagqa", "dagqa-check") and set(arguments) <= set(hook.get("args", ()))


def _with_entry(text: str, entry: str) -> str:
    document = yaml.compose(text)
    repos = next((value for key, value in document.value if key.value == "repos"), None) if document else None
    if repos is None:
        return _inserted(text, len(text), f"repos:\n{textwrap.indent(entry, '  ')}")
    start, end = repos.start_mark.index, repos.end_mark.index
    if not repos.value:
        return _inserted(
            text[:start].rstrip(" ") + text[end:], len(text[:start].rstrip(" ")), textwrap.indent(entry, "  ")
        )
    # The list ends where the next key starts; comments just above that key belong to it.
    lines = text[:end].splitlines(keepends=True)
    while lines[-1].strip() == "" or lines[-1].startswith("#"):
        lines.pop()
    first = repos.value[0].start_mark.index
    dash = text.rindex("-", 0, first)
    return _inserted(text, len("".join(lines)), textwrap.indent(entry, " " * (dash - text.rfind("\n", 0, dash) - 1)))


def _read_exactly(path: Path) -> str:
    try:
        return path.read_bytes().decode() if path.exists() else ""
    except (OSError, UnicodeDecodeError) as error:
        raise UsageError(f"{path} cannot be read: {error}") from None


def _inserted(text: str, at: int, addition: str) -> str:
    """`addition` starts on a line of its own."""
    if text[:at].strip("\ufeff") and not text[:at].endswith("\n"):
        addition = f"\n{addition}"
    return text[:at] + addition.replace("\n", "\r\n" if "\r\n" in text else "\n") + text[at:]


def _append(path: Path, addition: str) -> None:
    text = _read_exactly(path)
    write_atomically(path, _inserted(text, len(text), f"\n{addition}" if text.strip() else addition))
