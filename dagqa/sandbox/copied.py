"""What the sandboxes that work in a copy of the project share."""

import sys
from pathlib import Path

from dagqa.project import Deployment, Project
from dagqa.sandbox.blind_spots import BlindSpots
from dagqa.sandbox.mirror import Mirror
from dagqa.sandbox.refusals import Refusal
from dagqa.sandbox.relocation import relocate
from dagqa.sandbox.scratch import shelf_of
from dagqa.sandbox.workspace import Workspace


class Copied(Workspace):
    runs_tasks = True

    def __init__(self, project: Project, deployment: Deployment, scratch: Path, private: Path) -> None:
        self._mirror = Mirror(project, shelf_of(scratch), private.name)
        super().__init__(*relocate(project, deployment, self._mirror), scratch, private)
        self._aliases.mirror = self._mirror.base
        self._blind_spots = BlindSpots(self._mirror, self._aliases)

    def restrict(self) -> None:
        super().restrict()
        sys.addaudithook(self._blind_spots.hear)

    def refusals(self) -> list[Refusal]:
        return [
            *(each._replace(target=self.shown_in(each.target)) for each in self._blind_spots.take()),
            *super().refusals(),
        ]

    def original(self, path: str) -> str:
        return f"/{self._mirror.original(path)}"  # With two slashes, it is not translated back into the copy.

    def shown(self, path: str) -> str:
        return self._mirror.original(super().shown(path))

    def shown_in(self, text: str) -> str:
        return super().shown_in(text).replace(self._mirror.base, "")

    def close(self) -> None:
        super().close()
        self._mirror.give_back(self.changed())
