"""Services and tasks that are stood in for, so that a DAG that needs them can be verified."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from dagqa.worker.running.lab import Lab


@contextmanager
def stand_ins(lab: "Lab") -> Iterator[None]:
    """Start what the settings ask for, and add it to the lab's holders, Connections and preparations."""
    yield
