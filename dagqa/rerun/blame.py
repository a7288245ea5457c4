"""Finds the first task, and its line, behind a difference."""

import ast
from collections.abc import Iterator
from functools import lru_cache

from dagqa.facts.runs import AccessKind, Difference, Divergence, table_name
from dagqa.findings import Place, Trace
from dagqa.frames import nodes_of, source_of
from dagqa.nondeterminism import Nondeterminism, nondeterminism_of
from dagqa.project import Project
from dagqa.rerun.comparison import Comparison
from dagqa.rerun.runs import Run, TryRecord
from dagqa.rerun.state import State
from dagqa.rerun.tracing import TryTrace

_MOST_DIFFERENCES_TRACED = 20
_LIKELY: dict[str, tuple[AccessKind, ...]] = {"grew": ("append", "update"), "shrank": ("remove", "replace")}
_TELLING: tuple[AccessKind, ...] = ("append", "update", "remove", "replace")
_LOGGING = {"print", "debug", "info", "warning", "error", "exception"}


def blame(project: Project, divergence: Divergence, comparison: Comparison, first: Run, again: Run) -> None:
    """Fill in the task and the line. `again` is a traced run that ended with the divergence's differences."""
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
    assert record.traced
    # A Variable that moves, such as a watermark, explains the files that differ along with it.
    own.sort(key=lambda difference: difference.item.kind != "variable")
    divergence.differences = [*own, *(other for other in divergence.differences if other not in own)]
    divergence.task_id, divergence.map_index = record.instance
    divergence.trace = _line_behind(divergence, record.traced)
    kinds = {access.kind for access in record.traced.accesses if access.item.is_in(own[0].item)}
    divergence.write = next((kind for kind in _TELLING if kind in kinds), None)
    if own[0].kind != "shrank":
        divergence.source_kind, divergence.source = next(_sources(project, record, first, again), (None, None))


def _line_behind(divergence: Divergence, traced: TryTrace) -> Trace:
    """For a table, return the statement that fits the difference, rather than the commit that made it show."""
    difference = divergence.differences[0]
    item = difference.item
    kinds = [*_LIKELY.get(difference.kind, ("update", "append")), *_TELLING]
    if divergence.scenario == "backfill" and difference.counts[0] != difference.counts[1]:
        kinds[:0] = _LIKELY["shrank"]  # Rows come back only because the neighbour deleted them.
    on_table = [access for access in traced.accesses if item.table and access.item.table == table_name(item.table)]
    statements = (access.trace for kind in kinds for access in on_table if access.kind == kind and access.trace)
    return next(statements, None) or next((each.trace for each in traced.changes if item.whole in each.items), ())


def _changed_by(record: TryRecord, differences: list[Difference], comparison: Comparison) -> list[Difference]:
    if not record.traced or not record.traced.changes:
        return []
    return [difference for difference in differences if _differ(record.before, record.after, [difference], comparison)]


def _differ(before: State | None, after: State | None, parts: list[Difference], comparison: Comparison) -> bool:
    if before is None or after is None:
        return True
    for item, old, new in before.changes_to(after):
        wanted = {each.item.table or each.part for each in parts if each.item.whole == item}
        found = (each.item.table or each.part for each in comparison.between(item, old, new))
        if wanted and any(part in {"", *wanted} or "" in wanted for part in found):
            return True
    return False


def _sources(project: Project, culprit: TryRecord, first: Run, again: Run) -> Iterator[tuple[Nondeterminism, Place]]:
    """Yield the lines that read the clock or chance, in the task or in an earlier one that handed on another value."""
    earlier = again.tries[: again.tries.index(culprit)]
    handing_on = [record for record in earlier if first.xcoms.get(record.instance) != again.xcoms[record.instance]]
    for record in (culprit, *handing_on):
        for place in record.traced.lines if record.traced else ():
            if kind := _varying_lines(str(project.root / place.path)).get(place.line):
                yield kind, place


@lru_cache(32)
def _varying_lines(path: str) -> dict[int, Nondeterminism]:
    """Return the lines of a file with a call that reads the clock or draws by chance, other than to log it."""
    nodes = nodes_of(source_of(path))
    imported = {
        alias.asname or alias.name: f"{node.module}.{alias.name}" if isinstance(node, ast.ImportFrom) else alias.name
        for node in nodes
        if isinstance(node, ast.Import | ast.ImportFrom)
        for alias in node.names
    }
    calls = [(node, ast.unparse(node.func)) for node in nodes if isinstance(node, ast.Call)]
    logged = {inner for call, name in calls if name.rpartition(".")[2] in _LOGGING for inner in ast.walk(call)}
    logged -= {
        inner for call, _ in calls if any(each.arg == "file" for each in call.keywords) for inner in ast.walk(call)
    }
    lines = {}
    for call, name in calls:
        head, dot, rest = name.partition(".")
        qualified = imported.get(head, f"builtins.{head}") + dot + rest
        if call not in logged and (kind := nondeterminism_of(qualified, len(call.args) + len(call.keywords))):
            lines[call.lineno] = kind
    return lines
