"""Asks git what has changed."""

import os
import re
import subprocess
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from dagqa.config.loading import repository_top
from dagqa.errors import UsageError


def changed_since(root: Path, ref: str) -> list[Path]:
    """Files added, changed or removed since the branch left `ref`, committed or not."""
    top = repository_top(root)
    with explaining_errors(ref):
        changed = names_from(top, "diff", "--name-only", "--no-renames", "-z", merge_base(top, ref), "--")
        return [top / name for name in (*changed, *names_from(top, "ls-files", "--others", "--exclude-standard", "-z"))]


def merge_base(top: Path, ref: str) -> str:
    return git(top, "merge-base", "--end-of-options", ref, "HEAD").strip()


@contextmanager
def explaining_errors(ref: str) -> Iterator[None]:
    try:
        yield
    except subprocess.CalledProcessError as error:
        cause = os.fsdecode(error.stderr).strip() or "it has no commit in common with HEAD"
        raise UsageError(
            f"git cannot tell what changed since {ref}: {cause}\n"
            "A shallow clone needs the history: `fetch-depth: 0` on GitHub, `GIT_DEPTH: 0` on GitLab."
        ) from None
    except FileNotFoundError as error:
        if error.filename != "git":
            raise
        raise UsageError(f"Telling what changed since {ref} needs git, which is not installed.") from None


def staged_removals(root: Path) -> list[Path]:
    """No files where there is no git or no repository."""
    top = repository_top(root)
    try:
        names = names_from(top, "diff", "--cached", "--name-only", "--no-renames", "--diff-filter=D", "-z")
    except (FileNotFoundError, subprocess.CalledProcessError):
        return []
    return [top / name for name in names]


def is_ignored(path: Path) -> bool:
    try:
        return bool(git(path.parent, "check-ignore", "--", path.name))
    except (FileNotFoundError, subprocess.CalledProcessError):
        return False


def origin_of(clone: Path) -> tuple[str, str] | None:
    """The URL of a clone's remote, if that is on another machine, and the commit that is checked out."""
    if not (clone / ".git").exists():
        return None
    try:
        url, commit = git(clone, "config", "remote.origin.url").strip(), git(clone, "rev-parse", "HEAD").strip()
    except (FileNotFoundError, subprocess.CalledProcessError):
        return None
    url = re.sub(r"^([^/:]+):(?!//)/?", r"ssh://\1/", url)  # git@host:path, which pip does not take.
    return (url, commit) if re.match(r"(https?|ssh|git)://", url) else None


def names_from(folder: Path, *arguments: str, env: Mapping[str, str] = {}) -> list[str]:
    """What a command with `-z` lists."""
    return [name for name in git(folder, *arguments, env=env).split("\0") if name]


def git(folder: Path, *arguments: str, env: Mapping[str, str] = {}, given: str = "") -> str:
    command, environment = ["git", *arguments], {**os.environ, **env}
    done = subprocess.run(
        command, cwd=folder, env=environment, input=os.fsencode(given), capture_output=True, check=True
    )
    return os.fsdecode(done.stdout)
