"""Models the project's own functions and generators, and calls any value."""

import ast
from collections.abc import Callable
from functools import reduce
from typing import Any

from dagqa.source.python.machine import MAX_DEPTH, Flow, Frame, Machine, Modelled, Scope
from dagqa.source.python.values import Call, DictValue, ListValue, Unknown, escape, join

Definition = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda


class NativeFunction(Modelled):
    """A function whose effect is modelled."""

    def __init__(self, run: Callable[[Machine, Call], Any]) -> None:
        self.run = run

    def call(self, machine: Machine, call: Call) -> Any:
        return self.run(machine, call)


class Generator(Modelled):
    """A generator. Its code runs when something takes its elements, and then to its end."""

    def __init__(self, run: Callable[[bool], Any]) -> None:
        self._run: Callable[[bool], Any] | None = run
        self._elements: Any = Unknown()

    def consume(self, runs_out: bool = True) -> Any:
        """Run it once, and return its elements. `runs_out` is false when the consumer may stop early."""
        run, self._run = self._run, None
        if run:
            self._elements = run(runs_out)
        return self._elements

    def elements(self, machine: Machine) -> Any:
        return self.consume()

    def escape(self) -> None:
        escape(self.consume())


def consumed(value: Any, runs_out: bool = True) -> Any:
    return value.consume(runs_out) if type(value) is Generator else value


class Function(Modelled):
    def __init__(self, machine: Machine, node: Definition) -> None:
        self.node = node
        self.name = "<lambda>" if isinstance(node, ast.Lambda) else node.name
        self.closure = machine.frame.closure
        self.kind = "function"
        """Or property, staticmethod, classmethod, contextmanager."""
        self.cached = False
        self.owner: Modelled | None = None
        """The class whose method it is."""
        self.positional = [argument.arg for argument in node.args.posonlyargs + node.args.args]
        self.parameters = self.positional + [argument.arg for argument in node.args.kwonlyargs]
        given = [
            *zip(self.positional[len(self.positional) - len(node.args.defaults) :], node.args.defaults, strict=True),
            *zip(self.parameters[len(self.positional) :], node.args.kw_defaults, strict=True),
        ]
        self.defaults = {name: machine.evaluate(default) for name, default in given if default}

    @property
    def first_line(self) -> int:
        return min(node.lineno for node in [self.node, *getattr(self.node, "decorator_list", ())])

    def attribute(self, machine: Machine, name: str) -> Any:
        if self.kind == "property" and name in ("setter", "deleter"):
            return NativeFunction(lambda machine, call: self)
        return self.name if name == "__name__" else Unknown()

    def assign(self, machine: Machine, name: str, value: Any) -> None:
        if name == "__name__":
            self.name = value

    def call(self, machine: Machine, call: Call) -> Any:
        if self.node not in self.closure.module.generators:
            return self._run(machine, call)
        generator = Generator(lambda _: self._run(machine, call, machine.own([])))
        return GeneratorContext(generator) if self.kind == "contextmanager" else generator

    def _run(self, machine: Machine, call: Call, yielded: ListValue | None = None) -> Any:
        # Recursion is followed while the source decides it. On unknown data it would never end.
        again = next((frame for frame in machine.frames if frame.definition is self.node), None)
        if len(machine.frames) >= MAX_DEPTH or (again and again.scope.names.region != machine.region):
            machine.lose_track()
            return super().call(machine, call)
        frame = Frame(Scope(self.closure.module, self.closure, machine.region), self.node.lineno)
        self._bind(machine, call, frame.scope.names)
        frame.definition, frame.yielded = self.node, yielded
        frame.owner, frame.subject = self.owner, call.args[0] if call.args else None
        # A cached function does its work once, whatever loop it is called from.
        machine.branches += self.cached
        try:
            with machine.inside(frame):
                if isinstance(self.node, ast.Lambda):
                    frame.returned.append(machine.evaluate(self.node.body))
                elif machine.run(self.node.body) is not Flow.RETURN:
                    frame.returned.append(None)
        finally:
            machine.branches -= self.cached
        if yielded is not None:
            return yielded
        return reduce(join, frame.returned) if frame.returned else Unknown()

    def escape(self) -> None:
        if any(isinstance(line, ast.Global) for line in ast.iter_child_nodes(self.node)):
            self.closure.module.scope.names.incomplete = True

    def _bind(self, machine: Machine, call: Call, names: DictValue) -> None:
        names.update({name: call.kwargs[name] for name in self.parameters if name in call.kwargs})
        # Over a key of the context that a wrapper hands on.
        names.update(zip(self.positional, call.args, strict=False))
        for name in self.parameters:
            if name not in names:
                names[name] = Unknown() if call.open else self.defaults.get(name, Unknown())
        if self.node.args.vararg:
            names[self.node.args.vararg.arg] = machine.own(call.args[len(self.positional) :], call.open)
        if self.node.args.kwarg:
            rest = {name: value for name, value in call.kwargs.items() if name not in self.parameters}
            names[self.node.args.kwarg.arg] = entries = machine.own(rest, call.open)
            entries.places = dict(call.places)


class GeneratorContext(Modelled):
    """What a `@contextmanager` function returns."""

    def __init__(self, generator: Generator) -> None:
        self.generator = generator

    def enter(self, machine: Machine) -> Any:
        yielded = self.generator.consume()
        return yielded[0] if isinstance(yielded, list) and yielded else Unknown()

    def escape(self) -> None:
        self.generator.escape()


class Partial(Modelled):
    """A bound method, or the result of `functools.partial`."""

    def __init__(self, function: Any, given: Call) -> None:
        self.function = function
        self.given = given

    def call(self, machine: Machine, call: Call) -> Any:
        return invoke(machine, self.function, self.given.extended(call))

    def escape(self) -> None:
        escape([self.function, self.given.values()])


def invoke(machine: Machine, callee: Any, call: Call) -> Any:
    if isinstance(callee, Modelled):
        return callee.call(machine, call)
    return machine.call_foreign(callee if isinstance(callee, Unknown) else Unknown(), call)
