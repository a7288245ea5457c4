"""Replacing attributes for the length of a block."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

Patch = tuple[Any, str, Any]
"""A module or class, the name of its attribute, and the replacement."""

_INHERITED = object()


@contextmanager
def patched(patches: Iterable[Patch]) -> Iterator[None]:
    """Replace each attribute, which must exist. Like `mock.patch.object`, but cheap enough for dozens a file."""
    originals = []
    try:
        for owner, name, replacement in patches:
            if not hasattr(owner, name):
                raise AttributeError(f"dagqa replaces {name} of {owner!r}, which this release does not have.")
            originals.append((owner, name, vars(owner).get(name, _INHERITED)))
            setattr(owner, name, replacement)
        yield
    finally:
        for owner, name, original in reversed(originals):
            if original is _INHERITED:
                delattr(owner, name)
            else:
                setattr(owner, name, original)
