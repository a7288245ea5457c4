"""Models the project's own classes and their instances."""

import ast
from collections.abc import Callable
from typing import Any

from dagqa.source.python.functions import Function, NativeFunction, Partial, invoke
from dagqa.source.python.machine import Machine, Modelled
from dagqa.source.python.values import MISSING, Call, DictValue, Unknown, join

_HARMLESS_BASES = ("builtins.object", "abc.", "typing.")
_OPERATORS = {"RShift": "rshift", "LShift": "lshift"}


class Class(Modelled):
    def __init__(self, node: ast.ClassDef, bases: list[Any], names: DictValue) -> None:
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
        """A dataclass or the like, whose fields are its arguments."""
        self.members: list[Instance] | None = None
        """Of an enum."""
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
        return self.name if name == "__name__" else machine.inherited_attribute(self, name)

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


class Instance(Modelled):
    def __init__(self, machine: Machine, cls: Class, given: Call) -> None:
        self.cls = cls
        self.given = given
        self.names: DictValue = machine.own({})
        self.trace = machine.trace
        self.proxy: Modelled | None = None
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
            return NativeFunction(lambda machine, call: machine.init_foreign_base(self, call))
        if self.proxy and not isinstance(found := self.proxy.attribute(machine, name), Unknown):
            return found
        return self.cls.inherited(f"().{name}")

    def assign(self, machine: Machine, name: str, value: Any) -> None:
        if name not in self.names and self.names.region != machine.region and self.cls.find(name) is not MISSING:
            value = join(self.cls.find(name), value)
        machine.store(self.names, name, value)
        if self.proxy:
            self.proxy.assign(machine, name, value)

    def _special(self, machine: Machine, name: str, call: Call, otherwise: Callable[[Modelled], Any]) -> Any:
        if self.cls.find(name) is MISSING:
            return otherwise(self.proxy or Modelled())
        return invoke(machine, self.method(machine, name), call)

    def call(self, machine: Machine, call: Call) -> Any:
        return self._special(machine, "__call__", call, lambda base: base.call(machine, call))

    def item(self, machine: Machine, key: Any) -> Any:
        return self._special(machine, "__getitem__", Call([key]), lambda base: Unknown())

    def operate(self, machine: Machine, operator: str, other: Any, reflected: bool) -> Any:
        name = f"__{'r' * reflected}{_OPERATORS.get(operator)}__"
        return self._special(machine, name, Call([other]), lambda it: it.operate(machine, operator, other, reflected))

    def enter(self, machine: Machine) -> Any:
        return self._special(machine, "__enter__", Call(), lambda base: base.enter(machine) and self)

    def leave(self, machine: Machine) -> None:
        self._special(machine, "__exit__", Call([None] * 3), lambda base: base.leave(machine))

    def truth(self) -> bool | None:
        sized = self.cls.find("__bool__") is not MISSING or self.cls.find("__len__") is not MISSING
        return None if sized or (self.cls.foreign and not self.proxy) else True

    def escape(self) -> None:
        if self.proxy:
            self.proxy.escape()


class Super(Modelled):
    def __init__(self, instance: Instance, after: Class) -> None:
        self.instance = instance
        self.after = after

    def attribute(self, machine: Machine, name: str) -> Any:
        return self.instance.method(machine, name, self.after)


def unwrapped(value: Any) -> Any:
    """Return the task, group or DAG that an instance of a subclass stands for, and any other value as it is."""
    return value.proxy if isinstance(value, Instance) and value.proxy else value
