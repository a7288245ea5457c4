"""Gives a parse a clock that can be moved, is the same for two parses, and is only advanced by a sleep."""

import asyncio
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import time_machine

from dagqa.findings import Place, Trace
from dagqa.frames import project_trace
from dagqa.patching import patched
from dagqa.project import Project
from dagqa.worker.parsing import effects
from dagqa.worker.parsing.callers import libraries_between, package_of

LEAP_SECONDS = 400 * 86_400 + 3_661
"""Far enough to change the year, month, day, weekday, hour, minute and second."""
_MOST_SLEEPS = 1000
_sleep, _async_sleep = time.sleep, asyncio.sleep


class EndlessWait(BaseException):
    """Ends a loop that polls for something that will never come."""


@dataclass
class ParseClock:
    """The time that a parse sees, and the lines that have read it."""

    project: Project
    start: float
    leap: bool = False
    only_at: Place | None = None
    """Leap for this one line, to learn what depends on it."""
    readers: dict[Place, Trace] = field(default_factory=dict)
    _passed: float = 0
    _sleeps: int = 0
    _began: float = field(default_factory=time.perf_counter)  # Some releases of time-machine move `monotonic`.

    def now_ns(self) -> int:
        between = libraries_between(self.project, sys._getframe(1))
        if between is None or any(_keeps_own_time(frame) for frame in between):
            return int((self.start + self._passed + time.perf_counter() - self._began) * 1e9)
        trace = project_trace(self.project, sys._getframe(1))
        self.readers.setdefault(trace[-1], trace)
        self._passed += 0.001
        leaps = self.leap and self.only_at in (None, trace[-1])
        return int((self.start + self._passed + leaps * LEAP_SECONDS) * 1e9)

    def skip(self, seconds: float) -> bool:
        """Pass the time at once, if it is the project that waits."""
        log = effects.current()
        if not (log and seconds > 0 and log.record("sleep", "sleep", float(seconds))):
            return False
        self._passed += seconds
        self._sleeps += 1
        if self._sleeps > _MOST_SLEEPS:
            raise EndlessWait
        return True


_clocks: list[ParseClock] = []


@contextmanager
def using_clock(clock: ParseClock) -> Iterator[ParseClock]:
    sleeps = [(time, "sleep", _skip_sleep), (asyncio, "sleep", _skip_async_sleep)]
    with time_machine.travel(clock.start) as traveller, patched([*sleeps, (traveller, "time_ns", clock.now_ns)]):
        _clocks.append(clock)
        try:
            yield clock
        finally:
            _clocks.pop()


def _keeps_own_time(frame: Any) -> bool:
    """Whether the frame is of logging or an Airflow constructor, which read the clock without changing the DAG."""
    package = package_of(frame)
    return package in ("logging", "structlog") or (package == "airflow" and "init__" in frame.f_code.co_name)


# A library imported during a parse may keep these two, so they outlive any one clock.
def _skip_sleep(seconds: float) -> None:
    if not (_clocks and _clocks[-1].skip(seconds)):
        _sleep(seconds)


def _skip_async_sleep(delay: float, result: Any = None) -> Any:
    return _async_sleep(0 if _clocks and _clocks[-1].skip(delay) else delay, result)
