"""The sandboxes by name, and the order in which they are tried."""

import pkgutil
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from dagqa.sandbox.workspace import Workspace

KERNEL_SANDBOXES = ("namespaces", "landlock")
UNSANDBOXED = "none"
WITHOUT_COPY = {"landlock": "landlock in place"}
"""What serves a job that is expected only to read."""

# What a keeper reports in place of an exit status.
OUT_OF_MEMORY = "memory"
OUT_OF_DISK = "disk"

_CLASSES = {
    "namespaces": "dagqa.sandbox.namespaces:Namespaces",
    "landlock": "dagqa.sandbox.landlock:Landlock",
    WITHOUT_COPY["landlock"]: "dagqa.sandbox.landlock:LandlockInPlace",
    "off": "dagqa.sandbox.unconfined:Unconfined",
    UNSANDBOXED: "dagqa.sandbox.workspace:Workspace",
}


class NeedsCopy:
    """Stands for the result of a job that was expected only to read, and tried to write to the project."""


def workspace_class(kind: str) -> "type[Workspace]":
    found: type[Workspace] = pkgutil.resolve_name(_CLASSES[kind])
    return found
