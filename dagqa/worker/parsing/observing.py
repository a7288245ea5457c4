"""The load job: parses a file and records what it does, then serializes, renders and parses it again."""

import contextlib
import functools
import threading
import time
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any

from msgspec.structs import replace

from dagqa.facts.parsing import DagFacts, Failure, FileFacts
from dagqa.rerun.obstacles import Blocked
from dagqa.rerun.runs import RunSpec
from dagqa.worker import store
from dagqa.worker.host import sensors, serializing
from dagqa.worker.host.context import template_context
from dagqa.worker.host.definitions import DAG, BaseOperator, without_database
from dagqa.worker.host.runs import scheduled_run
from dagqa.worker.job import Job
from dagqa.worker.parsing import libraries, reparsing
from dagqa.worker.parsing.describing import describe_dag
from dagqa.worker.parsing.parse_clock import ParseClock
from dagqa.worker.parsing.rendering import Renderer
from dagqa.worker.parsing.reparsing import with_cause
from dagqa.worker.parsing.watching import WatchedParse, watched_parse


def warm_up() -> None:
    """Use Airflow once before any fork, since it imports much on first use."""
    store.redirections()
    without_database()
    # A project's Airflow settings can break this; its own files will then show how.
    with contextlib.suppress(Exception):
        dag = DAG("warm_up", schedule="@daily", start_date=datetime(2025, 1, 1, tzinfo=UTC))
        task = BaseOperator(task_id="warm_up", dag=dag)
        serializing.serialize(dag)
        template_context(task, scheduled_run(dag))
    libraries.note_preloaded()


def observe(job: Job, path: str) -> FileFacts:
    threads = threading.active_count()
    with watched_parse(job, path, ParseClock(job.project, time.time())) as first:
        facts = _describe(first, path)
        before = reparsing.snapshot(first) if facts.dags and reparsing.may_vary(first) else None
        asked = len(first.placeholders)
        job.step("rendering templates", job.project.settings.limits.parse_seconds)
        for dag, described in zip(reparsing.found_dags(first), facts.dags, strict=True):
            if any(dag is valid for valid in first.parsed.dags):
                facts.failures += _check_with_plugins(job, first, dag, described)
        del first.placeholders[asked:]
        facts.inputs = first.log.inputs.summary(clock=bool(first.clock.readers))
    if before:
        reparsing.mark_variations(job, facts, first, before)
    facts.failures = [with_cause(job, path, failure, first) for failure in facts.failures]
    if threading.active_count() > threads:
        job.retire()
    return facts


def _describe(first: WatchedParse, path: str) -> FileFacts:
    found = reparsing.found_dags(first)
    dags = [describe_dag(first.built, dag, path) for dag in found]
    traces = {dag.dag_id: dag.trace for dag in dags}
    traces |= {
        dag_id: built.trace
        for dag_id, task in first.parsed.refused_tasks.items()
        if (built := first.built.tasks.get(id(task))) and built.trace
    }
    failures = [replace(each, trace=traces[each.dag_id]) if each.dag_id else each for each in first.parsed.failures]
    registered = {id(dag) for dag in (*found, *first.parsed.left_out)}
    made = (
        [] if first.parsed.errors else [each.thing for key, each in first.built.dags.items() if key not in registered]
    )
    return FileFacts(
        path,
        observed=True,
        dags=dags,
        effects=first.effects,
        failures=failures,
        seconds=first.seconds,
        left_out=[describe_dag(first.built, dag, path) for dag in first.parsed.left_out],
        missing_variables=tuple(key for kind, key in first.placeholders if kind == "variable-read"),
        homeless=[
            (str(each.thing.task_id), each.trace)
            for each in (first.built.tasks.values() if dags and not first.parsed.errors else ())
            if each.trace and isinstance(each.thing, BaseOperator) and not each.thing.has_dag()
        ],
        unregistered=[describe_dag(first.built, dag, path) for dag in made if dag.task_dict and dag.auto_register],
    )


def _check_with_plugins(job: Job, first: WatchedParse, dag: Any, described: DagFacts) -> list[Failure]:
    """Serialize and render. Plugins cannot be unloaded, so they are loaded only if that fails without them."""
    failure = _serialize_and_render(first, dag, described)
    templates = (template for task in described.tasks for template in task.templates or ())
    may_need_plugins = failure or any(template.error and "macros" in template.text for template in templates)
    examples = bool(failure and "airflow.example_dags." in failure.message)  # Airflow registers these by default.
    folder = serializing.plugins_folder(job.project.deployment_of(described.path)) if may_need_plugins else None
    if folder or examples:
        job.retire()
        serializing.load_plugins(folder, examples)
        failure = _serialize_and_render(first, dag, described)
    return [failure] if failure else []


def _serialize_and_render(first: WatchedParse, dag: Any, described: DagFacts) -> Failure | None:
    try:
        serializing.serialize(dag)
    except Exception as error:
        return Failure(
            "serialization", type(error).__name__, _explained(error), described.trace, dag_id=described.dag_id
        )
    try:
        run = scheduled_run(dag)
    except Exception as error:
        return Failure("invalid", "AirflowTimetableInvalid", str(error), described.trace, dag_id=described.dag_id)
    renderer = Renderer(first, dag, run)
    sample = functools.cache(lambda: sensors.sample_runs(dag))
    for task, facts in zip(dag.tasks, described.tasks, strict=True):
        facts.templates = list(renderer.templates(task))
        if "ExternalTaskSensor" in (facts.operator, *facts.bases) and getattr(task, "execution_date_fn", None):
            facts.awaited = _awaited(first, task, sample)
    if described.timetable:
        with contextlib.suppress(Exception, Blocked):  # Its later runs may need what dagqa lacks.
            described.timetable = sensors.describe_timetable(dag)
    return None


def _awaited(
    first: WatchedParse, task: Any, sample: Callable[[], list[RunSpec]]
) -> tuple[tuple[datetime, tuple[datetime, ...]], ...]:
    """Return nothing when the function fails, or its answer rests on something that dagqa lacks."""
    before = len(first.placeholders), first.log.refusals
    try:
        found = tuple(sensors.sampled_waits(task, sample()))
    except (Exception, Blocked):
        return ()
    return found if before == (len(first.placeholders), first.log.refusals) else ()


def _explained(error: Exception) -> str:
    """Shorten a schema error, which prints the whole schema, to the field and the complaint."""
    if path := getattr(error, "absolute_path", None):
        return f"{path[-1]}: {getattr(error, 'message', '')}"
    return str(error)
