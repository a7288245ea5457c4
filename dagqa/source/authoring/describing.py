"""Turns the DAGs that a file builds, and those that it only could build, into facts."""

import ast
from collections.abc import Iterator
from datetime import datetime, timedelta
from functools import lru_cache
from pathlib import PurePosixPath
from typing import Any

from dagqa.facts.parsing import APPLIED, SCHEDULE_SPELLINGS, WIRING, Argument, DagFacts, TaskFacts
from dagqa.facts.source import UncalledDag
from dagqa.findings import Place
from dagqa.source.authoring.decorators import DagDecorator
from dagqa.source.authoring.graph import Assets, Dag, Task, all_of
from dagqa.source.python.classes import Class, Instance
from dagqa.source.python.functions import Function
from dagqa.source.python.machine import Modelled, Module
from dagqa.source.python.values import MAX_PARTS, MISSING, Unknown, is_constant, is_incomplete, parts, varying

_JSON = (str, int, float, type(None), datetime, timedelta)
_MAX_NESTING = 20
# The arguments that rules read. They count as unknown when `**` may pass them.
_DAG_ARGUMENTS = (
    *("schedule", "catchup", "start_date", "end_date", "max_active_runs", "default_args", "tags"),
    *("params", "user_defined_macros", "user_defined_filters", "template_searchpath"),
)
_DEFAULT_ARGUMENTS = ("start_date", "end_date", "owner", "retries", "params")
_PYTHON_FIELDS = ("templates_dict", "op_args", "op_kwargs")
_TEMPLATE_FIELDS = {
    "BaseOperator": (),
    "BaseSensorOperator": (),
    "EmptyOperator": (),
    "DummyOperator": (),
    "BashOperator": ("bash_command", "env", "cwd"),
    **dict.fromkeys(("PythonOperator", "BranchPythonOperator", "ShortCircuitOperator"), _PYTHON_FIELDS),
    **dict.fromkeys(("_PythonDecoratedOperator", "_BranchPythonDecoratedOperator"), _PYTHON_FIELDS),
}


def _argument(value: Any, place: Place | None) -> Argument:
    if isinstance(value, _JSON):
        return Argument(value, place=place)
    known, budget = True, MAX_PARTS

    def convert(part: Any, depth: int) -> Any:
        nonlocal known, budget
        budget -= 1
        if isinstance(part, _JSON):
            return part
        if isinstance(part, PurePosixPath):
            return str(part)
        if isinstance(part, list | tuple | set | dict) and depth < _MAX_NESTING and budget > 0:
            known &= not is_incomplete(part)
            if not isinstance(part, dict):
                return [convert(each, depth + 1) for each in (sorted(part, key=str) if isinstance(part, set) else part)]
            return {str(key): convert(each, depth + 1) for key, each in part.items() if isinstance(key, _JSON)}
        known = False
        return None

    converted = convert(value, 0)
    # Keys or elements that are listed count as all there are, so a container that may hold more is not listed.
    converted = None if is_incomplete(value) else converted
    taint = None if known else varying(value)
    if taint:
        return Argument(converted, False, place, "clock" if taint.kind == "clock" else "random", taint.place)
    return Argument(converted, known, place)


def _arguments(given: dict[Any, Any], places: dict[Any, Place] | None, fallback: Place) -> dict[str, Argument]:
    places = places or {}
    return {
        name: _argument(value, places.get(name, fallback)) for name, value in given.items() if isinstance(name, str)
    }


def describe(dag: Dag, path: str) -> DagFacts:
    facts, given = dag.facts, dag.given
    stated = _arguments(given.kwargs, given.places, facts.trace[-1])
    facts.path = path
    facts.arguments = dict.fromkeys(_DAG_ARGUMENTS if given.open else (), Argument(known=False))
    if given.args:
        facts.arguments["dag_id"] = _argument(given.args[0], facts.trace[-1])
    facts.arguments |= {"schedule" if name in SCHEDULE_SPELLINGS else name: value for name, value in stated.items()}
    defaults = given.get(None, "default_args")
    if is_incomplete(defaults) or not isinstance(defaults, dict | None):
        facts.default_args = dict.fromkeys(_DEFAULT_ARGUMENTS, Argument(known=False))
    facts.default_args |= _arguments(dag.default_args, dag.default_args.places, facts.trace[-1])
    start = given.kwargs.get("start_date") or dag.default_args.get("start_date")
    if isinstance(start, datetime) and start.tzinfo:
        facts.timezone = getattr(start.tzinfo, "key", None) or ("UTC" if not start.utcoffset() else None)
    schedule = given.kwargs.get("schedule")
    assets = schedule if isinstance(schedule, Assets) else all_of(schedule)
    facts.assets = assets.alternatives if assets else ()
    facts.tasks = [_describe_task(task) for task in dag.tasks]
    return facts


def _describe_task(task: Task) -> TaskFacts:
    given = task.given
    stated = {name: value for name, value in given.kwargs.items() if name not in WIRING}
    arguments = dict.fromkeys(("**", "params") if given.open else (), Argument(known=False))
    outlets = [part for part in parts(stated["outlets"]) if isinstance(part, Assets)] if "outlets" in stated else []
    return TaskFacts(
        task.task_id,
        task.classes[0],
        task.trace,
        bases=task.classes[1:],
        groups=tuple(group.group_id for group in task.group.lineage) if task.group else (),
        arguments=arguments | _arguments(stated, given.places, task.trace[-1]),
        outlets=() if is_incomplete(stated.get("outlets")) else tuple(name for each in outlets for name in each.names),
        template_fields=_own_fields(task.instance, stated) if task.instance else _TEMPLATE_FIELDS.get(task.classes[0]),
        mapped=task.mapped,
        applied=_applied(task),
    )


def _applied(task: Task) -> dict[str, Any]:
    groups = [group.default_args for group in task.group.lineage] if task.group else []
    inherited = [task.dag.given.get(None, "default_args") if task.dag else None, *groups]
    applied: dict[str, Any] = dict(APPLIED)
    for given in (*inherited, task.given.get(None, "default_args"), task.given.kwargs):
        if is_incomplete(given) or not isinstance(given, dict | None):
            applied = {}
        if isinstance(given, dict):
            applied |= {name: given[name] for name in APPLIED if name in given}
    return {name: value for name, value in applied.items() if isinstance(value, _JSON)}


def _own_fields(instance: Instance, stated: dict[str, Any]) -> tuple[str, ...] | None:
    """Return the arguments of the project's own operator that are rendered, when it is plain which those are."""
    cls = instance.cls
    fields = instance.names.get("template_fields", cls.find("template_fields"))
    if fields is MISSING:
        fields = _TEMPLATE_FIELDS.get(cls.foreign[0].rpartition(".")[2]) if len(cls.foreign) == 1 else None
    if not isinstance(fields, list | tuple) or not is_constant(fields) or _renders_by_itself(cls):
        return None
    # An argument may be stored under another name, or inside a longer text.
    for field in fields:
        value = instance.names.get(field, stated.get(field))
        if value is not stated.get(field) and value not in (None, (), [], {}):
            return None
        if isinstance(value, Unknown):
            return None
    return tuple(map(str, fields))


def _renders_by_itself(cls: Class) -> bool:
    return any(_mentions_rendering(base.node) for base in cls.lineage if isinstance(base, Class))


@lru_cache(maxsize=256)
def _mentions_rendering(definition: ast.ClassDef) -> bool:
    names = (getattr(node, field, None) for node in ast.walk(definition) for field in ("attr", "name", "id"))
    return any("render" in name.lower() or name in ("Template", "Environment") for name in names if name)


def uncalled_dags(built: list[Modelled], module: Module, tree: ast.Module) -> Iterator[UncalledDag]:
    """Find code that would build a DAG, and that parsing never runs."""
    for factory in (each for each in built if isinstance(each, DagDecorator)):
        function = factory.function
        if not factory.used and isinstance(function, Function) and function.closure.module is module:
            yield UncalledDag(
                "dag-function", function.name, Place(module.path, function.node.lineno), function.first_line
            )
    if not built:
        yield from _uncalled_builders(module.path, tree)


def _uncalled_builders(path: str, tree: ast.Module) -> Iterator[UncalledDag]:
    """Find DAGs under `__main__` or in an unused function. One with parameters is taken for other files' helper."""
    parsed = [node for node in tree.body if not _is_main_block(node)]
    used = {name.id for node in parsed for name in ast.walk(node) if isinstance(name, ast.Name)}
    if "DAG" not in used and len(parsed) == len(tree.body):
        return
    for node in tree.body:
        calls = (call for call in ast.walk(node) if isinstance(call, ast.Call))
        made = next((call for call in calls if getattr(call.func, "id", "") == "DAG"), None)
        if made and _is_main_block(node):
            yield UncalledDag("main-block", "", Place(path, made.lineno), node.lineno)
        elif made and isinstance(node, ast.FunctionDef) and node.name not in used:
            may_be_called_elsewhere = node.decorator_list or ast.unparse(node.args) or node.name.startswith("test")
            if not may_be_called_elsewhere:
                yield UncalledDag("plain-function", node.name, Place(path, node.lineno), node.lineno)


def _is_main_block(node: ast.stmt) -> bool:
    return isinstance(node, ast.If) and ast.unparse(node.test) == "__name__ == '__main__'"
