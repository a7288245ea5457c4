"""Runs branches, `try` and `with`, when it may not be known which way they go."""

import ast
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from dagqa.facts.parsing import Reshaping
from dagqa.source.python.access import assign
from dagqa.source.python.machine import Flow, Machine, Modelled, Raised, handles
from dagqa.source.python.values import MISSING, Unknown, join, truth, varying

Block = Callable[[], Flow | None]


def either(machine: Machine, blocks: Sequence[Block]) -> Flow | None:
    """Run blocks of which only one really runs, and keep what holds after any of them."""
    frame = machine.frame
    names = frame.scope.names
    before, left = dict(names), set(frame.left)
    machine.spend(len(before) // 32)
    outcomes, flows, raised = [], [], None
    for block in blocks:
        try:
            with machine.maybe():
                flow = block()
        except Raised as error:
            raised = error
        else:
            flows.append(flow)
            if flow is None:
                outcomes.append(dict(names))
            elif flow is not Flow.RETURN:
                frame.jumps.append((flow, dict(names)))
        names.clear()
        names.update(before)
    if outcomes:
        names.update(outcomes[0])
        merge(names, outcomes[1:])
    if raised and not flows:
        raise raised
    frame.left.update(filter(None, flows))
    if raised and machine.task is not None:
        frame.left.add(Flow.RETURN)
    if flows and all(flows):
        return min(filter(None, flows), key=lambda flow: flow.value)
    if frame.left != left or any(flows):
        machine.new_region()
    return None


def merge(names: dict[str, Any], others: list[dict[str, Any]]) -> None:
    for other in others:
        for name, value in other.items():
            known = names.get(name, MISSING)
            names[name] = value if known is MISSING or known is value else join(known, value)


def nothing() -> None:
    return None


@handles(ast.If)
def _if(machine: Machine, node: ast.If) -> Flow | None:
    decided = truth(test := machine.evaluate(node.test))
    if decided is not None:
        return machine.run(node.body if decided else node.orelse)
    taint = None if machine.task or machine.muted else varying(test)
    trace, size = (machine.trace, machine.notes.nodes) if taint else ((), 0)
    flow = either(machine, [partial(machine.run, node.body), partial(machine.run, node.orelse)])
    if taint and machine.notes.nodes > size:
        machine.notes.reshaping = Reshaping("clock" if taint.kind == "clock" else "random", trace)
    return flow


@handles(ast.Match)
def _match(machine: Machine, node: ast.Match) -> Flow | None:
    machine.evaluate(node.subject)
    for case in node.cases:
        for pattern in ast.walk(case.pattern):
            if name := getattr(pattern, "name", None) or getattr(pattern, "rest", None):
                machine.frame.scope.names[name] = Unknown()
    return either(machine, [*(partial(machine.run, case.body) for case in node.cases), nothing])


@handles(ast.Try, ast.TryStar)
def _try(machine: Machine, node: ast.Try) -> Flow | None:
    # A handler that only raises again catches nothing.
    catching = [handler for handler in node.handlers if not isinstance(handler.body[-1], ast.Raise)]
    handlers = [partial(_handle, machine, handler) for handler in catching]
    guards = machine.guards
    machine.guards += bool(catching)
    try:
        flow = machine.run(node.body)
    except Raised:
        machine.guards = guards
        if not handlers:
            raise
        flow = either(machine, handlers)
    else:
        machine.guards = guards
        flow = flow or machine.run(node.orelse)
        if handlers:
            flow = _recover(machine, node, handlers, flow)
    return machine.run(node.finalbody) or flow


def _recover(machine: Machine, node: ast.Try, handlers: Sequence[Block], flow: Flow | None) -> Flow | None:
    """Allow for the values that the handlers would set, while taking it that the body succeeds."""
    frame, region, left = machine.frame, machine.region, set(machine.frame.left)
    names = frame.scope.names
    imports = (line for line in node.body if isinstance(line, ast.Import | ast.ImportFrom))
    bound = (alias.asname or alias.name for line in imports for alias in line.names)
    imported = {name: names[name] for name in bound if name in names}
    returned = len(frame.returned)
    with machine.muting():
        after = either(machine, [lambda: flow, *handlers])
    names.update(imported)
    if flow is Flow.RETURN and after is None:
        return None
    if returned and len(frame.returned) > returned and isinstance(frame.returned[returned - 1], Modelled):
        del frame.returned[returned:]
    frame.left &= left
    machine.region = region
    return flow


def _handle(machine: Machine, handler: ast.ExceptHandler) -> Flow | None:
    if handler.name:
        machine.frame.scope.names[handler.name] = Unknown()
    return machine.run(handler.body)


@handles(ast.With, ast.AsyncWith)
def _with(machine: Machine, node: ast.With) -> Flow | None:
    entered: list[Modelled] = []
    suppresses = False
    guards = machine.guards
    try:
        for item in node.items:
            value = machine.evaluate(item.context_expr)
            if isinstance(value, Modelled):
                entered.append(value)
                value = value.enter(machine)
            elif isinstance(value, Unknown):
                suppresses |= value.name == "contextlib.suppress()"
                if group := machine.enter_unknown(value):
                    entered.append(group)
            if item.optional_vars:
                assign(machine, item.optional_vars, value)
        machine.guards += suppresses
        return machine.run(node.body)
    except Raised:
        if not suppresses:
            raise
        return None
    finally:
        machine.guards = guards
        for manager in reversed(entered):
            manager.leave(machine)
