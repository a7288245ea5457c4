"""Sleeps and waits that move the clock in place of taking time."""

import asyncio
import sys
import threading
import time
from collections.abc import Iterator
from typing import Any

from dagqa.worker.clock import Clock
from dagqa.worker.host.execution import Unknown
from dagqa.worker.patching import Patch

NEVER_COMES = "waits for something that does not come in the sandbox"
_PATIENCE = 40 * 24 * 3600
_MOST_SLEEPS = 100_000
# Libraries poll at this pace for a thread or a process, which does need real time.
_POLLING = 0.05


class Waiting:
    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._sleep, self._async_sleep, self._monotonic = time.sleep, asyncio.sleep, time.monotonic
        self._skipped = 0.0
        self.begin(polls=False)

    def begin(self, *, polls: bool) -> None:
        """A sensor `polls`: its waits grow, so that a week of them passes in a few dozen pokes."""
        self._polls = polls
        self._sleeps = 0
        self.waited = 0.0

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
                self.skip(seconds)

        async def async_sleep(delay: float, result: Any = None) -> Any:
            if delay > _POLLING:
                self.skip(delay)
            return await self._async_sleep(0 if delay > _POLLING else delay, result)

        yield asyncio, "sleep", async_sleep
        yield time, "monotonic", lambda: self._monotonic() + self._skipped
        for module in list(sys.modules.values()):
            if getattr(module, "__dict__", {}).get("sleep") is self._sleep:
                yield module, "sleep", sleep
