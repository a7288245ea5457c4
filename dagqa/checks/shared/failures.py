"""Sorts failures by their cause, so that each is reported by exactly one rule."""

import re
from collections.abc import Iterator
from typing import Literal

from dagqa.checks.shared import cron
from dagqa.checks.shared.places import at_default, at_keyword, extended
from dagqa.checks.shared.tasks import value_of
from dagqa.facts import Facts
from dagqa.facts.parsing import Failure, FileFacts
from dagqa.findings import Trace

FailureCategory = Literal[
    "elsewhere", "value", "syntax", "package", "exit", "duplicate-task", "schedule", "params", "start-date",
    "catchup-type", "serialization", "cycle", "policy", "other",
]  # fmt: skip
"""`elsewhere` is for a failure whose cause a rule finds in other facts, as it does a request at parse time."""

_SCHEDULE_ERRORS = ("AirflowTimetableInvalid", "InvalidTimezone", "ZoneInfoNotFoundError", "UnknownTimeZoneError")
_BY_KIND: dict[str, FailureCategory] = {
    "syntax": "syntax",
    "exit": "exit",
    "crash": "exit",
    "timeout": "exit",
    "serialization": "serialization",
}
_BY_MESSAGE: dict[FailureCategory, re.Pattern[str]] = {
    "cycle": re.compile(r"(?i)\bcycle detected|nodes are in a cycle|contains a cycle|(cyclic|circular) dependenc"),
    "schedule": re.compile(r"is not a valid schedule|[Ii]nvalid time ?zone"),
    "params": re.compile(r"required params without default|Invalid input for param"),
    "catchup-type": re.compile(r"'catchup' has an invalid type"),
    "start-date": re.compile(r"start_date is required|missing the start_date|doesn't have a start_date"),
}
_ABOUT_ARGUMENT = {
    "start_date": re.compile(r"no attribute '(utcoffset|tzinfo)'"),
    "schedule": re.compile(r"valid schedule"),
    "schedule_interval": re.compile(r"valid schedule"),
    "task_id": re.compile(r"^The key .* has to be"),
    "dag_id": re.compile(r"^The key .* has to be"),
}
_ARGUMENT_NAME = re.compile(r"(?<=['`])\w+(?=['`])|\b[a-z]+_\w+")
_MOST_NAMES = 20


def failures_of(facts: Facts, category: FailureCategory) -> Iterator[Failure]:
    return (failure for _, failure in failures_by_file(facts, category))


def failures_by_file(facts: Facts, category: FailureCategory) -> Iterator[tuple[str, Failure]]:
    return (
        (path, each)
        for path, file in facts.files.items()
        for each in file.failures
        if _category(file, each) == category
    )


def _category(file: FileFacts, failure: Failure) -> FailureCategory:
    if failure.cause:
        return "elsewhere" if failure.cause.kind == "effect" else "value"
    if failure.error.startswith("AirflowClusterPolicy") and failure.dag_id:
        return "policy"
    dags = [dag for dag in file.dags if dag.dag_id == failure.dag_id]
    text_for_catchup = any(isinstance(value_of(dag.arguments, "catchup"), str) for dag in dags)
    if (failure.error == "AirflowDagCycleException" and dags) or (failure.kind == "serialization" and text_for_catchup):
        return "elsewhere"
    if re.search(r"Cycle(Error|Exception)$", failure.error):
        return "cycle"
    if failure.error == "DuplicateTaskIdFound":
        return "duplicate-task"
    if failure.error in _SCHEDULE_ERRORS:
        return "elsewhere" if any(_never_fires(value_of(dag.arguments, "schedule")) for dag in dags) else "schedule"
    if failure.kind == "import" and failure.subject:
        return "package"
    by_message = (category for category, pattern in _BY_MESSAGE.items() if pattern.search(failure.message))
    return _BY_KIND.get(failure.kind) or next(by_message, "other")


def _never_fires(schedule: object) -> bool:
    return isinstance(schedule, str) and cron.is_valid(schedule) and cron.never_fires(schedule)


def at_failing_argument(facts: Facts, failure: Failure) -> Trace:
    """Return the line of the argument that the message names, since Python gives only the call's first line."""
    names = [name for name, pattern in _ABOUT_ARGUMENT.items() if pattern.search(failure.message)]
    names += _ARGUMENT_NAME.findall(failure.message.replace("(task_id:", ""))[:_MOST_NAMES]
    file = facts.files.get(failure.trace[0].path)
    for name in names:
        if (at := at_keyword(facts, failure.trace, name)) != failure.trace:
            return at
        for dag in file.dags[-1:] if file else ():
            if name in dag.default_args and name not in dag.arguments and name in failure.message:
                return extended(failure.trace, at_default(facts, dag, name)[-1])
    return failure.trace


def error_line(failure: Failure) -> str:
    """Return the exception in one line."""
    lines = failure.message.strip().splitlines()
    text = lines[0].rstrip(".!:") if lines else ""
    return ": ".join(filter(None, [failure.error, f"{text[:300]}…" if len(text) > 300 else text]))
