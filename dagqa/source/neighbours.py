"""Picks the files that could share a DAG id, a loop or a `@dag` function with given ones, without reading them all."""

import re
from collections.abc import Callable, Iterable
from pathlib import PurePosixPath

from dagqa.facts.parsing import FileFacts
from dagqa.facts.source import SourceFacts
from dagqa.project import Project
from dagqa.source.files import read_bytes

Pair = tuple[FileFacts, SourceFacts]

_LINKS = ("trigger_dag_id", "external_dag_id")
_MAKES_A_DAG = re.compile(rb"DAG\(|@dag\b")
_STATES_ITS_ID = re.compile(
    rb"""(?:DAG|@dag)\(\s* (?:dag_id\s*=\s*)? (["'])[\w.-]+\1 \s*[,)]  # as a literal
    | @dag\b (?![^@]*?(?:dag_id|\*\*)) (?:\(\s*(?:\w+\s*=|\)) | \s*\n)  # as the name of the function""",
    re.VERBOSE,
)
_IMPORT = re.compile(rb"^[ \t]*(?:from|import)[ \t]+(\w+)", re.MULTILINE)
_MAKES_LINKS = re.compile(rb"Asset|Dataset|outlets|_dag_id")


def read_with_neighbours(project: Project, paths: Iterable[str], read: Callable[[str], Pair]) -> dict[str, Pair]:
    found = {path: read(path) for path in paths}
    words, linked = _search_words(project, found), any(_has_links(facts) for facts, _ in found.values())
    named = _named_dags(found)
    local = {step.removesuffix(".py") for path in (*project.files, *project.skipped) for step in path.split("/")}
    own_modules = {name.encode() for name in (local | {"include", "plugins"}) - {"airflow"}}
    for path in [path for path in project.files if path not in found]:
        content = read_bytes(f"{project.root}/{path}") or b""
        # Only a file that spells out the id of each of its DAGs can be judged by its text.
        stated = len(_STATES_ITS_ID.findall(content)) == len(_MAKES_A_DAG.findall(content)) > 0
        may_link = linked and (_MAKES_LINKS.search(content) or not own_modules.isdisjoint(_IMPORT.findall(content)))
        if not stated or may_link or any(word in content for word in words):
            found[path] = read(path)
    if named - {dag.dag_id for facts, _ in found.values() for dag in facts.dags}:  # Any other may be the one meant.
        found |= {path: read(path) for path in project.files if path not in found}
    return found


def _search_words(project: Project, found: dict[str, Pair]) -> set[bytes]:
    """Return the words that another file must hold to bear on those that were found."""
    dags = [dag for facts, _ in found.values() for dag in facts.dags]
    words = {dag.dag_id for dag in dags}
    words |= {PurePosixPath(path).stem for path, (_, source) in found.items() if source.uncalled}
    words |= _named_dags(found)
    if any(deployment.variables_file for deployment in project.deployments):
        # Another DAG may be the one that sets a Variable.
        tasks = (task for _, source in found.values() for task in source.tasks)
        supplied = {key for deployment in project.deployments for key in deployment.variables}
        words |= {use.key for task in tasks for use in task.variables if use.key not in supplied}
    return {word.encode() for word in words}


def _named_dags(found: dict[str, Pair]) -> set[str]:
    arguments = (task.arguments for facts, _ in found.values() for dag in facts.dags for task in dag.tasks)
    return {str(given[name].value) for given in arguments for name in _LINKS if name in given}


def _has_links(facts: FileFacts) -> bool:
    tasks = (task for dag in facts.dags for task in dag.tasks)
    return any(dag.assets for dag in facts.dags) or any(
        task.outlets or any(name in task.arguments for name in _LINKS) for task in tasks
    )
