"""The project's own functions, classes and instances."""

import ast
from collections.abc import Callable
from functools import reduce
from typing import Any

from dagqa.source.python.machine import MAX_DEPTH, Flow, Frame, Machine, Scope
from dagqa.source.python.values import MISSING, Call, Entries, Native, Thing, Unknown, join, release

Definition = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda
_HARMLESS_BASES = ("builtins.object", "abc.", "typing.")
_OPERATORS = {"RShift": "rshift", "LShift": "lshift"}


class Function(Thing):
    def __init__(self, machine: Machine, node: Definition) -> None:
        self.node = node
        self.name = "<lambda>" if isinstance(node, ast.Lambda) else node.name
        self.closure = machine.frame.closure
        self.kind = "function"
        """Or property, staticmethod, classmethod, contextmanager."""
        self.cached = False
        self.owner: Class | None = None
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
            return Native(lambda machine, call: self)
        return self.name if name == "__name__" else Unknown()

    def assign(self, machine: Machine, name: str, value: Any) -> None:
        if name == "__name__":
            self.name = value

    def call(self, machine: Machine, call: Call) -> Any:
        # Recursion is followed while the source decides it. On unknown data it would never end.
        again = next((frame for frame in machine.frames if frame.definition is self.node), None)
        if len(machine.frames) >= MAX_DEPTH or (again and again.scope.names.region != machine.region):
            machine.workshop.lose_track(machine)
            return super().call(machine, call)
        frame = Frame(Scope(self.closure.module, self.closure, machine.region), self.node.lineno)
        self._bind(machine, call, frame.scope.names)
        frame.definition = self.node
        frame.owner, frame.subject = self.owner, call.args[0] if call.args else None
        # A cached function does its work once, whatever loop it is called from.
        machine.branches += self.cached
        try:
            with machine.inside(frame):
                if isinstance(self.node, ast.Lambda):
                    return machine.evaluate(self.node.body)
                if machine.run(self.node.body) is not Flow.RETURN:
                    frame.returned.append(None)
        finally:
            machine.branches -= self.cached
        if frame.yielded is None:
            return reduce(join, frame.returned) if frame.returned else Unknown()
        return Managed(frame.yielded[0]) if self.kind == "contextmanager" and frame.yielded else frame.yielded

    def release(self) -> None:
        if any(isinstance(line, ast.Global) for line in ast.iter_child_nodes(self.node)):
            self.closure.module.scope.names.vague = True

    def _bind(self, machine: Machine, call: Call, names: Entries) -> None:
        names.update(zip(self.positional, call.args, strict=False))
        rest: dict[str, Any] = {}
        for name, value in call.kwargs.items():
            (names if name in self.parameters else rest)[name] = value
        for name in self.parameters:
            if name not in names:
                names[name] = Unknown() if call.open else self.defaults.get(name, Unknown())
        if self.node.args.vararg:
            names[self.node.args.vararg.arg] = machine.own(call.args[len(self.positional) :], call.open)
        if self.node.args.kwarg:
            names[self.node.args.kwarg.arg] = entries = machine.own(rest, call.open)
            entries.places = dict(call.places)


class Managed(Thing):
    """What a `@contextmanager` function returns."""

    def __init__(self, value: Any) -> None:
        self.value = value

    def enter(self, machine: Machine) -> Any:
        return self.value


class Partial(Thing):
    """A bound method, or the result of `functools.partial`."""

    def __init__(self, function: Any, given: Call) -> None:
        self.function = function
        self.given = given

    def call(self, machine: Machine, call: Call) -> Any:
        return invoke(machine, self.function, self.given.extended(call))

    def release(self) -> None:
        release([self.function, self.given.values()])


class Class(Thing):
    def __init__(self, node: ast.ClassDef, bases: list[Any], names: Entries) -> None:
        self.node = node
        self.name = node.name
        self.names = names
        inherited = [entry for base in bases for entry in (base.lineage if isinstance(base, Class) else [base])]
        # Keeping the last of each repeated base gives Python's order for all but contrived hierarchies.
        unique = reversed({id(entry): entry for entry in reversed(inherited)}.values())
        self.lineage: list[Any] = [self, *unique]
        self.foreign = [
            base.name if isinstance(base, Unknown) else ""
            for base in self.lineage
            if not isinstance(base, Class) and not (isinstance(base, Unknown) and base.name.startswith(_HARMLESS_BASES))
        ]
        """The names of its bases from outside the project."""
        self.is_record: bool = any(isinstance(base, Class) and base.is_record for base in bases) or any(
            isinstance(base, Unknown) and base.name.endswith(("NamedTuple", ".BaseModel")) for base in bases
        )
        self.members: list[Instance] | None = None
        for value in names.values():
            if isinstance(value, Function) and value.owner is None:
                value.owner = self

    def find(self, name: str, after: "Class | None" = None) -> Any:
        lineage = self.lineage[self.lineage.index(after) + 1 :] if after in self.lineage else self.lineage
        return next((base.names[name] for base in lineage if isinstance(base, Class) and name in base.names), MISSING)

    def attribute(self, machine: Machine, name: str) -> Any:
        value = self.find(name)
        if value is not MISSING:
            return Partial(value, Call([self])) if getattr(value, "kind", "") == "classmethod" else value
        if name == "partial" and (partial := machine.workshop.partial_of(self)):
            return partial
        return self.name if name == "__name__" else self.inherited(f".{name}")

    def inherited(self, ending: str) -> Unknown:
        return Unknown(self.foreign[0] + ending if self.foreign and self.foreign[0] else "")

    def assign(self, machine: Machine, name: str, value: Any) -> None:
        machine.store(self.names, name, value)

    def elements(self, machine: Machine) -> Any:
        return Unknown() if self.members is None else machine.own(self.members)

    def call(self, machine: Machine, call: Call) -> Any:
        if self.members is not None or self.find("__new__") is not MISSING:
            return super().call(machine, call)
        instance = Instance(machine, self, call)
        if self.is_record and "__init__" not in self.names:
            self._fill(machine, instance, call)
        else:
            invoke(machine, instance.method(machine, "__init__"), call)
        return instance

    def _fill(self, machine: Machine, instance: "Instance", call: Call) -> None:
        classes = [base.node for base in reversed(self.lineage) if isinstance(base, Class)]
        targets = [line.target for node in classes for line in node.body if isinstance(line, ast.AnnAssign)]
        fields = dict.fromkeys(target.id for target in targets if isinstance(target, ast.Name))
        instance.names.update({name: Unknown() for name in fields if call.open})
        instance.names.update(zip(fields, call.args, strict=False), **call.kwargs)
        if self.find("__post_init__") is not MISSING:
            invoke(machine, instance.attribute(machine, "__post_init__"), Call())


class Instance(Thing):
    def __init__(self, machine: Machine, cls: Class, given: Call) -> None:
        self.cls = cls
        self.given = given
        self.names: Entries = machine.own({})
        self.trace = machine.trace
        self.proxy: Thing | None = None
        """The task, group or DAG that its base class from Airflow has made of it."""

    def attribute(self, machine: Machine, name: str) -> Any:
        if name == "__class__":
            return self.cls
        return self.names[name] if name in self.names else self.method(machine, name)

    def method(self, machine: Machine, name: str, after: Class | None = None) -> Any:
        value = self.cls.find(name, after)
        if isinstance(value, Function):
            if value.kind == "property":
                return value.call(machine, Call([self]))
            subject = self.cls if value.kind == "classmethod" else self
            return value if value.kind == "staticmethod" else Partial(value, Call([subject]))
        if value is not MISSING:
            return value
        if name == "__init__":
            return Native(lambda machine, call: machine.workshop.initialise(machine, self, call))
        if self.proxy and not isinstance(found := self.proxy.attribute(machine, name), Unknown):
            return found
        return self.cls.inherited(f"().{name}")

    def assign(self, machine: Machine, name: str, value: Any) -> None:
        if name not in self.names and self.names.region != machine.region and self.cls.find(name) is not MISSING:
            value = join(self.cls.find(name), value)
        machine.store(self.names, name, value)
        if self.proxy:
            self.proxy.assign(machine, name, value)

    def _special(self, machine: Machine, name: str, call: Call, otherwise: Callable[[Thing], Any]) -> Any:
        if self.cls.find(name) is MISSING:
            return otherwise(self.proxy or Thing())
        return invoke(machine, self.method(machine, name), call)

    def call(self, machine: Machine, call: Call) -> Any:
        return self._special(machine, "__call__", call, lambda thing: thing.call(machine, call))

    def item(self, machine: Machine, key: Any) -> Any:
        return self._special(machine, "__getitem__", Call([key]), lambda thing: Unknown())

    def operate(self, machine: Machine, operator: str, other: Any, reflected: bool) -> Any:
        name = f"__{'r' * reflected}{_OPERATORS.get(operator)}__"
        return self._special(machine, name, Call([other]), lambda it: it.operate(machine, operator, other, reflected))

    def enter(self, machine: Machine) -> Any:
        return self._special(machine, "__enter__", Call(), lambda thing: thing.enter(machine) and self)

    def leave(self, machine: Machine) -> None:
        self._special(machine, "__exit__", Call([None] * 3), lambda thing: thing.leave(machine))

    def truth(self) -> bool | None:
        sized = self.cls.find("__bool__") is not MISSING or self.cls.find("__len__") is not MISSING
        return None if sized or (self.cls.foreign and not self.proxy) else True

    def release(self) -> None:
        if self.proxy:
            self.proxy.release()


class Super(Thing):
    def __init__(self, instance: Instance, after: Class) -> None:
        self.instance = instance
        self.after = after

    def attribute(self, machine: Machine, name: str) -> Any:
        return self.instance.method(machine, name, self.after)


def invoke(machine: Machine, callee: Any, call: Call) -> Any:
    if isinstance(callee, Thing):
        return callee.call(machine, call)
    from dagqa.source.library import call_foreign

    return call_foreign(machine, callee if isinstance(callee, Unknown) else Unknown(), call)
