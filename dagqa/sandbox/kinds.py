"""The sandboxes by name, and the order in which they are tried."""

import pkgutil

from dagqa.sandbox.workspace import Workspace

KERNEL_SANDBOXES = ("namespaces",)
UNSANDBOXED = "none"
OUT_OF_MEMORY = "memory"
"""What a keeper reports in place of an exit status."""

_CLASSES = {
    "namespaces": "dagqa.sandbox.namespaces:Namespaces",
    UNSANDBOXED: "dagqa.sandbox.workspace:Workspace",
}


def workspace_class(kind: str) -> type[Workspace]:
    found: type[Workspace] = pkgutil.resolve_name(_CLASSES[kind])
    return found
