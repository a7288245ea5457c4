"""What really running a DAG showed."""

from typing import Literal

from msgspec import Struct

from dagqa.findings import Trace

Verdict = Literal["idempotent", "not-idempotent", "not-verified"]


class Output(Struct, frozen=True):
    """JSON that the first run produced."""

    path: str
    """From the project root, or absolute outside it. `xcom://DAG/TASK` for a returned value."""
    copy: str
    """Where it can be read until the engine closes."""
    task_id: str
    trace: Trace
    """The line that wrote it."""


class Proof(Struct):
    dag_id: str
    path: str
    verdict: Verdict
    reason: str | None = None
    """Why it is not verified, and what would make it verifiable."""
    completed: bool = False
    """The first run ended with nothing failed or blocked, so its outputs are all there."""
    outputs: list[Output] = []
    stubbed: list[str] = []
    xcom_bytes: dict[str, int] = {}
    """The largest XCom of each task."""
