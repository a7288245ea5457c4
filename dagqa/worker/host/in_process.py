"""Lets Airflow's runner work in a process that is not dagqa's own, such as pytest's."""

import importlib
import signal
from collections.abc import Iterator
from contextlib import contextmanager

from airflow import settings

from dagqa.worker.host.version import AIRFLOW_3


@contextmanager
def restoring_process() -> Iterator[None]:
    """Keep Airflow from the user's metadata database, and afterwards undo its runner's changes to the process."""
    on_termination = signal.getsignal(signal.SIGTERM)
    try:
        with _detached_database(), _own_supervisor():
            yield
    finally:
        signal.signal(signal.SIGTERM, on_termination)


@contextmanager
def _own_supervisor() -> Iterator[None]:
    """Restore `SUPERVISOR_COMMS`, by whose presence Airflow 3 tells that it is within a task."""
    runner = vars(importlib.import_module("airflow.sdk.execution_time.task_runner")) if AIRFLOW_3 else {}
    before = {name: runner[name] for name in runner.keys() & {"SUPERVISOR_COMMS"}}
    try:
        yield
    finally:
        runner.pop("SUPERVISOR_COMMS", None)
        runner.update(before)


@contextmanager
def _detached_database() -> Iterator[None]:
    """Unbind Airflow's sessions. Airflow 2's runner binds a database of its own; on 3 a task may use none."""
    sessions = settings.Session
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
