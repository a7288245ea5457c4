"""Records the lines at which a task's code raises. Rules decide for which Airflow and which kind of run that holds."""

import ast
import math
import re
import symtable
import warnings
from collections.abc import Iterable
from datetime import date
from pathlib import PurePosixPath
from typing import Any

from dagqa.facts.source import Crash, CrashKind
from dagqa.findings import Place
from dagqa.source.library.paths import OpenFile
from dagqa.source.python.classes import Instance
from dagqa.source.python.functions import Function, Generator
from dagqa.source.python.machine import Machine, Scope
from dagqa.source.python.values import Call, MaybeAbsent, Unknown, is_incomplete, parts
from dagqa.source.tasks.context import WHOLE_CONTEXT
from dagqa.source.versions import CONTEXT_NAMES

_METADATA_DATABASE = re.compile(
    r"""airflow\.(?:settings\.Session(?:\(\)\.\w+)? | utils\.(?:session|db)\.create_session
        | models\.(?:\w+\.)?(?:DagRun\.find | DagModel\.get_(?:dagmodel|current) | Pool\.get_pools?))
    | context\.dag_run\.get_task_instances?""",
    re.VERBOSE,
)
_LIVE_OBJECTS = {
    "an open file": re.compile(r"(?:builtins|io|gzip)\.open\(\)|pathlib\.Path\(\)\.open\(\)"),
    "an HTTP response": re.compile(r"(?:requests|httpx)\.(?:get|post|put|patch|delete|request)\(\)"),
    "a database connection": re.compile(r"(?:sqlite3|duckdb|psycopg2?|pymysql)\.connect\(\)"),
}
_NARROW_ERRORS = {"KeyError", "ValueError", "TypeError", "JSONDecodeError"}
_TYPES = {
    OpenFile: "an open file",
    Generator: "a generator",
    Function: "a function",
    PurePosixPath: "a Path",
    bytes: "bytes",
}


def _note(machine: Machine, kind: CrashKind, subject: str, choices: Iterable[Any] = ()) -> None:
    if machine.task and not any((old.kind, old.subject) == (kind, subject) for old in machine.task.crashes):
        names = tuple(name for name in choices if isinstance(name, str))
        machine.task.crashes.append(Crash(kind, subject, machine.trace, names))


def note_undefined(machine: Machine, name: str) -> None:
    """Record a name that the interpreter did not find, if Python's own symbol table agrees that nothing binds it."""
    module = machine.frame.scope.module
    if machine.guards or machine.muted or not module.finished or module.scope.names.incomplete:
        return
    codebase = machine.codebase
    if name in codebase.once(unbound_globals, codebase.source(module.location.file or "").content):
        visible: list[str] = []
        scope: Scope | None = machine.frame.scope
        while scope:
            visible += scope.names
            scope = scope.parent
        _note(machine, "name", name, visible)


def unbound_globals(content: bytes) -> set[str]:
    with warnings.catch_warnings(action="ignore"):
        tables = [symtable.symtable(content, "<dag>", "exec")]  # type: ignore[arg-type]
    for table in tables:
        tables += table.get_children()
    symbols = [each for table in tables for each in table.get_symbols() if each.is_global() or table is tables[0]]
    bound = {each.get_name() for each in symbols if each.is_assigned() or each.is_imported()}
    return {each.get_name() for each in symbols} - bound


def note_access(machine: Machine, value: Any, key: Any) -> None:
    """Record a key that the task needs its context to have."""
    choices: list[str] = []
    if type(value) is MaybeAbsent:  # None has no attributes and no items.
        key = value.name.rpartition(".")[2]
    elif isinstance(value, Unknown) and isinstance(key, str) and key in CONTEXT_NAMES:
        key = key if WHOLE_CONTEXT.fullmatch(value.name) else None
    elif isinstance(value, dict) and type(value.get("var")) is MaybeAbsent and not is_incomplete(value):  # `**context`
        given = not isinstance(key, str) or (key in value and type(value[key]) is not MaybeAbsent)
        key, choices = None if given else key, [name for name in value if name not in CONTEXT_NAMES]
    else:
        return
    if key and machine.surely_runs:
        _note(machine, "key", key, choices)


def note_call(machine: Machine, name: str) -> None:
    if machine.task and _METADATA_DATABASE.fullmatch(name):
        subject = ".".join(name.split(".")[-2:])
        if machine.surely_runs:
            _note(machine, "database", subject)
        else:
            machine.task.possible_crashes.append(Crash("database", subject, machine.trace))


def note_variable_value(machine: Machine, value: Any) -> None:
    if isinstance(value, int | float | list | tuple | dict | set | date) and machine.surely_runs:
        _note(machine, "variable-value", type(value).__name__.removesuffix("Value").lower())


def note_variable_fallback(machine: Machine, key: str) -> None:
    """Record a `Variable.get` whose only guard is an `except KeyError` that can be meant for nothing else."""
    frame = machine.frame
    for node in ast.walk(frame.definition) if frame.definition and machine.guards == 1 and not machine.muted else ():
        if isinstance(node, ast.Try) and node.body[0].lineno <= frame.line <= (node.body[0].end_lineno or 0):
            types = [each for handler in node.handlers for each in getattr(handler.type, "elts", [handler.type])]
            caught = {ast.unparse(each).rpartition(".")[2] if each else "" for each in types}
            indexes = any(isinstance(inner, ast.Subscript) for line in node.body for inner in ast.walk(line))
            if "KeyError" in caught and caught <= _NARROW_ERRORS and not indexes:
                _note(machine, "variable-fallback", key)


def unfilled_parameters(function: Function, call: Call) -> list[Crash]:
    """List the required parameters that only the context could fill. `call` holds what the DAG passes."""
    filled = {*function.positional[: len(call.args)], *call.kwargs, *function.defaults}
    path, arguments = function.closure.module.path, function.node.args
    unused = tuple(name for name in call.kwargs if name not in function.parameters)
    return [
        Crash("parameter", each.arg, (Place(path, each.lineno),), unused)
        for each in (*arguments.posonlyargs, *arguments.args, *arguments.kwonlyargs)
        if each.arg not in filled and not call.open
    ]


def unserializable(result: Any) -> str | None:
    """Name the first thing in a task's result that Airflow has no serializer for."""
    held = parts(result)
    if any(map(is_incomplete, held)):
        return None
    keys = {id(key) for part in held if isinstance(part, dict) for key in part}  # They are turned into text.
    return next(filter(None, (_unserializable_type(part) for part in held if id(part) not in keys)), None)


def _unserializable_type(value: Any) -> str | None:
    if isinstance(value, Unknown):
        return next((what for what, pattern in _LIVE_OBJECTS.items() if pattern.fullmatch(value.name)), None)
    if isinstance(value, Instance):
        cls = value.cls
        plain = len(cls.lineage) == 1 and not cls.node.decorator_list and not cls.node.keywords
        return f"an instance of {cls.name}" if plain and not {"serialize", "__getattr__"} & {*cls.names} else None
    return "NaN" if isinstance(value, float) and math.isnan(value) else _TYPES.get(type(value))
