"""The wall clock that tasks see.

libfaketime, loaded into the interpreter and all that it starts, moves the clock of Python, shells and SQL engines
alike. Where there is no build of it, time-machine moves Python's alone.
"""

import contextlib
import glob
import importlib.util
import os
import shutil
import sys
import time
from datetime import datetime
from pathlib import Path

_SYSTEM_LIBRARIES = ("/usr/lib*/*/faketime/libfaketimeMT.so.1", "/usr/lib*/faketime/libfaketimeMT.so.1")
_SETTINGS = {
    "FAKETIME": "+0",
    "FAKETIME_NO_CACHE": "1",
    "FAKETIME_DONT_FAKE_MONOTONIC": "1",
    "FAKETIME_FORCE_MONOTONIC_FIX": "0",
    "NO_FAKE_STAT": "1",
}


def preload_environment() -> dict[str, str]:
    """Return the environment variables that load libfaketime, or none where there is no build of it."""
    if sys.platform != "linux":
        return {}
    package = importlib.util.find_spec("libfaketime")
    folders = (package.submodule_search_locations or []) if package else []
    packaged = [f"{glob.escape(folder)}/vendor/libfaketime/src/libfaketime.so.1" for folder in folders]
    library = next((path for pattern in (*packaged, *_SYSTEM_LIBRARIES) for path in glob.iglob(pattern)), None)
    if library is None:
        return {}
    # LD_PRELOAD cannot hold a space, so the folder goes on the search path.
    folder, name = os.path.split(library)
    return _SETTINGS | {
        "LD_PRELOAD": f"{name} {os.environ.get('LD_PRELOAD', '')}".strip(),
        "LD_LIBRARY_PATH": f"{folder}:{os.environ.get('LD_LIBRARY_PATH', '')}".strip(":"),
    }


def forget_shared_memory() -> None:
    """Remove libfaketime's two files in /dev/shm, which it would do only at an orderly exit."""
    if shared := os.environ.pop("FAKETIME_SHARED", None):
        semaphore, memory = shared.split()
        for name in (f"sem.{semaphore[1:]}", memory[1:]):
            with contextlib.suppress(OSError):
                os.unlink(f"/dev/shm/{name}")


class Clock:
    """A clock that ticks, and can be set."""

    def __init__(self) -> None:
        self._real_minus_counter = time.time() - time.perf_counter()
        self._inherited = {key: os.environ[key] for key in preload_environment() if key in os.environ}
        self._travel = contextlib.ExitStack()
        self._offset = 0.0
        self._followers: list[int] = []
        os.environ["FAKETIME"] = "+1000"
        self.reaches_everything = time.time() - self.real() > 500
        os.environ["FAKETIME"] = "+0"

    def real(self) -> float:
        return self._real_minus_counter + time.perf_counter()

    def set(self, moment: datetime) -> None:
        self._move(moment.timestamp() - self.real())

    def advance(self, seconds: float) -> None:
        self._move(self._offset + seconds)

    def reset(self) -> None:
        self._move(0)

    def environment(self) -> dict[str, str]:
        """What a child process needs to see the same time."""
        return self._inherited | {"FAKETIME": f"{self._offset:+f}"}

    def follower_environment(self, folder: Path, seen_as: str) -> dict[str, str]:
        """What a server needs to follow every later move. It may be able to read only `folder`, under that name."""
        if not self.reaches_everything:
            return {}
        library = self._inherited["LD_PRELOAD"].split()[0]
        shutil.copyfile(Path(self._inherited["LD_LIBRARY_PATH"].partition(":")[0], library), folder / library)
        self._followers.append(os.open(folder / "clock", os.O_WRONLY | os.O_CREAT, 0o644))
        self.advance(0)
        searched = f"{self._inherited['LD_LIBRARY_PATH']}:{seen_as}"
        by_file = {"LD_PRELOAD": library, "LD_LIBRARY_PATH": searched, "FAKETIME_TIMESTAMP_FILE": f"{seen_as}/clock"}
        return {name: value for name, value in _SETTINGS.items() if name != "FAKETIME"} | by_file

    def _move(self, offset: float) -> None:
        self._offset = offset
        for follower in self._followers:
            os.pwrite(follower, f"{offset:+021f}\n".encode(), 0)  # Always as long, so never seen half written.
        if self.reaches_everything:
            os.environ["FAKETIME"] = f"{offset:+f}"
        else:
            import time_machine

            self._travel.close()
            self._travel.enter_context(time_machine.travel(self.real() + offset))
