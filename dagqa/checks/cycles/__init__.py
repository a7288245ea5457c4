"""The `cycles` check: reports loops among tasks, task groups or DAGs. `loop_fault` words them all alike."""

from collections.abc import Sequence
from typing import NamedTuple

from dagqa.findings import Fault, Severity, Trace

_MOST_SHOWN = 12


class Link(NamedTuple):
    start: str
    words: str
    trace: Trace


def loop_fault(
    links: Sequence[Link],
    lead: str,
    fix: str,
    dag_id: str,
    tasks: Sequence[str] = (),
    severity: Severity | None = None,
    dags: Sequence[str] = (),
) -> Fault:
    """Make the fault for a loop, at the link that was written last, which is mostly the one that closed it."""
    names = [link.start for link in links]
    shown = names if len(names) <= _MOST_SHOWN else [*names[: _MOST_SHOWN - 1], "…", names[-1]]
    return Fault(
        max(link.trace for link in links),
        f"{lead}: {' → '.join([*shown, names[0]])}.",
        fix,
        related=tuple(dict.fromkeys(place for link in links for place in _own_lines(link.trace))),
        detail=tuple(f"{link.words}  {link.trace[-1]}" for link in links[:_MOST_SHOWN]),
        dag_id=dag_id,
        tasks=tuple(tasks),
        severity=severity,
        dags=tuple(dags),
    )


def _own_lines(trace: Trace) -> Trace:
    return (trace[-1],) if trace[0].path == trace[-1].path else (trace[0], trace[-1])
