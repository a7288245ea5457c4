"""Puts a divergence into words: what differed, where, and what to do about it."""

import json
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import PurePosixPath

from dagqa.checks.shared.places import in_task
from dagqa.facts import Facts
from dagqa.facts.runs import Divergence, Proof, general_name
from dagqa.findings import Fault, Trace
from dagqa.phrases import count, some
from dagqa.rerun.verdict import settings_table
from dagqa.source.locate import keyword_line, text_line

_OTHERS_NAMED = 3
_ENTRIES = 10
_WRITING_ARGUMENTS = ("bash_command", "sql", "write_disposition", "configuration")


def faults(facts: Facts, wanted: Callable[[Divergence], bool], message: str) -> Iterator[Fault]:
    """Yield a fault for each wanted divergence.

    `message` may use {run}, {neighbour}, {later_by}, {killed}, {error} and {change}.
    """
    for proof in facts.proofs:
        for order, divergence in ((order, each) for order, each in enumerate(proof.divergences) if wanted(each)):
            trace = _where(facts, proof, divergence)
            words = message.format(
                run=divergence.run,
                neighbour=divergence.neighbour,
                later_by=divergence.later_by,
                killed=divergence.killed,
                error=divergence.error,
                change=_change(divergence) if divergence.differences else "",
            )
            made_up = proof.evidence.made_up and f"This rests on made-up rows in {some(proof.evidence.made_up)}."
            yield Fault(
                trace,
                words,
                remedy_for(divergence, proof.dag_id),
                related=tuple(place for place in (trace[0], divergence.source) if place and place != trace[-1]),
                detail=(*_detail(divergence, trace), *([made_up] if made_up else [])),
                dag_id=proof.dag_id,
                task_id=divergence.task_id,
                replay=("--explore", str(proof.explored)) if divergence.story else (),
                state=divergence.state,
                order=order,
            )


def changed_state_in(scenario: str) -> Callable[[Divergence], bool]:
    return lambda found: found.scenario == scenario and not found.error and not found.is_wall_clock


def _where(facts: Facts, proof: Proof, divergence: Divergence) -> Trace:
    """A shell command or a provider's operator has no line of its own, so the argument that holds it is given."""
    trace = in_task(facts, proof, divergence.task_id, divergence.trace)
    if divergence.trace or trace == in_task(facts, proof, None, ()):
        return trace
    root, call = facts.project.root, trace[-1]
    names = [PurePosixPath(difference.item.name).name for difference in divergence.differences[:1]]
    texts = {"later": ["$(date", "`date"], "backfill": ["rm "]}.get(divergence.scenario, [">>"])
    is_table = any(difference.item.table for difference in divergence.differences[:1])
    candidates = [] if is_table else [text_line(root, call, text) for text in (*texts, *names)]
    candidates += [keyword_line(root, call, keyword) for keyword in _WRITING_ARGUMENTS]
    return (*trace[:-1], next((place for place in candidates if place != call), call))


def _change(divergence: Divergence) -> str:
    difference = divergence.differences[0]
    subject, (before, after), unit = difference.subject, difference.counts, difference.unit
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


def _detail(divergence: Divergence, trace: Trace) -> Iterator[str]:
    if divergence.story:
        yield "Found by: " + ", then ".join(divergence.story) + "."
    if divergence.kept_task_state:
        yield "This shows only when a clear keeps the task state store, as `airflow tasks clear` does."
    if divergence.map_index >= 0:
        yield f"In the mapped instance {divergence.map_index}."
    if divergence.differences:
        first, *others = divergence.differences
        yield from first.diff
        if others:
            yield f"Also different: {some([other.subject for other in others], _OTHERS_NAMED)}."
    if divergence.source and divergence.source != trace[-1] and cause_of(divergence) == divergence.source_kind:
        what = "The clock is read" if divergence.source_kind == "clock" else "Chance comes in"
        yield f"{what} at {divergence.source}."


_REMEDIES = {
    "appends": 'open the file with "w", so that a run replaces its own output.',
    "appends-to-shared": 'write a file for each run, with `ds` in its name, and open it with "w".',
    "shell-appends": "write one file for each run, with `{{ ds }}` in its name, using `>`.",
    "inserts": "delete this run's rows in the same transaction before inserting, or upsert (MERGE) on a natural key.",
    "new-object": "name it after the logical date alone and pass `replace=True`, or empty the date's prefix first.",
    "loads": "replace the run's own partition (`table$20250301` with WRITE_TRUNCATE), DELETE its rows first, or MERGE.",
    "job-id": "pass `force_rerun=True`, so that each try starts a job of its own.",
    "object-exists": "pass `replace=True`, so that a run overwrites its own object.",
    "creates-table": "replace the table, or create it IF NOT EXISTS and delete this run's rows first, or upsert.",
    "replaces-table": "replace only this run's rows: DELETE its interval and INSERT, MERGE, or load its own partition.",
    "task-state": "have a task drop its saved state when it succeeds, or pass `durable=False` to one that saves a job.",
    "set-order": "sort a set before its order matters: each process walks it in another order.",
    "watermark": "select the data by the run's interval; a Variable that moves gives a rerun other data.",
    "clock": "take the date from the run (`ds`, `logical_date`, `data_interval_start`), not from the wall clock.",
    "random": "seed the generator, or derive the value (`uuid5`, `hashlib`), from the logical date and the record.",
    "consumes": "leave the input where it is, or keep it by date, so that a rerun reads what the first run read.",
    "new-name": "name the output after the logical date alone, or clear the date's folder first.",
    "builds-on-itself": "compute the result from the run's input alone, not from what an earlier run left.",
    "retry-appends": "remove what an earlier try wrote in the same task and transaction, or upsert.",
    "retry-skips-rows": "commit the rows, and any mark that they are loaded, in one transaction.",
    "retry-skips": "write to a temporary name and rename when complete, and write any marker of completion last.",
    "deletes-others": "delete only this run's own interval, with both bounds.",
    "overwrites-others": "give each date its own output, or never let an older date overwrite a newer one.",
    "first-fails": "make the task handle this date and these Params, or narrow the schedule or the Params' schema.",
    "retry-fails": "let a try start from what a killed one left: take over its lock, and remove input last.",
    "triggers-again": "pass `reset_dag_run=True` or `skip_when_already_exists=True`, since the run exists by then.",
    "fails": "make the step safe to repeat: `exist_ok=True`, `IF NOT EXISTS`, an upsert, or input that stays put.",
}


def remedy_for(divergence: Divergence, dag_id: str) -> str:
    """Return how to mend a divergence, and how to declare it where it may be meant."""
    fields = (field.rpartition(".")[2] or each.item.name for each in divergence.differences for field in each.fields)
    if divergence.is_wall_clock:
        return f"if that is meant, {_declaration(fields, dag_id)}"
    cause = cause_of(divergence)
    remedy = _REMEDIES[cause]
    if divergence.scenario == "rerun" and cause == "clock" and all(each.fields for each in divergence.differences):
        return f"{remedy} If it is meant to differ, as a duration is, {_declaration(fields, dag_id)}"
    if not _may_be_meant(divergence):
        return remedy
    names = (
        each.item.table or re.sub(r"\*[-_*T:]*\*", "*", general_name(each.item.name)) for each in divergence.differences
    )
    return f"{remedy} If it is meant to differ, as an audit trail is, {_declaration(names, dag_id)}"


def _declaration(names: Iterable[str], dag_id: str) -> str:
    return (
        f"set volatile = {json.dumps(list(dict.fromkeys(names)), ensure_ascii=False)} under [{settings_table(dag_id)}]."
    )


def _may_be_meant(divergence: Divergence) -> bool:
    """Tell whether it adds an entry or so for each try, or keeps the latest value of something."""
    if not 0 < len(divergence.differences) <= _OTHERS_NAMED:
        return False
    if divergence.scenario == "backfill":
        return all(each.kind == "changed" and not each.item.table for each in divergence.differences)
    entries = all(
        each.kind == "grew" and each.counts[1] - each.counts[0] <= _ENTRIES for each in divergence.differences
    )
    first = divergence.differences[0].item
    return entries and general_name(first.name) == first.name


def cause_of(divergence: Divergence) -> str:
    if divergence.kept_task_state:
        return "task-state"
    if not divergence.error:
        return _cause_of_difference(divergence)
    if divergence.error.name == "DagRunAlreadyExists":
        return "triggers-again"
    if divergence.scenario == "first":
        return "first-fails"
    if divergence.error.name == "NotFound":
        return "consumes"
    if "force_rerun" in divergence.error.message:
        return "job-id"
    if divergence.store and divergence.store.kind == "object":
        return "object-exists"
    if divergence.store and divergence.store.table:
        return "creates-table"
    return "retry-fails" if divergence.scenario == "retry" else "fails"


def _cause_of_difference(divergence: Divergence) -> str:
    first = divergence.differences[0]
    match divergence.scenario:
        case "retry" if first.kind == "grew":
            return "retry-appends"
        case "retry":
            return "retry-skips-rows" if first.item.table else "retry-skips"
        case "later":
            return "clock"
        case "backfill" if divergence.write == "replace":
            return "replaces-table" if first.item.table else "overwrites-others"
        case "backfill":
            return "deletes-others" if first.kind in ("shrank", "removed", "grew", "added") else "overwrites-others"
    return _cause_in_rerun(divergence)


def _cause_in_rerun(divergence: Divergence) -> str:
    first, *others = divergence.differences
    if first.item.kind == "variable" and others:
        return "watermark"
    if first.kind == "grew" and first.item.table:
        return "loads" if first.item.name.startswith("BigQuery ") else "inserts"
    if first.kind in ("grew", "added") and divergence.write == "append":
        is_dated = general_name(first.item.name) != first.item.name
        return "shell-appends" if not divergence.trace else "appends" if is_dated else "appends-to-shared"
    if divergence.source_kind:
        return divergence.source_kind
    if first.kind == "added" and not (first.part or first.item.table):
        return "new-object" if first.item.kind == "object" else "new-name"
    if divergence.walked_a_set and first.kind in ("reordered", "changed"):
        return "set-order"
    return "consumes" if first.kind in ("shrank", "removed") else "builds-on-itself"
