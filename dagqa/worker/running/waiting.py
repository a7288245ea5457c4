"""Sleeps and waits that move the clock in place of taking time."""

import asyncio
import contextlib
import sys
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

import psutil

from dagqa.worker.clock import Clock
from dagqa.worker.host.execution import Unknown
from dagqa.worker.patching import Patch

NEVER_COMES = "waits for something that does not come in the sandbox"
_PATIENCE = 40 * 24 * 3600
_MOST_SLEEPS = 100_000
# Libraries poll at this pace for a thread or a process, which does need real time.
_POLLING = 0.05
# A child that uses no processor for this long is taken for a server, which the task is not waiting for.
_IDLE_SECONDS = 5
_CHILD_POLLING = 0.005


class Waiting:
    def __init__(self, clock: Clock, children: Callable[[], list[int]] = list) -> None:
        """`children` gives the running processes that the current task has started."""
        self._clock = clock
        self._children = children
        self._sleep, self._async_sleep, self._monotonic = time.sleep, asyncio.sleep, time.monotonic
        self._skipped = 0.0
        self.begin(polls=False)

    def begin(self, *, polls: bool) -> None:
        """A sensor `polls`: its waits grow, so that a week of them passes in a few dozen pokes."""
        self._polls = polls
        self._sleeps = 0
        self.waited = 0.0
        self._idle = self._work = 0.0

    def skip(self, seconds: float) -> None:
        seconds = max(seconds, self.waited / 2 if self._polls else 0)
        self.waited += seconds
        self._skipped += seconds
        self._sleeps += 1
        if self.waited > _PATIENCE or self._sleeps > _MOST_SLEEPS:
            raise Unknown(NEVER_COMES)
        self._clock.advance(seconds)

    def patches(self) -> Iterator[Patch]:
        def sleep(seconds: float) -> None:
            if seconds <= _POLLING or threading.active_count() > 1:
                self._sleep(min(seconds, _POLLING))
            if seconds > _POLLING:
                self.skip(self._wait_for_children(seconds))

        async def async_sleep(delay: float, result: Any = None) -> Any:
            if delay > _POLLING:
                self.skip(self._wait_for_children(delay))
            return await self._async_sleep(0 if delay > _POLLING else delay, result)

        yield asyncio, "sleep", async_sleep
        yield time, "monotonic", lambda: self._monotonic() + self._skipped
        for module in list(sys.modules.values()):
            if getattr(module, "__dict__", {}).get("sleep") is self._sleep:
                yield module, "sleep", sleep

    def _wait_for_children(self, seconds: float) -> float:
        """Really wait while a child is at work, since the task may give it a deadline. Return what is left to skip."""
        while seconds > 0 and self._idle < _IDLE_SECONDS and (children := self._children()):
            self._sleep(_CHILD_POLLING)
            seconds -= _CHILD_POLLING
            before, self._work = self._work, _processor_seconds(children)
            self._idle = self._idle + _CHILD_POLLING if before == self._work else 0
        return max(seconds, 0)


def _processor_seconds(children: list[int]) -> float:
    total = 0.0
    for child in children:
        with contextlib.suppress(psutil.Error):
            family = psutil.Process(child)
            total += sum(sum(member.cpu_times()) for member in (family, *family.children(recursive=True)))
    return total
