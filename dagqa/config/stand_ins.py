"""Settings of the services and tasks that are stood in for."""

from typing import Any

from dagqa.config.table import Table


class Stub(Table):
    returns: Any = None


class Postgres(Table):
    seed: list[str] = []


class S3(Table):
    seed: str | None = None
