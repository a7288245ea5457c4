"""Does once, before any fork, what every run would otherwise repeat."""

import contextlib
import importlib
import sys
from collections.abc import Collection
from datetime import UTC, datetime
from typing import Any

from dagqa.worker.host.definitions import DAG, BaseOperator
from dagqa.worker.host.execution import History, Try, begin
from dagqa.worker.host.runner import start_run
from dagqa.worker.host.runs import neighbours, scheduled_run
from dagqa.worker.store import Store, serving


class _Rehearsal(BaseOperator):  # type: ignore[misc]
    def execute(self, context: Any) -> list[int]:
        return [1]


def warm_up(libraries: Collection[str]) -> None:
    """Airflow imports much only when a first task runs, so one of dagqa's own is run."""
    importlib.import_module("dagqa.worker.running.proving")
    dag = DAG("rehearsal", schedule="@daily", start_date=datetime(2025, 1, 1, tzinfo=UTC))
    _Rehearsal(task_id="rehearsal", dag=dag)
    spec = scheduled_run(dag)
    neighbours(dag, spec)
    history: History = {}
    with serving(Store()):
        run = start_run(dag, begin(history, spec, spec.run_after), history)
        for instance in run.ready():
            run.execute(Try(instance, 1, 0))
    for name in libraries:
        if name not in sys.modules:
            with contextlib.suppress(Exception):  # The DAG that needs it will say what is wrong.
                importlib.import_module(name)
