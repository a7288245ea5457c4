"""The run that a test means by a logical date."""

from dataclasses import replace
from datetime import time
from typing import Any

import pendulum

from dagqa.config.settings import DagSettings
from dagqa.rerun.runs import RunSpec
from dagqa.worker.host.runs import manual_run, scheduled_run


def chosen_run(dag: Any, settings: DagSettings) -> RunSpec:
    """The schedule's run at that moment, or its first on that day. Where it has none, one triggered by hand."""
    when = settings.when()
    run = scheduled_run(dag, when)
    if when is not None:
        wanted = pendulum.instance(when, tz=dag.timezone)
        found = pendulum.instance(run.logical_date or run.run_after).in_timezone(wanted.tzinfo or "UTC")  # type: ignore[arg-type]
        if found != wanted and (when.time() != time() or found.date() != wanted.date()):
            run = manual_run(dag, when)
    return replace(run, conf=settings.params)
