"""Runs simple statements, and the definitions of functions and classes."""

import ast
import re
from typing import Any

from dagqa.source.python.access import assign, assign_name, forget_contents
from dagqa.source.python.classes import Class, Instance
from dagqa.source.python.functions import Function, invoke
from dagqa.source.python.machine import MAX_DEPTH, Flow, Frame, Machine, Raised, Scope, handles
from dagqa.source.python.operators import binary
from dagqa.source.python.values import Call, DictValue, ListValue, Unknown, is_constant, text_of

# Decorators from outside the project that leave a function doing what it did. Any other may make a task of it.
_KINDS = re.compile(r"(?:\w+\.)+(?:cached_|abstract)?(property|staticmethod|classmethod|contextmanager)")
_MAY_CHANGE = re.compile(r"(?!builtins|logging|structlog|pprint|json|yaml|airflow)\w[\w.]*\(\)$")
_CACHES = re.compile(r"functools\.(?:lru_)?cache\b|cachetools\.")
_TRANSPARENT = re.compile(
    r"(?:functools|typing|typing_extensions|abc|tenacity|backoff|retry|retrying|ratelimit|cachetools|deprecated)\."
    r"|airflow\..*\.(?:apply_defaults|provide_session)$"
)


@handles(ast.Expr)
def _expression(machine: Machine, node: ast.Expr) -> None:
    result = machine.evaluate(node.value)
    # A foreign function that is called for no result may be there to change the dict that it is given.
    if isinstance(result, Unknown) and isinstance(node.value, ast.Call) and _MAY_CHANGE.match(result.name):
        for argument in node.value.args:
            if isinstance(argument, ast.Name) and isinstance(given := machine.evaluate(argument), DictValue):
                forget_contents(given)


@handles(ast.Assign)
def _assign(machine: Machine, node: ast.Assign) -> None:
    value = machine.evaluate(node.value)
    machine.frame.line = node.lineno
    for target in node.targets:
        assign(machine, target, value)


@handles(ast.AnnAssign)
def _annotated(machine: Machine, node: ast.AnnAssign) -> None:
    if node.value:
        assign(machine, node.target, machine.evaluate(node.value))


@handles(*filter(None, [getattr(ast, "TypeAlias", None)]))
def _type_alias(machine: Machine, node: Any) -> None:
    assign(machine, node.name, Unknown())


@handles(ast.AugAssign)
def _augmented(machine: Machine, node: ast.AugAssign) -> None:
    old, value, name = machine.evaluate(node.target), machine.evaluate(node.value), type(node.op).__name__
    if (isinstance(old, ListValue) and name == "Add") or (isinstance(old, DictValue) and name == "BitOr"):
        machine.call_method(old, "extend" if name == "Add" else "update", Call([value]))
    else:
        assign(machine, node.target, binary(machine, name, old, value))


@handles(ast.Delete)
def _delete(machine: Machine, node: ast.Delete) -> None:
    for target in node.targets:
        if isinstance(target, ast.Name):
            assign_name(machine, target.id, Unknown())
        elif isinstance(target, ast.Subscript):
            owner, key = machine.evaluate(target.value), machine.evaluate(target.slice)
            if isinstance(owner, DictValue):
                machine.call_method(owner, "pop", Call([key, None]))
            else:
                forget_contents(owner)


@handles(ast.Global, ast.Nonlocal)
def _declare(machine: Machine, node: ast.Global | ast.Nonlocal) -> None:
    scope = machine.frame.scope
    for name in node.names:
        owner = scope.module.scope if isinstance(node, ast.Global) else scope.owner_of(name)
        if owner and owner is not scope:
            scope.outer[name] = owner


@handles(ast.Return)
def _return(machine: Machine, node: ast.Return) -> Flow:
    machine.frame.returned.append(machine.evaluate(node.value) if node.value else None)
    return Flow.RETURN


@handles(ast.Break, ast.Continue)
def _jump(machine: Machine, node: ast.Break | ast.Continue) -> Flow:
    return Flow.BREAK if isinstance(node, ast.Break) else Flow.CONTINUE


@handles(ast.Assert)
def _assert(machine: Machine, node: ast.Assert) -> None:
    machine.evaluate(node.test)


@handles(ast.Raise)
def _raise(machine: Machine, node: ast.Raise) -> None:
    raised = node.exc.func if isinstance(node.exc, ast.Call) else node.exc
    error = getattr(raised, "id", None) or getattr(raised, "attr", "Exception")
    if machine.task:
        machine.task.raises = True
    if machine.task and isinstance(node.exc, ast.Call):
        shown = [machine.evaluate(argument) for argument in node.exc.args]
        machine.frame.line = node.lineno
        machine.note_logged(shown, machine.trace)
    # Deeper down, the test that leads here may rest on more than can be followed.
    if len(machine.frames) == 1:
        given = [machine.evaluate(argument) for argument in getattr(node.exc, "args", ())]
        machine.frame.line = node.lineno
        machine.fail(error, " ".join(text_of(value) for value in given if is_constant(value)))
    raise Raised(error)


@handles(ast.FunctionDef, ast.AsyncFunctionDef)
def _function(machine: Machine, node: ast.FunctionDef) -> None:
    decorators = [machine.evaluate(decorator) for decorator in node.decorator_list]
    value: Any = Function(machine, node)
    for decorator, written in zip(reversed(decorators), reversed(node.decorator_list), strict=True):
        machine.frame.line = written.lineno
        value = _decorate(machine, decorator, value)
    assign_name(machine, node.name, value)


def _decorate(machine: Machine, decorator: Any, value: Any) -> Any:
    name = decorator.name if isinstance(decorator, Unknown) else ""
    kind = _KINDS.fullmatch(name)
    if not kind and not _TRANSPARENT.match(name):
        return invoke(machine, decorator, Call([value]))
    if isinstance(value, Function):
        value.kind = kind[1] if kind else value.kind
        value.cached |= bool(_CACHES.match(name)) or "cached_" in name
        if name.endswith("provide_session"):
            value.defaults["session"] = Unknown("airflow.settings.Session()")
    return value


@handles(ast.ClassDef)
def _class(machine: Machine, node: ast.ClassDef) -> None:
    decorators = [machine.evaluate(decorator) for decorator in node.decorator_list]
    for parameter in getattr(node, "type_params", ()):
        machine.frame.scope.names.setdefault(parameter.name, Unknown())
    bases = [machine.evaluate(base) for base in node.bases]
    outer = machine.frame
    frame = Frame(Scope(outer.scope.module, outer.closure, machine.region), node.lineno)
    frame.closure = outer.closure
    if len(machine.frames) < MAX_DEPTH:
        with machine.inside(frame):
            machine.run(node.body)
    cls = Class(node, bases, frame.scope.names)
    cls.is_record |= any(
        isinstance(each, Unknown) and each.name.startswith(("dataclasses.", "attr")) for each in decorators
    )
    if any(base.startswith("enum.") for base in cls.foreign):
        _make_members(machine, cls)
    elif any(base.endswith("Settings") for base in cls.foreign):
        # The environment overrides the defaults of a pydantic settings class.
        cls.names.update({name: Unknown() for name, value in cls.names.items() if is_constant(value)})
    assign_name(machine, node.name, cls)


def _make_members(machine: Machine, cls: Class) -> None:
    cls.members = []
    for name, value in cls.names.items():
        if not isinstance(value, Function) and not name.startswith("_"):
            cls.names[name] = member = Instance(machine, cls, Call())
            member.names.update(name=name, value=value)
            cls.members.append(member)
