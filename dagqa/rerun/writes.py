"""Sets the writes in a DAG's source against its runs, to find those that never ran or moved no data."""

import ast
import linecache
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import chain, islice
from pathlib import Path

from msgspec.structs import replace

from dagqa.facts.runs import Access, IdleWrite, Item, general_name, table_name
from dagqa.facts.source import UNKNOWN_PART, Step
from dagqa.findings import Place, Trace
from dagqa.frames import nodes_of, source_of
from dagqa.phrases import shortened
from dagqa.rerun.comparison import count_new_rows
from dagqa.rerun.runs import Run, TryRecord
from dagqa.secrets import mask_code

_DECIDES = re.compile(r"(?:if|elif|for|while|match|case)\b")
_LONGEST_QUOTE = 100


@dataclass
class TaskWrites:
    """The writes that the source shows for one task."""

    defined: Trace = ()
    in_python: list[Step] = field(default_factory=list)
    in_scripts: list[Step] = field(default_factory=list)
    """In the Bash or SQL that an operator is given."""
    is_needed: bool = True
    """False if nothing is lost when no run takes it: it only logs, tells people, or handles a failure."""


def idle_writes(root: Path, expected: Mapping[str, TaskWrites], runs: Sequence[Run]) -> list[IdleWrite]:
    """Return the writes of these tasks that none of the traced runs exercised. A run that failed counts for nothing."""
    whole = [run for run in runs if not any(task.state == "failed" for task in run.evidence.tasks)]
    tries = defaultdict(list)
    for record in (record for run in whole for record in run.tries):
        tries[record.instance.task_id].append(record)
    lines = _Lines(root, (record for own in tries.values() for record in own))
    found: list[IdleWrite] = []
    for task_id, writes in expected.items():
        if own := tries.get(task_id):
            found += _never_ran(task_id, writes, own, lines)
        elif writes.is_needed:
            found.append(IdleWrite("task-not-taken", task_id, writes.defined))
    ran = [record for task_id in expected for record in tries.get(task_id, ())]
    empty = list(_moved_nothing(ran, expected))
    # An empty source comes first, since it explains why later writes did not run.
    return list(dict.fromkeys([*empty, *found]))


class _Lines:
    """The project's lines that ran, in any task."""

    def __init__(self, root: Path, tries: Iterable[TryRecord]) -> None:
        self._root = root
        self.reached: set[Place] = set()
        self.completed: set[Place] = set()
        self._raised: dict[Place, str] = {}
        for traced in (record.traced for record in tries if record.traced):
            self.reached |= traced.lines.keys()
            self.completed |= {place for place in traced.lines if traced.completions[place] > 0}
            self._raised |= traced.raised

    def first_missed(self, trace: Trace) -> Trace:
        """Return the way to a write, as far as the first line that did not run. Empty if all did."""
        calls = [place for place in trace[:-1] if self._blocks_of(place)]  # Not the line that made the task.
        missed = [place for place in calls if place not in self.reached]
        missed += [place for place in trace[-1:] if place not in self.completed]
        return trace[: trace.index(missed[0]) + 1] if missed else ()

    def handles_failure(self, place: Place) -> bool:
        """Tell whether a line is in an `except` block, or in a branch that ends by raising."""
        blocks = self._blocks_of(place)
        return any(isinstance(node, ast.ExceptHandler) or _raises(node, block) for node, block in blocks)

    def reason_for(self, missed: Place) -> str:
        """Return the last line before it that chose another way, as the end of a sentence."""
        start = max(
            (node.lineno for node, _ in self._blocks_of(missed) if isinstance(node, ast.FunctionDef)), default=1
        )
        for place in (Place(missed.path, line) for line in range(missed.line, start - 1, -1)):
            code = linecache.getline(str(self._root / place.path), place.line).strip()
            if place in self._raised and place not in self.completed:
                return f"line {place.line} raised {self._raised[place]}, which the task hid"
            if place in self.reached and _DECIDES.match(code):
                return f"it depends on line {place.line}, `{shortened(mask_code(code).rstrip(':'), _LONGEST_QUOTE)}`"
        return ""

    def _blocks_of(self, place: Place) -> list[tuple[ast.AST, list[ast.stmt]]]:
        """Return the blocks around a line, if it is in a function."""
        around = [
            (node, block)
            for node, block in _blocks(str(self._root / place.path))
            if block[0].lineno <= place.line <= (block[-1].end_lineno or 0)
        ]
        return around if any(isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef) for node, _ in around) else []


@lru_cache(32)
def _blocks(path: str) -> list[tuple[ast.AST, list[ast.stmt]]]:
    nodes = nodes_of(source_of(path))
    blocks = ((node, getattr(node, name, None)) for node in nodes for name in ("body", "orelse"))
    return [(node, block) for node, block in blocks if block and isinstance(block, list)]


def _raises(node: ast.AST, block: list[ast.stmt]) -> bool:
    return isinstance(node, ast.If) and isinstance(block[-1], ast.Raise)


def _never_ran(task_id: str, writes: TaskWrites, tries: list[TryRecord], lines: _Lines) -> Iterator[IdleWrite]:
    traces = [record.traced for record in tries if record.traced]
    seen = [access for traced in traces for access in traced.accesses if access.kind != "read"]
    is_traced = len(traces) == len(tries)
    wrote_nothing = is_traced and not any(traced.changes for traced in traces)
    # A script shows no lines, nor does Python in another interpreter or past the limit. Its writes must speak for it.
    sees_lines = is_traced and all(traced.lines and traced.is_whole for traced in traces)
    unseen = [] if sees_lines else [step for step in writes.in_python if lines.first_missed(step.trace)]
    for step in (*writes.in_scripts, *(step for step in unseen if not any(map(lines.handles_failure, step.trace)))):
        shown = chain(seen, _filled_tables(tries) if step.on_table else ())
        if (wrote_nothing or step.kind == "append") and not any(_fits(step, access) for access in shown):
            yield IdleWrite("never-ran" if is_traced else "not-traced", task_id, step.trace, step.shown)
    if not sees_lines:
        return
    missed = {step: lines.first_missed(step.trace) for step in writes.in_python}
    hears_sql = any(traced.statements for traced in traces) and not any(traced.missed_sql for traced in traces)
    replaced = {step.name for step, trace in missed.items() if not trace and step.kind == "replace" and step.is_named}
    for step, trace in missed.items():
        is_alternative = step.kind == "replace" and step.name in replaced
        if trace and not is_alternative and not any(map(lines.handles_failure, step.trace)):
            yield IdleWrite("never-ran", task_id, trace, step.shown, lines.reason_for(trace[-1]))
        # Given no rows, `executemany` and its like send the database nothing.
        elif (
            not trace and hears_sql and step.on_table and step.is_named and not any(_fits(step, each) for each in seen)
        ):
            yield IdleWrite("moved-nothing", task_id, step.trace, f"table {step.shown}")


def _filled_tables(tries: Iterable[TryRecord]) -> Iterator[Access]:
    """Yield the tables that gained rows, for the SQL that another program sent to a database in a file."""
    states = ((record.before, record.after) for record in tries if record.before and record.after)
    for item, old, new in (change for before, after in states for change in before.changes_to(after)):
        earlier = old.read() if old else {}
        for name, rows in new.read().items() if new else ():
            if rows.is_table and count_new_rows(earlier.get(name), rows, 1):
                yield Access("append", replace(item, table=table_name(name)))


def _fits(step: Step, access: Access) -> bool:
    name = access.item.table if step.on_table else access.item.name
    return all(piece in name for piece in step.name.rstrip("/").rpartition("/")[2].split(UNKNOWN_PART))


def _moved_nothing(tries: Sequence[TryRecord], expected: Mapping[str, TaskWrites]) -> Iterator[IdleWrite]:
    """Yield the writes that ran, and added no row in any try."""
    idle: dict[object, IdleWrite] = {}
    moved: set[object] = set()
    hollow: list[IdleWrite] = []
    for record in tries:
        seen, task_id = record.traced.accesses if record.traced else [], record.instance.task_id
        accesses = [access for access in seen if access.item.kind != "task-state"]  # A saved job id is no data.
        tables = {access.item.whole for access in accesses if access.item.table}
        read = dict.fromkeys(each.item for each in accesses if each.kind == "read" and each.item not in tables)
        for position, access in enumerate(accesses):
            if access.kind in ("read", "remove") or access.item in tables:
                continue
            key = access.trace or task_id, general_name(str(access.item))
            # Rows that were staged are gone again. Deleting some of a table that nothing read only purges it.
            emptying = ("replace", "remove") if access.item in read or not access.item.table else ("replace",)
            later = islice(accesses, position + 1, None)
            if access.rows != 0 or any(each.item == access.item and each.kind in emptying for each in later):
                moved.add(key)
                continue
            inputs = (item for item in read if item != access.item and _may_be_input(record, item))
            sources = ", ".join(dict.fromkeys(item.table or item.name for item in inputs))
            trace = access.trace or expected[task_id].defined
            write = IdleWrite("moved-nothing", task_id, trace, str(access.item), sources, access.item)
            if access.kind == "append" or (access.kind == "update" and access.item.table):
                idle.setdefault(key, write)
            elif sources if access.item.table else _has_bytes(record, access):
                hollow.append(write)
    yield from (write for key, write in idle.items() if key not in moved)
    # An empty file of rejects beside the data is usual. Nothing but headers and empty tables proves nothing.
    yield from hollow[:1] if not moved and not idle else ()


def _may_be_input(record: TryRecord, item: Item) -> bool:
    """False for a file outside the project that no task wrote, such as one that an import looked for."""
    return not item.name.startswith("/") or bool(record.after and item.whole in record.after.versions)


def _has_bytes(record: TryRecord, access: Access) -> bool:
    """False for a marker, which is meant to be empty, and for a database that was only set up."""
    version = record.after.versions.get(access.item) if record.after else None
    if not (version and version.file and version.file.stat().st_size):
        return False
    return not any(rows.is_table for rows in version.read().values())
