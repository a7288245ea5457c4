"""The state that tasks leave behind, and the interface through which it is captured and rolled back."""

import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, MutableMapping
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path
from typing import Any, NamedTuple

from dagqa.facts.runs import AccessKind, Item, ItemKind
from dagqa.records.formats import read_text_value
from dagqa.records.tables import Content
from dagqa.sandbox.paths import exists_unwatched

COSMOS_CACHE = "cosmos_cache__"
"""How the keys begin of the Variables in which Cosmos keeps what it knows of a dbt project."""


@dataclass(frozen=True)
class Version:
    """What something held at one moment. Equal digests mean equal content, but not the other way round."""

    digest: str
    read: Callable[[], Content] = field(compare=False)
    file: Path | None = field(default=None, compare=False)
    """A copy of the bytes of a file or an object."""
    journals: Mapping[str, Path] = field(default_factory=dict, compare=False)
    """By suffix, copies of the files that hold the rest of a database."""


Versions = Mapping[Item, Version | None]
"""None is something that was removed."""


class Changed(NamedTuple):
    """Something whose digest differs between two states. Its content may still be the same."""

    item: Item
    old: Version | None
    new: Version | None


class Statement(NamedTuple):
    """SQL that a database was sent."""

    database: Item
    dialect: str
    text: str
    is_accounted: bool = False
    """Its reads and writes are events of their own."""


Event = tuple[AccessKind, Item] | Statement


class StateBackend(ABC):
    """One place where state is kept: the files, the Variables, a stand-in's tables."""

    @abstractmethod
    def stamps(self) -> Mapping[Item, Hashable]:
        """Return a cheap token for each item, which changes whenever its content may have. Called after most lines."""

    @abstractmethod
    def capture(self) -> Any:
        """Return a copy that stays whole whatever happens next."""

    @abstractmethod
    def restore(self, captured: Any) -> None: ...

    @abstractmethod
    def versions(self, captured: Any) -> Versions:
        """Return the part of a capture that is compared."""

    def initial(self, item: Item) -> Version | None:
        """Return what an item held before any task ran, when a capture leaves out all that is untouched."""
        return None

    def events(self) -> Iterable[Event]:
        """Return the reads and SQL since the last call, in order. Writes may be left out: the stamps show them."""
        return ()

    def watch(self, items: Iterable[Item]) -> None:  # noqa: B027
        """Have `events` cover these items from now on, where that takes setting up."""

    def written(self, captured: Any) -> Iterator[tuple[str, Path]]:
        """Each file or object that tasks wrote, and where its copy is, for data contracts."""
        return iter(())


@dataclass(frozen=True)
class State:
    """All backends at one moment."""

    captures: tuple[tuple[StateBackend, Any], ...]

    @classmethod
    def of(cls, backends: Iterable[StateBackend]) -> "State":
        return cls(tuple((backend, backend.capture()) for backend in backends))

    def restore(self) -> None:
        for backend, captured in self.captures:
            backend.restore(captured)

    def written(self) -> dict[str, Path]:
        """Each file or object that tasks wrote, and where its copy is."""
        return dict(sorted(pair for backend, captured in self.captures for pair in backend.written(captured)))

    def changes_to(self, later: "State") -> Iterator[Changed]:
        for (backend, _), before, after in zip(self.captures, self._by_backend, later._by_backend, strict=True):
            for item in sorted(before.keys() | after.keys()):
                old, new = (side[item] if item in side else backend.initial(item) for side in (before, after))
                if old != new:
                    yield Changed(item, old, new)

    @cached_property
    def versions(self) -> Versions:
        return {item: found for versions in self._by_backend for item, found in versions.items()}

    @cached_property
    def _by_backend(self) -> list[Versions]:
        return [backend.versions(captured) for backend, captured in self.captures]


class Variables(MutableMapping[str, str], StateBackend):
    """Airflow's Variables, or one of its other stores. Kept in a file, so that what a killed process set stays."""

    __hash__ = object.__hash__

    def __init__(self, file: Path, supplied: Mapping[str, str], kind: ItemKind = "variable") -> None:
        self._kind = kind
        self._file = file
        self._supplied = supplied
        self._read: dict[str, None] = {}

    def __getitem__(self, key: str) -> str:
        self._read[key] = None
        value = self.capture().get(key, self._supplied.get(key))
        if value is None:
            raise KeyError(key)
        return value

    def __setitem__(self, key: str, value: str) -> None:
        self.restore(self.capture() | {key: value})

    def __delitem__(self, key: str) -> None:
        self.restore(self.capture() | {key: None})

    def __iter__(self) -> Iterator[str]:
        return (key for key, value in {**self._supplied, **self.capture()}.items() if value is not None)

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def stamps(self) -> dict[Item, str | None]:
        return {Item(key, self._kind): value for key, value in self.capture().items()}

    def events(self) -> list[Event]:
        read, self._read = self._read, {}
        return [("read", Item(key, self._kind)) for key in read]

    def capture(self) -> dict[str, str | None]:
        """Only what tasks set or deleted."""
        changed: dict[str, str | None] = json.loads(self._file.read_bytes()) if exists_unwatched(self._file) else {}
        return changed

    def restore(self, captured: dict[str, str | None]) -> None:
        if captured:
            self._file.write_text(json.dumps(captured))
        elif exists_unwatched(self._file):
            self._file.unlink()

    def versions(self, captured: dict[str, str | None]) -> Versions:
        # A task's own state is rolled back, as a cache is, but it is no result.
        results = (key for key in captured if self._kind != "task-state" and not key.startswith(COSMOS_CACHE))
        return {Item(key, self._kind): _version(captured[key]) for key in results}

    def initial(self, item: Item) -> Version | None:
        return _version(self._supplied.get(item.name))


def _version(value: str | None) -> Version | None:
    return None if value is None else Version(value, partial(read_text_value, value))
