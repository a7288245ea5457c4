"""Lets Airflow's runner work in a process that is not dagqa's own, such as pytest's."""

import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from airflow import settings

from dagqa.patching import patched


@contextmanager
def borrowed_process() -> Iterator[None]:
    """Keep it from the user's metadata database, and undo what it does to a process that it takes for its own."""
    runner = sys.modules.get("airflow.sdk.execution_time.task_runner")
    supervisor = [(runner, "SUPERVISOR_COMMS", getattr(runner, "SUPERVISOR_COMMS", None))] if runner else []
    on_termination = signal.getsignal(signal.SIGTERM)
    try:
        with _detached_database(), patched(supervisor):
            yield
    finally:
        signal.signal(signal.SIGTERM, on_termination)


@contextmanager
def _detached_database() -> Iterator[None]:
    """Airflow 2's runner binds a database of its own; on Airflow 3 a task may use none."""
    sessions = getattr(settings, "Session", None)
    if sessions is None:
        yield
        return
    bound = sessions.session_factory.kw.get("bind")
    sessions.remove()
    sessions.configure(bind=None)
    try:
        yield
    finally:
        sessions.remove()
        sessions.configure(bind=bound)
