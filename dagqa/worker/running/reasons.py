"""The words for why a DAG is not verified."""

from subprocess import CalledProcessError

from dagqa.findings import Trace
from dagqa.worker.host.execution import Instance
from dagqa.worker.running.listening import Obstacle
from dagqa.worker.running.records import Run, TryRecord

_LONGEST_ERROR = 300


def blocked(dag_id: str, instance: Instance | None, obstacle: Obstacle) -> str:
    stub = f"Stub the task under [tool.dagqa.dag.{_key(dag_id)}.stubs]" if instance else ""
    if "reach" in obstacle.what or "connect" in obstacle.what:
        stub += ", or give" if stub else "Give"
        stub += f" the service a stand-in (for HTTP: `dagqa record {dag_id}`)"
    remedy = obstacle.remedy or (stub and f"{stub}.")
    return f"{instance or 'The DAG'}{_at(obstacle.trace)} {obstacle.what}. {remedy}".strip()


def failed(run: Run, record: TryRecord) -> str:
    return f"In the run for {run.spec.label}, {record.instance}{_at(record.trace)} failed: {record.error}"


def missing(kind: str, key: str) -> Obstacle:
    if kind == "connection":
        return Obstacle(
            f"needs the Connection {key}", "Supply it under `connections` in [tool.dagqa], or stub the task."
        )
    return Obstacle(f"needs the Variable {key}", "Supply it under `variables` in [tool.dagqa].")


def describe_error(error: BaseException, log: list[str]) -> str:
    message = " ".join(str(error).split())
    if isinstance(error, CalledProcessError):  # Its own message is the whole command line.
        said = [line for line in log if not line.startswith("Task failed")]
        message = f"exit status {error.returncode}." + (f" Last output: {said[-1]}" if "Output:" in said[:-1] else "")
    # A shell's own complaint is in the log, just before its exit status.
    ends = [number for number, line in enumerate(log) if line.startswith("Command exited with return code")]
    if ends and ends[-1] > 0 and log[ends[-1] - 1] != "Output:":
        message += f" Last output: {log[ends[-1] - 1]}"
    text = f"{type(error).__name__}: {message}".removesuffix(": ")
    return text if len(text) <= _LONGEST_ERROR else text[: _LONGEST_ERROR - 1] + "…"


def _at(trace: Trace) -> str:
    return f" ({trace[-1]})" if trace else ""


def _key(dag_id: str) -> str:
    return f'"{dag_id}"' if "." in dag_id or not dag_id.isascii() else dag_id
