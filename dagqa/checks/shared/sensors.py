"""Tells which run an `ExternalTaskSensor` waits for."""

from datetime import timedelta

from dagqa.facts.parsing import Argument, DagFacts, TaskFacts


def looks_back(dag: DagFacts, task: TaskFacts) -> frozenset[timedelta] | None:
    """Return how much earlier than its own each awaited logical date is. None when that varies or is not known."""
    given = dag.default_args | task.arguments
    delta, function = (given.get(name, Argument()) for name in ("execution_delta", "execution_date_fn"))
    if "**" in given or not delta.known or not isinstance(delta.value, timedelta | None):
        return None
    if delta.value or function.known:
        return frozenset([delta.value or timedelta(0)])
    offsets = {frozenset(date - each for each in awaited) for date, awaited in task.awaited}
    return offsets.pop() if len(offsets) == 1 else None
