"""Evaluates names, literals, conditions and calls."""

import ast
import builtins
from functools import reduce
from typing import Any

from dagqa.findings import Place
from dagqa.source.python.access import assign, attribute, elements, forget_contents, is_key, item, key_for
from dagqa.source.python.functions import Function, invoke
from dagqa.source.python.machine import Machine, Modelled, Scope, handles
from dagqa.source.python.values import (
    Call,
    DictValue,
    Unknown,
    concatenate,
    escape,
    formatted,
    is_enumerable,
    is_incomplete,
    join,
    taints_of,
    truth,
)

_BUILTINS = {*vars(builtins), "__builtins__", "__spec__", "__loader__", "__path__", "__annotations__", "__qualname__"}


@handles(ast.Constant)
def _constant(machine: Machine, node: ast.Constant) -> Any:
    return Unknown() if node.value is ... or isinstance(node.value, complex) else node.value


@handles(ast.Name)
def _name(machine: Machine, node: ast.Name) -> Any:
    name = node.id
    scope: Scope | None = machine.frame.scope
    while scope:
        if name in scope.names:
            value = scope.names[name]
            if type(value) is Unknown and machine.task is None:
                machine.notes.used_names.add(value.name)
            return value
        scope = scope.parent
    if name in _BUILTINS:
        return Unknown(f"builtins.{name}")
    module = machine.frame.scope.module
    if not module.scope.names.incomplete and machine.frame.scope is module.scope:
        machine.frame.line = node.lineno
        machine.fail("NameError", f"name '{name}' is not defined")
    elif machine.task:
        with machine.at(node.lineno):
            machine.note_undefined(name)
    star = module.scope.names.get("*")
    return Unknown(f"{star}.{name}" if star else "")


@handles(ast.Attribute)
def _attribute(machine: Machine, node: ast.Attribute) -> Any:
    return attribute(machine, machine.evaluate(node.value), node.attr)


@handles(ast.Subscript)
def _subscript(machine: Machine, node: ast.Subscript) -> Any:
    value, key = machine.evaluate(node.value), machine.evaluate(node.slice)
    if machine.task:
        with machine.at(node.lineno):
            machine.note_access(value, key)
            if found := machine.context_item(value, key, True):
                return found
    elif isinstance(value, str) and isinstance(key, slice) and key.step is None:
        machine.note_text_operation(value, "slice", [key.start, key.stop], value[key])
    return item(machine, value, key)


@handles(ast.Slice)
def _slice(machine: Machine, node: ast.Slice) -> Any:
    bounds = [machine.evaluate(bound) if bound else None for bound in (node.lower, node.upper, node.step)]
    return slice(*bounds) if all(isinstance(bound, int | None) for bound in bounds) else Unknown()


def _spread(machine: Machine, nodes: list[ast.expr]) -> tuple[list[Any], bool]:
    """Return the values, and whether a star may add others."""
    values: list[Any] = []
    incomplete = False
    for node in nodes:
        if isinstance(node, ast.Starred):
            known = elements(machine, machine.evaluate(node.value))
            listed = is_enumerable(known)
            values += known if listed else ()
            incomplete |= not listed or is_incomplete(known)
        else:
            values.append(machine.evaluate(node))
    return values, incomplete


@handles(ast.List, ast.Tuple, ast.Set)
def _sequence(machine: Machine, node: ast.List | ast.Tuple | ast.Set) -> Any:
    values, incomplete = _spread(machine, node.elts)
    if isinstance(node, ast.Set) and all(map(is_key, values)):
        return machine.own(set(values), incomplete)
    return tuple(values) if isinstance(node, ast.Tuple) and not incomplete else machine.own(values, incomplete)


@handles(ast.Dict)
def _dict(machine: Machine, node: ast.Dict) -> DictValue:
    entries: DictValue = machine.own({})
    entries.places = places = {}
    for key_node, value_node in zip(node.keys, node.values, strict=True):
        key = machine.evaluate(key_node) if key_node else None
        value = machine.evaluate(value_node)
        if key_node:
            entries[key_for(entries, key)] = value
            if isinstance(key, str):
                places[key] = Place(machine.frame.path, key_node.lineno)
            continue
        if not isinstance(value, DictValue) or value.incomplete:
            forget_contents(entries)
        if isinstance(value, DictValue):
            entries.update(value)
            places.update(value.places or {})
    return entries


@handles(ast.JoinedStr)
def _f_string(machine: Machine, node: ast.JoinedStr) -> Any:
    return concatenate([machine.evaluate(part) for part in node.values])


@handles(ast.FormattedValue)
def _field(machine: Machine, node: ast.FormattedValue) -> Any:
    spec = machine.evaluate(node.format_spec) if node.format_spec else ""
    return formatted(machine.evaluate(node.value), spec, quoted=node.conversion in (ord("r"), ord("a")))


@handles(ast.BoolOp)
def _boolean(machine: Machine, node: ast.BoolOp) -> Any:
    stops_on = isinstance(node.op, ast.Or)
    possible: list[Any] = []
    for operand in node.values:
        if possible:
            with machine.maybe():
                value = machine.evaluate(operand)
        else:
            value = machine.evaluate(operand)
        answer = truth(value)
        if answer is stops_on and (not stops_on or not possible):
            return value  # `unknown and False` is false either way.
        if answer is None or answer is stops_on or operand is node.values[-1]:
            possible.append(value)
        if answer is stops_on:
            break
    return reduce(join, possible)


@handles(ast.IfExp)
def _conditional(machine: Machine, node: ast.IfExp) -> Any:
    decided = truth(machine.evaluate(node.test))
    if decided is not None:
        return machine.evaluate(node.body if decided else node.orelse)
    with machine.maybe():
        first = machine.evaluate(node.body)
    with machine.maybe():
        return join(first, machine.evaluate(node.orelse))


@handles(ast.NamedExpr)
def _walrus(machine: Machine, node: ast.NamedExpr) -> Any:
    value = machine.evaluate(node.value)
    assign(machine, node.target, value)
    # Inside a comprehension it binds the name outside too.
    machine.frame.scope.module.scope.names.setdefault(node.target.id, Unknown())
    return value


@handles(ast.Lambda)
def _lambda(machine: Machine, node: ast.Lambda) -> Function:
    return Function(machine, node)


@handles(ast.Await)
def _await(machine: Machine, node: ast.Await) -> Any:
    return machine.evaluate(node.value)


@handles(ast.Call)
def _call(machine: Machine, node: ast.Call) -> Any:
    function, frame = node.func, machine.frame
    machine.spend(2)
    if isinstance(function, ast.Attribute):
        receiver = machine.evaluate(function.value)
        call = _arguments(machine, node)
        # Python gives a method call the line of the method's name.
        frame.line = function.end_lineno or node.lineno
        if isinstance(receiver, Modelled):
            return invoke(machine, receiver.attribute(machine, function.attr), call)
        return machine.call_method(receiver, function.attr, call)
    callee = machine.evaluate(function)
    call = _arguments(machine, node)
    frame.line = node.lineno
    return invoke(machine, callee, call)


def _arguments(machine: Machine, node: ast.Call) -> Call:
    call = Call()
    call.args, call.open = _spread(machine, node.args)
    if call.open:
        # What follows a star of unknown length has no known position.
        star = next(index for index, argument in enumerate(node.args) if isinstance(argument, ast.Starred))
        escape(call.args[star:])
        call.args[star:] = [Unknown("", taints_of(value)) for value in call.args[star:]]
    path = machine.frame.path
    for keyword in node.keywords:
        value = machine.evaluate(keyword.value)
        if keyword.arg:
            call.kwargs[keyword.arg] = value
            call.places[keyword.arg] = Place(path, keyword.lineno)
        elif isinstance(value, DictValue):
            call.kwargs.update({key: each for key, each in value.items() if isinstance(key, str)})
            call.places.update(value.places or {})
            call.open |= value.incomplete
        else:
            call.open = True
    return call
