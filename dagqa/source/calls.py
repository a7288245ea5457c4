"""Connects the interpreter to all that lies outside the project: it sends each call to its model and its observers."""

import re
from datetime import UTC, date, timedelta
from functools import partial
from pathlib import PurePosixPath
from typing import Any

from dagqa.source.authoring import builder, graph
from dagqa.source.authoring.decorators import decorator_named
from dagqa.source.library import MODELS, builtins, clock, containers, packages, paths, strings, unrendered
from dagqa.source.library.effects import note_effect
from dagqa.source.python import expressions, modules, statements
from dagqa.source.python.access import attribute, field_of
from dagqa.source.python.functions import Function, Generator, Partial, consumed
from dagqa.source.python.loops import repeat
from dagqa.source.python.machine import Machine
from dagqa.source.python.values import MISSING, NO_TAINTS, Call, OneOf, Unknown, derived_taints, escape, without_dates
from dagqa.source.tasks import context, crashes
from dagqa.source.tasks.actions import note_action, note_xcoms
from dagqa.source.tasks.variables import note_arguments, note_assignment, note_logged, note_used_as, use_variable
from dagqa.source.tasks.wiring import note_lock

# Importing these registers their models and handlers.
__all__ = ["AirflowMachine", "builtins", "expressions", "modules", "packages", "statements"]

# What these give depends only on what they are given, so it varies when that does.
_PURE = re.compile(
    r"(?:builtins|datetime|pendulum|dateutil|arrow|os\.path|posixpath|pathlib|json|hashlib|base64|math|re|urllib\.parse"
    r"|calendar|time|uuid)\.|pandas\.(?:to_datetime|Timestamp|date_range)$|airflow\.macros\."
)
_CALLS_BACK = re.compile(
    r"(?P<often>builtins\.(?:map|filter|sorted)|.*\.(?:map|apply|applymap))|.*\.submit|threading\.Thread"
)
_LAZY = ("builtins.map", "builtins.filter")
_STOPS_EARLY = ("builtins.next", "builtins.any", "builtins.all", "itertools.islice", "itertools.takewhile")
_ONLY_LOOKS = re.compile(r"builtins\.|logging\.|structlog\.|.*\.log\.\w+$")
_CONSTANTS: dict[str, Any] = {
    "typing.TYPE_CHECKING": False,
    "typing_extensions.TYPE_CHECKING": False,
    "os.sep": "/",
    "os.path.sep": "/",
    "os.pardir": "..",
    **dict.fromkeys(("datetime.UTC", "datetime.timezone.utc", "pendulum.UTC", "pytz.UTC", "pytz.utc"), UTC),
}
_ENUMERATED = re.compile(r"\.(TriggerRule|WriteDisposition)\.([A-Z_]+)$")


def call_foreign(machine: Machine, callee: Unknown, call: Call, receiver: Any = None) -> Any:
    """Call something from outside the project. `receiver` is the object of a method."""
    if callee.name in _LAZY:
        return Generator(lambda _: _call(machine, callee, call, receiver))
    return _call(machine, callee, call, receiver)


def _call(machine: Machine, callee: Unknown, call: Call, receiver: Any) -> Any:
    name = callee.name
    _consume_arguments(call, runs_out=name not in _STOPS_EARLY)
    if "Variable." in name and (result := use_variable(machine, name, call)) is not MISSING:
        return result
    if machine.task is None:
        note_effect(machine, name, call, receiver)
    else:
        if not machine.muted:
            note_action(machine, name, call, receiver)
        note_arguments(machine, name, call)
        note_xcoms(machine, name, call)
        crashes.note_call(machine, name)
        note_lock(machine, name, call)
        if name in context.SPANS or not (_PURE.match(name) or _ONLY_LOOKS.match(name)):
            context.note_dates(machine, call.values())
    machine.imports.path_changed |= name.startswith(("sys.path.", "site.addsitedir"))
    result = MODELS[name](machine, call) if name in MODELS else MISSING
    if result is MISSING:
        result = clock.varying_result(machine, name, call)
    if result is MISSING and machine.task is None:
        result = builder.build(machine, name, call)
    if result is not MISSING:
        return result
    _call_back(machine, name, call)
    if not _ONLY_LOOKS.match(name):
        escape(call.values())
    # At parse time an object that is built from a varying value, such as a Param, differs with it.
    keeps = callee.taints or _PURE.match(name) or (machine.task is None and name.rpartition(".")[2][:1].isupper())
    taints = derived_taints([callee, *call.values()]) if keeps else NO_TAINTS
    moves = taints and (context.MOVES_A_DATE.fullmatch(name) or (name.endswith(".replace") and call.kwargs))
    return Unknown(f"{name}()", without_dates(taints) if moves else taints)


def _consume_arguments(call: Call, runs_out: bool = True) -> None:
    """Run the generators among the arguments, as code that is not followed is taken to do."""
    if Generator in map(type, call.values()):
        call.args = [consumed(value, runs_out) for value in call.args]
        call.kwargs = {name: consumed(value, runs_out) for name, value in call.kwargs.items()}


def _call_back(machine: Machine, name: str, call: Call) -> None:
    """Run the project's functions that are handed to something which is known to call them."""
    if match := _CALLS_BACK.fullmatch(name):
        for function in (value for value in call.values() if isinstance(value, Function | Partial)):
            repeat(machine, Unknown() if match["often"] else [None], partial(_call_once, machine, function))


def _call_once(machine: Machine, function: Function | Partial, _: Any) -> None:
    unknown = Call()
    unknown.open = True
    function.call(machine, unknown)


def call_method(machine: Machine, receiver: Any, name: str, call: Call) -> Any:
    if name == "get" and call.args and (found := context.context_item(machine, receiver, call.args[0], False)):
        return found
    if type(receiver) is OneOf and any(isinstance(option, list | set) for option in receiver.options):
        receiver.options = [Unknown()]  # The call may change it.
    if isinstance(receiver, Unknown):
        return _on_unknown(machine, receiver, name, call)
    _consume_arguments(call)
    result = MISSING
    if isinstance(receiver, str | bytes):
        result = strings.method(machine, receiver, name, call)
        unrendered.note_operation(machine, receiver, name, call.args, result)
    elif isinstance(receiver, list | tuple | dict | set):
        result = containers.method(machine, receiver, name, call)
    elif isinstance(receiver, date | timedelta):
        result = clock.method(receiver, name, call)
    elif isinstance(receiver, PurePosixPath):
        result = paths.method(machine, receiver, name, call)
        if result is MISSING:
            return call_foreign(machine, Unknown(f"pathlib.Path().{name}"), call, receiver)
    if result is MISSING:
        escape(call.values())
        return Unknown("", derived_taints(call.values()))
    return result


def _on_unknown(machine: Machine, receiver: Unknown, name: str, call: Call) -> Any:
    if receiver.taints or receiver.text is not None:
        if name in ("items", "keys", "values"):
            note_used_as(machine, receiver, "dict", name)
        if name == "get" and call.args:
            return field_of(machine, receiver, call.args[0])
        if (result := strings.method_on_unknown(machine, receiver, name, call)) is not MISSING:
            return result
    callee = attribute(machine, receiver, name)
    return call_foreign(machine, callee if isinstance(callee, Unknown) else Unknown(), call, receiver)


def foreign_value(machine: Machine, name: str) -> Any:
    """Return what a dotted name stands for."""
    if machine.task:
        context.note_attribute(machine, name)
    if name in _CONSTANTS:
        return _CONSTANTS[name]
    if match := _ENUMERATED.search(name):
        return match[2].lower() if match[1] == "TriggerRule" else match[2]
    if name.startswith("airflow.") and name.endswith(".DAGS_FOLDER"):
        return str(machine.codebase.deployment.dags)
    return decorator_named(name) or Unknown(name)


class AirflowMachine(Machine):
    """The interpreter, with the models of libraries and of Airflow plugged in."""

    foreign_value = foreign_value
    call_foreign = call_foreign
    call_method = call_method
    init_foreign_base = builder.init_foreign_base
    inherited_attribute = builder.inherited_attribute
    enter_unknown = builder.enter_unknown
    shift = builder.shift
    lose_track = graph.lose_track
    note_assignment = note_assignment
    note_used_as = note_used_as
    note_logged = note_logged
    note_access = crashes.note_access
    note_undefined = crashes.note_undefined
    context_item = context.context_item
    note_dates = context.note_dates
    note_comparison = context.note_comparison
    note_text_operation = unrendered.note_operation
