"""Runs loops, comprehensions and generators: pass by pass where it can, and otherwise once for an unknown element."""

import ast
from collections.abc import Callable
from functools import partial
from typing import Any

from dagqa.source.python.access import assign, elements, is_key, key_for
from dagqa.source.python.control import Block, either, merge, nothing
from dagqa.source.python.functions import Generator, consumed
from dagqa.source.python.machine import Flow, Frame, Machine, Scope, handles
from dagqa.source.python.values import DictValue, ListValue, Unknown, derived_taints, escape, is_incomplete, truth

# Loops are followed pass by pass up to these counts, with those of the loops around them multiplied in.
_PASSES_AT_PARSE = 50_000
_PASSES_IN_TASK = 12
_PASSES_WITH_CUTS = 100
_SETTLING_PASSES = 4
_SETTLED_NESTING = 3
_WHILE_PASSES = 2_000
_HEAVY_PASSES = 10_000_000
Comprehension = ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp


def _join_jumps(machine: Machine, *flows: Flow) -> None:
    """Join the paths that jumped to this point."""
    frame = machine.frame
    if frame.jumps:
        machine.spend(len(frame.jumps))
        merge(frame.scope.names, [names for flow, names in frame.jumps if flow in flows])
        frame.jumps[:] = [jump for jump in frame.jumps if jump[0] not in flows]


def _maybe_pass(machine: Machine, body: Block) -> None:
    either(machine, [body, nothing])
    _join_jumps(machine, Flow.CONTINUE, Flow.BREAK)


def repeat(machine: Machine, iterable: Any, body: Callable[[Any], Flow | None], runs_out: bool = True) -> Flow | None:
    """Run a loop's body for each element, or once for an unknown one. `runs_out` is false when it may stop early.

    The result is RETURN or BREAK when the loop is surely left so, and CONTINUE when it may have been left by `break`.
    """
    known = elements(machine, iterable)
    machine.note_used_as(known, "list", "")
    frame, passes, region, left = machine.frame, machine.passes, machine.region, machine.frame.left
    jumps, top = frame.jumps, machine.loop_branches
    frame.left, frame.jumps = set(), []
    machine.passes *= _length(known)
    if runs_out and passes < _HEAVY_PASSES <= machine.passes and not machine.branches:
        machine.effect("computation", f"a loop of {machine.passes:,} passes")
    too_long = machine.passes > (_PASSES_IN_TASK if machine.task else _PASSES_AT_PARSE)
    flow = None
    try:
        if isinstance(known, Unknown) or too_long or (is_incomplete(known) and machine.task):
            escape(known)
            element = Unknown("", derived_taints(consumed(iterable)))
            _summarise(machine, partial(body, element), cut_short=too_long and not isinstance(known, Unknown))
        elif is_incomplete(known):
            for element in list(known):
                _maybe_pass(machine, partial(body, element))
            _summarise(machine, partial(body, Unknown()), cut_short=False)
        else:
            machine.loop_branches = machine.branches if len(known) > 1 else top
            flow = _unroll(machine, list(known), body)
        _join_jumps(machine, Flow.BREAK)
    finally:
        inner = frame.left
        machine.passes, machine.loop_branches, frame.jumps = passes, top, jumps
        frame.left = left | (inner & {Flow.RETURN})
    if flow is Flow.RETURN and Flow.BREAK in inner:
        frame.left.add(Flow.RETURN)
    elif Flow.RETURN not in inner:
        machine.region = region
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
        if (machine.cuts > cuts and len(known) > _PASSES_WITH_CUTS) or machine.is_low_on_steps:
            escape(known)
            _summarise(machine, partial(body, Unknown()), cut_short=True)
            break
        flow = body(element)
        if flow in (Flow.BREAK, Flow.RETURN):
            if Flow.CONTINUE not in left:
                return flow
            left.add(flow)
        _join_jumps(machine, Flow.CONTINUE)
        left.discard(Flow.CONTINUE)
        if not left:
            machine.region = region
    return None


def _summarise(machine: Machine, body: Block, cut_short: bool) -> None:
    """Read the body for an unknown element. `cut_short` is true when the elements are known, but too many."""
    outer = machine.loop_branches
    machine.loop_branches = machine.branches + 1
    machine.open_loops += 1
    if cut_short:
        machine.cuts += 1
        machine.lose_track()
    try:
        reads = len(machine.task.variables) if machine.task else 0
        _maybe_pass(machine, body)
        # A second pass tells a Variable that is fetched again from one that is kept.
        if machine.task and len(machine.task.variables) > reads and machine.frame.left <= {Flow.CONTINUE}:
            _maybe_pass(machine, body)
        elif machine.task is None and machine.open_loops <= _SETTLED_NESTING:
            _settle(machine, body)
    finally:
        machine.loop_branches = outer
        machine.open_loops -= 1


def _settle(machine: Machine, body: Block) -> None:
    """Repeat the body, reporting nothing, until no more names become unknown: later passes start from other values."""
    names = machine.frame.scope.names
    with machine.muting():
        for _ in range(_SETTLING_PASSES):
            known = [name for name, value in names.items() if not isinstance(value, Unknown)]
            _maybe_pass(machine, body)
            if not any(isinstance(names.get(name), Unknown) for name in known):
                break


def _finish(machine: Machine, flow: Flow | None, orelse: list[ast.stmt]) -> Flow | None:
    """Run the loop's `else`, as far as the result of `repeat` says that it runs."""
    if flow is Flow.CONTINUE:
        return either(machine, [partial(machine.run, orelse), nothing]) if orelse else None
    return None if flow is Flow.BREAK else flow or machine.run(orelse)


@handles(ast.For, ast.AsyncFor)
def _for(machine: Machine, node: ast.For) -> Flow | None:
    def body(element: Any) -> Flow | None:
        assign(machine, node.target, element)
        return machine.run(node.body)

    iterable = machine.evaluate(node.iter)
    if isinstance(iterable, Generator):
        iterable = iterable.consume(_runs_out(node))
    machine.frame.line = node.lineno
    huge = isinstance(iterable, range | list) and _length(iterable) * machine.passes >= _HEAVY_PASSES
    return _finish(machine, repeat(machine, iterable, body, huge and _runs_out(node)), node.orelse)


def _runs_out(loop: ast.For) -> bool:
    return not any(isinstance(inner, ast.Break | ast.Return | ast.Yield) for inner in ast.walk(loop))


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
    repeat(machine, Unknown(), (lambda _: either(machine, [body, nothing])) if polls else body)
    return _finish(machine, Flow.CONTINUE, node.orelse)


@handles(ast.ListComp)
def _list(machine: Machine, node: ast.ListComp) -> ListValue:
    return _collect(machine, node, machine.frame.scope, machine.evaluate(node.generators[0].iter))


@handles(ast.SetComp)
def _set(machine: Machine, node: ast.SetComp) -> Any:
    values = _collect(machine, node, machine.frame.scope, machine.evaluate(node.generators[0].iter))
    return machine.own(set(values), values.incomplete) if all(map(is_key, values)) else machine.own(list(values), True)


@handles(ast.DictComp)
def _dict(machine: Machine, node: ast.DictComp) -> DictValue:
    pairs = _collect(machine, node, machine.frame.scope, machine.evaluate(node.generators[0].iter))
    entries: DictValue = machine.own({}, pairs.incomplete)
    for key, value in pairs:
        entries[key_for(entries, key)] = value
    return entries


@handles(ast.GeneratorExp)
def _generator(machine: Machine, node: ast.GeneratorExp) -> Generator:
    """Make a generator. As in Python, only what the first `for` walks through is worked out at once."""
    maker, scope, first = machine.frame, machine.frame.scope, machine.evaluate(node.generators[0].iter)

    def run(runs_out: bool) -> ListValue:
        if machine.frame is not maker:
            with machine.inside(Frame(scope, node.lineno)):
                return _collect(machine, node, scope, first, runs_out)
        line = maker.line
        values = _collect(machine, node, scope, first, runs_out)
        maker.line = line
        return values

    return Generator(run)


def _collect(machine: Machine, node: Comprehension, around: Scope, first: Any, runs_out: bool = True) -> ListValue:
    """Return the elements, or for a dict the pairs. `first` is what the first `for` walks through."""
    frame, region = machine.frame, machine.region
    results: ListValue = machine.own([])

    def descend(depth: int) -> None:
        if depth == len(node.generators):
            if isinstance(node, ast.DictComp):
                results.append((machine.evaluate(node.key), machine.evaluate(node.value)))
            else:
                results.append(machine.evaluate(node.elt))
            results.incomplete |= machine.region != region
            return
        generator = node.generators[depth]

        def body(element: Any) -> None:
            assign(machine, generator.target, element)
            answers = {truth(machine.evaluate(test)) for test in generator.ifs}
            if answers <= {True}:
                descend(depth + 1)
            elif False not in answers:
                with machine.maybe():
                    descend(depth + 1)

        repeat(machine, machine.evaluate(generator.iter) if depth else first, body, runs_out)

    outer = frame.scope, frame.closure
    frame.scope = frame.closure = Scope(around.module, around, region)
    try:
        descend(0)
    finally:
        frame.scope, frame.closure = outer
    return results


@handles(ast.Yield, ast.YieldFrom)
def _yield(machine: Machine, node: ast.Yield | ast.YieldFrom) -> Unknown:
    """Collect what is yielded. The function is not suspended, but runs to its end."""
    frame, yielded = machine.frame, machine.frame.yielded
    value = machine.evaluate(node.value) if node.value else None
    known = elements(machine, value) if isinstance(node, ast.YieldFrom) else [value]
    if yielded is not None:
        listed = not isinstance(known, Unknown | range)
        yielded += known if listed else [Unknown()]
        yielded.incomplete |= not listed or is_incomplete(known) or machine.region != frame.scope.names.region
    machine.lose_track()
    return Unknown()
