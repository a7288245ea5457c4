"""Merges what the source says of a file with what a real parse showed.

The parse is sure of what ran. The source adds the branches that were not taken, what lay beyond a failure, and the
lines on which arguments stand.
"""

from msgspec.structs import replace

from dagqa.facts.parsing import Argument, DagFacts, Effect, FileFacts, Reshaping
from dagqa.facts.source import ELLIPSIS

_MEASURED = ("heavy-import", "computation")
_SAME_STATEMENT = 3
"""For a call that spans lines, Python and the syntax tree may name different ones."""


def merge(read: FileFacts, observed: FileFacts | None) -> FileFacts:
    if observed is None:
        return read
    stopped = any(failure.dag_id is None for failure in observed.failures)
    seen = {(effect.kind, effect.trace): effect for effect in observed.effects}.values()
    unseen = [
        effect
        for effect in read.effects
        if (stopped or effect.kind not in _MEASURED) and not any(_same(effect, each) for each in seen)
    ]
    written = {dag.dag_id: dag for dag in read.dags if dag.id_known}
    dags = [_with_places(dag, written[dag.dag_id]) if dag.dag_id in written else dag for dag in observed.dags]
    return replace(
        observed,
        dags=read.dags if stopped and not dags else dags,
        effects=[*observed.effects, *unseen],
        chance=read.chance,
        reshaping=_reshaping(read, observed),
    )


def _reshaping(read: FileFacts, observed: FileFacts) -> Reshaping | None:
    if observed.reshaping and observed.reshaping.varies == "random" and read.chance:
        return Reshaping("random", read.chance)
    return observed.reshaping or read.reshaping


def _same(read: Effect, seen: Effect) -> bool:
    if read.kind.startswith("variable") != seen.kind.startswith("variable"):
        return False
    here, there = read.trace[-1], seen.trace[-1]
    near = here.path == there.path and abs(here.line - there.line) <= _SAME_STATEMENT
    return here in seen.trace or (near and read.kind == seen.kind)


def _with_places(observed: DagFacts, read: DagFacts) -> DagFacts:
    written = {task.task_id: task.arguments for task in read.tasks}
    if len(observed.tasks) == len(read.tasks):  # An id that varies is known by its position.
        pairs = zip(observed.tasks, read.tasks, strict=True)
        written |= {
            seen.task_id: task.arguments
            for seen, task in pairs
            if ELLIPSIS in task.task_id and seen.trace[-1] == task.trace[-1]
        }
    return replace(
        observed,
        arguments=_placed(observed.arguments, read.arguments),
        default_args=_placed(observed.default_args, read.default_args),
        tasks=[
            replace(task, arguments=_placed(task.arguments, written.get(task.task_id, {}))) for task in observed.tasks
        ],
    )


def _placed(observed: dict[str, Argument], read: dict[str, Argument]) -> dict[str, Argument]:
    return {name: _located(each, read[name]) if name in read else each for name, each in observed.items()}


def _located(observed: Argument, read: Argument) -> Argument:
    return replace(observed, place=read.place, origin=observed.origin or (read.origin if observed.varies else None))
