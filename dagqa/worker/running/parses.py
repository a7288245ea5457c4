"""Parses that the many DAGs of one file share, so that proving them all is not quadratic."""

import gc
import os
import sys
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from types import ModuleType
from typing import NamedTuple

from dagqa.project import Project
from dagqa.worker.parsing.importing import Parsed, parsed
from dagqa.worker.parsing.surroundings import surroundings

_MOST_KEPT = 40


class _Kept(NamedTuple):
    result: Parsed
    modules: dict[str, ModuleType]
    paths: list[str]
    env: dict[str, str]


_kept: dict[tuple[str, Hashable], _Kept] = {}


@contextmanager
def shared_parse(project: Project, path: str, occasion: Hashable) -> Iterator[Parsed]:
    """The file as it was parsed for another of its DAGs on the same occasion. No DAG may name one twice."""
    if kept := _kept.get((path, occasion)):
        with surroundings(project, project.deployment_of(path)):
            sys.modules.update(kept.modules)
            sys.path[:] = kept.paths
            os.environ.update(kept.env)
            yield kept.result
        return
    if len(_kept) >= _MOST_KEPT or any(other != path for other, _ in _kept):
        _kept.clear()
        gc.unfreeze()
    modules, env = set(sys.modules), dict(os.environ)
    with parsed(project, path) as result:
        if not result.failures:
            added = {name: module for name, module in sys.modules.items() if name not in modules}
            _kept[path, occasion] = _Kept(result, added, list(sys.path), dict(os.environ.items() - env.items()))
            gc.freeze()  # Or every collection would walk all the DAGs that are kept.
        yield result
