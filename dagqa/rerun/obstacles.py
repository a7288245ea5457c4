"""What keeps a run from proving anything: a host, a Connection or a stand-in that a task could not have."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

from dagqa.errors import UsageError
from dagqa.facts.runs import Obstacle
from dagqa.findings import Trace
from dagqa.frames import project_trace
from dagqa.phrases import toml_key
from dagqa.project import Project
from dagqa.sandbox.addresses import is_local
from dagqa.sandbox.workspace import Workspace

_SUPPLY_CONNECTION = "Supply it under `connections` in [tool.dagqa], or stub the task."
_SUPPLY_VARIABLE = "Supply it under `variables` in [tool.dagqa]."


class Blocked(BaseException):
    """A task needs what only a real deployment has. Not an `Exception`, so that the task cannot carry on."""


class Obstacles:
    """Keeps the first obstacle, whatever the task does about it."""

    def __init__(self, project: Project) -> None:
        self._project = project
        self._first: Obstacle | None = None
        self._missing: Obstacle | None = None

    def block(self, what: str, remedy: str = "", *, is_network: bool = False) -> Blocked:
        """Note an obstacle at the calling line. Raise the result to stop the task."""
        self._first = self._first or Obstacle(what, remedy, self._here(), is_network)
        return Blocked(what)

    def note_missing(self, kind: str, key: str) -> None:
        """It counts only if the task then fails: a watermark, for one, is expected to be missing at first."""
        noun, remedy = ("Connection", _SUPPLY_CONNECTION) if kind == "connection" else ("Variable", _SUPPLY_VARIABLE)
        table, example = ("connections", "TYPE://HOST") if kind == "connection" else ("variables", "VALUE")
        # Where the settings name a file of them, a line would clash with that.
        in_file = isinstance(getattr(self._project.settings, table), str)
        setting = "" if in_file else f'{table}.{toml_key(key)} = "{example}"'
        self._missing = Obstacle(f"needs the {noun} {key}", remedy, self._here(), setting=setting)

    @contextmanager
    def starting_stand_in(self) -> Iterator[None]:
        try:
            yield
        except UsageError as failure:
            raise self.block("needs a stand-in", str(failure)) from None

    def take(self, error: BaseException | None = None, *, failed: bool = False) -> Obstacle | None:
        """The obstacle since the last call. `failed` stands for an error where there is none to give."""
        first, missing = self._first, self._missing
        self._first = self._missing = None
        if not first and isinstance(error, Blocked):
            return Obstacle(str(error), trace=project_trace(self._project, error.__traceback__))
        return first or (missing if error or failed else None)

    @contextmanager
    def set_aside(self) -> Iterator[None]:
        """Keep what is met within the block apart from what was met before it."""
        missing, first = self._missing, self.take()
        try:
            yield
        finally:
            self.take()
            self._first, self._missing = first, missing

    def _here(self) -> Trace:
        return project_trace(self._project, sys._getframe())


class SandboxObstacles(Obstacles):
    """Also what the sandbox refused, and any missing Connection, since a task that went on without it did less."""

    def __init__(self, workspace: Workspace) -> None:
        super().__init__(workspace.project)
        self._workspace = workspace
        self._on_loopback: Obstacle | None = None
        """The latest local connection: to a server of the sandbox's own, unless the sandbox says that it refused it."""

    def note_missing(self, kind: str, key: str) -> None:
        super().note_missing(kind, key)
        if kind == "connection":
            self._first = self._first or self._missing

    def note_reaching(self, host: str, port: object) -> None:
        what = f"tried to reach {host}:{port}" if port else f"tried to reach {host}"
        if is_local(host):
            self._on_loopback = Obstacle(what, trace=self._here(), is_network=True)
        elif self._workspace.confined:
            raise self.block(what, is_network=True)  # At once: a client library would retry for minutes.

    @contextmanager
    def starting_stand_in(self) -> Iterator[None]:
        """What a server tries as it starts is not the task's doing."""
        self._note_refusals()
        try:
            with super().starting_stand_in():
                yield
        finally:
            self._workspace.refusals()

    def take(self, error: BaseException | None = None, *, failed: bool = False) -> Obstacle | None:
        self._note_refusals()
        self._on_loopback = None
        return super().take(error, failed=failed)

    def _note_refusals(self) -> None:
        if refusals := self._workspace.refusals():
            is_network = refusals[0].is_network
            with_line = self._on_loopback if is_network else None
            self._first = self._first or with_line or Obstacle(f"tried to {refusals[0]}", is_network=is_network)
