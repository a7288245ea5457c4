"""Records the files and environment variables that a parse looks at, so that its result can be cached."""

import os
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

from dagqa.facts.parsing import Inputs
from dagqa.patching import Patch
from dagqa.project import Project
from dagqa.worker.parsing.callers import libraries_between, package_of

_Environ: Any = type(os.environ)


@dataclass
class InputLog:
    """What one parse has looked at."""

    project: Project
    scratch: str
    files: set[str] = field(default_factory=set)
    folders: set[str] = field(default_factory=set)
    searched: set[str] = field(default_factory=set)
    env: set[str] = field(default_factory=set)
    unset: dict[str, None] = field(default_factory=dict)
    """Environment variables that the project's code asked for in vain, in order."""
    untracked: bool = False

    def file(self, path: Any) -> None:
        if isinstance(path, str | bytes | os.PathLike):
            self.files.add(os.path.abspath(os.fsdecode(path)))

    def folder(self, path: Any) -> None:
        # The import system lists folders only when its cache is cold.
        if not isinstance(path, int) and not sys._getframe(3).f_code.co_filename.startswith("<frozen importlib"):
            self.folders.add(os.path.abspath(os.fsdecode(path or ".")))

    def patches(self) -> Iterator[Patch]:
        for name in ("stat", "lstat", "access"):
            yield os, name, self._probe(getattr(os, name))
        get, iterate = _Environ.__getitem__, _Environ.__iter__

        def getitem(environ: Any, name: Any) -> Any:
            if not isinstance(name, str) or name.startswith("AIRFLOW__"):
                return get(environ, name)
            self.env.add(name)
            try:
                return get(environ, name)
            except KeyError:
                if self._calling_packages() <= {"os", "collections"}:
                    self.unset[name] = None
                raise

        def names(environ: Any) -> Any:
            if "airflow" not in self._calling_packages():  # It only looks for its own settings.
                self.env.add("*")
            return iterate(environ)

        yield _Environ, "__getitem__", getitem
        yield _Environ, "__iter__", names

    def summary(self, clock: bool) -> Inputs:
        files, folders, searched = map(self._shown, (self.files, self.folders, self.searched))
        return Inputs(files, folders, searched, sorted(self.env), clock, self.untracked)

    def _probe(self, original: Callable[..., Any]) -> Callable[..., Any]:
        def probe(path: Any, *args: Any, **kwargs: Any) -> Any:
            self.file(path)
            return original(path, *args, **kwargs)

        return probe

    def _calling_packages(self) -> set[str]:
        """The packages through which the project asks. What it has no part in counts as Airflow's doing."""
        between = libraries_between(self.project, sys._getframe(2))
        return {"airflow"} if between is None else set(map(package_of, between))

    def _shown(self, paths: set[str]) -> list[str]:
        root = f"{self.project.root}/"
        foreign = (f"{sys.prefix}/lib", f"{sys.base_prefix}/lib", f"{self.scratch}/", "/proc/", "/sys/", "/dev/")
        ours = (path for path in paths if "/site-packages" not in path and "/dagqa/worker/" not in path)
        own = (path for path in ours if not f"{sys.prefix}/".startswith(f"{path}/") or f"{path}/".startswith(root))
        return sorted(
            f"{path}/".removeprefix(root).rstrip("/") or "."
            for path in own
            if path.startswith(root) or not path.startswith(foreign)
        )
