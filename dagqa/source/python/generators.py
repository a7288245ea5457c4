"""Comprehensions, generator expressions and `yield`."""

import ast
from typing import Any

from dagqa.source.python.access import assign, elements, is_key, key_for
from dagqa.source.python.loops import repeat
from dagqa.source.python.machine import Frame, Machine, Scope, handles
from dagqa.source.python.values import Entries, Items, Lazy, Unknown, is_vague, truth

Comprehension = ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp


@handles(ast.ListComp)
def _list(machine: Machine, node: ast.ListComp) -> Items:
    return _collect(machine, node, machine.frame.scope, machine.evaluate(node.generators[0].iter))


@handles(ast.SetComp)
def _set(machine: Machine, node: ast.SetComp) -> Any:
    values = _collect(machine, node, machine.frame.scope, machine.evaluate(node.generators[0].iter))
    return machine.own(set(values), values.vague) if all(map(is_key, values)) else machine.own(list(values), True)


@handles(ast.DictComp)
def _dict(machine: Machine, node: ast.DictComp) -> Entries:
    pairs = _collect(machine, node, machine.frame.scope, machine.evaluate(node.generators[0].iter))
    entries: Entries = machine.own({}, pairs.vague)
    for key, value in pairs:
        entries[key_for(entries, key)] = value
    return entries


@handles(ast.GeneratorExp)
def _generator(machine: Machine, node: ast.GeneratorExp) -> Lazy:
    """As in Python, only what the first `for` walks through is worked out at once."""
    maker, scope, first = machine.frame, machine.frame.scope, machine.evaluate(node.generators[0].iter)

    def run(runs_out: bool) -> Items:
        if machine.frame is not maker:
            with machine.inside(Frame(scope, node.lineno)):
                return _collect(machine, node, scope, first, runs_out)
        line = maker.line
        values = _collect(machine, node, scope, first, runs_out)
        maker.line = line
        return values

    return Lazy(run)


def _collect(machine: Machine, node: Comprehension, around: Scope, first: Any, runs_out: bool = True) -> Items:
    """The elements, or for a dict the pairs. `first` is what the first `for` walks through."""
    frame, region = machine.frame, machine.region
    results: Items = machine.own([])

    def descend(depth: int) -> None:
        if depth == len(node.generators):
            if isinstance(node, ast.DictComp):
                results.append((machine.evaluate(node.key), machine.evaluate(node.value)))
            else:
                results.append(machine.evaluate(node.elt))
            results.vague |= machine.region != region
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
    """The function is not suspended: it runs to its end, and gives the list of what it yields."""
    frame, yielded = machine.frame, machine.frame.yielded
    value = machine.evaluate(node.value) if node.value else None
    known = elements(machine, value) if isinstance(node, ast.YieldFrom) else [value]
    if yielded is not None:
        listed = not isinstance(known, Unknown | range)
        yielded += known if listed else [Unknown()]
        yielded.vague |= not listed or is_vague(known) or machine.region != frame.scope.names.region
    machine.builder.lose_track(machine)
    return Unknown()
