"""Keeps the parses of a file with many DAGs, so that one parse serves one run of each."""

import gc
import os
import sys
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from types import ModuleType
from typing import NamedTuple

from dagqa.project import Project
from dagqa.worker.parsing.importing import Parsed, parse_environment, parsed

_MOST_KEPT = 40


class _Kept(NamedTuple):
    result: Parsed
    modules: dict[str, ModuleType]
    paths: list[str]
    env: dict[str, str]


class SharedParses:
    """The parses of one file, by the occasion for which each was made."""

    def __init__(self, project: Project, path: str) -> None:
        self._project = project
        self._path = path
        self._kept: dict[Hashable, _Kept] = {}

    @contextmanager
    def parsed(self, occasion: Hashable) -> Iterator[Parsed]:
        """Give the file as it was parsed for another of its DAGs on the same occasion. No DAG may name one twice."""
        if kept := self._kept.get(occasion):
            with parse_environment(self._project, self._project.deployment_of(self._path)):
                sys.modules.update(kept.modules)
                sys.path[:] = kept.paths
                os.environ.update(kept.env)
                yield kept.result
            return
        if len(self._kept) >= _MOST_KEPT:
            self._kept.clear()
            gc.unfreeze()
        modules, env = set(sys.modules), dict(os.environ)
        with parsed(self._project, self._path) as result:
            if not result.failures:
                added = {name: module for name, module in sys.modules.items() if name not in modules}
                self._kept[occasion] = _Kept(result, added, list(sys.path), dict(os.environ.items() - env.items()))
                gc.freeze()  # Or every collection would walk all the DAGs that are kept.
            yield result
