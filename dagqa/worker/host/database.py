"""Keeps a process that is not dagqa's own away from its Airflow's metadata database."""

from collections.abc import Iterator
from contextlib import contextmanager

from airflow import settings


@contextmanager
def detached_database() -> Iterator[None]:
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
