"""Turns Airflow's DAGs and tasks, and the arguments that their author passed, into plain facts."""

import enum
import functools
import inspect
import re
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime, timedelta
from types import CodeType, FunctionType
from typing import Any

from dagqa.facts.parsing import APPLIED, SCHEDULE_SPELLINGS, WIRING, Argument, DagFacts, Edge, TaskFacts, Timetable
from dagqa.findings import Place, Trace
from dagqa.frames import project_paths
from dagqa.project import Project
from dagqa.worker.host import definitions
from dagqa.worker.host.construction import Construction, ConstructionLog
from dagqa.worker.host.definitions import is_mapped
from dagqa.worker.host.execution import operator_class
from dagqa.worker.placeholders import PREFIX

_RENDERING = {"render_template", "render_template_fields", "from_string", "get_template_env", "Template"}
_SKIPPING = {"AirflowSkipException", "skip", "skip_all_except"}
_DEEPEST = 20
_ADDRESS = re.compile(r"0x[0-9a-f]{6,}")
_FILLING = {"replace", "format", "sub", "render"}


def describe_dag(built: ConstructionLog, dag: Any, path: str) -> DagFacts:
    made = built.dags.get(id(dag)) or Construction(dag, (), {})
    trace = made.trace or (Place(path, 1),)
    arguments = {name: argument(value) for name, value in dag_arguments(made).items()}
    has_timetable = "schedule" in arguments and not arguments["schedule"].known
    if has_timetable and (cron_or_period := definitions.cron_or_period(dag.timetable)):
        arguments["schedule"] = argument(cron_or_period)
    if "params" in arguments:
        arguments["params"] = Argument(dict.fromkeys(map(str, dag.params)))
    tasks = [_task(built.project, built.tasks.get(id(task)) or Construction(task, (), {}), trace) for task in dag.tasks]
    return DagFacts(
        dag_id=str.__str__(dag.dag_id),
        path=path,
        trace=trace,
        arguments=arguments,
        default_args={str(name): argument(value) for name, value in dag.default_args.items()},
        timezone=getattr(dag.timezone, "name", None),
        assets=definitions.scheduling_assets(dag),
        tasks=tasks,
        edges=_edges(built, dag, trace),
        data_intervals=definitions.covers_intervals(dag.timetable),
        timetable=Timetable() if has_timetable else None,
        invalid_params=dict(_invalid_params(dag)),
    )


def dag_arguments(made: Construction) -> dict[str, Any]:
    given = made.final_arguments()
    return {"schedule" if name in SCHEDULE_SPELLINGS else name: given[name] for name in given if name != "default_args"}


def _task(project: Project, made: Construction, fallback: Trace) -> TaskFacts:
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
        outlets=tuple(name for outlet in task.outlets or () for name in definitions.asset_names(outlet)),
        template_fields=tuple(map(str, task.template_fields)),
        mapped=is_mapped(task),
        observed=True,
        renders_itself=not _RENDERING.isdisjoint(code_names),
        braces_in_code=_braces_in_code(project, function),
        unrendered_copies=tuple(_unrendered_copies(task, made.arguments)) if names_in_methods(kind) else (),
        may_skip=not _SKIPPING.isdisjoint(code_names | names_in_helpers(function)) or definitions.has_pre_execute(task),
        owner=plain(task.owner),
        retries=task.retries if type(task.retries) is int else 0,
        applied=_applied(task),
    )


def _applied(task: Any) -> dict[str, Any]:
    own = getattr(task, "partial_kwargs", {})
    values = {name: argument(getattr(task, name, own.get(name, usual))) for name, usual in APPLIED.items()}
    expanded = definitions.expanded_arguments(task).get("expand_input", {})
    varying = expanded if isinstance(expanded, dict) else [name for name in APPLIED if not hasattr(task, name)]
    return {name: each.value for name, each in values.items() if each.known and name not in varying}


def _braces_in_code(project: Project, function: Any) -> tuple[tuple[str, Place], ...]:
    texts = [text for text in string_literals(function) if "{{" in text]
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
        if param.has_value and (refusal := param_error(param)):
            yield str(name), refusal


def param_error(param: Any) -> str | None:
    """Return why a Param has no valid value of its own, or None."""
    try:
        if param.schema:
            param.resolve()
    except Exception as error:
        return str(error).partition("\n")[0]
    return None


def argument(value: Any) -> Argument:
    converted = plain(value)
    return Argument(converted, known=converted is not None or value is None)


def plain(value: Any, depth: int = 0) -> Any:
    """Convert to JSON values, `datetime` and `timedelta`. Anything else, and a placeholder, becomes None."""
    if isinstance(value, enum.Enum):
        value = value.value
    if isinstance(value, str):
        return None if PREFIX in value and "{" not in value else str.__str__(value)
    if type(value) in (bool, int, float):
        return value
    if isinstance(value, datetime):
        moment = datetime(*value.timetuple()[:6], value.microsecond)
        return moment if (offset := value.utcoffset()) is None else (moment - offset).replace(tzinfo=UTC)
    if isinstance(value, timedelta):
        return timedelta(seconds=value.total_seconds())
    if depth < _DEEPEST and isinstance(value, dict):
        return {str(key): plain(item, depth + 1) for key, item in value.items()}
    if depth < _DEEPEST and isinstance(value, list | tuple | set | frozenset):
        return [plain(item, depth + 1) for item in value]
    return None


def fingerprint(value: Any, depth: int = 0) -> Any:
    """Return something that is equal for two parses when the value means the same."""
    if depth >= _DEEPEST:
        return None
    if isinstance(value, str | bytes | int | datetime | timedelta | None):
        return value
    if isinstance(value, Mapping):
        # Airflow's ParamsDict resolves a Param on `[]`, but not on `items()`.
        return [(fingerprint(key, depth + 1), fingerprint(item, depth + 1)) for key, item in value.items()]
    if isinstance(value, list | tuple):
        return [fingerprint(item, depth + 1) for item in value]
    if isinstance(value, set | frozenset):
        return sorted(str(fingerprint(item, depth + 1)) for item in value)
    if isinstance(value, functools.partial):
        return fingerprint([value.func, value.args, value.keywords], depth + 1)
    if type(value).__name__ == "Param":
        return fingerprint([value.value, value.schema], depth + 1)
    if callable(value) or any(hasattr(type(value), name) for name in ("set_upstream", "add_task")):
        return type(value).__name__  # Functions, and the DAG's own parts, which are compared by themselves.
    try:
        return _ADDRESS.sub("", repr(value))
    except Exception:
        return type(value).__name__


def names_in(function: Any) -> frozenset[str]:
    """The global and attribute names that a function, or one nested in it, uses."""
    return _names_in_code(getattr(function, "__code__", None))


def names_in_helpers(function: Any) -> frozenset[str]:
    """The names in the functions that this one calls by a global name."""
    scope = getattr(function, "__globals__", {})
    helpers = (scope.get(name) for name in names_in(function))
    return frozenset().union(*(names_in(each) for each in helpers if isinstance(each, FunctionType)))


@functools.lru_cache(maxsize=256)
def names_in_methods(kind: type) -> frozenset[str]:
    """The names in the methods of an operator's class, leaving out Airflow's own."""
    own = (base for base in kind.__mro__ if not base.__module__.startswith("airflow."))
    methods = (getattr(value, "__wrapped__", value) for base in own for value in vars(base).values())
    return frozenset().union(*map(names_in, methods))


def string_literals(function: Any) -> list[str]:
    """The string literals of a function, unless it fills in text itself."""
    code = getattr(function, "__code__", None)
    if not isinstance(code, CodeType) or not _FILLING.isdisjoint(code.co_names):
        return []
    return [each for each in code.co_consts if isinstance(each, str) and each != function.__doc__]


def _names_in_code(code: object) -> frozenset[str]:
    if not isinstance(code, CodeType):
        return frozenset()
    nested = (_names_in_code(each) for each in code.co_consts if isinstance(each, CodeType))
    return frozenset(code.co_names).union(*nested)
