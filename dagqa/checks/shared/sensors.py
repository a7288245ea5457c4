"""Tells which run an `ExternalTaskSensor` waits for."""

from datetime import timedelta

from dagqa.facts.parsing import TaskFacts


def looks_back(task: TaskFacts) -> frozenset[timedelta] | None:
    """Return how much earlier than its own each awaited logical date is. None when that varies or is not known."""
    delta = task.applied.get("execution_delta")
    if "execution_delta" not in task.applied or not isinstance(delta, timedelta | None):
        return None
    if delta or "execution_date_fn" in task.applied:  # A function is no known value, so it is never listed.
        return frozenset([delta or timedelta(0)])
    offsets = {frozenset(date - each for each in awaited) for date, awaited in task.awaited}
    return offsets.pop() if len(offsets) == 1 else None
