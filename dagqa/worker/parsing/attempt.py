"""One watched parse."""

import os
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

from dagqa.facts.parsing import Effect
from dagqa.patching import patched
from dagqa.worker.hashing import Hashing
from dagqa.worker.host.construction import ConstructionLog
from dagqa.worker.job import Job
from dagqa.worker.parsing.computation import profiling
from dagqa.worker.parsing.effects import Watch, watching
from dagqa.worker.parsing.importing import Parsed, load
from dagqa.worker.parsing.inputs import InputLog
from dagqa.worker.parsing.libraries import ImportLog
from dagqa.worker.parsing.surroundings import surroundings
from dagqa.worker.parsing.swallowed import Swallowed
from dagqa.worker.parsing.timeline import Timeline, following
from dagqa.worker.store import Access, Store, serving


@dataclass
class Attempt:
    parsed: Parsed
    built: ConstructionLog
    effects: list[Effect]
    placeholders: list[tuple[Access, str]]
    """Those handed out so far: the list grows while templates are rendered."""
    timeline: Timeline
    imports: ImportLog
    hashing: Hashing
    watch: Watch
    seconds: float
    processor_seconds: float


@contextmanager
def attempt(job: Job, path: str, timeline: Timeline, env: dict[str, str] | None = None) -> Iterator[Attempt]:
    """Parse the file. Within the block its modules are alive and the guard stands, so more of its code can be run."""
    project, scratch = job.project, str(job.workspace.scratch)
    deployment = project.deployment_of(path)
    job.step("parsing", project.settings.limits.parse_seconds)
    watch = Watch(project, job.confined, scratch, InputLog(project, scratch))
    imports, built, hashing = ImportLog(project), ConstructionLog(project), Hashing(project)
    placeholders: list[tuple[Access, str]] = []
    store = Store(dict(deployment.variables), deployment.connections, placeholders=True)
    store.on_access = watch.record
    store.on_missing = lambda kind, key: placeholders.append((kind, key))
    with ExitStack() as stack:
        stack.enter_context(surroundings(project, deployment, env))
        stack.enter_context(serving(store))
        stack.enter_context(watching(watch))
        stack.enter_context(patched([*watch.inputs.patches(), *imports.patches()]))
        began, worked, given_paths = time.perf_counter(), time.process_time(), set(sys.path)
        swallowed = Swallowed(project)
        patches = [*built.patches(), hashing.patch(), swallowed.patch()]
        with patched(patches), following(timeline), profiling(project) as profile:
            parsed = load(project, path)
            seconds = time.perf_counter() - began, time.process_time() - worked
            if imports.left_patches():
                job.retire()
        parsed.errors += swallowed.errors
        parsed.failures += swallowed.errors.values()
        added_paths = (os.path.abspath(folder) for folder in set(sys.path) - given_paths)
        watch.inputs.folders.update(imports.searched_in_vain(), added_paths)
        watch.inputs.untracked |= imports.may_read_unseen()
        effects = [*watch.effects.values(), *imports.heavy(), *profile.heavy()]
        yield Attempt(parsed, built, effects, placeholders, timeline, imports, hashing, watch, *seconds)
