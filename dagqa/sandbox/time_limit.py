"""Time limits that count only the time a job really had, so that a suspended or busy machine does not use them up."""

import contextlib
import os
import select
import sys
import time

_SAMPLE_SECONDS = 0.2
_SHARE_OF_DISK_WAITS = 0.1
"""A slow disk is not the job's doing, but a wait for one that never answers must end too."""


class TimeLimit:
    """A limit on a process and its descendants, which are sampled while the caller waits for them.

    While they all sleep, the clock counts. While any wants a processor, only the processor time that they got counts.
    A sample never counts for more than its planned length, so time in which the caller was suspended is left out.
    """

    def __init__(self, seconds: float, process: int) -> None:
        self._left = seconds
        self._process = process
        self._sampled_at = time.perf_counter()  # In a worker, `time.monotonic` skips ahead.
        self._processor_seconds: float | None = None

    def wait_to_read(self, descriptor: int) -> bool:
        """Wait until there is something to read. Return False if the limit passes first."""
        readable = select.poll()
        readable.register(descriptor, select.POLLIN)
        while not readable.poll(1000 * min(max(self._left, 0), _SAMPLE_SECONDS)):
            if self.has_passed():
                return bool(readable.poll(0))
        return True

    def has_passed(self) -> bool:
        planned = min(self._left, _SAMPLE_SECONDS)
        if self._left > 0 and time.perf_counter() - self._sampled_at >= planned:
            share, total = _sample(self._process)
            used = 0 if self._processor_seconds is None else total - self._processor_seconds
            now = time.perf_counter()
            elapsed = min(now - self._sampled_at, 2 * _SAMPLE_SECONDS)
            self._left -= min(elapsed, max(used, elapsed * share))
            self._sampled_at, self._processor_seconds = now, total
        return self._left <= 0


def _sample(root: int) -> tuple[float, float]:
    """Return the share of the clock's time that counts now, and the processor time that the processes have used."""
    if sys.platform != "linux":  # On macOS psutil calls every process running, so a hang would never end.
        return 1, 0
    import psutil  # Only a wait that lasts pays for the import.

    states: set[str] = set()
    family, total = [], 0.0
    with contextlib.suppress(psutil.Error):
        family = [psutil.Process(root), *psutil.Process(root).children(recursive=True)]
    for process in family:
        if process.pid != os.getpid():
            with contextlib.suppress(psutil.Error):
                total += sum(process.cpu_times()[:4])  # Its own, and that of its children which have ended.
                states.update(psutil.Process(each.id).status() for each in process.threads())
    if psutil.STATUS_RUNNING in states:
        return 0, total
    return _SHARE_OF_DISK_WAITS if psutil.STATUS_DISK_SLEEP in states else 1, total
