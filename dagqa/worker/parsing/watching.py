"""Parses a file once, and records all that the parse builds, reads and does."""

import logging
import os
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import Any

from msgspec.structs import replace

from dagqa.facts.parsing import Effect, Failure
from dagqa.findings import Place
from dagqa.frames import project_paths, project_trace
from dagqa.patching import Patch, patched
from dagqa.project import Project
from dagqa.worker.hashing import Hashing
from dagqa.worker.host.construction import ConstructionLog
from dagqa.worker.job import Job
from dagqa.worker.parsing.computation import profiling
from dagqa.worker.parsing.effects import EffectLog, recording_effects
from dagqa.worker.parsing.importing import Parsed, failure_of, load, parse_environment
from dagqa.worker.parsing.inputs import InputLog
from dagqa.worker.parsing.libraries import ImportLog
from dagqa.worker.parsing.parse_clock import ParseClock, using_clock
from dagqa.worker.store import Access, Store, serving

_DAG_MAKERS = ("dagfactory",)


@dataclass
class WatchedParse:
    """One parse of a file, with all that was recorded of it."""

    parsed: Parsed
    built: ConstructionLog
    effects: list[Effect]
    placeholders: list[tuple[Access, str]]
    """Those handed out so far: the list grows while templates are rendered."""
    clock: ParseClock
    imports: ImportLog
    hashing: Hashing
    log: EffectLog
    seconds: float
    processor_seconds: float


@contextmanager
def watched_parse(job: Job, path: str, clock: ParseClock, env: dict[str, str] | None = None) -> Iterator[WatchedParse]:
    """Parse the file. Within the block its modules stay alive and watched, so more of its code can be run."""
    project, scratch = job.project, str(job.workspace.scratch)
    deployment = project.deployment_of(path)
    job.step("parsing", project.settings.limits.parse_seconds)
    log = EffectLog(project, job.confined, scratch, InputLog(project, scratch))
    imports, built, hashing = ImportLog(project), ConstructionLog(project), Hashing(project)
    placeholders: list[tuple[Access, str]] = []
    store = Store(dict(deployment.variables), deployment.connections, placeholders=True)
    store.on_access = log.record
    store.on_missing = lambda kind, key: placeholders.append((kind, key))
    with ExitStack() as stack:
        stack.enter_context(parse_environment(project, deployment, env))
        stack.enter_context(serving(store))
        stack.enter_context(recording_effects(log))
        stack.enter_context(patched([*log.inputs.patches(), *imports.patches()]))
        began, worked, given_paths = time.perf_counter(), time.process_time(), set(sys.path)
        swallowed = _LoggedErrors(project)
        patches = [*built.patches(), hashing.patch(), swallowed.patch()]
        with patched(patches), using_clock(clock), profiling(project) as profile:
            parsed = load(project, path)
            seconds = time.perf_counter() - began, time.process_time() - worked
            if imports.patched_a_library():
                job.retire()
        parsed.errors += swallowed.errors
        parsed.failures += swallowed.errors.values()
        added_paths = (os.path.abspath(folder) for folder in set(sys.path) - given_paths)
        log.inputs.searched.update(imports.folders_of_failed_imports(), added_paths)
        log.inputs.untracked |= imports.may_read_in_c()
        effects = [*log.effects.values(), *imports.heavy(), *profile.heavy()]
        if deployment.policies:  # Airflow imports them once, so what that does is no work of this file.
            own = [effect for effect in effects if effect.trace[0].path != project.name_of(deployment.policies)]
            effects, log.inputs.untracked = own, log.inputs.untracked or len(own) < len(effects)
        yield WatchedParse(parsed, built, effects, placeholders, clock, imports, hashing, log, *seconds)


@dataclass
class _LoggedErrors:
    """The errors that dag-factory logs and does not raise, leaving a DAG out."""

    project: Project
    errors: dict[BaseException, Failure] = field(default_factory=dict)

    def patch(self) -> Patch:
        log_error = logging.Logger.error

        def error(logger: logging.Logger, *args: Any, **kwargs: Any) -> None:
            self._note(sys.exception(), args[1:])
            log_error(logger, *args, **kwargs)

        return logging.Logger, "error", error

    def _note(self, error: BaseException | None, logged: tuple[Any, ...]) -> None:
        catcher = error.__traceback__.tb_frame if error and error.__traceback__ else None
        if not (error and catcher and catcher.f_globals.get("__name__", "").startswith(_DAG_MAKERS)):
            return
        named = (project_paths(self.project)[str(each)] for each in logged if str(each).endswith((".yml", ".yaml")))
        if trace := (*project_trace(self.project, catcher), *(Place(path, 1) for path in named if path)):
            self.errors[error] = replace(failure_of(self.project, error, trace), trace=trace, swallowed=True)
