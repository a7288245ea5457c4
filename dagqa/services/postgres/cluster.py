"""Finds PostgreSQL's programs, and makes the data folder of one server."""

import glob
import os
import pwd
import re
import secrets
import shutil
import subprocess
import tarfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from dagqa.errors import UsageError
from dagqa.services import ServiceContext, inheritable, with_only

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


USER = "postgres"


class Cluster:
    """A server's data folder, and the user who owns it."""

    def __init__(self, context: ServiceContext, programs: Path) -> None:
        try:
            pwd.getpwuid(os.geteuid())
        except KeyError:
            raise UsageError(f"Postgres needs its user to have a name. Add {os.geteuid()} to /etc/passwd.") from None
        self._shared, self._programs = context.shared, programs
        self._open_shared = context.open_shared
        self.folder = context.folder / "postgres"
        self.folder.mkdir(mode=0o700, exist_ok=True)
        self.home = str(self.folder)
        """The folder as its owner reaches it."""
        self.as_owner: dict[str, Any] = {}
        """Options of `Popen`."""
        if os.geteuid() == 0:
            self._leave_root()

    def make(self) -> str:
        """Unpack what initdb made in an earlier sandbox, or run it. Returns the password."""
        # No sandbox waits for another's initdb, since that would count against its own time limit.
        if "postgres.tar" not in os.listdir(self._shared):
            self._initdb()
            self._share()
        else:
            with self._open_shared("postgres.tar", "rb") as packed:
                self._run(["tar", "-xf", "-", "-C", self.home], stdin=packed)
        return (self.folder / "data" / "password").read_text()

    def hand_over(self) -> None:
        """Give the owner what this process has put in the folder."""
        try:
            for path in (self.folder, *self.folder.iterdir()) if self.as_owner else ():
                os.chown(path, self.as_owner["user"], self.as_owner["group"])
        except OSError:
            raise UsageError(
                "Postgres will not run as root, and this root cannot become another user. Run dagqa as another user."
            ) from None

    def close(self) -> None:
        for descriptor in self.as_owner.get("pass_fds", ()):
            os.close(descriptor)

    def _leave_root(self) -> None:
        """Postgres refuses to run as root. Its user may not enter the folders above, so it is given a descriptor."""
        nobody = pwd.getpwnam("nobody")
        opened = os.open(self.folder, os.O_RDONLY)
        descriptor = inheritable(opened)
        os.close(opened)
        self.home = f"/proc/self/fd/{descriptor}"
        self.as_owner = {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": [], "pass_fds": [descriptor]}

    def _initdb(self) -> None:
        (self.folder / "password").write_text(secrets.token_hex())
        options = ["--no-sync", "--no-locale", "--encoding=UTF8", "--wal-segsize=1", "--auth=md5", f"--username={USER}"]
        self._run([str(self._programs / "initdb"), *options, f"--pwfile={self.home}/password", f"{self.home}/data"])
        (self.folder / "password").rename(self.folder / "data" / "password")

    def _run(self, command: list[str], **options: Any) -> None:
        self.hand_over()
        alone = with_only({"TZ": "UTC", "PATH": os.defpath}, command)
        if complaint := complaint_of(alone, cwd="/", **self.as_owner, **options):
            raise UsageError(f"Its stand-in could not be made: {complaint}")

    def _share(self) -> None:
        part = f"postgres.{secrets.token_hex(8)}"
        with self._open_shared(part, "wb") as packed, tarfile.open(fileobj=packed, mode="w") as archive:
            archive.add(self.folder / "data", "data")
        os.rename(part, "postgres.tar", src_dir_fd=self._shared, dst_dir_fd=self._shared)
