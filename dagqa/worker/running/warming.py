"""Does once, before any fork, what every run would otherwise repeat."""

import contextlib
import functools
import importlib
import sys
from collections.abc import Collection
from datetime import UTC, datetime
from typing import Any

from dagqa.rerun.runs import Try
from dagqa.services.registry import service_kinds
from dagqa.worker.host.definitions import DAG, BaseOperator
from dagqa.worker.host.execution import History, begin
from dagqa.worker.host.logs import without_logs
from dagqa.worker.host.runner import start_run
from dagqa.worker.host.runs import neighbours, scheduled_run
from dagqa.worker.host.shortcuts import import_asset_handlers
from dagqa.worker.parsing.libraries import may_import_ahead
from dagqa.worker.store import Store, serving


class _Rehearsal(BaseOperator):  # type: ignore[misc]
    template_fields = ("given",)

    def __init__(self, given: Any, **options: Any) -> None:
        super().__init__(**options)
        self.given = given

    def execute(self, context: Any) -> Any:
        return self.given


def warm_up(libraries: Collection[str]) -> None:
    """Import the libraries, and run a DAG of dagqa's own: Airflow imports and compiles only what a task needs."""
    importlib.import_module("dagqa.worker.running.proving")
    service_kinds()
    importlib.import_module("wrapt")
    libraries = [*libraries, "dagqa.source.reading", "inotify_simple"]
    # A project's settings or a broken library can make these fail. The DAG that they concern will say what is wrong.
    with contextlib.suppress(Exception), without_logs():
        _rehearse()
    for name in libraries:
        if name not in sys.modules and may_import_ahead(name):
            with contextlib.suppress(Exception, SystemExit):
                importlib.import_module(name)
    if "airflow.providers.google.cloud.hooks.gcs" in sys.modules:
        with contextlib.suppress(Exception), without_logs():
            import_asset_handlers()


@functools.cache
def _rehearse() -> None:
    dag = DAG("rehearsal", schedule="@daily", start_date=datetime(2025, 1, 1, tzinfo=UTC))
    first = _Rehearsal(given=["{{ ds }}"], task_id="first", dag=dag)
    _Rehearsal(given=first.output, task_id="second", dag=dag)
    spec = scheduled_run(dag)
    neighbours(dag, spec)
    history: History = {}
    with serving(Store()):
        run = start_run(dag, begin(history, spec, spec.run_after), history)
        for instance in run.ready():
            run.execute(Try(instance, 1, 0))
            run.xcoms(instance)
        run.finish()
