"""What every sandbox offers to the process inside it."""

from collections.abc import Iterator
from pathlib import Path

from dagqa.project import Deployment, Project


class Workspace:
    """The project in place, with nothing around it: parsing relies on its own guard, and tasks do not run.

    A sandbox is a subclass. It is built in the keeper process, which then forks the worker.
    """

    confined = False
    runs_tasks = False

    def __init__(self, project: Project, deployment: Deployment, scratch: Path, private: Path) -> None:
        self.project = project
        """The project as checked code sees it."""
        self.deployment = deployment
        """The one whose files this sandbox serves."""
        self.scratch = scratch
        """Shared by the whole run. Nothing below it is state."""
        self.private = private
        """An empty folder of this sandbox alone, gone when it ends."""

    def restrict(self) -> None:
        """Give up what checked code must not have. Called in the worker, before any job."""

    def changed(self) -> Iterator[str]:
        """Every absolute path that may differ from its original, folders and removed paths included."""
        return iter(())

    def original(self, path: str) -> str:
        """Where the untouched version of a changed path can be read, if there is one."""
        return path

    def refusals(self) -> list[str]:
        """What the kernel refused since the last call, each as the end of a sentence: "reach the network"."""
        return []

    def shown(self, path: str) -> str:
        """A path as reports give it."""
        return path.removeprefix(f"{self.project.root}/")
