"""Asks git what has changed."""

import os
import re
import subprocess
from pathlib import Path

from dagqa.config.loading import repository_top
from dagqa.errors import UsageError


def changed_since(root: Path, ref: str) -> list[Path]:
    """Files added, changed or removed since the branch left `ref`, committed or not."""
    top = repository_top(root)
    try:
        base = _git(top, "merge-base", "--end-of-options", ref, "HEAD").strip()
        names = _git(top, "diff", "--name-only", "--no-renames", "-z", base, "--")
        names += _git(top, "ls-files", "--others", "--exclude-standard", "-z")
    except FileNotFoundError:
        raise UsageError("--changed-since needs git, which is not installed.") from None
    except subprocess.CalledProcessError as error:
        cause = os.fsdecode(error.stderr).strip() or "it has no commit in common with HEAD"
        raise UsageError(
            f"git cannot tell what changed since {ref}: {cause}\n"
            "A shallow clone needs the history: `fetch-depth: 0` on GitHub, `GIT_DEPTH: 0` on GitLab."
        ) from None
    return [top / name for name in names.split("\0") if name]


def staged_removals(root: Path) -> list[Path]:
    """No files where there is no git or no repository."""
    top = repository_top(root)
    try:
        names = _git(top, "diff", "--cached", "--name-only", "--no-renames", "--diff-filter=D", "-z")
    except (FileNotFoundError, subprocess.CalledProcessError):
        return []
    return [top / name for name in names.split("\0") if name]


def is_ignored(path: Path) -> bool:
    try:
        return bool(_git(path.parent, "check-ignore", "--", path.name))
    except (FileNotFoundError, subprocess.CalledProcessError):
        return False


def origin_of(clone: Path) -> tuple[str, str] | None:
    """The URL of a clone's remote, if that is on another machine, and the commit that is checked out."""
    if not (clone / ".git").exists():
        return None
    try:
        url, commit = _git(clone, "config", "remote.origin.url").strip(), _git(clone, "rev-parse", "HEAD").strip()
    except (FileNotFoundError, subprocess.CalledProcessError):
        return None
    url = re.sub(r"^([^/:]+):(?!//)/?", r"ssh://\1/", url)  # git@host:path, which pip does not take.
    return (url, commit) if re.match(r"(https?|ssh|git)://", url) else None


def _git(folder: Path, *arguments: str) -> str:
    return os.fsdecode(subprocess.run(["git", *arguments], cwd=folder, capture_output=True, check=True).stdout)
