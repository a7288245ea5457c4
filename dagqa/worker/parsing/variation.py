"""Finding what differs between two parses, and which call makes it differ."""

from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

from msgspec.structs import replace

from dagqa.facts.parsing import WIRING, Argument, DagFacts, FileFacts, Reshaping
from dagqa.findings import Place
from dagqa.worker.job import Job
from dagqa.worker.parsing.attempt import Attempt, attempt
from dagqa.worker.parsing.describing import dag_arguments
from dagqa.worker.parsing.timeline import Timeline
from dagqa.worker.parsing.values import fingerprint

# Code that imports only these, and does not read the clock, gives the same DAG each time.
_STEADY = frozenset({
    "__future__", "abc", "airflow", "collections", "contextlib", "copy", "csv", "dataclasses", "datetime", "enum",
    "functools", "itertools", "json", "logging", "math", "operator", "pathlib", "pendulum", "re", "string", "sys",
    "textwrap", "typing", "yaml", "zoneinfo",
})  # fmt: skip
_MOST_PROBES = 8
_SLOW_SECONDS = 2


class Slot(NamedTuple):
    """An argument, by the position of its DAG and task, since their ids may be what varies."""

    dag: int
    task: int | Literal["dag", "default_args"]
    name: str


class Snapshot(NamedTuple):
    shape: list[tuple[int, list[tuple[int, int]]]]
    """For each DAG, the number of its tasks and its edges."""
    values: dict[Slot, Any]

    def differences(self, other: "Snapshot") -> set[Slot | None]:
        """None stands for the shape. When that differs, positions mean nothing."""
        if self.shape != other.shape:
            return {None}
        slots = self.values.keys() | other.values.keys()
        return {slot for slot in slots if self.values.get(slot) != other.values.get(slot)}


def may_vary(first: Attempt) -> bool:
    packages = {name.partition(".")[0] for name in first.imports.imported}
    return bool(first.timeline.readers or first.hashing.used or packages - _STEADY)


def found_dags(parse: Attempt) -> list[Any]:
    """In the order of their making."""
    order = {key: position for position, key in enumerate(parse.built.dags)}
    return sorted([*parse.parsed.dags, *parse.parsed.rejected], key=lambda dag: order.get(id(dag), len(order)))


def snapshot(parse: Attempt) -> Snapshot:
    shape = []
    for dag in (dags := found_dags(parse)):
        positions = {task_id: position for position, task_id in enumerate(dag.task_dict)}
        edges = [
            (positions[up.task_id], positions.get(down, -1)) for up in dag.tasks for down in up.downstream_task_ids
        ]
        shape.append((len(positions), sorted(edges)))
    return Snapshot(shape, {slot: fingerprint(value) for slot, value in _arguments(parse, dags)})


def mark_variations(job: Job, facts: FileFacts, first: Attempt, before: Snapshot) -> None:
    def differences(leap: bool, only_at: Place | None = None) -> set[Slot | None]:
        with attempt(job, facts.path, Timeline(job.project, first.timeline.start, leap, only_at)) as again:
            # A parse that fails only the second time, say over a file that the first one made, shows nothing.
            failed = len(again.parsed.failures) > len(first.parsed.failures)
            return set() if failed else before.differences(snapshot(again))

    changed = differences(leap=True)
    if not changed:
        return
    readers = list(first.timeline.readers)
    by_chance = differences(leap=False) if readers else changed
    origins: dict[Slot | None, Place] = dict.fromkeys(changed, readers[0]) if len(readers) == 1 else {}
    if len(readers) > 1 and first.processor_seconds < _SLOW_SECONDS:
        for reader in reversed(readers[:_MOST_PROBES]):
            origins |= dict.fromkeys(differences(leap=True, only_at=reader), reader)
    for slot in changed:
        origin = None if slot in by_chance else origins.get(slot)
        varies: Literal["clock", "random"] = "random" if slot in by_chance else "clock"
        if slot is None:
            trace = first.timeline.readers[origin] if origin else facts.dags[0].trace
            facts.reshaping = Reshaping(varies, trace)
        else:
            arguments = _arguments_at(facts.dags[slot.dag], slot)
            arguments[slot.name] = replace(
                arguments.get(slot.name, Argument(known=False)), varies=varies, origin=origin
            )


def _arguments(parse: Attempt, dags: list[Any]) -> Iterator[tuple[Slot, Any]]:
    for number, dag in enumerate(dags):
        if made := parse.built.dags.get(id(dag)):
            yield from ((Slot(number, "dag", name), value) for name, value in dag_arguments(made).items())
        yield from ((Slot(number, "default_args", str(name)), value) for name, value in dag.default_args.items())
        for position, task in enumerate(dag.tasks):
            if made := parse.built.tasks.get(id(task)):
                given = {name: value for name, value in made.arguments.items() if name not in WIRING}
                for name in ("expand_input", "op_kwargs_expand_input"):
                    given[name] = getattr(getattr(task, name, None), "value", None)
                yield from ((Slot(number, position, name), value) for name, value in given.items())


def _arguments_at(dag: DagFacts, slot: Slot) -> dict[str, Argument]:
    if isinstance(slot.task, int):
        return dag.tasks[slot.task].arguments
    return dag.arguments if slot.task == "dag" else dag.default_args
