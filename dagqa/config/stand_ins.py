"""Settings of the services and tasks that are stood in for."""

from typing import Any

from dagqa.config import Table


class Stub(Table):
    returns: Any = None
    template: bool = True
    """Whether text in `returns` is rendered."""


class Postgres(Table):
    seed: str | list[str] = []
    """SQL files or globs, from the project root."""
    database: str | None = None
    """The Connection's id by default. Connections that name the same database share it."""

    @property
    def seeds(self) -> list[str]:
        return [self.seed] if isinstance(self.seed, str) else self.seed


class S3(Table):
    seed: str | None = None
    """A folder in which each folder is a bucket."""
    buckets: list[str] = []
    """Further buckets, which start empty."""
    connections: list[str] = []
    """Ids to serve besides `aws_default` and the project's own Connections of type `aws`."""
