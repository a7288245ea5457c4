"""`dagqa check --watch`: keeps Airflow imported, and checks again when something changes that the last round read.

Those paths are polled. That works on any mount, and what else goes on in the project, such as logging, starts no round.
"""

import glob
import os
import stat
import sys
import tempfile
import time
from argparse import Namespace
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, wait
from pathlib import Path
from typing import NoReturn

from dagqa.cache.inputs import Input, inputs_of_load, inputs_of_reads, installation_fingerprint
from dagqa.commands.targets import SHARED_FILES
from dagqa.config.loading import repository_top
from dagqa.discovery.walking import python_files
from dagqa.engine import Engine, Pools
from dagqa.errors import NoDagFound, UsageError
from dagqa.facts import Facts
from dagqa.findings import file_holding
from dagqa.judging import judge
from dagqa.options import Options
from dagqa.phrases import one_line, printable, some
from dagqa.pool import Pool, in_background
from dagqa.pool.loading import import_airflow, import_providers
from dagqa.pool.proving import prepare_to_run_any
from dagqa.project import Project
from dagqa.reports.terminal import Progress
from dagqa.results import Mode, Results
from dagqa.sandbox.paths import remove

_POLL_SECONDS = 0.03
_REST_PER_LOOK = 20
"""Looking takes at most a twentieth of the time, however large the project."""
_SAVE_SECONDS = 0.03
"""An editor may save in several steps. The cache, too, trusts only what has stood for a moment."""

Stamps = dict[str, object]


class Watcher:
    """Repeats a check with the same pools, each time that a path changes which the last one read."""

    def __init__(self, arguments: Namespace) -> None:
        self._start: Path = arguments.project
        self._reports = {os.path.abspath(path) for path in arguments.report}
        self._project: Project | None = None
        self._facts: Facts | None = None
        self._read: set[str] = set()
        """The paths that the last round depended on."""
        self._pools: Pools | None = None
        self._warming: list[Future[None]] = []
        self._installation = installation_fingerprint()

    def close(self) -> None:
        for pool in self._pools or ():
            pool.close()
        self._pools = None

    def repeat(self, check: Callable[[], object]) -> NoReturn:
        is_first = True
        while True:
            began, before = time.time_ns(), self._stamps()
            try:
                check()
            except UsageError as error:
                if is_first and not isinstance(error, NoDagFound):
                    raise
                print(f"{printable(str(error))}\nFailed: nothing was checked.")
            sys.stdout.flush()
            if is_first and sys.stderr.isatty():
                print("Watching for changes. Ctrl-C ends it.", file=sys.stderr)
            is_first = False
            self._read = set(_paths_read(self._facts)) - self._reports if self._facts else set()
            changed = self._wait_for_change(before, began)
            names = some([one_line(os.path.relpath(path)) for path in changed], 3)
            print(f"\n── {time.strftime('%X')}, {names} ──\n", flush=True)
            self._restart_if_outdated(changed)

    def results_of(self, project: Project, options: Options, mode: Mode) -> Results:
        self._project = project
        pools = self._pools_for(project)
        try:
            with Progress(sys.stderr) as progress, Engine(project, options, progress, pools) as engine:
                self._facts = facts = engine.gather()
                return judge(facts, options, notes=engine.notes)
        finally:
            self._tidy(pools)

    def _pools_for(self, project: Project) -> Pools:
        if self._pools and _foundation(self._pools.loading.project) == _foundation(project):
            wait(self._warming)
            for pool in self._pools:
                pool.interpreter.switch_to(project)
        else:
            self.close()
            self._pools = Pools(Pool(project, tracks_reads=True), Pool(project, tracks_reads=True))
            in_background(import_airflow, self._pools.running)
        return self._pools

    def _tidy(self, pools: Pools) -> None:
        """Leave nothing that saw the files as they were, and get ready for the next round while waiting for it."""
        for pool in pools:
            pool.retire_idle_workers()
            for path in pool.interpreter.outbox.iterdir():
                remove(str(path))
        self._warming = [in_background(_warm_up, pools)]

    def _restart_if_outdated(self, changed: list[str]) -> None:
        """This process has imported the team's rules and installed packages, and cannot import them again."""
        rules = self._project.settings.rule_files() if self._project else []
        is_rule = any(path.endswith(f"/{name}") for path in changed for name in rules)
        if is_rule or installation_fingerprint() != self._installation:
            self.close()
            os.execv(sys.executable, [sys.executable, *sys.orig_argv[1:]])

    def _wait_for_change(self, before: Stamps, began: int) -> list[str]:
        """A change that was made during the round counts too."""
        stamps = self._stamps()
        changed = [path for path in before.keys() & stamps.keys() if before[path] != stamps[path]]
        changed += [path for path in stamps.keys() - before.keys() if _is_newer_file(path, began)]
        changed += [path for path in before.keys() - stamps.keys() if before[path] and not os.path.lexists(path)]
        rest = _POLL_SECONDS
        while not changed:
            time.sleep(rest)
            looked, now = time.thread_time(), self._stamps()
            changed = [path for path in now.keys() | stamps.keys() if now.get(path) != stamps.get(path)]
            rest = max(_POLL_SECONDS, (time.thread_time() - looked) * _REST_PER_LOOK)
        time.sleep(_SAVE_SECONDS - min(_SAVE_SECONDS, *map(_seconds_unchanged, changed)))
        return sorted(changed)

    def _stamps(self) -> Stamps:
        return {path: self._stamp(path) for path in {*self._read, *self._project_files()}}

    def _stamp(self, path: str) -> object:
        """A folder is known by its names, without the hidden ones, as which editors keep their own files."""
        try:
            status = os.stat(path)
            if stat.S_ISDIR(status.st_mode):
                names = (name for name in os.listdir(path) if not name.startswith((".", "__pycache__")))
                return {name for name in names if not name.endswith("~") and f"{path}/{name}" not in self._reports}
        except (OSError, ValueError):
            return None
        return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns

    def _project_files(self) -> Iterator[str]:
        """What discovery reads: Python files that may hold DAGs, and the files with settings."""
        project = self._project
        root = project.root if project else self._start
        folders = {root, repository_top(root), self._start}
        for each in project.deployments if project else ():
            folders |= {each.dags, each.home}
            yield from python_files(each.dags, lambda *_: False, searching=each.dags == root)
        if project:
            yield from (
                path
                for name in project.settings.input_files()
                for path in glob.glob(f"{glob.escape(str(root))}/{name}")
            )
        else:
            yield from python_files(root, lambda *_: False, searching=True)
        for folder in filter(os.path.isdir, folders):
            yield from (f"{folder}/{name}" for name in os.listdir(folder) if SHARED_FILES.fullmatch(name))


def _paths_read(facts: Facts) -> Iterable[str]:
    """A folder counts only if it was listed, and never the temporary one, which each round changes."""
    project = facts.project
    inputs = {each for proof in facts.proofs for each in inputs_of_reads(project, proof.reads or [])}
    for path, file in facts.files.items():
        inputs |= inputs_of_load(project, path, facts.source.get(path), file)
        if file.failures and file.inputs:  # The module that it lacks may yet be written.
            inputs.update(Input("folder", name) for name in file.inputs.searched if not os.path.isabs(name))
    for each in inputs:
        path = os.path.normpath(project.root / file_holding(each.name))
        is_listed = each.kind == "folder" and path not in ("/tmp", tempfile.gettempdir())
        if is_listed or (each.kind in ("file", "way") and not os.path.isdir(path)):
            yield path


def _foundation(project: Project) -> object:
    """What an interpreter is started with, and cannot change."""
    return project.root, project.deployments, project.settings.sandbox


def _warm_up(pools: Pools) -> None:
    for pool in pools:
        import_airflow(pool)
        pool.sandbox  # noqa: B018 - it is tried now
        pool.retire_idle_workers()
    import_providers(pools.loading, pools.loading.project.files, least=1)
    prepare_to_run_any(pools.running)


def _seconds_unchanged(path: str) -> float:
    try:
        return max(time.time() - os.stat(path).st_ctime, 0)
    except (OSError, ValueError):
        return 0


def _is_newer_file(path: str, moment: int) -> bool:
    try:
        return os.path.isfile(path) and os.stat(path).st_ctime_ns >= moment
    except OSError:
        return True
