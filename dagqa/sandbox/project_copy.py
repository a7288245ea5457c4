"""A throwaway copy of the project that is filled as tasks use it, so its cost does not grow with the data beside it.

The copy stands for `/`. Looking a name up makes an empty *placeholder* of the original's type, size and time. Opening
or changing a placeholder *fills* it first: a file with its content, a folder with a placeholder for each entry. A task
therefore meets only real files and folders. What cannot be filled is refused.
"""

import dataclasses
import errno
import os
import re
import shutil
import stat
import sys
from pathlib import Path

from dagqa.project import Deployment, Project
from dagqa.sandbox.paths import KERNEL_FOLDERS, copies_of, is_within, link_target, remove, resolve
from dagqa.sandbox.refusals import Attempt, Refusal, Refused
from dagqa.sandbox.workspace import Workspace


class ProjectCopy:
    """A copy that fills on demand. Report every look-up to `read_link` or `add`, and every use to `fill`."""

    def __init__(self, base: str, most_bytes: int) -> None:
        self.base = base
        self.bytes_left = most_bytes
        self._is_placeholder: dict[str, bool] = {}
        """Every path that was looked up. None is made twice, so what a task removes stays removed."""
        os.mkdir(base)
        self._record(base, is_placeholder=True)

    def inside(self, path: Path) -> Path:
        return Path(f"{self.base}{path}")

    def original(self, path: str) -> str:
        """Return what a path is a copy of. It starts with two slashes, so that it is not translated back."""
        return f"/{path.removeprefix(self.base)}"

    def read_link(self, path: str) -> str | None:
        """Take one step of a look-up, and return where it leads if it is a link."""
        self.add(path)
        return link_target(path)

    def add(self, path: str) -> None:
        """Make the placeholder for a path, if it is due. The way to it has no links, and has been looked up."""
        if path in self._is_placeholder or not self._is_placeholder.get(path.rpartition("/")[0]):
            return
        try:
            status = os.lstat(self.original(path))
        except OSError:
            status = None
        # The folder of the copies would hold itself without end.
        if status is None or self.original(path) == f"/{os.path.dirname(self.base)}":
            self._is_placeholder[path] = False
        else:
            self._record(path, is_placeholder=self._make(path, status))

    def fill(self, path: str) -> None:
        """Give a path its real content, or raise `Refused`."""
        self.add(path)
        if not self._is_placeholder.get(path):
            return
        try:
            if os.path.isdir(path):
                for name in os.listdir(self.original(path)):
                    self.add(f"{path}/{name}")
            else:
                self._copy_file(path)
        except OSError as error:
            raise Refused(
                errno.EACCES, Refusal(Attempt.OPEN, path, f"which could not be copied ({error.strerror})")
            ) from None
        self._record(path, is_placeholder=False)

    def fill_tree(self, path: str) -> None:
        self.fill(path)
        if os.path.isdir(path) and not os.path.islink(path):
            for name in os.listdir(path):
                self.fill_tree(f"{path}/{name}")

    def _make(self, path: str, status: os.stat_result) -> bool:
        """Return whether what was made has yet to be filled."""
        original = self.original(path)[1:]
        if stat.S_ISLNK(status.st_mode):
            target = os.readlink(self.original(path))
            os.symlink(self.base + target if os.path.isabs(target) else target, path)
        elif stat.S_ISDIR(status.st_mode) and original not in KERNEL_FOLDERS:
            os.mkdir(path, stat.S_IMODE(status.st_mode) | stat.S_IRWXU)
            return True
        elif stat.S_ISREG(status.st_mode):
            file = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL)
            try:
                os.ftruncate(file, status.st_size)
                os.fchmod(file, stat.S_IMODE(status.st_mode))
                os.utime(file, ns=(status.st_atime_ns, status.st_mtime_ns))
            finally:
                os.close(file)
            return True
        else:
            os.symlink(original, path)  # A device, pipe or socket has no content to copy.
        return False

    def _copy_file(self, path: str) -> None:
        original = self.original(path)
        status = os.stat(original)
        if status.st_size > self.bytes_left:
            raise OSError(errno.EFBIG, "it does not fit in limits.disk-mb")
        self.bytes_left -= status.st_size
        os.chmod(path, stat.S_IRUSR | stat.S_IWUSR)
        # Truncating a placeholder would make ext4 flush the file when it is closed.
        with open(original, "rb", buffering=0) as source, open(path, "r+b") as target:
            shutil.copyfileobj(source, target)
            if target.tell() != os.fstat(target.fileno()).st_size:
                target.truncate()
        os.chmod(path, stat.S_IMODE(status.st_mode))
        os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))

    def _record(self, path: str, *, is_placeholder: bool) -> None:
        self._is_placeholder[path] = is_placeholder


class CopiedWorkspace(Workspace):
    """The base of the sandboxes that run tasks in a copy. Each job gets a new one."""

    runs_tasks = True
    serves_one_job = True
    _copy_class = ProjectCopy

    def __init__(self, project: Project, deployment: Deployment, scratch: Path, private: Path) -> None:
        self._copy = self._copy_class(f"{copies_of(scratch)}/{private.name}", project.settings.limits.disk_mb * 2**20)
        for path in deployment.mounts.values():
            resolve(str(self._copy.inside(path)), self._copy.read_link)
        super().__init__(*_relocate(project, deployment, self._copy), scratch, private)
        self._aliases.copy = self._copy.base

    def original(self, path: str) -> str:
        return self._copy.original(path)

    def on_machine(self, path: str) -> str:
        return super().on_machine(path).removeprefix(self._copy.base) or "/"

    def shown(self, path: str) -> str:
        return super().shown(path).removeprefix(self._copy.base) or "/"

    def shown_in(self, text: str) -> str:
        return super().shown_in(text).replace(self._copy.base, "")

    def close(self) -> None:
        super().close()
        remove(self._copy.base)


def _relocate(project: Project, deployment: Deployment, copy: ProjectCopy) -> tuple[Project, Deployment]:
    """Move the project's paths, and those of this process that lead into it."""
    mention = re.compile(rf"(?<![\w.-]){re.escape(str(project.root))}(?![\w.-])")

    def text(value: str) -> str:
        return mention.sub(lambda found: copy.base + found[0], value)

    def moved(each: Deployment) -> Deployment:
        return dataclasses.replace(
            each,
            dags=copy.inside(each.dags),
            home=copy.inside(each.home),
            import_paths=tuple(map(copy.inside, each.import_paths)),
            mounts={alias: copy.inside(folder) for alias, folder in each.mounts.items()},
            env={name: text(value) for name, value in each.env.items()},
            variables={key: text(value) for key, value in each.variables.items()},
            connections={
                key: text(fields)
                if isinstance(fields, str)
                else {name: text(value) if isinstance(value, str) else value for name, value in fields.items()}
                for key, fields in each.connections.items()
            },
        )

    installed = (sys.prefix, sys.base_prefix)
    sys.path[:] = [path if is_within(path, *installed) else text(path) for path in sys.path]
    for name, value in os.environ.items():
        if name.startswith(("AIRFLOW_VAR_", "AIRFLOW_CONN_")):
            os.environ[name] = text(value)
    deployments = {id(each): moved(each) for each in project.deployments}
    return dataclasses.replace(
        project,
        root=copy.inside(project.root),
        deployments=tuple(deployments.values()),
        files={path: deployments[id(each)] for path, each in project.files.items()},
        skipped={path: deployments[id(each)] for path, each in project.skipped.items()},
    ), deployments[id(deployment)]
