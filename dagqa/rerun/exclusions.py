"""Decides what is left out of a comparison, and keeps the reasons."""

from collections.abc import Sequence
from fnmatch import fnmatchcase

from dagqa.facts.runs import ExclusionReason, Item


class Exclusions:
    def __init__(self, volatile: Sequence[str] = ()) -> None:
        """`volatile` has the fields, Variables and file patterns that the user lets differ."""
        self.volatile = volatile
        self.reasons: dict[Item, ExclusionReason] = {}
        """Each item that has been left out."""

    def covers(self, item: Item) -> bool:
        if any(fnmatchcase(name, pattern) for pattern in self.volatile for name in (item.name, str(item))):
            self.reasons.setdefault(item, "volatile")
        return item in self.reasons
