"""What validating JSON showed."""

from msgspec import Struct


class Dataset(Struct):
    path: str
    records: int = 0
    violations: dict[str, int] = {}
    error: str | None = None
