"""The users and machines that the sandboxes must work for, each played by a child process."""

import contextlib
import functools
import json
import os
import site
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import pytest

from dagqa.sandbox.paths import below, remove

REPOSITORY = Path(__file__).parents[2]
ORDINARY = 54321
NAMESPACE_CALLS = ["unshare", "setns", "mount"]

# The kernel is asked, not dagqa, so that a broken sandbox fails its tests instead of skipping them.
_PROBES = {
    "namespaces": ["unshare", "--map-root-user", "--mount", "--net", "--pid", "--fork", "--mount-proc", "true"],
    "landlock": [sys.executable, "-c", "import landlockpy; assert landlockpy.abi_version() >= 2"],
}


@functools.cache
def _allows(kind):
    return sys.platform == "linux" and subprocess.run(_PROBES[kind], capture_output=True).returncode == 0


def require(kind):
    if not _allows(kind):
        pytest.skip(f"this machine does not allow {kind}")


@dataclass(frozen=True)
class Machine:
    sandbox: str
    """The one that it must end up with. Where that is Landlock, namespaces are refused."""
    user: str = "current"

    def __str__(self):
        return f"{self.sandbox}-{self.user}"

    def start(self, site_folder, plan):
        require(self.sandbox)
        if self.user == "namespace-root":
            require("namespaces")
        if self.user == "root" and os.geteuid():
            pytest.skip("not run as root")
        plan = {
            "refused": NAMESPACE_CALLS if self.sandbox == "landlock" else [],
            "user_namespace": self.user == "namespace-root",
            **plan,
        }
        python, identity = sys.executable, {}
        if self.user in ("ordinary", "namespace-root") and not os.geteuid():
            python, identity = _ordinary_python(), {"user": ORDINARY, "group": ORDINARY, "extra_groups": []}
            for path in (site_folder, *below(str(site_folder))):
                os.lchown(path, ORDINARY, ORDINARY)
        environment = {
            "PATH": "/usr/bin:/bin",
            "HOME": str(site_folder / "home"),
            "TMPDIR": str(site_folder / "tmp, a:b"),
            "PYTHONPATH": os.pathsep.join([str(REPOSITORY), *site.getsitepackages()]),
            "PYTHONDONTWRITEBYTECODE": "1",
        }
        command = [python, "-m", "tests.sandbox.driver", json.dumps(plan, default=str)]
        return subprocess.Popen(command, cwd=site_folder, env=environment, stdout=subprocess.PIPE, **identity)

    def run(self, site_folder, plan):
        results = json.loads(self.start(site_folder, plan).communicate()[0])
        assert results["sandbox"] == self.sandbox, results["refused"]
        return results


BOTH = [Machine("namespaces"), Machine("landlock")]
EVERY = [Machine(each.sandbox, user) for each in BOTH for user in ("root", "ordinary", "namespace-root")]


@contextlib.contextmanager
def new_site():
    """A folder with a project in it. Unlike pytest's own, it can be handed to another user."""
    folder = Path(tempfile.mkdtemp(prefix="sandbox-")).resolve()
    root = folder / "my project, v1:2"
    for path in (folder / "home", folder / "tmp, a:b", root / "dags"):
        path.mkdir(parents=True)
    (root / "dags/a.py").write_text("")
    try:
        yield folder, root
    finally:
        remove(str(folder))


def contents(folder):
    """All that a change to any file would alter."""
    found = {}
    for path in map(Path, below(str(folder))):
        status = path.lstat()
        data = path.read_bytes() if path.is_file() and not path.is_symlink() else None
        found[path] = (status.st_mode, status.st_mtime_ns, status.st_nlink, data)
    return found


@functools.cache
def _ordinary_python():
    """This Python may lie in root's home. The system's can use the same packages if its version is the same."""
    check = f"import os; os.listdir({str(REPOSITORY)!r})"
    for python in (sys.executable, "/usr/bin/python{}.{}".format(*sys.version_info)):
        with contextlib.suppress(OSError, subprocess.CalledProcessError):
            subprocess.run([python, "-c", check], user=ORDINARY, group=ORDINARY, extra_groups=[], check=True)
            return python
    pytest.skip("no Python and checkout that an ordinary user can read")
