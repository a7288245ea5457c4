"""In production each process hashes text differently. dagqa's workers do not, so that is put back for the project."""

import builtins
import itertools
import sys
from dataclasses import dataclass, field

from dagqa.frames import project_paths
from dagqa.patching import Patch
from dagqa.project import Project

_hash = builtins.hash
_salts = itertools.count()


@dataclass
class Hashing:
    project: Project
    used: bool = False
    _salt: int = field(default_factory=lambda: next(_salts))

    def patch(self) -> Patch:
        paths = project_paths(self.project)

        def salted_hash(value: object, /) -> int:
            caller = sys._getframe(1)
            if paths.is_library(caller.f_globals) or not _holds_text(value):
                return _hash(value)
            if paths[caller.f_code.co_filename] and caller.f_code.co_name != "__hash__":
                self.used = True
                return _hash(value) + self._salt  # One more than last time, so any remainder differs too.
            return _hash(value)

        return builtins, "hash", salted_hash


def _holds_text(value: object) -> bool:
    return any(map(_holds_text, value)) if isinstance(value, tuple | frozenset) else isinstance(value, str | bytes)
