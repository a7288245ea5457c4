"""The base of every sandbox: what it offers to the worker inside it, and to the watchdog outside."""

import os
import re
import sys
import tempfile
from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from itertools import chain
from pathlib import Path
from typing import Protocol

from dagqa.project import Deployment, Project, Read
from dagqa.sandbox.aliases import Aliases, usable_mounts
from dagqa.sandbox.changes import Change
from dagqa.sandbox.paths import below, folder_unwatched, link_target, remove, total_size
from dagqa.sandbox.refusals import Attempt, Refusal

_NEARLY_NOTHING = 2**16
_CHUNK = 2**16


class ReadTracker(Protocol):
    """The worker's side of `dagqa.sandbox.reads.ReadLog`."""

    def begin_job(self) -> None: ...

    def so_far(self) -> list[Read] | None: ...

    def without_listings(self) -> AbstractContextManager[None]: ...


class Workspace:
    """The project in place, with nothing around it: parsing relies on its own guard, and tasks do not run.

    A sandbox is a subclass. It is built in the watchdog process, which then forks the worker.
    """

    confined = False
    runs_tasks = False
    serves_one_job = False
    tracks_reads = False
    """Set for all sandboxes of an interpreter whose results may be cached."""

    def __init__(self, project: Project, deployment: Deployment, scratch: Path, private: Path) -> None:
        self.project = project
        """The project as checked code sees it."""
        self.deployment = deployment
        """The one whose files this sandbox serves."""
        self.scratch = scratch
        """Shared by the whole run. Nothing below it is state."""
        self.private = private
        """An empty folder of this sandbox alone, gone when it ends."""
        self.temporary = private / "tmp"
        """What checked code gets as `TMPDIR`."""
        self.read_log: ReadTracker | None = None
        """Set in the worker, once a monitor is in place that reports every look-up."""
        self._aliases = Aliases(usable_mounts(deployment.mounts, scratch), private / "links")
        self._most_bytes = project.settings.limits.disk_mb * 2**20

    @classmethod
    def prepare(cls) -> None:
        """Do once, before any fork, what every worker would otherwise repeat."""

    def restrict(self) -> None:
        """Give up what checked code must not have. Called in the worker, before any job."""
        import resource  # Windows lacks it, and must get as far as saying that it is not supported.

        _, hard = resource.getrlimit(resource.RLIMIT_FSIZE)
        largest = self._most_bytes if hard == resource.RLIM_INFINITY else min(hard, self._most_bytes)
        resource.setrlimit(resource.RLIMIT_FSIZE, (largest, largest))
        self._aliases.install()

    def begin_job(self) -> None:
        """Called in the worker, before each job."""
        if self.read_log:
            self.read_log.begin_job()

    def reads(self) -> list[Read] | None:
        """Return every path that the current job has named so far, or None if that is not known."""
        return self.read_log.so_far() if self.read_log else None

    def listing_unnoted(self) -> AbstractContextManager[None]:
        """Keep the folders that dagqa itself lists within the block out of `reads`."""
        return self.read_log.without_listings() if self.read_log else nullcontext()

    def own_prefixes(self) -> tuple[str, ...]:
        """Return how the paths start by which `changed` and `original` look at the sandbox itself."""
        return ()

    def on_machine(self, path: str) -> str:
        """Return what a real path inside stands for outside."""
        return self._aliases.actual(path)

    def changed(self) -> Iterator[str]:
        """List every absolute path that may differ from its original, folders and removed paths included."""
        return iter(())

    def original(self, path: str) -> str:
        """Return where the untouched version of a changed path can be read, if there is one."""
        return path

    def actual(self, path: str) -> str:
        """Translate a path as a task names it, perhaps by a container path, to the form that `changed` gives."""
        return self._aliases.actual(os.path.realpath(path))

    def refusals(self) -> list[Refusal]:
        """Return what was refused since the last call."""
        paths, self._aliases.untranslated = self._aliases.untranslated, []
        refused = [Refusal(Attempt.PASS_PATH, path, "which takes a TMPDIR without spaces") for path in paths]
        with folder_unwatched(self.private) as private:
            return [*refused, Refusal(Attempt.FILL_DISK)] if is_exhausted(private) else refused

    def is_full(self) -> bool:
        """Tell whether a write may have failed for lack of space."""
        written = chain(self.changed(), below(str(self.private)))
        return is_exhausted(self.private) or total_size(written) >= self._most_bytes

    def needs_copy(self) -> bool:
        """Tell whether the last job failed to write to a project that it was given read-only."""
        return False

    def shown(self, path: str) -> str:
        """Return a path as reports give it."""
        return path.removeprefix(f"{self.project.root}/")

    def shown_in(self, text: str) -> str:
        """Rewrite the paths in a text as reports give them, the same on every machine and in every run."""
        text = text.replace(str(self.temporary), "$TMPDIR")
        return re.sub(rf"(?<![\w.-]){re.escape(str(self.project.root))}/(?=[\w.])", "", text)

    def read_link(self, path: str) -> str | None:
        """Return where a link leads that a system call is about to pass through. Called in the watchdog."""
        return link_target(path)

    def admits(self, change: Change) -> bool:
        """Tell whether a system call may make this change. Called in the watchdog."""
        return False

    def may_reach_copy(self, name: str) -> bool:
        """Tell from a path as a call spelt it whether `look_up` is needed. Called in the watchdog."""
        return False

    def look_up(self, path: str, *, opens: bool) -> None:
        """Get ready for a call that only reads, or raise `Refused`. Called in the watchdog."""

    def start_monitor(self) -> None:
        """Start answering the worker's system calls. Called in the watchdog, once the worker is forked."""

    def close(self) -> None:
        """Remove what the sandbox leaves. Called in the watchdog, once all else has ended."""
        remove(str(self.private))


def is_exhausted(place: Path | int) -> bool:
    space = os.statvfs(place)
    return space.f_blocks > 0 and space.f_bavail * space.f_frsize < _NEARLY_NOTHING


class Journal:
    """Passes texts among a process and its forks. Each keeps its own place in it, so all of them read every text."""

    def __init__(self) -> None:
        if sys.platform == "linux":
            from dagqa.sandbox import linux  # Windows cannot import it.

            self._file = linux.memory_file("journal")  # It can be written when the disk is full.
        else:
            self._file, name = tempfile.mkstemp()
            os.unlink(name)
        self._position = 0

    def add(self, *texts: str) -> None:
        os.write(self._file, b"".join(os.fsencode(text) + b"\0" for text in texts))

    def unread(self) -> list[str]:
        data = bytearray()
        while chunk := os.pread(self._file, _CHUNK, self._position + len(data)):
            data += chunk
        *whole, partial = bytes(data).split(b"\0")
        self._position += len(data) - len(partial)
        return list(dict.fromkeys(map(os.fsdecode, whole)))
