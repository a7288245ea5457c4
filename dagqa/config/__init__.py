"""The `[tool.dagqa]` table: its shape, and how it is found and read."""

from msgspec import Struct


class Table(Struct, rename="kebab", forbid_unknown_fields=True):
    """Keys are spelt with hyphens, and an unknown one is an error."""
