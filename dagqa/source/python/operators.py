"""Evaluates arithmetic and comparison, with Python's own operations where the result stays small."""

import ast
import operator
from collections.abc import Callable
from pathlib import PurePosixPath
from typing import Any

from dagqa.source.python.access import is_key
from dagqa.source.python.functions import consumed
from dagqa.source.python.machine import Machine, Modelled, handles
from dagqa.source.python.values import (
    MAX_LENGTH,
    MISSING,
    OPERATION_ERRORS,
    DictValue,
    MaybeAbsent,
    Unknown,
    concatenate,
    derived_taints,
    escape,
    is_constant,
    is_incomplete,
    percent,
    truth,
    varying,
    without_dates,
)

_BINARY: dict[str, Callable[[Any, Any], Any]] = {
    "Add": operator.add,
    "Sub": operator.sub,
    "Mult": operator.mul,
    "Div": operator.truediv,
    "FloorDiv": operator.floordiv,
    "Mod": operator.mod,
    "Pow": operator.pow,
    "BitOr": operator.or_,
    "BitAnd": operator.and_,
}
_ORDER: dict[type, Callable[[Any, Any], Any]] = {
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}
_MAX_BITS = 256


def binary(machine: Machine, name: str, left: Any, right: Any) -> Any:
    for one, other, reflected in ((left, right, False), (right, left, True)):
        if isinstance(one, Modelled) and (result := one.operate(machine, name, other, reflected)) is not MISSING:
            return result
    if name in ("RShift", "LShift"):
        return machine.shift(name, left, right)
    if name in ("Add", "Sub", "Div", "FloorDiv", "Pow") or (name == "Mult" and float in (type(left), type(right))):
        _note_use_as_number(machine, left, right)
    result = _on_text(name, left, right)
    if result is MISSING:
        result = _on_known(machine, name, left, right)
    if result is not MISSING:
        return result
    escape([left, right])
    if name == "Sub" and machine.task:
        machine.note_dates([left, right])
    # One moment less another is a duration, which names no data.
    elapsed = name == "Sub" and varying(left) and varying(right)
    return Unknown() if elapsed else Unknown("", without_dates(derived_taints([left, right])))


def _note_use_as_number(machine: Machine, left: Any, right: Any) -> None:
    for one, other in ((left, right), (right, left)):
        if type(other) in (int, float):
            machine.note_used_as(one, "number", "")


def _is_text(value: Any) -> bool:
    return isinstance(value, str) or (isinstance(value, Unknown) and value.text is not None)


def _on_text(name: str, left: Any, right: Any) -> Any:
    if name == "Add" and (_is_text(left) or _is_text(right)):
        return concatenate([left, right])
    if name == "Mod" and isinstance(left, str):
        return percent(left, right)
    if name == "Div" and (isinstance(left, PurePosixPath) or _is_text(left) or _is_text(right)):
        return MISSING if is_constant(left) and is_constant(right) else concatenate([left, "/", right])
    return MISSING


def _on_known(machine: Machine, name: str, left: Any, right: Any) -> Any:
    alike = any(isinstance(left, kind) and isinstance(right, kind) for kind in (list, tuple, dict))
    if (
        name not in _BINARY
        or not (alike or (is_constant(left) and is_constant(right)))
        or _too_large(name, left, right)
    ):
        return MISSING
    if isinstance(right, dict) and is_incomplete(right):
        left = {key: Unknown() for key in left} if isinstance(left, dict) else left
    try:
        result = _BINARY[name](left, right)
    except OPERATION_ERRORS:
        return MISSING
    if isinstance(result, int) and result.bit_length() > _MAX_BITS:
        return MISSING
    result = machine.own(result, is_incomplete(left) or is_incomplete(right))
    if isinstance(result, DictValue):
        result.places = (getattr(left, "places", None) or {}) | (getattr(right, "places", None) or {})
    return result


def _too_large(name: str, left: Any, right: Any) -> bool:
    if name == "Pow":
        return not isinstance(right, int | float) or abs(right) > _MAX_BITS
    if name == "Mod":
        return isinstance(left, bytes)
    sizes = [len(side) if isinstance(side, str | bytes | list | tuple) else None for side in (left, right)]
    count = right if sizes[1] is None else left
    return name == "Mult" and isinstance(count, int) and (sizes[0] or sizes[1] or 0) * count > MAX_LENGTH


def _equal(left: Any, right: Any) -> bool | None:
    if is_constant(left) and is_constant(right):
        return bool(left == right)
    if left is None or right is None:
        return _identical(left, right)
    return True if left is right and isinstance(left, Modelled) else None


def _identical(left: Any, right: Any) -> bool | None:
    for one, other in ((left, right), (right, left)):
        if isinstance(one, Unknown):
            return False if other is None and (one.text is not None or varying(one)) else None
    return left is right


def _contains(container: Any, value: Any) -> bool | None:
    if isinstance(container, str):
        return value in container if isinstance(value, str) else None
    if isinstance(container, range):
        return value in container if isinstance(value, int) else None
    if not isinstance(container, list | tuple | dict | set) or is_incomplete(container):
        return None
    if is_key(value) and isinstance(container, dict | set):
        unsure = isinstance(container, dict) and type(container.get(value)) is MaybeAbsent
        return None if unsure else value in container
    answers = {_equal(value, element) for element in container}
    return True if True in answers else None if None in answers else False


def _compare(kind: type, left: Any, right: Any) -> bool | None:
    if kind in _ORDER:
        try:
            return bool(_ORDER[kind](left, right)) if is_constant(left) and is_constant(right) else None
        except OPERATION_ERRORS:
            return None
    if kind in (ast.In, ast.NotIn):
        answer = _contains(right, left)
    else:
        answer = _equal(left, right) if kind in (ast.Eq, ast.NotEq) else _identical(left, right)
    return answer if answer is None else answer != (kind in (ast.NotIn, ast.NotEq, ast.IsNot))


@handles(ast.Compare)
def _comparison(machine: Machine, node: ast.Compare) -> Any:
    values = [consumed(machine.evaluate(operand)) for operand in (node.left, *node.comparators)]
    machine.steps -= sum(len(value) // 4 for value in values if isinstance(value, list | tuple))
    answers = {_compare(type(kind), *values[index : index + 2]) for index, kind in enumerate(node.ops)}
    if type(node.ops[0]) in _ORDER:
        _note_use_as_number(machine, *values[:2])
        machine.note_comparison(values)
    if False in answers or None not in answers:
        return False not in answers
    return Unknown() if machine.task else Unknown("", derived_taints(values))


@handles(ast.BinOp)
def _binary(machine: Machine, node: ast.BinOp) -> Any:
    # A long chain, `a >> b >> c`, is a deep tree. It is walked without recursion.
    chain = [node]
    while isinstance(chain[-1].left, ast.BinOp):
        chain.append(chain[-1].left)
    value = machine.evaluate(chain[-1].left)
    for link in reversed(chain):
        right = machine.evaluate(link.right)
        machine.frame.line = link.right.lineno
        value = binary(machine, type(link.op).__name__, value, right)
    return value


@handles(ast.UnaryOp)
def _unary(machine: Machine, node: ast.UnaryOp) -> Any:
    value = machine.evaluate(node.operand)
    if isinstance(node.op, ast.Not):
        return Unknown() if (answer := truth(value)) is None else not answer
    if isinstance(node.op, ast.USub) and hasattr(value, "__neg__"):
        return -value
    return Unknown("", derived_taints(value))
