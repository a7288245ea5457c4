"""Samples where a parse spends processor time, which a busy machine does not change."""

import signal
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from types import FrameType

from dagqa.facts.parsing import Effect
from dagqa.findings import Place, Trace
from dagqa.frames import project_trace
from dagqa.project import Project
from dagqa.worker.parsing.callers import libraries_between, package_of

HEAVY_SECONDS = 0.5
_INTERVAL = 0.01
# Building tasks is what a DAG file is for, and imports are weighed apart.
_NOT_COMPUTATION = ("airflow", "importlib", "_frozen_importlib", "_frozen_importlib_external")


@dataclass(repr=False)  # `signal.signal` takes the repr of the handler that it replaces.
class Profile:
    project: Project
    spent: defaultdict[Trace, float] = field(default_factory=lambda: defaultdict(float))
    _sampled: float = field(default_factory=time.thread_time)

    def sample(self, _: int, frame: FrameType | None) -> None:
        earlier, self._sampled = self._sampled, time.thread_time()
        between = libraries_between(self.project, frame)
        if between is not None and not any(package_of(each) in _NOT_COMPUTATION for each in between):
            self.spent[project_trace(self.project, frame)] += self._sampled - earlier

    def heavy(self) -> Iterator[Effect]:
        total = sum(self.spent.values())
        if total >= HEAVY_SECONDS:
            yield Effect("computation", "computation", self._hot_path(total), total)

    def _hot_path(self, total: float) -> Trace:
        """Go down the calls while one line holds nearly all the time, so that the place does not depend on chance."""
        path: Trace = ()
        while True:
            lines: defaultdict[Place, float] = defaultdict(float)
            for trace, seconds in self.spent.items():
                if len(trace) > len(path) and trace[: len(path)] == path:
                    lines[trace[len(path)]] += seconds
            hot = sorted(line for line, seconds in lines.items() if seconds >= 0.9 * total)
            if not hot and not path:
                return (min(line for line, seconds in lines.items() if seconds >= max(lines.values()) / 2),)
            if not hot:
                return path
            path = (*path, hot[0])


@contextmanager
def profiling(project: Project) -> Iterator[Profile]:
    profile = Profile(project)
    previous = signal.signal(signal.SIGVTALRM, profile.sample)
    signal.setitimer(signal.ITIMER_VIRTUAL, _INTERVAL, _INTERVAL)
    try:
        yield profile
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, previous)
