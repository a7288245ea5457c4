"""Anything that holds state: the files, the Variables, a stand-in's tables."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple


@dataclass(frozen=True)
class Rows:
    """One comparable part of something: a table, a list of records, the lines of a text."""

    unit: str
    """What one of them is called: "row", "record", "line"."""
    read: Callable[[], Iterable[Any]]
    ordered: bool = False
    generated: tuple[str, ...] = ()
    """Columns that the database numbers by itself."""
    digest: str = ""
    """Where there is one, parts with the same need not be read."""


Content = Mapping[str, Rows]
"""By the name of the part: a table, an archive's member, a key of a JSON object, or "" for the whole."""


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


class Holder(ABC):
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
    """All holders at one moment."""

    captures: tuple[tuple[Holder, Any], ...]

    @classmethod
    def of(cls, holders: Iterable[Holder]) -> "State":
        return cls(tuple((holder, holder.capture()) for holder in holders))

    def restore(self) -> None:
        for holder, captured in self.captures:
            holder.restore(captured)

    def written(self) -> dict[str, Path]:
        """Each file or object that tasks wrote, and where its copy is."""
        return dict(sorted(pair for holder, captured in self.captures for pair in holder.written(captured)))

    def changes_to(self, later: "State") -> Iterator[Changed]:
        for (holder, first), (_, second) in zip(self.captures, later.captures, strict=True):
            before, after = holder.versions(first), holder.versions(second)
            for name in sorted(before.keys() | after.keys()):
                old, new = (side[name] if name in side else holder.initial(name) for side in (before, after))
                if old != new:
                    yield Changed(name, old, new)
