"""Puts a divergence into words: what differed, where, and what to do about it."""

import linecache
import re
from collections.abc import Callable, Iterator
from pathlib import PurePosixPath

from dagqa.facts import Facts
from dagqa.facts.runs import Difference, Divergence, Proof
from dagqa.findings import Fault, Place, Trace
from dagqa.source.locate import keyword_line, text_line

_OTHERS_NAMED = 3
_FROM_THE_RUN = "take the date from the run (`ds`, `logical_date`, `data_interval_start`), not from the wall clock."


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
                change=_change(divergence.differences[0]) if divergence.differences else "",
            )
            yield Fault(
                trace,
                words,
                _remedy(divergence, proof, code),
                related=tuple(place for place in (trace[0], divergence.source) if place and place != trace[-1]),
                detail=tuple(_detail(divergence, trace)),
                dag_id=proof.dag_id,
                task_id=divergence.task_id,
                replay=("--explore", str(proof.explored)) if divergence.story else (),
            )


def is_wall_clock(divergence: Divergence) -> bool:
    return bool(divergence.differences) and divergence.differences[0].kind == "wall-clock"


def changed_state_in(scenario: str) -> Callable[[Divergence], bool]:
    return lambda found: found.scenario == scenario and not found.error and not is_wall_clock(found)


def _where(facts: Facts, proof: Proof, divergence: Divergence) -> Trace:
    """A shell command or a provider's operator has no line of its own, so the argument that holds it is given."""
    dag = next(dag for dag in facts.files[proof.path].dags if dag.dag_id == proof.dag_id)
    task = next((task for task in dag.tasks if task.task_id == divergence.task_id), None)
    defined = (task.trace if task else ()) or dag.trace or (Place(proof.path, 1),)
    if divergence.trace:
        # A task that lives in a helper still belongs to its DAG file.
        return divergence.trace if divergence.trace[0].path == proof.path else (defined[0], *divergence.trace)
    if task is None or not task.trace:
        return defined
    root, call = facts.project.root, task.trace[-1]
    names = [PurePosixPath(difference.name).name for difference in divergence.differences[:1]]
    texts = {"later": ["$(date", "`date"], "backfill": ["rm "]}.get(divergence.scenario, [">>"])
    candidates = [text_line(root, call, text) for text in (*texts, *names)]
    candidates += [keyword_line(root, call, keyword) for keyword in ("bash_command", "sql")]
    return (*task.trace[:-1], next((place for place in candidates if place != call), call))


def _subject(difference: Difference) -> str:
    return f"{difference.part} of {difference.name}" if difference.part else difference.name


def _change(difference: Difference) -> str:
    subject, (before, after), unit = _subject(difference), difference.counts, difference.unit
    units = unit if before == 1 else f"{unit}s"
    if difference.kind in ("added", "removed"):
        return f"{difference.kind} {subject}"
    if difference.kind == "reordered":
        return f"changed the order of the {unit}s in {subject}"
    if before != after:
        return f"changed {subject}: {before} {units} became {after}"
    fields = ", ".join(filter(None, difference.fields[:_OTHERS_NAMED]))
    return f"changed {fields} in {subject}" if fields else f"changed {subject}"


def _detail(divergence: Divergence, trace: Trace) -> Iterator[str]:
    if divergence.story:
        yield "Found by: " + ", then ".join(divergence.story) + "."
    if divergence.map_index >= 0:
        yield f"In the mapped instance {divergence.map_index}."
    if divergence.differences:
        first, *others = divergence.differences
        yield from first.diff
        if others:
            more = f" and {len(others) - _OTHERS_NAMED} more" if len(others) > _OTHERS_NAMED else ""
            yield f"Also different: {', '.join(map(_subject, others[:_OTHERS_NAMED]))}{more}."
    if divergence.source and divergence.source != trace[-1] and _cause(divergence, "") == divergence.source_kind:
        what = "The clock is read" if divergence.source_kind == "clock" else "Chance comes in"
        yield f"{what} at {divergence.source}."


def _cause(divergence: Divergence, code: str) -> str:
    """The likeliest reason for a difference, as a key of the remedies."""
    first = divergence.differences[0]
    if divergence.scenario == "retry":
        return "retry-appends" if first.kind == "grew" else "retry-skips"
    if divergence.scenario == "later":
        return "clock"
    if divergence.scenario == "backfill":
        return "deletes-others" if first.kind in ("shrank", "removed", "grew", "added") else "overwrites-others"
    if first.name.startswith("Variable "):
        return "watermark"
    is_append = re.search(r"""["']a[bt+]?["']|>>|append""", code)
    if divergence.source_kind and not (is_append and first.kind == "grew"):
        return divergence.source_kind
    if first.kind == "grew":
        return "inserts" if first.part.startswith("table ") else "shell-appends" if ">>" in code else "appends"
    return {"shrank": "consumes", "removed": "consumes", "added": "new-name"}.get(first.kind, "builds-on-itself")


_REMEDIES = {
    "appends": 'open the file with "w", so that a run replaces its own output.',
    "shell-appends": "write one file for each run with `>`, so that a run replaces its own output.",
    "inserts": "delete this run's rows in the same transaction before inserting, or upsert on a natural key.",
    "watermark": "select the data by the run's interval; a Variable that moves gives a rerun other data.",
    "clock": _FROM_THE_RUN,
    "random": "seed the generator, or derive the id (`uuid5`), from the logical date and the record.",
    "consumes": "leave the input where it is, or keep it by date, so that a rerun reads what the first run read.",
    "new-name": "name the output after the logical date alone, so that a rerun replaces it.",
    "builds-on-itself": "compute the result from the run's input alone, not from what an earlier run left.",
    "retry-appends": "remove what an earlier try wrote in the same task and transaction, or upsert.",
    "retry-skips": "write to a temporary name and rename when complete, and write any marker of completion last.",
    "deletes-others": "delete only this run's own interval, with both bounds.",
    "overwrites-others": "give each date its own output, or never let an older date overwrite a newer one.",
}


def _remedy(divergence: Divergence, proof: Proof, code: str) -> str:
    if divergence.scenario == "first":
        return "make the task handle this date and these Params, or narrow the schedule or the Params' schema."
    if divergence.error:
        return "make the step safe to repeat: `exist_ok=True`, `IF NOT EXISTS`, an upsert, or input that stays put."
    if is_wall_clock(divergence):
        names = (name for found in divergence.differences for name in found.fields)
        fields = dict.fromkeys(name.rpartition(".")[2] or divergence.differences[0].name for name in names)
        listed = ", ".join(f'"{name}"' for name in fields)
        return f"if that is meant, set volatile = [{listed}] under [tool.dagqa.dag.{proof.dag_id}]."
    return _REMEDIES[_cause(divergence, code)]
