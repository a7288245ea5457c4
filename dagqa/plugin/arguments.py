"""Reads from pytest's command line which DAG files and checks are wanted."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from fnmatch import fnmatch
from pathlib import Path

import pytest

from dagqa.commands import options_from
from dagqa.commands.targets import files_under, find_targets
from dagqa.errors import InternalError, UsageError
from dagqa.findings import CHECKS


@contextmanager
def as_pytest_errors() -> Iterator[None]:
    """Turn dagqa's errors into pytest's, which show one message and no traceback."""
    try:
        yield
    except UsageError as error:
        raise pytest.UsageError(f"dagqa: {error}") from None
    except InternalError as error:
        pytest.exit(f"dagqa: {error}", pytest.ExitCode.INTERNAL_ERROR)


class Arguments:
    """Sorts the path arguments into DAG files, single items such as `dags/a.py::catchup`, and the user's tests."""

    def __init__(self, config: pytest.Config, follow_changes: bool = True) -> None:
        self._config = config
        self._start = config.invocation_params.dir
        named = config.args if config.args_source is pytest.Config.ArgsSource.ARGS else []
        self._arguments = {argument: self._split(argument) for argument in named}
        paths = list(dict.fromkeys(path for path, _ in self._arguments.values()))
        tests = [path for path in paths if self._is_test(path)]
        since = config.option.dagqa_changed_since if follow_changes else None
        self.dag_paths = [path for path in paths if path not in tests]
        self.project, files = find_targets(self._start, self.dag_paths, since)
        if tests and since is None:
            among_tests = files_under(self.project, tests)
            # Naming only tests does not narrow the DAGs, unless the flag merely came from `addopts`.
            if files is not None or among_tests or "--dagqa" not in config.invocation_params.args:
                files = (files or frozenset()) | among_tests
        self.options = options_from(vars(config.option), self._without_ignored(files), "dagqa_")
        self._wanted = self._single_items()

    def wants(self, path: str, check: str) -> bool:
        return check in self._wanted.get(path, CHECKS)

    def arguments_for_pytest(self) -> list[str]:
        """Return the arguments without the DAG files, which pytest would import."""

        def is_ours(path: Path) -> bool:
            return path.is_file() and (not self._is_test(path) or bool(files_under(self.project, [path])))

        return [arg for arg in self._config.args if arg not in self._arguments or not is_ours(self._arguments[arg][0])]

    def _split(self, argument: str) -> tuple[Path, str]:
        path, _, name = argument.partition("::")
        return Path(os.path.abspath(self._start / path)), name

    def _is_test(self, path: Path) -> bool:
        patterns = self._config.getini("python_files")
        if path.is_dir():
            folders = {Path(os.path.abspath(self._config.rootpath / each)) for each in self._config.getini("testpaths")}
            parts = Path(os.path.relpath(path, self._config.rootpath)).parts
            return path in folders - {self._config.rootpath} or not {"test", "tests"}.isdisjoint(parts)
        if not path.exists():
            return bool(self._config.option.pyargs)
        return any(fnmatch(path.name, pattern) for pattern in patterns) or self._is_test(path.parent)

    def _without_ignored(self, files: frozenset[str] | None) -> frozenset[str] | None:
        ignored = set(files_under(self.project, [self._split(path)[0] for path in self._config.option.ignore or ()]))
        for glob in self._config.option.ignore_glob or ():
            pattern = str(self._start / glob)
            ignored |= {path for path in self.project.files if fnmatch(str(self.project.root / path), pattern)}
        if not ignored:
            return files
        return frozenset({*self.project.files, *self.project.skipped} if files is None else files) - ignored

    def _single_items(self) -> dict[str, set[str]]:
        wanted: dict[str, set[str]] = {}
        if not any(name for _, name in self._arguments.values()):
            return wanted
        for argument, (path, name) in self._arguments.items():
            for file in files_under(self.project, [path]):
                if name and name not in CHECKS:
                    raise UsageError(f"{argument} names no check. The checks are: {', '.join(CHECKS)}.")
                wanted.setdefault(file, set()).update([name] if name else CHECKS)
        return wanted
