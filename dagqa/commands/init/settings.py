"""Writes down what discovery found, so that it no longer depends on guesses."""

import json
import tomllib

from dagqa.commands.git import is_ignored
from dagqa.commands.init.appending import append, read_exactly
from dagqa.config.loading import OWN_FILE, PYPROJECT
from dagqa.discovery.values import CONNECTIONS, VARIABLES
from dagqa.project import Project


def add_settings(project: Project) -> str:
    if project.settings_file:
        return f"{project.settings_file} has dagqa's settings already."
    lines = "".join(f"{key} = {json.dumps(value, ensure_ascii=False)}\n" for key, value in _found(project).items())
    name, text = (PYPROJECT, f"[tool.dagqa]\n{lines}") if _pyproject_takes_a_table(project) else (OWN_FILE, lines)
    append(project.root / name, text)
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
        tomllib.loads(read_exactly(path).removeprefix("\ufeff") + "\n[tool.dagqa]\n")
    except tomllib.TOMLDecodeError:  # `tool` is an inline table, which nothing may extend.
        return False
    return path.exists()
