"""Finds what Airflow 3 breaks in templates, in the code of tasks and callbacks, and in schedules."""

from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from typing import NamedTuple

from dagqa.checks.shared.airflow import boolean_setting
from dagqa.checks.shared.context import fix_for_removed
from dagqa.checks.shared.places import at_argument, from_dag_file
from dagqa.checks.shared.schedules import intervals_setting, schedule_of
from dagqa.checks.shared.templates import context_names_in, templates_of
from dagqa.facts import Facts
from dagqa.facts.parsing import DagFacts
from dagqa.facts.source import TaskSource, with_ellipses
from dagqa.findings import Fault, Trace
from dagqa.source.versions import DATED_NAMES, REMOVED_ATTRIBUTES, REMOVED_NAMES
from dagqa.templates import references

_EXAMPLE_DAY = datetime(2025, 1, 15, tzinfo=UTC)
_FOLLOW_THE_LOGICAL_DATE = (DATED_NAMES | REMOVED_NAMES | REMOVED_ATTRIBUTES.keys()) - {
    *("data_interval_end", "conf", "triggering_dataset_events", "dag_run.external_trigger")
}
_GUARDS = {"defined", "default"}
_CRASHES = {
    "database": (
        "{} needs the metadata database, which Airflow 3 does not let tasks and their callbacks use.",
        "ask the task instance, as with ti.get_dr_count or ti.get_task_states, or use Airflow's REST API.",
    ),
    "variable-fallback": (
        "If the Variable {} is missing, Airflow 3 raises AirflowRuntimeError and not KeyError.",
        "give Variable.get the fallback as its second argument.",
    ),
    "variable-value": (
        "Variable.set is given a value of type {}, and Airflow 3 takes only text.",
        "convert it with str(), or pass serialize_json=True.",
    ),
}


class Use(NamedTuple):
    """A key of the context, or an attribute of one, that a template or some code uses."""

    dag: DagFacts
    task_id: str | None
    key: str
    trace: Trace
    in_template: bool


def breaks_on_3(facts: Facts, path: str) -> Iterator[Fault]:
    """Yield what an upgrade would break in a file that works on Airflow 2."""
    uses = _uses(facts).get(path, [])
    yield from (removed_key(facts, use) for use in uses if _is_removed_key(use.key))
    for dag, source in _sources(facts, path):
        first = {crash.kind: crash for crash in reversed([*source.crashes, *source.possible_crashes])}
        for crash in (crash for kind, crash in first.items() if kind in _CRASHES):
            message, fix = _CRASHES[crash.kind]
            yield _fault(dag, source.task_id, crash.trace, message.format(with_ellipses(crash.subject)), fix)
        for read in (each for each in source.variables if "default_var" in each.keywords):
            message = "The Variable of airflow.sdk has no `default_var`, so this fails once the import is updated."
            fix = "pass the default as the second argument, which works on both versions."
            yield Fault(from_dag_file(dag, read.trace), message, fix, dag_id=dag.dag_id, task_id=source.task_id)
    for dag in facts.files[path].dags:
        dated = [use for use in uses if use.dag is dag and use.key in _FOLLOW_THE_LOGICAL_DATE | DATED_NAMES]
        if dated and dag.assets and not schedule_of(facts, dag) and not dag.timetable:
            for use in (use for use in dated if use.key in DATED_NAMES):
                message = f"On Airflow 3 a run that an Asset starts has no `{use.key}`."
                fix = "use dag_run.run_after there, or take the date from the triggering events."
                yield _fault(dag, use.task_id, use.trace, message, fix)
        elif moved := [use for use in dated if use.key in _FOLLOW_THE_LOGICAL_DATE]:
            yield from _shift(facts, dag, moved[0])


def _is_removed_key(key: str) -> bool:
    return key in REMOVED_NAMES or key in REMOVED_ATTRIBUTES


def removed_key(facts: Facts, use: Use) -> Fault:
    """Return the error for the use of a key that Airflow 3 lacks."""
    who = "the template" if use.in_template else "the task" if use.task_id else "the callback"
    fix = fix_for_removed(facts, use.dag, use.key, use.in_template)
    return _fault(use.dag, use.task_id, use.trace, f"Airflow 3 has no `{use.key}`, which {who} uses.", fix)


def unreported_keys(facts: Facts, path: str) -> Iterator[Use]:
    """Yield the removed keys in code on Airflow 3 whose use is not a crash that the `run` check reports."""
    crashing = {
        (source.task_id, crash.subject)
        for _, source in _sources(facts, path)
        if source.task_id
        for crash in source.crashes
    }
    uses = (use for use in _uses_in_code(facts, path) if _is_removed_key(use.key))
    return (use for use in uses if (use.task_id, use.key) not in crashing)


def _shift(facts: Facts, dag: DagFacts, use: Use) -> Iterator[Fault]:
    """Report a schedule whose logical dates move on Airflow 3, with an example of both."""
    schedule = schedule_of(facts, dag)
    if not schedule or dag.timetable or "schedule" not in dag.arguments:
        return
    setting = intervals_setting(schedule.cadence)
    ticks = schedule.ticks(_EXAMPLE_DAY, 2)
    if boolean_setting(facts, dag.path, setting, False) or len(ticks) < 2:
        return
    before, now = (tick.astimezone(UTC) for tick in ticks)
    shown = "%Y-%m-%d" if now - before >= timedelta(hours=23) else "%Y-%m-%d %H:%M"
    kind = "Delta" if isinstance(schedule.cadence, timedelta) else "Cron"
    yield Fault(
        at_argument(facts, dag, "schedule"),
        f"On Airflow 3's default timetable the logical date moves: the run that starts at {now:%Y-%m-%d %H:%M} UTC "
        f"has {before:{shown}} today, and {now:{shown}} there. Its data interval is then empty.",
        f"schedule it with {kind}DataIntervalTimetable, or set AIRFLOW__{setting}=True.",
        detail=(f"`{use.key}` is used at {use.trace[-1]}.",),
        dag_id=dag.dag_id,
        severity="error",
    )


@lru_cache(maxsize=1)
def _uses(facts: Facts) -> dict[str, list[Use]]:
    """Return the uses of dates and of removed keys, by DAG file."""
    found: dict[str, list[Use]] = {path: [] for path in facts.files}
    for each in templates_of(facts):
        names = context_names_in(each) & (DATED_NAMES | REMOVED_NAMES | {"ti", "task_instance", "dag_run"})
        used = references(each.template.text) if names else ()
        names -= {one.path[0] for one in used if _GUARDS & {token.text for token in one.following[:3]}}
        for reference in used:
            key = ".".join(reference.path[:2])
            key = key if key in REMOVED_ATTRIBUTES else reference.path[0]
            if reference.path[0] in names and (key in DATED_NAMES or _is_removed_key(key)):
                trace = each.fault(reference.part.text, "", "").trace
                found[each.dag.path].append(Use(each.dag, each.task.task_id, key, trace, True))
    for path in facts.source.keys() & found.keys():
        found[path] += _uses_in_code(facts, path)
    return found


def _uses_in_code(facts: Facts, path: str) -> Iterator[Use]:
    for dag, source in _sources(facts, path):
        keys = {use.key.rpartition(".")[2] for use in source.context}
        # Code that is written for both versions asks for the new key too, and does not insist on the old one.
        is_ready = {"execution_date", "logical_date"} <= keys
        uses = (use for use in source.context if use.required or not (is_ready and "execution_date" in use.key))
        yield from (Use(dag, source.task_id, use.key, use.trace, False) for use in uses)


def _sources(facts: Facts, path: str) -> Iterator[tuple[DagFacts, TaskSource]]:
    dags = facts.files[path].dags
    by_id = {dag.dag_id: dag for dag in dags}
    return ((by_id.get(source.dag_id, dags[0]), source) for source in facts.source[path].tasks if dags)


def _fault(dag: DagFacts, task_id: str | None, trace: Trace, message: str, fix: str) -> Fault:
    return Fault(from_dag_file(dag, trace), message, fix, dag_id=dag.dag_id, task_id=task_id, severity="error")
