"""Parsing a DAG file as Airflow would, and watching what it does.

Importing this package does not import Airflow.
"""

from typing import TYPE_CHECKING

from dagqa.facts.parsing import FileFacts

if TYPE_CHECKING:
    from dagqa.worker.job import Job


def warm_up() -> None:
    """Import, before any fork, what every load needs."""
    from dagqa.worker.host.quick_start import starting_quickly

    with starting_quickly():
        from dagqa.worker.parsing import observing
    observing.warm_up()


def observe_file(job: "Job", path: str) -> FileFacts:
    """The load job."""
    from dagqa.worker.parsing import observing

    return observing.observe(job, path)
