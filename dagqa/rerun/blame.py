"""Finds the first task, and its line, behind a difference."""

import linecache
import re
from collections.abc import Iterator

from dagqa.facts.runs import TABLE, Difference, Divergence, SourceKind
from dagqa.findings import Place, Trace
from dagqa.project import Project
from dagqa.rerun.comparison import Comparison
from dagqa.rerun.runs import Run, TryRecord
from dagqa.rerun.state import State
from dagqa.rerun.tracing import TryTrace

_MOST_DIFFERENCES_TRACED = 20
_VERBS = {"grew": "insert|replace", "shrank": "delete|drop|truncate", "changed": "update|insert|replace"}
_SOURCES: dict[SourceKind, re.Pattern[str]] = {
    "clock": re.compile(r"\b(now|utcnow|today|yesterday|time_ns|time\.time|time\.strftime|days_ago)\("),
    "random": re.compile(r"\b(uuid[14]|hash|sample|shuffle|choices?|token_\w+|default_rng|random\.(?!seed)\w+)\("),
}
_LOGGING = re.compile(r"\s*(print\(|(self\.)?log(ger|ging)?\.)")


def blame(project: Project, divergence: Divergence, comparison: Comparison, first: Run, again: Run) -> None:
    """Fill in the task and the line. `again` is a watched run that ended with the divergence's differences."""
    unbroken = {record.instance: record.after for record in first.tries}
    differences = divergence.differences[:_MOST_DIFFERENCES_TRACED]
    candidates = [(record, own) for record in again.tries if (own := _changed_by(record, differences, comparison))]
    if not candidates:
        return
    # A task that only clears the way, as it did the first time, is not at fault.
    at_fault = (
        (record, own)
        for record, own in candidates
        if _differ(unbroken.get(record.instance), record.after, own, comparison)
    )
    record, own = next(at_fault, candidates[0])
    assert record.watch
    # A Variable that moves, such as a watermark, explains the files that differ along with it.
    own.sort(key=lambda difference: not difference.in_variable)
    divergence.differences = [*own, *(other for other in divergence.differences if other not in own)]
    divergence.task_id, divergence.map_index = record.instance
    divergence.trace = _line_behind(project, divergence, record.watch)
    if own[0].kind != "shrank":
        divergence.source_kind, divergence.source = next(_sources(project, record, first, again), (None, None))


def _line_behind(project: Project, divergence: Divergence, watch: TryTrace) -> Trace:
    """For a table, the statement that fits the difference, rather than the commit that made it show."""
    difference = divergence.differences[0]
    if difference.in_table:
        table = re.escape(difference.part.removeprefix(TABLE).rpartition(".")[2])
        written = [(_text(project, trace[-1]), trace) for trace in watch.lines.values() if trace]
        verbs = [_VERBS.get(difference.kind, _VERBS["changed"]), "|".join(_VERBS.values())]
        if divergence.scenario == "backfill" and difference.counts[0] != difference.counts[1]:
            verbs.insert(0, _VERBS["shrank"])  # Rows come back only because the neighbour deleted them.
        for wanted in verbs:
            for statement, trace in (*watch.statements, *written):
                if trace and re.search(rf"\b({wanted})\b.*\b{table}\b", statement, re.I | re.S):
                    return trace
    return next((mark.trace for mark in watch.changes if difference.name in mark.names), ())


def _text(project: Project, place: Place) -> str:
    return linecache.getline(str(project.root / place.path), place.line)


def _changed_by(record: TryRecord, differences: list[Difference], comparison: Comparison) -> list[Difference]:
    if not record.watch or not record.watch.changes:
        return []
    return [difference for difference in differences if _differ(record.before, record.after, [difference], comparison)]


def _differ(before: State | None, after: State | None, parts: list[Difference], comparison: Comparison) -> bool:
    if before is None or after is None:
        return True
    for name, old, new in before.changes_to(after):
        wanted = {difference.part for difference in parts if difference.name == name}
        if wanted and any(found.part in {"", *wanted} or "" in wanted for found in comparison.between(name, old, new)):
            return True
    return False


def _sources(project: Project, culprit: TryRecord, first: Run, again: Run) -> Iterator[tuple[SourceKind, Place]]:
    """Lines that read the clock or chance, in the task or in an earlier one that handed on another value."""
    earlier = again.tries[: again.tries.index(culprit)]
    handing_on = [record for record in earlier if first.xcoms.get(record.instance) != again.xcoms[record.instance]]
    for record in (culprit, *handing_on):
        for place in record.watch.lines if record.watch else ():
            text = _text(project, place)
            yield from (
                (kind, place) for kind, call in _SOURCES.items() if call.search(text) and not _LOGGING.match(text)
            )
