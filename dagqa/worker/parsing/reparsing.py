"""Parses a file again under other conditions, to find what varies between parses and why one fails."""

from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

from msgspec.structs import replace

from dagqa.facts.parsing import WIRING, Argument, Cause, DagFacts, Failure, FileFacts, Reshaping
from dagqa.findings import Place
from dagqa.worker.host.definitions import expanded_arguments
from dagqa.worker.job import Job
from dagqa.worker.parsing.describing import dag_arguments, fingerprint
from dagqa.worker.parsing.parse_clock import ParseClock
from dagqa.worker.parsing.watching import WatchedParse, watched_parse
from dagqa.worker.placeholders import PREFIX, text_for
from dagqa.worker.store import Access

# Code that imports only these, and does not read the clock, gives the same DAG each time.
_STEADY = frozenset({
    "__future__", "abc", "airflow", "collections", "contextlib", "copy", "csv", "dataclasses", "datetime", "enum",
    "functools", "itertools", "json", "logging", "math", "operator", "pathlib", "pendulum", "re", "string", "sys",
    "textwrap", "typing", "yaml", "zoneinfo",
})  # fmt: skip
_MOST_PROBES = 8
_SLOW_SECONDS = 2
_OWN_FAULTS = ("NameError", "UnboundLocalError", "AirflowDagCycleException", "DuplicateTaskIdFound")
_WRONG_CALLS = ("unexpected keyword", "Invalid arguments were passed", "missing keyword", "required positional")
_FROM_EFFECTS = ("subprocess", "sqlite3", "sqlalchemy", "pandas", "_duckdb", "duckdb")


class ArgumentPosition(NamedTuple):
    """An argument, by the position of its DAG and task, since their ids may be what varies."""

    dag: int
    task: int | Literal["dag", "default_args"]
    name: str


class Snapshot(NamedTuple):
    shape: list[tuple[int, list[tuple[int, int]]]]
    """For each DAG, the number of its tasks and its edges."""
    values: dict[ArgumentPosition, Any]

    def differences(self, other: "Snapshot") -> set[ArgumentPosition | None]:
        """Return the arguments that differ, or only None if the shape does, since positions then mean nothing."""
        if self.shape != other.shape:
            return {None}
        slots = self.values.keys() | other.values.keys()
        return {slot for slot in slots if self.values.get(slot) != other.values.get(slot)}


def may_vary(first: WatchedParse) -> bool:
    packages = {name.partition(".")[0] for name in first.imports.imported}
    return bool(first.clock.readers or first.hashing.used or packages - _STEADY)


def found_dags(parse: WatchedParse) -> list[Any]:
    """Return the valid and the rejected DAGs, in the order in which they were made."""
    order = {key: position for position, key in enumerate(parse.built.dags)}
    return sorted([*parse.parsed.dags, *parse.parsed.rejected], key=lambda dag: order.get(id(dag), len(order)))


def snapshot(parse: WatchedParse) -> Snapshot:
    shape = []
    for dag in (dags := found_dags(parse)):
        positions = {task_id: position for position, task_id in enumerate(dag.task_dict)}
        edges = [
            (positions[up.task_id], positions.get(down, -1)) for up in dag.tasks for down in up.downstream_task_ids
        ]
        shape.append((len(positions), sorted(edges)))
    return Snapshot(shape, {slot: fingerprint(value) for slot, value in _arguments(parse, dags)})


def mark_variations(job: Job, facts: FileFacts, first: WatchedParse, before: Snapshot) -> None:
    """Parse again with the clock moved, and mark the arguments that differ with the call that made them."""

    def differences(leap: bool, only_at: Place | None = None) -> set[ArgumentPosition | None]:
        with watched_parse(job, facts.path, ParseClock(job.project, first.clock.start, leap, only_at)) as again:
            # A parse that fails only the second time, say over a file that the first one made, shows nothing.
            failed = len(again.parsed.failures) > len(first.parsed.failures)
            return set() if failed else before.differences(snapshot(again))

    changed = differences(leap=True)
    if not changed:
        return
    readers = list(first.clock.readers)
    by_chance = differences(leap=False) if readers else changed
    origins: dict[ArgumentPosition | None, Place] = dict.fromkeys(changed, readers[0]) if len(readers) == 1 else {}
    if len(readers) > 1 and first.processor_seconds < _SLOW_SECONDS:
        for reader in reversed(readers[:_MOST_PROBES]):
            origins |= dict.fromkeys(differences(leap=True, only_at=reader), reader)
    for slot in changed:
        origin = None if slot in by_chance else origins.get(slot)
        varies: Literal["clock", "random"] = "random" if slot in by_chance else "clock"
        if slot is None:
            trace = first.clock.readers[origin] if origin else facts.dags[0].trace
            facts.reshaping = Reshaping(varies, trace)
        else:
            arguments = _arguments_at(facts.dags[slot.dag], slot)
            arguments[slot.name] = replace(
                arguments.get(slot.name, Argument(known=False)), varies=varies, origin=origin
            )


def _arguments(parse: WatchedParse, dags: list[Any]) -> Iterator[tuple[ArgumentPosition, Any]]:
    for number, dag in enumerate(dags):
        if made := parse.built.dags.get(id(dag)):
            yield from ((ArgumentPosition(number, "dag", name), value) for name, value in dag_arguments(made).items())
        yield from (
            (ArgumentPosition(number, "default_args", str(name)), value) for name, value in dag.default_args.items()
        )
        for position, task in enumerate(dag.tasks):
            if made := parse.built.tasks.get(id(task)):
                given = {name: value for name, value in made.arguments.items() if name not in WIRING}
                given |= expanded_arguments(task)
                yield from ((ArgumentPosition(number, position, name), value) for name, value in given.items())


def _arguments_at(dag: DagFacts, slot: ArgumentPosition) -> dict[str, Argument]:
    if isinstance(slot.task, int):
        return dag.tasks[slot.task].arguments
    return dag.arguments if slot.task == "dag" else dag.default_args


def with_cause(job: Job, path: str, failure: Failure, first: WatchedParse) -> Failure:
    """Add whether the file fails for want of something that it has in production."""
    if failure.kind == "syntax":
        return failure
    cause = _named_placeholder(failure, first)
    if not cause and not _is_own_fault(failure):
        cause = _effect(failure, first) or _environment(job, path, failure, first) or _any_placeholder(failure, first)
    return replace(failure, cause=cause)


def _is_own_fault(failure: Failure) -> bool:
    return failure.kind == "import" or failure.error in _OWN_FAULTS or any(t in failure.message for t in _WRONG_CALLS)


def _effect(failure: Failure, first: WatchedParse) -> Cause | None:
    if failure.kind not in ("exception", "exit"):
        return None
    work = [effect for effect in first.effects if effect.kind in ("database", "subprocess", "file-write", "sleep")]
    at = failure.trace[-1]
    from_library = any(type(error).__module__.startswith(_FROM_EFFECTS) for error in first.parsed.errors)
    # `python_callable=f()` does the work, and then passes its result for a function.
    called = "must be callable" in failure.message and any(
        place.path == at.path and place.line >= at.line for effect in work for place in effect.trace
    )
    if first.log.refusals or called or any(at in effect.trace or from_library for effect in work):
        return Cause("effect")
    return None


def _environment(job: Job, path: str, failure: Failure, first: WatchedParse) -> Cause | None:
    """Find the unset environment variables that, once set, take the failure away."""

    def helps(names: list[str]) -> bool:
        with watched_parse(job, path, ParseClock(job.project, first.clock.start), dict.fromkeys(names, "1")) as again:
            return not any(_same(failure, each) for each in again.parsed.failures)

    names = list(first.log.inputs.unset)[-_MOST_PROBES:]
    if failure.error == "KeyError" and (name := failure.message.strip("'")) in first.log.inputs.unset:
        return Cause("environment", (name,))
    if failure.dag_id or not names or not helps(names):
        return None
    for name in list(names):
        if len(names) > 1 and helps(fewer := [other for other in names if other != name]):
            names = fewer
    return Cause("environment", tuple(names))


def _same(first: Failure, again: Failure) -> bool:
    """Whether two failures are one. A message may quote the value, so it counts only if it had quoted None."""
    lost_its_none = "None" in first.message and "None" not in again.message
    return (first.error, first.trace) == (again.error, again.trace) and not lost_its_none


def _named_placeholder(failure: Failure, first: WatchedParse) -> Cause | None:
    if PREFIX not in failure.message:
        return None
    return _cause(
        [(kind, key) for kind, key in first.placeholders if text_for(key) in failure.message] or first.placeholders
    )


def _any_placeholder(failure: Failure, first: WatchedParse) -> Cause | None:
    refused = (made for made in first.built.dags.values() if made.thing.dag_id == failure.dag_id)
    holds_one = any(PREFIX in str(fingerprint(made.arguments)) for made in refused)
    return _cause(first.placeholders) if holds_one or failure.kind in ("exception", "exit") else None


def _cause(lookups: list[tuple[Access, str]]) -> Cause | None:
    if not lookups:
        return None
    latest = lookups[-1][0]
    names = tuple(dict.fromkeys(key for kind, key in lookups if kind == latest))
    return Cause("connection" if latest == "connection" else "variable", names)
