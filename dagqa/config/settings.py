"""The keys of `[tool.dagqa]`."""

import re
from collections.abc import Collection
from datetime import datetime
from typing import Annotated, Any, Literal

from msgspec import Meta, field, structs

from dagqa.config import Table
from dagqa.config.contracts import Contract
from dagqa.findings import Severity


class Stub(Table):
    returns: Any = None
    template: bool = True
    """Whether text in `returns` is rendered."""


class StandIn(Table):
    """The settings of one package of `dagqa.services`, which has the name of their field in `Settings`."""

    seed: Any = None

    @property
    def seeds(self) -> list[str]:
        return [self.seed] if isinstance(self.seed, str) else self.seed or []


class Postgres(StandIn):
    seed: str | list[str] = []
    """SQL files or globs, from the project root."""
    database: str | None = None
    """The Connection's id by default. Connections that name the same database share it."""


class Buckets(StandIn):
    seed: str | None = None
    """A folder in which each folder is a bucket."""
    buckets: list[str] = []
    """Further buckets, which start empty."""
    connections: list[str] = []
    """Ids to serve besides those that a hook or their type tells."""


class BigQuery(StandIn):
    seed: str | list[str] = []
    """SQL files or globs, from the project root."""
    project: str | None = None
    """For names that leave it out, where the Connection has none."""


class Snowflake(StandIn):
    seed: str | list[str] = []
    """SQL files or globs, from the project root."""


Seconds = Annotated[float, Meta(gt=0)]
Count = Annotated[int, Meta(gt=0)]


class Limits(Table):
    parse_seconds: Seconds = 30
    task_seconds: Seconds = 60
    memory_mb: Count = 4096
    disk_mb: Count = 4096
    kills_per_task: Count = 16
    kills_per_dag: Count = 64
    xcom_kb: Count = 1024


class Policy(Table):
    """A team's own conventions. Each is checked only when set."""

    owner: bool | list[str] = False
    tags: bool | list[str] = False
    min_retries: int | None = None
    dag_id_pattern: str | None = None

    def __post_init__(self) -> None:
        try:
            re.compile(self.dag_id_pattern or "")
        except re.error as error:
            raise ValueError(f"dag-id-pattern is not a regular expression: {error}") from None


class DagSettings(Table):
    logical_date: Any = None
    """A TOML date, date-time or ISO string; read it through `when`."""
    params: dict[str, Any] = {}
    volatile: list[str] = []
    http: str | None = None
    stubs: dict[str, Stub] = {}

    def __post_init__(self) -> None:
        self.when()

    def when(self) -> datetime | None:
        try:
            return None if self.logical_date is None else datetime.fromisoformat(str(self.logical_date))
        except ValueError:
            raise ValueError(f"logical-date must be a date, such as 2025-03-01, not {self.logical_date!r}") from None


class Settings(Table):
    dags: list[str] = []
    exclude: list[str] = []
    python_path: list[str] = []
    paths: dict[str, str] = {}
    airflow_version: str | None = None
    variables: str | dict[str, Any] | None = None
    connections: str | dict[str, Any] | None = None
    env: dict[str, str] = {}

    select: list[str] = []
    ignore: list[str] = []
    per_file_ignores: dict[str, list[str]] = {}
    fail_on: Severity = "error"
    require_verified: bool | list[str] = False
    baseline: str = "dagqa-baseline.json"
    rules: list[str] = []
    policy: Policy = field(default_factory=Policy)

    sandbox: Literal["auto", "namespaces", "landlock", "off"] = "auto"
    limits: Limits = field(default_factory=Limits)
    volatile: list[str] = []
    stubs: dict[str, Stub] = {}
    disable_stand_ins: list[str] = []
    postgres: dict[str, Postgres] = {}
    s3: Buckets | None = None
    gcs: Buckets | None = None
    bigquery: BigQuery | None = None
    snowflake: Snowflake | None = None
    dag: dict[str, DagSettings] = {}
    data: list[Contract] = []

    def input_files(self) -> list[str]:
        """Globs of the files and folders that the settings name as input, from the project root."""
        named = [self.variables, self.connections, self.baseline]
        named += self.rule_files()
        named += [seed for tables in self.stand_ins().values() for table in tables for seed in table.seeds]
        named += [dag.http for dag in self.dag.values()]
        named += [contract.suite for contract in self.data]
        return [name for name in named if name and isinstance(name, str)]

    def rule_files(self) -> list[str]:
        return [*map(module_file, self.rules)]

    def stand_ins(self) -> dict[str, list[StandIn]]:
        """Return the tables of each stand-in that is set: one, or one for each Connection."""
        fields = structs.asdict(self).items()
        tables = {name: list(value.values()) if isinstance(value, dict) else [value] for name, value in fields}
        return {name: each for name, each in tables.items() if each and isinstance(each[0], StandIn)}

    def stand_in_for(self, conn_id: str) -> str | None:
        """Return the stand-in whose settings name a Connection."""
        for name in self.stand_ins():
            table = getattr(self, name)
            if conn_id in (table if isinstance(table, dict) else getattr(table, "connections", ())):
                return name
        return None

    def drop_stand_ins(self, conn_ids: Collection[str]) -> None:
        """Drop the stand-ins that are set for these Connections."""
        for name in self.stand_ins():
            if isinstance(tables := getattr(self, name), dict):
                setattr(self, name, {conn_id: each for conn_id, each in tables.items() if conn_id not in conn_ids})

    def of_dag(self, dag_id: str) -> DagSettings:
        return self.dag.get(dag_id) or DagSettings()


def module_file(name: str) -> str:
    """Return the path from the project root that an entry of `rules` stands for: a dotted name, or a path itself."""
    return name if name.endswith(".py") else f"{name.replace('.', '/')}.py"
