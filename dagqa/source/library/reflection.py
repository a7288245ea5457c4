"""Functions that look at or change objects, names and modules."""

from typing import Any

from dagqa.source.library.registry import models
from dagqa.source.python.access import attribute, forget_contents
from dagqa.source.python.classes import Class, Instance, Super
from dagqa.source.python.functions import Function, Partial
from dagqa.source.python.machine import Machine, Raised
from dagqa.source.python.modules import import_module
from dagqa.source.python.values import (
    CONTAINERS,
    MISSING,
    SCALARS,
    Call,
    Entries,
    Modelled,
    Unknown,
    escape,
    is_plain,
    is_vague,
    text_of,
)

_TYPES = {f"builtins.{kind.__name__}": kind for kind in (str, int, float, bool, list, tuple, dict, set, bytes)}


@models("builtins", "isinstance")
def _is_instance(machine: Machine, call: Call) -> Any:
    value, kinds = call.get(0), call.get(1)
    answers = {_is_of(value, kind) for kind in (kinds if isinstance(kinds, tuple) else (kinds,))}
    return True if True in answers else Unknown() if None in answers else False


def _is_of(value: Any, kind: Any) -> bool | None:
    if isinstance(kind, Class) and isinstance(value, (Instance, *SCALARS, *CONTAINERS)):
        return isinstance(value, Instance) and kind in value.cls.lineage
    builtin = _TYPES.get(kind.name) if isinstance(kind, Unknown) else None
    # A tuple or a set of unknown members is kept as a vague list.
    if builtin and isinstance(value, SCALARS + CONTAINERS) and not (is_vague(value) and isinstance(value, list)):
        return isinstance(value, builtin)
    return None


@models("builtins", "getattr")
def _getattr(machine: Machine, call: Call) -> Any:
    owner, name = call.get(0), call.get(1)
    return (
        attribute(machine, owner, name)
        if isinstance(name, str) and isinstance(owner, Modelled | Unknown)
        else Unknown()
    )


@models("builtins", "setattr")
def _setattr(machine: Machine, call: Call) -> Any:
    owner, name = call.get(0), call.get(1)
    if isinstance(owner, Modelled) and isinstance(name, str):
        owner.assign(machine, name, call.get(2))
    else:
        machine.frame.scope.module.scope.names.vague = True
        escape(call.args)
        forget_contents(owner.names if isinstance(owner, Instance) else None)


@models("builtins", "globals")
def _globals(machine: Machine, call: Call) -> Entries:
    return machine.frame.scope.module.scope.names


@models("builtins", "locals vars")
def _locals(machine: Machine, call: Call) -> Any:
    return Unknown() if call.args else machine.frame.scope.names


@models("builtins", "exec eval")
def _execute(machine: Machine, call: Call) -> Any:
    machine.frame.scope.module.scope.names.vague = True
    machine.builder.lose_track(machine)
    return Unknown()


@models("builtins", "super")
def _super(machine: Machine, call: Call) -> Any:
    frame = machine.frame
    return Super(frame.subject, frame.owner) if isinstance(frame.subject, Instance) and frame.owner else Unknown()


@models("functools", "partial")
def _partial(machine: Machine, call: Call) -> Any:
    return Partial(call.args.pop(0), call) if call.args else MISSING


@models("builtins", "staticmethod")
def _static(machine: Machine, call: Call) -> Any:
    if isinstance(function := call.get(0), Function):
        function.kind = "staticmethod"
    return function


@models("importlib", "import_module")
def _import(machine: Machine, call: Call) -> Any:
    name = call.get(0, "name")
    return import_module(machine, name) if isinstance(name, str) and name[:1].isalpha() else Unknown()


@models("os", "_exit")
@models("sys", "exit")
@models("builtins", "exit quit")
def _exit(machine: Machine, call: Call) -> Any:
    machine.fail("SystemExit", text_of(call.get(0, default="")) if is_plain(call.args) else "")
    raise Raised("SystemExit")
