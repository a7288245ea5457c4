"""In production each process hashes text differently. dagqa's workers do not, so that is put back for the project."""

import builtins
import itertools
import sys
from dataclasses import dataclass, field

from dagqa.project import Project
from dagqa.worker.frames import is_project_file
from dagqa.worker.patching import Patch

_hash = builtins.hash
_salts = itertools.count()


@dataclass
class Hashing:
    project: Project
    used: bool = False
    _salt: int = field(default_factory=lambda: next(_salts))

    def patch(self) -> Patch:
        def salted_hash(value: object, /) -> int:
            if isinstance(value, str | bytes):
                caller = sys._getframe(1).f_code
                if caller.co_name != "__hash__" and is_project_file(self.project, caller.co_filename):
                    self.used = True
                    return _hash(value) + self._salt  # One more than last time, so any remainder differs too.
            return _hash(value)

        return builtins, "hash", salted_hash
