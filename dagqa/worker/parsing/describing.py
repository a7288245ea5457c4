"""From Airflow's objects to plain facts."""

import inspect
from collections.abc import Iterator
from typing import Any

from dagqa.facts.parsing import SCHEDULE_SPELLINGS, WIRING, Argument, DagFacts, Edge, TaskFacts
from dagqa.findings import Place, Trace
from dagqa.frames import project_paths
from dagqa.project import Project
from dagqa.worker.host import schedules
from dagqa.worker.host.construction import ConstructionLog, Made
from dagqa.worker.host.definitions import is_mapped
from dagqa.worker.host.execution import operator_class
from dagqa.worker.parsing.bytecode import finished_texts, names_in, names_in_helpers, names_in_methods
from dagqa.worker.parsing.values import argument, plain

_RENDERING = {"render_template", "render_template_fields", "from_string", "get_template_env", "Template"}
_SKIPPING = {"AirflowSkipException", "skip", "skip_all_except"}


def describe_dag(built: ConstructionLog, dag: Any, path: str) -> DagFacts:
    made = built.dags.get(id(dag)) or Made(dag, (), {})
    trace = made.trace or (Place(path, 1),)
    arguments = {name: argument(value) for name, value in dag_arguments(made).items()}
    if "schedule" in arguments and not arguments["schedule"].known and (cadence := schedules.cadence(dag.timetable)):
        arguments["schedule"] = argument(cadence)
    if "params" in arguments:
        arguments["params"] = Argument(dict.fromkeys(map(str, dag.params)))
    tasks = [_task(built.project, built.tasks.get(id(task)) or Made(task, (), {}), trace) for task in dag.tasks]
    return DagFacts(
        dag_id=str.__str__(dag.dag_id),
        path=path,
        trace=trace,
        arguments=arguments,
        default_args={str(name): argument(value) for name, value in dag.default_args.items()},
        timezone=getattr(dag.timezone, "name", None),
        assets=schedules.scheduling_assets(dag),
        tasks=tasks,
        edges=_edges(built, dag, trace),
        data_intervals=schedules.covers_intervals(dag.timetable),
        invalid_params=dict(_invalid_params(dag)),
    )


def dag_arguments(made: Made) -> dict[str, Any]:
    given = made.final_arguments()
    return {"schedule" if name in SCHEDULE_SPELLINGS else name: given[name] for name in given if name != "default_args"}


def _task(project: Project, made: Made, fallback: Trace) -> TaskFacts:
    task = made.thing
    kind = operator_class(task)
    function = made.arguments.get("python_callable")
    code_names = names_in_methods(kind) | names_in(function)
    return TaskFacts(
        task_id=str.__str__(task.task_id),
        operator=kind.__name__,
        trace=made.trace or fallback,
        bases=tuple(base.__name__ for base in kind.__mro__[1:-1]),
        groups=tuple(reversed(list(_groups(task)))),
        arguments={name: argument(value) for name, value in made.arguments.items() if name not in WIRING},
        outlets=tuple(name for outlet in task.outlets or () for name in schedules.asset_names(outlet)),
        template_fields=tuple(map(str, task.template_fields)),
        mapped=is_mapped(task),
        observed=True,
        renders_itself=not _RENDERING.isdisjoint(code_names),
        braces_in_code=_braces_in_code(project, function),
        unrendered_copies=tuple(_unrendered_copies(task, made.arguments)) if names_in_methods(kind) else (),
        may_skip=not _SKIPPING.isdisjoint(code_names | names_in_helpers(function))
        or bool(getattr(task, "_pre_execute_hook", None)),
        owner=plain(task.owner),
        retries=task.retries if type(task.retries) is int else 0,
    )


def _braces_in_code(project: Project, function: Any) -> tuple[tuple[str, Place], ...]:
    texts = [text for text in finished_texts(function) if "{{" in text]
    path = texts and project_paths(project)[function.__code__.co_filename]
    return tuple((text, Place(path, function.__code__.co_firstlineno)) for text in texts) if path else ()


def _unrendered_copies(task: Any, given: dict[str, Any]) -> Iterator[tuple[str, str]]:
    execute = inspect.unwrap(getattr(type(task), "execute", len))
    fields = [text for name in task.template_fields if isinstance(text := given.get(name), str) and "{{" in text]
    for name in sorted(names_in(execute) - {*task.template_fields, *given}) if fields else ():
        value = getattr(task, "__dict__", {}).get(name)
        if isinstance(value, str) and any(text in value for text in fields):
            yield name, value


def _groups(task: Any) -> Iterator[str]:
    group = task.task_group
    while group and group.group_id:
        yield str.__str__(group.group_id)
        group = group.parent_group


def _edges(built: ConstructionLog, dag: Any, fallback: Trace) -> list[Edge]:
    tasks = dag.task_dict
    pairs = [(up, tasks[down]) for up in tasks.values() for down in sorted(up.downstream_task_ids) if down in tasks]
    return [
        Edge(str.__str__(up.task_id), str.__str__(down.task_id), built.edges.get((id(up), id(down))) or fallback)
        for up, down in pairs
    ]


def _invalid_params(dag: Any) -> Iterator[tuple[str, str]]:
    for name in dag.params:
        param = dag.params.get_param(name)
        if param.has_value and (refusal := refusal_of(param)):
            yield str(name), refusal


def refusal_of(param: Any) -> str | None:
    """Why a Param has no valid value of its own."""
    try:
        if param.schema:
            param.resolve()
    except Exception as error:
        return str(error).partition("\n")[0]
    return None
