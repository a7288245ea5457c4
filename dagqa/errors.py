"""Errors that are shown to the user as one message, without a traceback."""

from collections.abc import Iterable


class UsageError(Exception):
    """Bad arguments or configuration, or nothing to check. Exit status 2."""


class InternalError(Exception):
    """A fault of dagqa's own. Exit status 3."""


def did_you_mean(name: str, known: Iterable[str]) -> str:
    """A sentence to add to a message, or nothing."""
    from difflib import get_close_matches

    return "".join(f" Did you mean {nearest}?" for nearest in get_close_matches(name, list(known), 1))
