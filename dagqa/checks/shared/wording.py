"""Pieces of messages."""

from collections.abc import Iterable

_MOST_LISTED = 4


def listed(names: Iterable[str]) -> str:
    """`a, b and c`, cut short when there are many."""
    words = list(dict.fromkeys(names))
    if len(words) > _MOST_LISTED:
        words = [*words[: _MOST_LISTED - 1], f"{len(words) - _MOST_LISTED + 1} more"]
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))
