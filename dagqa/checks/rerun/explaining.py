"""Puts a divergence into words: what differed, and where."""

import linecache
from collections.abc import Callable, Iterator
from pathlib import PurePosixPath

from dagqa.checks.rerun.remedies import cause_of, remedy_for
from dagqa.facts import Facts
from dagqa.facts.parsing import DagFacts
from dagqa.facts.runs import Difference, Divergence, Proof
from dagqa.findings import Fault, Place, Trace
from dagqa.phrases import count, some
from dagqa.source.locate import keyword_line, text_line

_OTHERS_NAMED = 3


def faults(facts: Facts, wanted: Callable[[Divergence], bool], message: str) -> Iterator[Fault]:
    """`message` may use {run}, {neighbour}, {later_by}, {killed}, {error} and {change}."""
    for proof in facts.proofs:
        for divergence in filter(wanted, proof.divergences):
            trace = _where(facts, proof, divergence)
            code = linecache.getline(str(facts.project.root / trace[-1].path), trace[-1].line)
            words = message.format(
                run=divergence.run,
                neighbour=divergence.neighbour,
                later_by=divergence.later_by,
                killed=divergence.killed,
                error=divergence.error,
                change=_change(divergence) if divergence.differences else "",
            )
            yield Fault(
                trace,
                words,
                remedy_for(divergence, proof.dag_id, code),
                related=tuple(place for place in (trace[0], divergence.source) if place and place != trace[-1]),
                detail=tuple(_detail(divergence, trace, code)),
                dag_id=proof.dag_id,
                task_id=divergence.task_id,
                replay=("--explore", str(proof.explored)) if divergence.story else (),
            )


def changed_state_in(scenario: str) -> Callable[[Divergence], bool]:
    return lambda found: found.scenario == scenario and not found.error and not found.is_wall_clock


def defined_at(facts: Facts, proof: Proof, task_id: str | None) -> Trace:
    """Where a task was made, or else its DAG."""
    dag = _dag_of(facts, proof)
    return _task_trace(dag, task_id) or dag.trace or (Place(proof.path, 1),)


def _dag_of(facts: Facts, proof: Proof) -> DagFacts:
    return next(dag for dag in facts.files[proof.path].dags if dag.dag_id == proof.dag_id)


def _task_trace(dag: DagFacts, task_id: str | None) -> Trace:
    return next((task.trace for task in dag.tasks if task.task_id == task_id), ())


def _where(facts: Facts, proof: Proof, divergence: Divergence) -> Trace:
    """A shell command or a provider's operator has no line of its own, so the argument that holds it is given."""
    defined = defined_at(facts, proof, divergence.task_id)
    if divergence.trace:
        # A task that lives in a helper still belongs to its DAG file.
        return divergence.trace if divergence.trace[0].path == proof.path else (defined[0], *divergence.trace)
    if not _task_trace(_dag_of(facts, proof), divergence.task_id):
        return defined
    root, call = facts.project.root, defined[-1]
    names = [PurePosixPath(difference.name).name for difference in divergence.differences[:1]]
    texts = {"later": ["$(date", "`date"], "backfill": ["rm "]}.get(divergence.scenario, [">>"])
    candidates = [text_line(root, call, text) for text in (*texts, *names)]
    candidates += [keyword_line(root, call, keyword) for keyword in ("bash_command", "sql")]
    return (*defined[:-1], next((place for place in candidates if place != call), call))


def _subject(difference: Difference) -> str:
    return f"{difference.part} of {difference.name}" if difference.part else difference.name


def _change(divergence: Divergence) -> str:
    difference = divergence.differences[0]
    subject, (before, after), unit = _subject(difference), difference.counts, difference.unit
    is_retry = divergence.scenario == "retry"  # It is set against an unbroken run, not against what was there before.
    if is_retry and difference.kind in ("added", "removed"):
        return f"left an extra {subject}" if difference.kind == "added" else f"did not make {subject}"
    if is_retry and before != after:
        return f"left {count(after, unit)} in {subject}, where an unbroken run leaves {before:,}"
    if difference.kind in ("added", "removed"):
        return f"{difference.kind} {subject}"
    if difference.kind == "reordered":
        return f"changed the order of the {unit}s in {subject}"
    if before != after:
        return f"changed {subject}: {count(before, unit)} became {after:,}"
    fields = ", ".join(filter(None, difference.fields[:_OTHERS_NAMED]))
    return f"changed {fields} in {subject}" if fields else f"changed {subject}"


def _detail(divergence: Divergence, trace: Trace, code: str) -> Iterator[str]:
    if divergence.story:
        yield "Found by: " + ", then ".join(divergence.story) + "."
    if divergence.map_index >= 0:
        yield f"In the mapped instance {divergence.map_index}."
    if divergence.differences:
        first, *others = divergence.differences
        yield from first.diff
        if others:
            yield f"Also different: {some([_subject(other) for other in others], _OTHERS_NAMED)}."
    if divergence.source and divergence.source != trace[-1] and cause_of(divergence, code) == divergence.source_kind:
        what = "The clock is read" if divergence.source_kind == "clock" else "Chance comes in"
        yield f"{what} at {divergence.source}."
