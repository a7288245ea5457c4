"""Models the built-in functions, and their kin from `itertools`, `functools`, `importlib` and `sys`."""

import itertools
from collections.abc import Callable
from functools import partial
from typing import Any

from dagqa.source.library import MODELS, containers, models
from dagqa.source.python.access import attribute, elements, forget_contents, is_key
from dagqa.source.python.classes import Class, Instance, Super
from dagqa.source.python.functions import Function, Partial, invoke
from dagqa.source.python.machine import Machine, Modelled, Raised
from dagqa.source.python.modules import import_module
from dagqa.source.python.values import (
    CONTAINERS,
    MAX_PARTS,
    MISSING,
    OPERATION_ERRORS,
    SCALARS,
    Call,
    DictValue,
    Unknown,
    escape,
    formatted,
    is_constant,
    is_enumerable,
    is_incomplete,
    taints_of,
    text_of,
    truth,
)

_TYPES = {f"builtins.{kind.__name__}": kind for kind in (str, int, float, bool, list, tuple, dict, set, bytes)}


def _all_elements(machine: Machine, value: Any) -> Any:
    """Return the elements, when all of them are known and they are not too many. Otherwise None."""
    known = elements(machine, value)
    if not is_enumerable(known) or is_incomplete(known):
        return None
    machine.spend(len(known) // 8)
    return known


def _on_constants(function: Callable[..., Any], machine: Machine, call: Call) -> Any:
    if call.open or not is_constant(call.values()):
        return MISSING
    if any(isinstance(value, range) and _all_elements(machine, value) is None for value in call.args):
        return MISSING
    try:
        return machine.own(function(*call.args, **call.kwargs))
    except OPERATION_ERRORS:
        return MISSING


def _on_sequences(function: Callable[..., Any], machine: Machine, call: Call) -> Any:
    """Apply a function that arranges elements without looking at them, such as `zip`."""
    given = [value if isinstance(value, int) else _all_elements(machine, value) for value in call.args]
    if call.open or any(value is None for value in given) or not is_constant(list(call.kwargs.values())):
        escape(call.args)
        return MISSING
    try:
        result = list(itertools.islice(function(*given, **call.kwargs), MAX_PARTS + 1))
    except OPERATION_ERRORS:
        return MISSING
    return machine.own(result, len(result) > MAX_PARTS)


for _function in (int, float, range, min, max, abs, chr, ord, divmod):
    MODELS[f"builtins.{_function.__name__}"] = partial(_on_constants, _function)
for _arranger in (enumerate, zip, reversed, itertools.pairwise, itertools.chain):
    MODELS[f"{_arranger.__module__}.{_arranger.__name__}"] = partial(_on_sequences, _arranger)
MODELS["itertools.product"] = lambda machine, call: (
    MISSING if call.kwargs else _on_sequences(itertools.product, machine, call)
)


def _make(kind: type, machine: Machine, call: Call) -> Any:
    known = elements(machine, call.get(0, default=()))
    if not is_enumerable(known):
        return MISSING
    if kind is set and all(map(is_key, known)):
        return machine.own(set(known), is_incomplete(known))
    incomplete = is_incomplete(known) or kind is set
    return tuple(known) if kind is tuple and not incomplete else machine.own(list(known), incomplete)


MODELS.update({f"builtins.{kind.__name__}": partial(_make, kind) for kind in (list, tuple, set)})
MODELS["builtins.frozenset"] = MODELS["builtins.set"]


@models("collections", "OrderedDict")
@models("builtins", "dict")
def _dict(machine: Machine, call: Call) -> Any:
    entries = machine.own({})
    containers.update(machine, entries, call)
    return entries


@models("builtins", "sorted")
def _sorted(machine: Machine, call: Call) -> Any:
    # Sorting hides the order of a set.
    set_walk, known = machine.notes.set_walk, _all_elements(machine, call.get(0))
    machine.notes.set_walk = set_walk
    if known is None:
        escape(call.args)
        return MISSING
    key = call.get(None, "key")
    keys = list(known) if key is None else [invoke(machine, key, Call([value])) for value in known]
    # Pairs with distinct names are ordered by those alone.
    keys = [each[0] if isinstance(each, tuple) and each and not is_constant(each) else each for each in keys]
    reverse = truth(call.get(None, "reverse"))
    try:
        if is_constant(keys) and reverse is not None:
            return machine.own(
                [known[index] for index in sorted(range(len(known)), key=keys.__getitem__, reverse=reverse)]
            )
    except OPERATION_ERRORS:
        pass
    return machine.own(list(known), True)


@models("builtins", "map")
def _map(machine: Machine, call: Call) -> Any:
    known = _all_elements(machine, call.get(1)) if len(call.args) == 2 and not machine.task else None
    if known is None:
        escape(call.args)
        return MISSING
    return machine.own([invoke(machine, call.args[0], Call([value])) for value in known])


@models("builtins", "filter iter next")
def _not_followed(machine: Machine, call: Call) -> Any:
    escape(call.args)
    return MISSING


@models("functools", "reduce")
def _reduce(machine: Machine, call: Call) -> Any:
    known = _all_elements(machine, call.get(1))
    if not known or len(call.args) < 2:
        return MISSING
    values = [*call.args[2:], *known]
    result = values[0]
    for value in values[1:]:
        result = invoke(machine, call.args[0], Call([result, value]))
    return result


@models("builtins", "len")
def _length(machine: Machine, call: Call) -> Any:
    value = call.get(0)
    return len(value) if isinstance(value, (str, *CONTAINERS)) and not is_incomplete(value) else Unknown()


@models("builtins", "bool")
def _bool(machine: Machine, call: Call) -> Any:
    return Unknown() if (answer := truth(call.get(0))) is None else answer


@models("os", "fspath")
@models("builtins", "str")
def _text(machine: Machine, call: Call) -> Any:
    return formatted(call.get(0, default="")) if len(call.args) < 2 else MISSING


@models("json", "dumps")
@models("builtins", "repr")
def _shown(machine: Machine, call: Call) -> Any:
    return Unknown("", taints_of(call.get(0)))


@models("builtins", "isinstance")
def _is_instance(machine: Machine, call: Call) -> Any:
    value, kinds = call.get(0), call.get(1)
    answers = {_is_of(value, kind) for kind in (kinds if isinstance(kinds, tuple) else (kinds,))}
    return True if True in answers else Unknown() if None in answers else False


def _is_of(value: Any, kind: Any) -> bool | None:
    if isinstance(kind, Class) and isinstance(value, (Instance, *SCALARS, *CONTAINERS)):
        return isinstance(value, Instance) and kind in value.cls.lineage
    builtin = _TYPES.get(kind.name) if isinstance(kind, Unknown) else None
    # A tuple or a set of unknown members is kept as an incomplete list.
    if builtin and isinstance(value, SCALARS + CONTAINERS) and not (is_incomplete(value) and isinstance(value, list)):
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
        machine.frame.scope.module.scope.names.incomplete = True
        escape(call.args)
        forget_contents(owner.names if isinstance(owner, Instance) else None)


@models("builtins", "globals")
def _globals(machine: Machine, call: Call) -> DictValue:
    return machine.frame.scope.module.scope.names


@models("builtins", "locals vars")
def _locals(machine: Machine, call: Call) -> Any:
    return Unknown() if call.args else machine.frame.scope.names


@models("builtins", "exec eval")
def _execute(machine: Machine, call: Call) -> Any:
    machine.frame.scope.module.scope.names.incomplete = True
    machine.lose_track()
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
    machine.fail("SystemExit", text_of(call.get(0, default="")) if is_constant(call.args) else "")
    raise Raised("SystemExit")
