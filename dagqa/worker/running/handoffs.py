"""Finds data that one task leaves in memory for another, by running the DAG once more with that memory shared."""

import linecache
import re
from collections.abc import Iterator
from functools import cache
from itertools import chain

from dagqa.facts.runs import Handoff, Memory
from dagqa.findings import Trace
from dagqa.patching import patched
from dagqa.rerun.runs import Run, TryRecord
from dagqa.rerun.scenarios import Scenarios
from dagqa.worker.running.runner import DagRunner

_MOST_TRIED = 6
_MEASURE = re.compile(r"\d+([.:]\d+)+")


def find_handoffs(runner: DagRunner, scenarios: Scenarios) -> Iterator[Handoff]:
    """Yield the memory that, when shared, changes what the DAG does. A cache or a lazy client changes nothing."""
    first = scenarios.first

    def differences(memory: Memory | None) -> set[tuple[str, str]]:
        """Return what differs from the first run, each with its kind."""
        runner.restore(scenarios.untouched)
        with patched([(runner.memory, "shared", [memory] if memory else [])]):
            other = runner.run(first.spec, scenarios.start, keep_xcoms=True)
        ours, theirs = _behaviour(first), _behaviour(other)
        state = scenarios.differences(first.end.state, other.end.state)
        found = {key for key in ours.keys() | theirs.keys() if ours.get(key) != theirs.get(key)}
        return found | {("state", each.subject) for each in state if each.kind != "wall-clock"}

    by_chance = cache(lambda: differences(None))
    for memory, (writer, *later) in list(_candidates(first).items())[:_MOST_TRIED]:
        users = [record for record in later if _line_with(runner, record, memory)]
        # A task that fills a cache by itself may say so in its log.
        readers = {str(record.instance) for record in users if memory not in record.memory}
        found = {(kind, what) for kind, what in differences(memory) if kind != "log" or what in readers}
        if found and (found := found - by_chance()) and (found := found & differences(memory)):
            changed = [record for record in later if any(what == str(record.instance) for _, what in found)]
            reader = next(chain(changed, users), later[-1])
            trace = _line_with(runner, writer, memory)
            yield Handoff(memory, writer.instance.task_id, reader.instance.task_id, trace)


def _candidates(run: Run) -> dict[Memory, list[TryRecord]]:
    """Return the tries from the first that changed each piece of memory. Modules and caches come last."""
    found: dict[Memory, list[TryRecord]] = {}
    for position, record in enumerate(run.tries[:-1]):
        for memory in record.memory:
            if memory not in found:
                found[memory] = run.tries[position:]
    lazy = {
        memory: tries
        for memory, tries in found.items()
        if memory.kind in ("module", "cache") and any(memory in record.memory for record in tries[1:])
    }
    return {memory: tries for memory, tries in found.items() if memory.kind not in ("module", "cache")} | lazy


def _behaviour(run: Run) -> dict[tuple[str, str], object]:
    found: dict[tuple[str, str], object] = {}
    for record in run.tries:
        name, error = str(record.instance), record.error
        found["end", name] = record.state, record.attempt.number, error and (error.name, error.trace)
        found["log", name] = [_MEASURE.sub("", line) for line in record.log]
        found["xcom", name] = run.xcoms.get(record.instance)
    return found


def _line_with(runner: DagRunner, record: TryRecord, memory: Memory) -> Trace:
    """Return the first line of a try that seems to change the name, or else that has it."""
    name = re.escape(memory.name.rpartition(".")[2])
    lines = record.traced.lines if record.traced else {}
    texts = {place: linecache.getline(str(runner.project.root / place.path), place.line) for place in lines}
    patterns = (rf"\b{name}\b(['\"]\]|\[.*\]|\.\w+)*\s*[-+|]?=(?!=)", rf"\b{name}(\[.*\])?\.\w+\(", rf"\b{name}\b")
    found = (place for pattern in patterns for place, text in texts.items() if re.search(pattern, text))
    return lines[place] if (place := next(found, None)) else ()
