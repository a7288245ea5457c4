"""Models DAGs, tasks, groups and Assets, and the edges between them."""

import re
from collections import Counter
from functools import partial
from itertools import chain, islice, product
from typing import Any, TypeVar

from dagqa.facts.parsing import APPLIED, DagFacts, Edge
from dagqa.facts.source import ELLIPSIS
from dagqa.source.python.classes import Instance, unwrapped
from dagqa.source.python.functions import NativeFunction
from dagqa.source.python.machine import Machine, Modelled
from dagqa.source.python.values import MAX_PARTS, MISSING, Call, DictValue, Unknown, escape, is_incomplete

_MAX_EDGES = 200_000

Block = TypeVar("Block", bound=Modelled)
_MAX_ALTERNATIVES = 256


class Dag(Modelled):
    def __init__(self, machine: Machine, facts: DagFacts, given: Call) -> None:
        self.facts = facts
        self.given = given
        self.region = machine.region
        self.tasks: list[Task] = []
        self.by_id: dict[str, Task] = {}
        self.taken: Counter[str] = Counter()
        """For each id of a task or group, how many numbered copies of it there are."""
        self.registered = False
        """It was used in a `with` block, so Airflow finds it without a name."""
        self.nested = False
        """It is a SubDAG."""
        defaults = given.kwargs.get("default_args")
        self.default_args: DictValue = defaults if isinstance(defaults, DictValue) else DictValue()

    def attribute(self, machine: Machine, name: str) -> Any:
        if name == "dag_id":
            return self.facts.dag_id if self.facts.id_known else Unknown()
        if name == "task":
            return machine.foreign_value("airflow.decorators.task").call(machine, Call(kwargs={"dag": self}))
        if name == "get_task":
            return NativeFunction(lambda machine, call: self._find(call.get(0, "task_id")))
        if name in ("params", "param"):
            self.given.kwargs["params"] = Unknown()
        elif name in ("tasks", "task_dict", "add_task", "add_tasks", "set_dependency", "roots", "leaves", "task_group"):
            self.escape()
        return Unknown()

    def _find(self, task_id: Any) -> Any:
        return self.by_id.get(task_id, Unknown()) if isinstance(task_id, str) else Unknown()

    def assign(self, machine: Machine, name: str, value: Any) -> None:
        self.given.kwargs[name] = value if machine.region == self.region else Unknown()
        self.given.places[name] = machine.place

    def enter(self, machine: Machine) -> Any:
        self.registered |= self.given.kwargs.get("auto_register", True) is not False
        machine.entered.append(self)
        return self

    def leave(self, machine: Machine) -> None:
        _close(machine, self)

    def escape(self) -> None:
        self.facts.complete = False

    def unique(self, name: str) -> str:
        """Return the id that Airflow gives to a decorated task or group that is called again."""
        if name not in self.taken:
            return name
        base = re.sub(r"__\d+$", "", name)
        while (numbered := f"{base}__{self.taken[base] + 1}") in self.taken:
            self.taken[base] += 1
        return numbered


class Linkable(Modelled):
    """What can stand on either side of `>>`."""

    def operate(self, machine: Machine, operator: str, other: Any, reflected: bool) -> Any:
        if operator not in ("RShift", "LShift"):
            return MISSING
        link(machine, *((self, other) if (operator == "RShift") != reflected else (other, self)))
        return self if reflected else other


class Node(Linkable):
    """One task or several."""

    dag: Dag | None = None

    def roots(self) -> "list[Task]":
        raise NotImplementedError

    def leaves(self) -> "list[Task]":
        return self.roots()

    def attribute(self, machine: Machine, name: str) -> Any:
        if name in ("set_downstream", "set_upstream"):
            return NativeFunction(partial(self._set, name == "set_upstream"))
        return self.dag if name == "dag" and self.dag else Unknown()

    def _set(self, upstream: bool, machine: Machine, call: Call) -> None:
        self.operate(machine, "RShift", call.get(0, "task_or_task_list"), reflected=upstream)

    def escape(self) -> None:
        if self.dag:
            self.dag.escape()


class Task(Node):
    def __init__(self, machine: Machine, task_id: str, classes: tuple[str, ...], given: Call) -> None:
        self.task_id = task_id
        self.classes = classes
        self.given = given
        self.trace = machine.trace
        self.region = machine.region
        self.group: Group | None = None
        self.id_known = True
        self.mapped = False
        self.arguments_escaped = False
        """The code took `op_args` or `op_kwargs` from it, and may have changed them."""
        self.instance: Instance | None = None
        self.upstream: set[Task] = set()
        self.downstream: set[Task] = set()

    def roots(self) -> "list[Task]":
        return [self]

    def attribute(self, machine: Machine, name: str) -> Any:
        if name == "task_id":
            return self.task_id if self.id_known else Unknown()
        if name == "output":
            return Output(self, whole=not self.mapped)
        if name in ("as_setup", "as_teardown"):
            return NativeFunction(partial(self._mark, name))
        if name in ("op_args", "op_kwargs"):
            self.arguments_escaped = True
        return super().attribute(machine, name)

    def _mark(self, name: str, machine: Machine, call: Call) -> "Task":
        self.given.kwargs[name.replace("as_", "is_")] = True
        if "on_failure_fail_dagrun" in call.kwargs:
            self.given.kwargs["on_failure_fail_dagrun"] = call.kwargs["on_failure_fail_dagrun"]
        if (setups := call.get(None, "setups")) is not None:
            link(machine, setups, self)
        return self

    def assign(self, machine: Machine, name: str, value: Any) -> None:
        if name == "dag" and isinstance(value, Dag) and not self.dag:
            self.join(machine, value)
        elif not self.instance or name in APPLIED:
            self.given.kwargs[name] = value if machine.region == self.region else Unknown()
            self.given.places[name] = machine.place

    def enter(self, machine: Machine) -> Any:
        self.escape()
        return self

    def join(self, machine: Machine, dag: Dag) -> None:
        self.dag = dag
        earlier = dag.by_id.get(self.task_id)
        sure = self.region == dag.region
        if not (sure and self.id_known):
            dag.escape()
        if not self.id_known:
            dag.taken[self.task_id] += 1
            self.task_id += f"#{dag.taken[self.task_id]}" if earlier else ""
        elif earlier and not (sure and earlier.region == dag.region):
            return  # The two may be alternatives.
        dag.taken[self.task_id] += 0
        dag.by_id[self.task_id] = self
        dag.tasks.append(self)
        machine.notes.nodes += 1


class Output(Node):
    """An XComArg. `whole` is false for a part of what the task returns."""

    def __init__(self, task: Task, whole: bool = True) -> None:
        self.task = task
        self.whole = whole
        self.dag = task.dag

    def roots(self) -> list[Task]:
        return [self.task]

    def item(self, machine: Machine, key: Any) -> Any:
        return Output(self.task, whole=False)

    def attribute(self, machine: Machine, name: str) -> Any:
        if name in ("map", "zip", "concat"):
            return NativeFunction(self._transform)
        if name in ("as_setup", "as_teardown"):
            return self.task.attribute(machine, name)
        return self.task if name == "operator" else super().attribute(machine, name)

    def _transform(self, machine: Machine, call: Call) -> "Output":
        escape(call.args)
        return Output(self.task, whole=False)

    def enter(self, machine: Machine) -> Any:
        return self.task.enter(machine)


class Group(Node):
    def __init__(self, group_id: str, parent: "Group | None", dag: Dag | None, prefixes: bool) -> None:
        self.group_id = group_id
        self.dag = dag
        self.prefix = f"{group_id}." if prefixes else ""
        self.lineage: tuple[Group, ...] = (*parent.lineage, self) if parent else (self,)
        self.members: dict[Task, None] = {}
        self.default_args: Any = None

    def add(self, task: Task) -> None:
        task.group = self
        for group in self.lineage:
            group.members[task] = None

    def roots(self) -> list[Task]:
        return [task for task in self.members if self.members.keys().isdisjoint(task.upstream)]

    def leaves(self) -> list[Task]:
        if any("is_teardown" in task.given.kwargs for task in self.members):
            self.escape()
            return []
        return [task for task in self.members if self.members.keys().isdisjoint(task.downstream)]

    def attribute(self, machine: Machine, name: str) -> Any:
        if name == "group_id" and ELLIPSIS not in self.group_id:
            return self.group_id
        if name not in ("set_downstream", "set_upstream", "dag"):
            self.escape()
        return super().attribute(machine, name)

    def enter(self, machine: Machine) -> Any:
        machine.entered.append(self)
        return self

    def leave(self, machine: Machine) -> None:
        _close(machine, self)


class Label(Linkable):
    """The label of an edge, which passes on the edge that runs through it."""

    def __init__(self) -> None:
        self.before: list[Any] = []
        self.after: list[Any] = []


def innermost(machine: Machine, kind: type[Block]) -> Block | None:
    """Return the DAG, or the group, whose block is open."""
    return next((block for block in reversed(machine.entered) if isinstance(block, kind)), None)


def _close(machine: Machine, block: Modelled) -> None:
    if block in machine.entered:
        del machine.entered[-1 - machine.entered[::-1].index(block)]


def lose_track(machine: Machine, everywhere: bool = False) -> None:
    """Mark the open DAG as incomplete, since unseen code may add to it. With `everywhere`, failing that the latest."""
    dags = chain(reversed(machine.entered), reversed(machine.notes.built) if everywhere else ())
    if not machine.task and (dag := next((each for each in dags if isinstance(each, Dag)), None)):
        dag.escape()


def _nodes(machine: Machine, value: Any) -> list[Node]:
    members = value if isinstance(value, list | tuple | set) else [value]
    nodes = list(map(unwrapped, members))
    if is_incomplete(value) or not all(isinstance(node, Node) for node in nodes):
        lose_track(machine, everywhere=True)
    return [node for node in nodes if isinstance(node, Node)]


def link(machine: Machine, before: Any, after: Any) -> None:
    """Make everything in `before` upstream of everything in `after`."""
    if isinstance(before, Label) or isinstance(after, Label):
        return _through_label(machine, before, after)
    ups, downs = _nodes(machine, before), _nodes(machine, after)
    firsts = [task for node in ups for task in node.leaves()]
    seconds = [task for node in downs for task in node.roots()]
    dag = next((task.dag for task in (*firsts, *seconds) if task.dag), None)
    if dag is None or machine.task or machine.muted:
        return lose_track(machine)
    machine.spend(len(firsts) * len(seconds) // 4)
    if len(dag.facts.edges) + len(firsts) * len(seconds) > _MAX_EDGES:
        return dag.escape()
    for task in (*firsts, *seconds):
        if task.dag is None:
            task.join(machine, dag)
    # The ends of a group are only as sure as the edges inside it.
    guessed = not dag.facts.complete and any(isinstance(node, Group) for node in (*ups, *downs))
    certain = machine.region == dag.region and not guessed and not is_incomplete(before) and not is_incomplete(after)
    dag.facts.complete &= certain
    trace = machine.trace
    for first in firsts:
        for second in seconds:
            if first.dag is second.dag and (certain or second not in first.downstream):
                first.downstream.add(second)
                second.upstream.add(first)
                dag.facts.edges.append(Edge(first.task_id, second.task_id, trace, certain))
    return None


def _through_label(machine: Machine, before: Any, after: Any) -> None:
    if isinstance(after, Label) and not isinstance(before, Label):
        after.before.append(before)
        for far in after.after:
            link(machine, before, far)
    elif not isinstance(after, Label):
        before.after.append(after)
        for far in before.before:
            link(machine, far, after)


class Assets(Modelled):
    """An Asset or a condition on several: it holds when all of any one inner tuple are updated."""

    def __init__(self, alternatives: tuple[tuple[str, ...], ...], names: tuple[str, ...] = ()) -> None:
        self.alternatives = alternatives
        self.names = names
        """For a single Asset, what it can be referred to by."""

    def operate(self, machine: Machine, operator: str, other: Any, reflected: bool) -> Any:
        combine = {"BitOr": any_of, "BitAnd": all_of}.get(operator)
        return (combine and combine([self, other])) or MISSING


def make_asset(call: Call) -> Any:
    names = tuple(dict.fromkeys(name for name in (call.get(1, "uri"), call.get(0, "name")) if name is not None))
    return Assets((names[:1],), names) if names and all(isinstance(name, str) for name in names) else MISSING


def _all_known(members: Any) -> bool:
    listed = isinstance(members, list | tuple) and not is_incomplete(members)
    return listed and bool(members) and all(isinstance(member, Assets) for member in members)


def any_of(members: Any) -> Assets | None:
    if not _all_known(members) or sum(len(member.alternatives) for member in members) > MAX_PARTS:
        return None
    return Assets(tuple(each for member in members for each in member.alternatives))


def all_of(members: Any) -> Assets | None:
    if not _all_known(members):
        return None
    choices = islice(product(*(member.alternatives for member in members)), _MAX_ALTERNATIVES + 1)
    found = tuple(tuple(dict.fromkeys(name for each in choice for name in each)) for choice in choices)
    return Assets(found) if len(found) <= _MAX_ALTERNATIVES else None
