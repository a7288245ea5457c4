"""What the author gave to a DAG or a task."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from dagqa.checks.shared.places import at_argument, at_default, extended
from dagqa.facts import Facts
from dagqa.facts.parsing import Argument, DagFacts, TaskFacts
from dagqa.findings import Place, Trace


def value_of(arguments: dict[str, Argument], name: str) -> Any:
    """None when it is absent or not known."""
    return arguments[name].value if name in arguments and arguments[name].known else None


def is_a(task: TaskFacts, *classes: str) -> bool:
    return task.operator in classes or not set(classes).isdisjoint(task.bases)


class Varying(NamedTuple):
    """An argument that gets another value at each parse."""

    name: str
    argument: Argument
    passed_at: Trace
    task_id: str | None

    @property
    def caused_at(self) -> Trace:
        return extended(self.passed_at, self.argument.origin) if self.argument.origin else self.passed_at


def varying_arguments(facts: Facts, dag: DagFacts, wanted: Callable[[str], bool]) -> list[Varying]:
    """Those of the DAG, of its `default_args` and of its tasks, but only the first that each line causes."""

    def among(arguments: dict[str, Argument]) -> Iterator[tuple[str, Argument]]:
        return ((name, each) for name, each in arguments.items() if each.varies and wanted(name))

    found = [Varying(name, each, at_argument(facts, dag, name), None) for name, each in among(dag.arguments)]
    found += [Varying(name, each, at_default(facts, dag, name), None) for name, each in among(dag.default_args)]
    for task in dag.tasks:
        found += [
            Varying(name, each, at_argument(facts, task, name), task.task_id) for name, each in among(task.arguments)
        ]
    first: dict[Place, Varying] = {}
    for varying in found:
        first.setdefault(varying.caused_at[-1], varying)
    return list(first.values())


def strings_in(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            yield from strings_in(item)
