"""The state that tasks leave behind, and the interface through which it is captured and rolled back."""

import json
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, MutableMapping
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from dagqa.facts.runs import VARIABLE
from dagqa.records.formats import read_text_value
from dagqa.records.tables import Content


@dataclass(frozen=True)
class Version:
    """What something held at one moment. Equal digests mean equal content, but not the other way round."""

    digest: str
    read: Callable[[], Content] = field(compare=False)


Versions = Mapping[str, Version | None]
"""By the name that a report shows. None is something that was removed."""


class Changed(NamedTuple):
    """Something whose digest differs between two states. Its content may still be the same."""

    name: str
    old: Version | None
    new: Version | None


class StateBackend(ABC):
    @abstractmethod
    def stamps(self) -> Mapping[str, Hashable]:
        """A cheap token for each name that changes whenever its content may have. Taken after most lines of a task."""

    @abstractmethod
    def capture(self) -> Any:
        """A copy that stays whole whatever happens next."""

    @abstractmethod
    def restore(self, captured: Any) -> None: ...

    @abstractmethod
    def versions(self, captured: Any) -> Versions:
        """What of a capture counts as state."""

    def initial(self, name: str) -> Version | None:
        """What a name held before any task ran, when a capture leaves out all that is untouched."""
        return None

    def statements(self) -> Iterable[str]:
        """The SQL that its server has been sent since the last call."""
        return ()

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
        for (backend, first), (_, second) in zip(self.captures, later.captures, strict=True):
            before, after = backend.versions(first), backend.versions(second)
            for name in sorted(before.keys() | after.keys()):
                old, new = (side[name] if name in side else backend.initial(name) for side in (before, after))
                if old != new:
                    yield Changed(name, old, new)


class Variables(MutableMapping[str, str], StateBackend):
    """Kept in a file, so that what a killed process set is still there."""

    __hash__ = object.__hash__

    def __init__(self, file: Path, supplied: Mapping[str, str], prefix: str = VARIABLE, *, counts: bool = True) -> None:
        """Without `counts`, it is rolled back and watched, but not compared."""
        self._prefix = prefix
        self._counts = counts
        self._file = file
        self._supplied = supplied

    def __getitem__(self, key: str) -> str:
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

    def stamps(self) -> dict[str, str | None]:
        return {self._prefix + key: value for key, value in self.capture().items()}

    def capture(self) -> dict[str, str | None]:
        """Only what tasks set or deleted."""
        changed: dict[str, str | None] = json.loads(self._file.read_bytes()) if os.access(self._file, os.F_OK) else {}
        return changed

    def restore(self, captured: dict[str, str | None]) -> None:
        if captured:
            self._file.write_text(json.dumps(captured))
        else:
            self._file.unlink(missing_ok=True)

    def versions(self, captured: dict[str, str | None]) -> Versions:
        return {self._prefix + key: _version(value) for key, value in captured.items() if self._counts}

    def initial(self, name: str) -> Version | None:
        return _version(self._supplied.get(name.removeprefix(self._prefix)))


def _version(value: str | None) -> Version | None:
    return None if value is None else Version(value, partial(read_text_value, value))
