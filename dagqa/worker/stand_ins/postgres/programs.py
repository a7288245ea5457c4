"""Finds PostgreSQL's programs on this machine."""

import glob
import os
import re
import shutil
from pathlib import Path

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
