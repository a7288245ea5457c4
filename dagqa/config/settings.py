"""The keys of `[tool.dagqa]`."""

import re
from datetime import datetime
from typing import Annotated, Any, Literal

from msgspec import Meta, field

from dagqa.config import Table
from dagqa.config.contracts import Contract
from dagqa.config.stand_ins import S3, Postgres, Stub
from dagqa.findings import Severity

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
    postgres: dict[str, Postgres] = {}
    s3: S3 | None = None
    dag: dict[str, DagSettings] = {}
    data: list[Contract] = []

    def input_files(self) -> list[str]:
        """Globs of the files and folders that the settings name as input, from the project root."""
        named = [self.variables, self.connections, self.baseline, self.s3.seed if self.s3 else None]
        named += [f"{module.removesuffix('.py').replace('.', '/')}.py" for module in self.rules]
        named += [seed for database in self.postgres.values() for seed in database.seeds]
        named += [dag.http for dag in self.dag.values()]
        named += [contract.suite for contract in self.data]
        return [name for name in named if name and isinstance(name, str)]

    def of_dag(self, dag_id: str) -> DagSettings:
        return self.dag.get(dag_id) or DagSettings()
