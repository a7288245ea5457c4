"""What every table of the configuration has in common."""

from msgspec import Struct


class Table(Struct, rename="kebab", forbid_unknown_fields=True):
    """Keys are spelt with hyphens, and an unknown one is an error."""
