"""The patterns that settings give for files, which are those of .gitignore."""

import re
from collections.abc import Callable
from functools import cache

from dagqa.errors import UsageError


@cache
def matcher(*patterns: str) -> Callable[[str], bool]:
    """Tells whether they match a path from the project root."""
    from pathspec import GitIgnoreSpec

    try:
        return GitIgnoreSpec.from_lines(pattern.removeprefix("./") for pattern in patterns).match_file
    except ValueError as error:
        raise UsageError(f"A pattern in the settings is not valid ({error}). Paths take forward slashes.") from None


def matches_glob(glob: str, path: str) -> bool:
    """Unlike a pattern, a glob without a slash matches only at the root. An absolute one matches absolute paths."""
    anchored = "/" + glob.removeprefix("./").lstrip("/")
    return glob.startswith("/") == path.startswith("/") and matcher(anchored)(path)


def as_glob(path: str) -> str:
    """The glob that matches this path."""
    return re.sub(r"[][*?\\]", r"\\\g<0>", path)
