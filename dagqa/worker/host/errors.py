"""Recognizes the errors by which Airflow itself refuses what a task does."""

from collections.abc import Sequence
from types import FrameType

from dagqa.facts.runs import FaultKind


class AirflowRefusal(RuntimeError):
    """What Airflow's supervisor or API server would refuse, or a time limit that a skipped sleep passed."""

    def __init__(self, kind: FaultKind, message: str) -> None:
        super().__init__(message)
        self.kind = kind


# By name, since each release keeps its classes in other modules.
_BY_CLASS: dict[str, FaultKind] = {
    "UnmappableXComLengthPushed": "map-length",
    "UnmappableXComTypePushed": "map-input",
    "XComForMappingNotPushed": "map-input",
}
_BY_FUNCTION: dict[str, FaultKind] = {"serialize_value": "xcom", "skip_all_except": "branch"}
_BY_MESSAGE_MODEL: dict[str, FaultKind] = {"SetXCom": "xcom", "PutVariable": "variable"}


def airflow_fault(error: BaseException, frames: Sequence[FrameType]) -> FaultKind | None:
    """Return which of Airflow's rules the error says a task broke, if any. `frames` are those of its traceback."""
    name = type(error).__name__
    if refusal := next((link for link in (error, error.__cause__) if isinstance(link, AirflowRefusal)), None):
        return refusal.kind
    if name == "AirflowTaskTimeout":  # Real time says nothing: this machine is not production's, and tracing is slow.
        return "timeout" if any(frame.f_code.co_name == "run_down_alarm" for frame in frames) else None
    if name == "ValidationError":
        return _BY_MESSAGE_MODEL.get(getattr(error, "title", ""))
    if isinstance(error, ImportError | OSError):
        return None
    within = (_BY_FUNCTION.get(frame.f_code.co_name) for frame in frames if is_airflow_core(frame))
    return _BY_CLASS.get(name) or next(filter(None, within), None)


def is_airflow_core(frame: FrameType) -> bool:
    """Tell whether a frame is of Airflow itself. A provider's errors may come from a setting or a service."""
    module = str(frame.f_globals.get("__name__"))
    return module.startswith("airflow.") and (
        not module.startswith("airflow.providers.") or module.startswith("airflow.providers.standard.")
    )
