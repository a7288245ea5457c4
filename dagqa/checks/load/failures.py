"""Sorts failures by their cause, so that each is reported by exactly one rule."""

import re
from collections.abc import Iterator
from typing import Literal

from dagqa.checks.catchup import cron
from dagqa.checks.reading import value_of
from dagqa.facts import Facts
from dagqa.facts.parsing import Failure, FileFacts

Topic = Literal[
    "elsewhere", "value", "syntax", "package", "exit", "duplicate-task", "schedule", "params", "start-date",
    "catchup-type", "serialization", "other",
]  # fmt: skip

_SCHEDULE_ERRORS = ("AirflowTimetableInvalid", "InvalidTimezone", "ZoneInfoNotFoundError", "UnknownTimeZoneError")
_BY_KIND: dict[str, Topic] = {
    "syntax": "syntax",
    "exit": "exit",
    "crash": "exit",
    "timeout": "exit",
    "serialization": "serialization",
}
_BY_MESSAGE: dict[Topic, re.Pattern[str]] = {
    "schedule": re.compile(r"is not a valid schedule|[Ii]nvalid time ?zone"),
    "params": re.compile(r"required params without default|Invalid input for param"),
    "catchup-type": re.compile(r"'catchup' has an invalid type"),
    "start-date": re.compile(r"start_date is required|missing the start_date|doesn't have a start_date"),
}


def failures_of(facts: Facts, topic: Topic) -> Iterator[Failure]:
    return (each for file in facts.files.values() for each in file.failures if _topic(file, each) == topic)


def _topic(file: FileFacts, failure: Failure) -> Topic:
    if failure.cause:
        return "elsewhere" if failure.cause.kind == "effect" else "value"
    dags = [dag for dag in file.dags if dag.dag_id == failure.dag_id]
    text_for_catchup = any(isinstance(value_of(dag.arguments, "catchup"), str) for dag in dags)
    if failure.error == "AirflowDagCycleException" or (failure.kind == "serialization" and text_for_catchup):
        return "elsewhere"
    if failure.error == "DuplicateTaskIdFound":
        return "duplicate-task"
    if failure.error in _SCHEDULE_ERRORS:
        return "elsewhere" if any(_never_fires(value_of(dag.arguments, "schedule")) for dag in dags) else "schedule"
    if failure.kind == "import" and failure.subject:
        return "package"
    by_message = (topic for topic, pattern in _BY_MESSAGE.items() if pattern.search(failure.message))
    return _BY_KIND.get(failure.kind) or next(by_message, "other")


def _never_fires(schedule: object) -> bool:
    return isinstance(schedule, str) and cron.is_valid(schedule) and cron.never_fires(schedule)


def said(failure: Failure) -> str:
    """The exception in one line."""
    lines = failure.message.strip().splitlines()
    text = lines[0].rstrip(".") if lines else ""
    return ": ".join(filter(None, [failure.error, f"{text[:300]}…" if len(text) > 300 else text]))
