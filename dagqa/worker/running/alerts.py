"""Has a task fail on purpose, since the callbacks that announce a failure run in no sound run."""

from collections.abc import Iterator
from functools import partial
from typing import Any

from dagqa.facts.runs import CallbackFailure
from dagqa.patching import patched
from dagqa.rerun.scenarios import Scenarios
from dagqa.worker.host.execution import derives_from
from dagqa.worker.host.stubs import failing
from dagqa.worker.running.runner import DagRunner

_MOST_RUNS = 3


def try_failure_callbacks(runner: DagRunner, scenarios: Scenarios, dag: Any) -> list[CallbackFailure]:
    """Fail a task for each callback that no earlier one has, and return the failures of all callbacks so far."""
    run = scenarios.first
    ran = (dag.task_dict.get(record.instance.task_id) for record in run.tries if record.instance.map_index < 0)
    tasks = [task for task in ran if task and not derives_from(task, "EmptyOperator")]
    tried: set[object] = set()
    chosen = []
    for task in tasks:
        callbacks = set(_codes_of(dag.on_failure_callback, task.on_failure_callback, task.on_retry_callback))
        if callbacks - tried:
            tried |= callbacks
            chosen.append(task.task_id)
    for task_id in chosen[:_MOST_RUNS]:
        with patched([(runner, "preparations", [*runner.preparations, partial(failing, task_id=task_id)])]):
            run = scenarios.from_the_start()
    return run.callback_failures


def _codes_of(*settings: Any) -> Iterator[object]:
    """Callbacks that one function or class makes for each task count as one."""
    for setting in settings:
        for callback in setting if isinstance(setting, list | tuple) else filter(None, [setting]):
            function = getattr(callback, "func", callback)
            yield getattr(function, "__code__", type(function))
