"""Opens each stand-in when a task first needs it, and keeps those that are open as one piece of state."""

import importlib
import os
import pkgutil
import threading
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, MutableMapping
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from fnmatch import fnmatchcase
from functools import cache, partial
from pathlib import Path
from typing import Any

from dagqa import services
from dagqa.errors import UsageError
from dagqa.facts.runs import Item, Message, Obstacle
from dagqa.patching import intercepting
from dagqa.phrases import did_you_mean
from dagqa.records.tables import Rows
from dagqa.rerun.state import Event, State, StateBackend, Version, Versions
from dagqa.services import Fields, Service, ServiceContext, ServiceKind

Capture = dict[str, Any]
"""By stand-in. One that is left out is as it was when it opened."""


@cache
def service_kinds() -> dict[str, ServiceKind]:
    """Return the `KIND` of each package of `dagqa.services` that has one."""
    names = (found.name for found in pkgutil.iter_modules(services.__path__) if found.ispkg)
    packages = {name: importlib.import_module(f"{services.__name__}.{name}") for name in names}
    return {name: package.KIND for name, package in packages.items() if hasattr(package, "KIND")}


class StandIns(StateBackend):
    """All stand-ins of one sandbox."""

    def __init__(self, context: ServiceContext) -> None:
        self._context = replace(context, open_other=self.get)
        self._owner = os.getpid()
        self._lock = threading.RLock()
        self._lifetime = ExitStack()
        self._opened: Capture = {}
        self._types: dict[str, str] = {}
        """Of the Connections that are not declared, as the first hook to ask for each had it."""
        self._environments: list[MutableMapping[str, str]] = []
        self._spared: Collection[str] = ()
        self._kinds: dict[str, ServiceKind] = {}
        """Those that may be used. Empty outside `serving`."""
        self.open: dict[str, Service] = {}

    def close(self) -> None:
        self._lifetime.close()
        self.open.clear()

    @contextmanager
    def serving(self, *environments: MutableMapping[str, str], spared: Collection[str] = ()) -> Iterator[None]:
        """Let Connections and client libraries open stand-ins, at which the environments are then pointed.

        A test that names Connections or servers of its own has them `spared`, and its clients are left alone.
        """
        settings = self._context.project.settings
        for name in set(settings.disable_stand_ins) - service_kinds().keys():
            raise UsageError(f"disable-stand-ins: there is no stand-in {name}.{did_you_mean(name, service_kinds())}")
        self._kinds = {name: kind for name, kind in service_kinds().items() if name not in settings.disable_stand_ins}
        self._environments, self._spared, self._types = [*environments], spared, {}
        interceptors = {
            client: partial(self._intercept, name, client)
            for name, kind in self._kinds.items()
            for client in kind.clients
            if not spared
        }
        try:
            for service in self.open.values():
                self._redirect(service)
            # A program that a task starts cannot ask for one, so those in the settings are there from the start.
            for name in sorted(self._kinds.keys() & settings.stand_ins().keys()):
                if name not in self.open:
                    self._open(name)
            with intercepting(interceptors):
                yield
        finally:
            self._kinds = {}

    def get(self, name: str) -> Service | None:
        """Return a stand-in, opened if need be, or None if it is turned off."""
        with self._lock:
            if name in self._kinds and name not in self.open:
                with self._context.starting():
                    self._open(name)
            return self.open[name] if name in self._kinds else None

    def connection(self, conn_id: str, own: Fields, hook_type: str | None = None) -> Fields | None:
        """Return what stands in for a Connection, given what the project has under its id and the hook that asks."""
        named = self._context.project.settings.stand_in_for(conn_id)
        is_spared = conn_id in self._spared or self._context.is_tests_own(own.get("host"))
        if name := named or (not is_spared and self._choose(conn_id, own.get("conn_type"), hook_type)):
            service = self.get(name)
            return service.connection(conn_id, {"conn_type": self._types.get(conn_id)} | own) if service else None
        return None

    def take_obstacle(self, *, failed: bool) -> Obstacle | None:
        """Return what a stand-in's server could not do since the last call."""
        return next(filter(None, [service.take_obstacle(failed=failed) for service in self.open.values()]), None)

    def lacked(self, error: BaseException) -> Obstacle | None:
        """Return what a stand-in lacked or could not do, if that is why a task failed."""
        found = (service.lacked(cause) for cause in causes(error) for service in self.open.values())
        return next(filter(None, found), None)

    def is_invalid_sql(self, error: BaseException) -> bool:
        return any(service.is_invalid_sql(error) for service in self.open.values())

    def stamps(self) -> dict[Item, Hashable]:
        return {item: stamp for service in [*self.open.values()] for item, stamp in service.stamps().items()}

    def capture(self) -> Capture:
        return {name: service.capture() for name, service in self.open.items()}

    def restore(self, captured: Capture) -> None:
        for service, part in self.parts(captured):
            service.restore(part)

    def versions(self, captured: Capture) -> Versions:
        return {item: found for service, part in self.parts(captured) for item, found in service.versions(part).items()}

    def initial(self, item: Item) -> Version | None:
        return next(filter(None, (service.initial(item) for service in self.open.values())), None)

    def events(self) -> list[Event]:
        return [event for service in [*self.open.values()] for event in service.events()]

    def watch(self, items: Iterable[Item]) -> None:
        watched = list(items)
        for service in [*self.open.values()]:
            service.watch(watched)

    def written(self, captured: Capture) -> Iterator[tuple[str, Path]]:
        return (pair for service, part in self.parts(captured) for pair in service.written(part))

    def parts(self, captured: Capture) -> Iterator[tuple[Service, Any]]:
        """Return each open stand-in with its part of a capture."""
        return ((service, captured.get(name, self._opened[name])) for name, service in self.open.items())

    def _choose(self, conn_id: str, declared: str | None, hook_type: str | None) -> str | None:
        if hook_type and not declared:
            self._types.setdefault(conn_id, hook_type)
        types = [*filter(None, (hook_type, declared, self._types.get(conn_id)))]
        kinds = self._kinds.items()
        by_type = (name for each in types for name, kind in kinds if each in kind.connection_types)
        by_id = (name for name, kind in kinds for glob in kind.connection_ids if fnmatchcase(conn_id.lower(), glob))
        return next(by_type if types else by_id, None)

    def _open(self, name: str) -> None:
        if os.getpid() != self._owner:
            raise UsageError(f"A child process was the first to use {name}. Use it in the task beforehand.")
        service = self._lifetime.enter_context(closing(self._kinds[name].open(self._context)))
        self._opened[name] = service.capture()
        self.open[name] = service
        self._redirect(service)

    def _redirect(self, service: Service) -> None:
        for environment in self._environments:
            service.redirect(environment)

    def _intercept(self, name: str, client: str, original: Callable[..., Any], /, *given: Any, **options: Any) -> Any:
        service = self.get(name) if service_kinds()[name].wants(*given, **options) else None
        return service.intercept(client, original, *given, **options) if service else original(*given, **options)


def tables_in(state: State) -> dict[tuple[str, str], Rows]:
    """Return the tables of all stand-ins, by database and name."""
    return {key: rows for service, part in parts_in(state) for key, rows in service.tables(part)}


def messages_in(state: State) -> list[Message]:
    """Return the messages that the stand-ins had accepted."""
    return [message for service, part in parts_in(state) for message in service.messages(part)]


def parts_in(state: State) -> Iterator[tuple[Service, Any]]:
    """Return each stand-in with its part of a state."""
    served = ((backend, captured) for backend, captured in state.captures if isinstance(backend, StandIns))
    return (part for stand_ins, captured in served for part in stand_ins.parts(captured))


def causes(error: BaseException | None) -> Iterator[BaseException]:
    """Return an error, and those that led to it."""
    seen = set()
    while error and id(error) not in seen:
        seen.add(id(error))
        yield error
        error = error.__cause__ or error.__context__
