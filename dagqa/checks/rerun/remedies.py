"""The likeliest cause of a divergence, and what to do about it."""

import re

from dagqa.facts.runs import Divergence

_OPENS_TO_APPEND = re.compile(r"""["']a[bt+]?["']""")
_REMEDIES = {
    "appends": 'open the file with "w", so that a run replaces its own output.',
    "shell-appends": "write one file for each run with `>`, so that a run replaces its own output.",
    "inserts": "delete this run's rows in the same transaction before inserting, or upsert on a natural key.",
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


def remedy_for(divergence: Divergence, dag_id: str, code: str) -> str:
    """`code` is the line that the finding names."""
    if not divergence.is_wall_clock:
        return _REMEDIES[cause_of(divergence, code)]
    names = (field.rpartition(".")[2] or found.name for found in divergence.differences for field in found.fields)
    listed = ", ".join(f'"{name}"' for name in dict.fromkeys(names))
    return f"if that is meant, set volatile = [{listed}] under [tool.dagqa.dag.{dag_id}]."


def cause_of(divergence: Divergence, code: str) -> str:
    if divergence.error:
        if divergence.error.startswith("DagRunAlreadyExists"):
            return "triggers-again"
        return {"first": "first-fails", "retry": "retry-fails"}.get(divergence.scenario, "fails")
    return _cause_of_difference(divergence, code)


def _cause_of_difference(divergence: Divergence, code: str) -> str:
    first, *others = divergence.differences
    match divergence.scenario:
        case "retry" if first.kind == "grew":
            return "retry-appends"
        case "retry":
            return "retry-skips-rows" if first.in_table else "retry-skips"
        case "later":
            return "clock"
        case "backfill":
            return "deletes-others" if first.kind in ("shrank", "removed", "grew", "added") else "overwrites-others"
    if first.in_variable and others:
        return "watermark"
    if first.kind == "grew" and ">>" in code:
        return "shell-appends"
    if first.kind in ("grew", "added") and _OPENS_TO_APPEND.search(code):
        return "appends"
    if divergence.source_kind and not (first.kind == "grew" and "append" in code):
        return divergence.source_kind
    if first.kind == "grew" and first.in_table:
        return "inserts"
    if first.kind == "added" and not first.part:
        return "new-name"
    return "consumes" if first.kind in ("shrank", "removed") else "builds-on-itself"
