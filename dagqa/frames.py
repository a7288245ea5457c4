"""Telling the project's own code from Airflow's, libraries' and dagqa's."""

import ast
import linecache
import os
import sys
import traceback
from functools import lru_cache
from pathlib import Path
from types import FrameType, TracebackType
from typing import Any

import dagqa
from dagqa.findings import Place, Trace
from dagqa.project import Project

_INSTALLED = {"site-packages", "dist-packages"}


class ProjectPaths(dict[str, str | None]):
    """A self-filling table from any file's name to its path from the root, or None when it is not the project's."""

    def __init__(self, project: Project) -> None:
        self.project = project
        self.mounts = {Path(mount): folder for each in project.deployments for mount, folder in each.mounts.items()}
        self.folders = [
            project.root,
            *(path for each in project.deployments for path in (each.dags, *each.import_paths)),
        ]
        foreign = {Path(sys.prefix), Path(sys.base_prefix), Path(dagqa.__file__).parent}
        # A project may itself stand under a prefix, as in /usr/local/airflow.
        self.foreign = [folder for folder in foreign if not project.root.is_relative_to(folder)]

    def __missing__(self, filename: str) -> str | None:
        found = None if filename.startswith("<") else self._locate(Path(os.path.abspath(filename)))
        if os.path.isabs(filename) or found is None:
            self[filename] = found
        return found

    def is_library(self, module_globals: dict[str, Any]) -> bool:
        """For hot paths: looking at a frame's code calls the audit hook, and looking at its globals does not."""
        file = module_globals.get("__file__")
        return isinstance(file, str) and not self[file]

    def _locate(self, file: Path) -> str | None:
        if any(file.is_relative_to(folder) for folder in self.foreign):
            return None
        mounted = [
            folder / file.relative_to(mount) for mount, folder in self.mounts.items() if file.is_relative_to(mount)
        ]
        for candidate in (file, *mounted):
            for folder in self.folders:
                if candidate.is_relative_to(folder) and _INSTALLED.isdisjoint(candidate.relative_to(folder).parts):
                    return Path(os.path.relpath(candidate, self.project.root)).as_posix()
        return None


_latest: list[ProjectPaths] = []


def project_paths(project: Project) -> ProjectPaths:
    if not _latest or _latest[0].project is not project:
        _latest[:] = [ProjectPaths(project)]
    return _latest[0]


def is_project_file(project: Project, filename: str) -> bool:
    return project_paths(project)[filename] is not None


def project_trace(project: Project, origin: FrameType | TracebackType | None) -> Trace:
    """The project's lines on the way to a frame, or along a traceback. The outermost comes first."""
    paths = project_paths(project)
    if isinstance(origin, TracebackType):
        steps = traceback.walk_tb(origin)
        return tuple(Place(path, line or 1) for frame, line in steps if (path := paths[frame.f_code.co_filename]))
    places = []
    while origin:
        if not paths.is_library(origin.f_globals) and (path := paths[origin.f_code.co_filename]):
            places.append(Place(path, origin.f_lineno or 1))
        origin = origin.f_back
    return tuple(reversed(places))


def source_of(filename: str, module_globals: dict[str, Any] | None = None) -> str:
    """Return the text of a file, as tracebacks show it. That of a zipped module is found through its globals."""
    return "".join(linecache.getlines(filename, module_globals))


@lru_cache(32)
def nodes_of(source: str) -> list[ast.AST]:
    """Return every node of a module, or none if it does not parse, as when a task has overwritten its file."""
    try:
        return list(ast.walk(ast.parse(source)))
    except (SyntaxError, ValueError):
        return []
