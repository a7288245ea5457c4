"""Branches, loops, `try` and `with`, when it may not be known which way they go."""

import ast
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from dagqa.source.python.access import assign, elements
from dagqa.source.python.machine import Flow, Machine, Raised, handles
from dagqa.source.python.values import MISSING, Thing, Unknown, derived_marks, is_vague, join, release, truth

Block = Callable[[], Flow | None]

# Loops are followed pass by pass up to these counts, with those of the loops around them multiplied in.
_PASSES_AT_PARSE = 50_000
_PASSES_IN_TASK = 12
_PASSES_WITH_CUTS = 100
_WHILE_PASSES = 2_000
_HEAVY_PASSES = 10_000_000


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
            if flow is not Flow.RETURN:
                outcomes.append(dict(names))
        names.clear()
        names.update(before)
    for index, outcome in enumerate(outcomes):
        for name, value in outcome.items():
            known = names.get(name, MISSING) if index else MISSING
            names[name] = value if known is MISSING or known is value else join(known, value)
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


def _nothing() -> None:
    return None


@handles(ast.If)
def _if(machine: Machine, node: ast.If) -> Flow | None:
    decided = truth(machine.evaluate(node.test))
    if decided is None:
        return either(machine, [partial(machine.run, node.body), partial(machine.run, node.orelse)])
    return machine.run(node.body if decided else node.orelse)


@handles(ast.Match)
def _match(machine: Machine, node: ast.Match) -> Flow | None:
    machine.evaluate(node.subject)
    for case in node.cases:
        for pattern in ast.walk(case.pattern):
            if name := getattr(pattern, "name", None) or getattr(pattern, "rest", None):
                machine.frame.scope.names[name] = Unknown()
    return either(machine, [*(partial(machine.run, case.body) for case in node.cases), _nothing])


def repeat(machine: Machine, iterable: Any, body: Callable[[Any], Flow | None], runs_out: bool = True) -> Flow | None:
    """Run a loop's body for each element, or once for an unknown one. `runs_out` is false when it may stop early."""
    known = elements(machine, iterable)
    frame, passes, region, left = machine.frame, machine.passes, machine.region, machine.frame.left
    frame.left, top = set(), machine.loop_branches
    machine.passes *= _length(known)
    if runs_out and passes < _HEAVY_PASSES <= machine.passes and not machine.branches:
        machine.effect("computation", f"a loop of {machine.passes:,} passes")
    try:
        if isinstance(known, Unknown) or machine.passes > (_PASSES_IN_TASK if machine.task else _PASSES_AT_PARSE):
            release(known)
            element = Unknown("", derived_marks(iterable))
            flow = _summarise(machine, partial(body, element), counted=not isinstance(known, Unknown))
        elif is_vague(known) and machine.task:
            flow = _summarise(machine, partial(body, Unknown("", derived_marks(iterable))), counted=False)
        elif is_vague(known):
            flow = either(machine, [partial(_unroll, machine, [*known, Unknown()], body), _nothing])
        else:
            machine.loop_branches = machine.branches if len(known) > 2 else top
            flow = _unroll(machine, list(known), body)
    finally:
        machine.passes, machine.loop_branches = passes, top
        inner, frame.left = frame.left, left | (frame.left & {Flow.RETURN})
    if Flow.RETURN not in inner:
        machine.region = region
    # Where it may have been left by `break`, its `else` may not run.
    return Flow.CONTINUE if Flow.BREAK in inner and flow is not Flow.BREAK else flow


def _length(known: Any) -> int:
    if isinstance(known, range):
        return max(1, (known.stop - known.start) // known.step)
    return 1 if isinstance(known, Unknown) else max(1, len(known))


def _unroll(machine: Machine, known: list[Any], body: Callable[[Any], Flow | None]) -> Flow | None:
    region, left = machine.region, machine.frame.left
    cuts = machine.cuts
    for element in known:
        machine.spend(1)
        if (machine.cuts > cuts and len(known) > _PASSES_WITH_CUTS) or machine.is_tired:
            release(known)
            return _summarise(machine, partial(body, Unknown()), counted=True)
        # After a pass that may have left the loop, what the next one sets may not be set.
        flow = either(machine, [partial(body, element), _nothing]) if left else body(element)
        if flow in (Flow.BREAK, Flow.RETURN):
            return flow
        left.discard(Flow.CONTINUE)
        if not left:
            machine.region = region
    return None


def _summarise(machine: Machine, body: Block, counted: bool) -> Flow | None:
    outer = machine.loop_branches
    machine.loop_branches = machine.branches + 1
    machine.open_loops += 1
    if counted:
        machine.cuts += 1
        machine.workshop.lose_track(machine)
    try:
        reads = len(machine.task.variables) if machine.task else 0
        flow = either(machine, [body, _nothing])
        # A second pass tells a Variable that is fetched again from one that is kept.
        if machine.task and len(machine.task.variables) > reads and machine.frame.left <= {Flow.CONTINUE}:
            either(machine, [body, _nothing])
        return flow
    finally:
        machine.loop_branches = outer
        machine.open_loops -= 1


def _finish(machine: Machine, flow: Flow | None, orelse: list[ast.stmt]) -> Flow | None:
    if flow is Flow.CONTINUE:
        return either(machine, [partial(machine.run, orelse), _nothing]) if orelse else None
    return None if flow is Flow.BREAK else flow or machine.run(orelse)


@handles(ast.For, ast.AsyncFor)
def _for(machine: Machine, node: ast.For) -> Flow | None:
    def body(element: Any) -> Flow | None:
        assign(machine, node.target, element)
        return machine.run(node.body)

    iterable = machine.evaluate(node.iter)
    machine.frame.line = node.lineno
    huge = isinstance(iterable, range | list) and _length(iterable) * machine.passes >= _HEAVY_PASSES
    runs_out = huge and not any(isinstance(inner, ast.Break | ast.Return | ast.Yield) for inner in ast.walk(node))
    return _finish(machine, repeat(machine, iterable, body, runs_out), node.orelse)


@handles(ast.While)
def _while(machine: Machine, node: ast.While) -> Flow | None:
    ended = False

    def body(_: Any = None) -> Flow | None:
        return machine.run(node.body)

    def known_pass(_: Any) -> Flow | None:
        nonlocal ended
        decided = None if machine.frame.left else truth(machine.evaluate(node.test))
        ended = decided is not None
        return body() if decided else Flow.BREAK

    if machine.task is None:
        passes, machine.passes = machine.passes, 1
        flow = repeat(machine, range(_WHILE_PASSES // passes + 1), known_pass)
        machine.passes = passes
        if flow is Flow.RETURN or (ended and flow is Flow.BREAK):
            return _finish(machine, flow if flow is Flow.RETURN else Flow.CONTINUE, node.orelse)
    else:
        machine.evaluate(node.test)
    # A loop that sleeps is polling, and is meant to look again.
    polls = any(getattr(inner, "attr", getattr(inner, "id", "")) == "sleep" for inner in ast.walk(node))
    repeat(machine, Unknown(), (lambda _: either(machine, [body, _nothing])) if polls else body)
    return _finish(machine, Flow.CONTINUE, node.orelse)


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
    imported = {
        name: names[name] for line in imports for alias in line.names if (name := alias.asname or alias.name) in names
    }
    returned = len(frame.returned)
    machine.recovering += 1
    try:
        after = either(machine, [lambda: flow, *handlers])
    finally:
        machine.recovering -= 1
    names.update(imported)
    if flow is Flow.RETURN and after is None:
        return None
    if returned and len(frame.returned) > returned and isinstance(frame.returned[returned - 1], Thing):
        del frame.returned[returned:]
    frame.left, machine.region = left, region
    return flow


def _handle(machine: Machine, handler: ast.ExceptHandler) -> Flow | None:
    if handler.name:
        machine.frame.scope.names[handler.name] = Unknown()
    return machine.run(handler.body)


@handles(ast.With, ast.AsyncWith)
def _with(machine: Machine, node: ast.With) -> Flow | None:
    entered: list[Thing] = []
    suppresses = False
    guards = machine.guards
    try:
        for item in node.items:
            value = machine.evaluate(item.context_expr)
            if isinstance(value, Thing):
                entered.append(value)
                value = value.enter(machine)
            elif isinstance(value, Unknown):
                suppresses |= value.name == "contextlib.suppress()"
                machine.workshop.enter_unknown(machine, value, entered)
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
        for thing in reversed(entered):
            thing.leave(machine)
