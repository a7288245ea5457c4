"""Decides a DAG's verdict from the evidence of its runs."""

from subprocess import CalledProcessError

from dagqa.findings import Trace
from dagqa.phrases import shortened
from dagqa.rerun.obstacles import Obstacle
from dagqa.rerun.runs import Run
from dagqa.sandbox.workspace import Workspace
from dagqa.worker.host.execution import Instance

_LONGEST_ERROR = 300


def blocked(dag_id: str, instance: Instance | None, obstacle: Obstacle) -> str:
    """Without an instance, it was the DAG's file or one of its callbacks."""
    remedy = obstacle.remedy or _usual_remedy(dag_id, instance, obstacle)
    return f"{instance or 'The DAG'}{_at(obstacle.trace)} {obstacle.what}. {remedy}".strip()


def why_void(run: Run) -> str | None:
    """Why a first run is nothing to compare with."""
    if run.stopped or not (record := run.failure):
        return run.stopped
    failure = f"In the run for {run.spec.label}, {record.instance}{_at(record.trace)} failed: {record.error}"
    lacks_params = str(record.error).startswith("ParamValidationError")
    return f"{failure}. Give a value under `params` in the DAG's settings." if lacks_params else failure


def describe_error(error: BaseException, log: list[str], workspace: Workspace) -> str:
    message = " ".join(str(error).split())
    if isinstance(error, CalledProcessError):  # Its own message is the whole command line.
        said = [line for line in log if not line.startswith("Task failed")]
        message = f"exit status {error.returncode}." + (f" Last output: {said[-1]}" if "Output:" in said[:-1] else "")
    # A shell's own complaint is in the log, just before its exit status.
    ends = [number for number, line in enumerate(log) if line.startswith("Command exited with return code")]
    if ends and ends[-1] > 0 and log[ends[-1] - 1] != "Output:":
        message += f" Last output: {' '.join(log[ends[-1] - 1].split())}"
    return shortened(workspace.shown_in(f"{type(error).__name__}: {message}".removesuffix(": ")), _LONGEST_ERROR)


def _usual_remedy(dag_id: str, instance: Instance | None, obstacle: Obstacle) -> str:
    stub = f"Stub the task under [tool.dagqa.dag.{_key(dag_id)}.stubs]"
    stand_in = f"the service a stand-in (for HTTP: `dagqa record {dag_id}`)."
    if obstacle.is_network:
        return f"{stub}, or give {stand_in}" if instance else f"Give {stand_in}"
    return f"{stub}." if instance else ""


def _at(trace: Trace) -> str:
    return f" ({trace[-1]})" if trace else ""


def _key(dag_id: str) -> str:
    return f'"{dag_id}"' if "." in dag_id or not dag_id.isascii() else dag_id
