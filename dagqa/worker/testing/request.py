"""What a test asks for, and what comes back from the sandbox. Importing this does not import Airflow."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from msgspec.structs import replace

from dagqa.config.settings import DagSettings, Settings, Stub
from dagqa.facts.runs import Message
from dagqa.worker.job import Link

TaskKey = tuple[str, int]
"""A task's id and its map index, which is -1 when it is not mapped."""


@dataclass(frozen=True)
class RunRequest:
    """A DAG, and what a test gives it over and above the project's settings."""

    path: str
    dag_id: str
    logical_date: Any = None
    variables: Mapping[str, str] = field(default_factory=dict)
    connections: Mapping[str, str | dict[str, Any]] = field(default_factory=dict)
    params: Mapping[str, Any] = field(default_factory=dict)
    stubs: Mapping[str, Any] = field(default_factory=dict)
    files: Mapping[str, bytes] = field(default_factory=dict)
    env: Mapping[str, str] = field(default_factory=dict)
    explore: int = 0
    links: tuple[Link, ...] = ()
    """To the DAGs that are run before it."""
    asset_events: Mapping[str, dict[str, Any]] = field(default_factory=dict)
    """The extra of an event, by the name or the URI of its Asset."""
    allow: tuple[str, ...] = ()
    """Connection ids, hosts and paths that a call in the test's process may use."""

    def settings(self, of_project: Settings) -> DagSettings:
        own = of_project.of_dag(self.dag_id)
        # Of two stubs that fit a task equally well, the first wins.
        stubs = {key: Stub(value, template=False) for key, value in self.stubs.items()}
        return replace(
            own,
            logical_date=self.logical_date or own.logical_date,
            params={**own.params, **self.params},
            stubs=stubs | {key: stub for key, stub in own.stubs.items() if key not in stubs},
        )

    def overridden_names(self) -> Iterator[str]:
        """The environment variables that would come before what the test gives."""
        yield from (f"AIRFLOW_VAR_{key.upper()}" for key in self.variables)
        yield from (f"AIRFLOW_CONN_{key.upper()}" for key in self.connections)


@dataclass
class RunReport:
    """One run of a DAG."""

    stopped: str | None = None
    """Why it proves nothing."""
    label: str = ""
    states: dict[TaskKey, str | None] = field(default_factory=dict)
    xcoms: dict[TaskKey, dict[str, Any]] = field(default_factory=dict)
    errors: dict[TaskKey, str] = field(default_factory=dict)
    logs: dict[TaskKey, list[str]] = field(default_factory=dict)
    files: dict[str, str] = field(default_factory=dict)
    """Where each written file or object can be read."""
    tables: dict[tuple[str, str], str] = field(default_factory=dict)
    """By database and table, where its rows can be read as JSON Lines."""
    variables: dict[str, str] = field(default_factory=dict)
    messages: list[Message] = field(default_factory=list)
    stubbed: list[str] = field(default_factory=list)
    imported: list[str] = field(default_factory=list)
    """The modules that it had to import."""
