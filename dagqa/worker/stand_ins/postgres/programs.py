"""Finds and runs PostgreSQL's programs on this machine."""

import glob
import os
import re
import shutil
import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import Any

INSTALL = "Install PostgreSQL's server: `apt install postgresql`, `dnf install postgresql-server` or Homebrew's."

# Where Debian, Red Hat, Alpine and Homebrew keep them, off the PATH.
_FOLDERS = (
    "/usr/lib/postgresql/*/bin",
    "/usr/pgsql-*/bin",
    "/usr/libexec/postgresql*",
    "/opt/homebrew/opt/postgresql*/bin",
    "/usr/local/opt/postgresql*/bin",
)


def find_programs() -> Path | None:
    """The folder of the `initdb` on the PATH, else of the newest that is installed."""
    installed = [path for folder in _FOLDERS for path in glob.glob(f"{folder}/initdb")]
    newest = max(installed, key=lambda path: [*map(int, re.findall(r"\d+", path))], default=None)
    found = shutil.which("initdb") or newest
    return Path(os.path.realpath(found)).parent if found else None


def complaint_of(command: Sequence[str], stdin: Any = subprocess.DEVNULL, **options: Any) -> str | None:
    """Run a program, and give its first error if it fails."""
    done = subprocess.run(command, stdin=stdin, capture_output=True, errors="replace", **options)
    if not done.returncode:
        return None
    errors = (line for line in done.stderr.splitlines() if re.search("error|fatal", line, re.IGNORECASE))
    return " ".join(next(errors, done.stderr).split()) or "it failed"
