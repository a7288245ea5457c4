"""Makes DAGs, groups and tasks, and knows which DAG and group are open."""

import re
from typing import Any, TypeVar

from dagqa.facts.parsing import DagFacts
from dagqa.facts.source import GAP, with_gaps
from dagqa.source.authoring.decorators import (
    DagDecorator,
    Expansion,
    decorator_named,
    expanded,
)
from dagqa.source.authoring.graph import Dag, Group, Output, Task, link
from dagqa.source.python.classes import Class, Instance, unwrapped
from dagqa.source.python.machine import Machine
from dagqa.source.python.values import Call, Modelled, Native, Unknown, escape, is_vague, parts, text_of

OPERATOR_NAME = re.compile(r"(?:Operator|Sensor)(?:Async|V?\d)?$")

Open = TypeVar("Open", Dag, Group)


class Builder:
    def __init__(self) -> None:
        self.dags: list[Dag] = []
        self.dag_stack: list[Dag] = []
        self.group_stack: list[Group] = []
        self.factories: list[DagDecorator] = []
        """The `@dag` functions."""

    @property
    def size(self) -> int:
        return sum(1 + len(dag.tasks) for dag in self.dags)

    def lose_track(self, machine: Machine, everywhere: bool = False) -> None:
        """Code that cannot be followed may add to the open DAG. `everywhere`, it may add to one that is not open."""
        if machine.task:
            return
        for dag in self.dag_stack[-1:] or (self.dags[-1:] if everywhere else ()):
            dag.escape()

    def decorator(self, name: str) -> Modelled | None:
        return decorator_named(name)

    def make_dag(self, machine: Machine, call: Call) -> Dag:
        dag_id = call.get(0, "dag_id", default=Unknown())
        sure = isinstance(dag_id, str) and machine.region == 0
        call.open |= len(call.args) > 2
        for keyword in machine.codebase.airflow.refused_dag_keywords:
            if keyword in call.kwargs:
                _fail_at_keyword(machine, call, keyword)
        _check_id(machine, dag_id)
        dag = Dag(machine, DagFacts(_shown(dag_id), "", machine.trace, id_known=sure, complete=not call.open), call)
        if not machine.muted:
            self.dags.append(dag)
        return dag

    def _surroundings(self, call: Call, group_keyword: str) -> tuple[Dag | None, Group | None, bool]:
        """The DAG and the group that something new belongs to, and whether those are sure."""
        dag, group = unwrapped(call.kwargs.get("dag")), unwrapped(call.kwargs.get(group_keyword))
        sure = not isinstance(dag, Unknown) and not isinstance(group, Unknown)
        if not isinstance(dag, Dag):
            dag = group.dag if isinstance(group, Group) else _top(self.dag_stack)
        if not isinstance(group, Group):
            group = _top(self.group_stack)
            group = group if group and (group.dag is dag or dag is None) else None
        return dag, group, sure

    def make_group(self, machine: Machine, call: Call, numbered: bool = False) -> Group:
        dag, parent, sure = self._surroundings(call, "parent_group")
        prefixes = call.get(1, "prefix_group_id", default=True)
        name = _shown(call.get(0, "group_id")) + ("" if sure and isinstance(prefixes, bool) else GAP)
        name = (parent.prefix if parent else "") + name
        if dag:
            name = dag.unique(name) if numbered or call.kwargs.get("add_suffix_on_collision") else name
            dag.taken[name] += 0
        return Group(name, parent, dag, prefixes is not False)

    def make_task(self, machine: Machine, classes: tuple[str, ...], call: Call, numbered: bool = False) -> Task:
        """`numbered` is for TaskFlow, which gives a suffix to an id that is taken."""
        dag, group, sure = self._surroundings(call, "task_group")
        name = (group.prefix if group else "") + _shown(call.get(None, "task_id", default=Unknown()))
        _check_id(machine, call.kwargs.get("task_id") if not numbered else None)
        known = sure and GAP not in name
        task = Task(machine, dag.unique(name) if dag and numbered and known else name, classes, call)
        task.id_known = known
        if isinstance(subdag := call.kwargs.get("subdag"), Dag):
            subdag.nested = True
        if machine.muted:
            self.lose_track(machine)
            return task
        if group:
            group.add(task)
        if dag:
            task.join(dag)
        else:
            self.lose_track(machine, everywhere=True)
        _link_inputs(machine, task)
        return task

    def shift(self, machine: Machine, operator: str, left: Any, right: Any) -> Any:
        """`>>` or `<<` with no task on either side."""
        if all(isinstance(side, list) and not is_vague(side) for side in (left, right)):
            sign = ">>" if operator == "RShift" else "<<"
            machine.fail("TypeError", f"unsupported operand type(s) for {sign}: 'list' and 'list'")
        self.lose_track(machine, everywhere=True)
        return right if isinstance(right, list) else Unknown()

    def unknown_block(self, machine: Machine, value: Unknown) -> Group | None:
        """A `with` block on something unknown may be a group, or another DAG."""
        if machine.task or value.name.startswith(("builtins.", "pathlib.", "contextlib.")):
            return None
        return Group(GAP, _top(self.group_stack), _top(self.dag_stack), prefixes=True)

    def partial_of(self, cls: Class) -> Native | None:
        is_operator = any(OPERATOR_NAME.search(base) for base in cls.foreign)
        return Native(lambda machine, call: PartialOperator(_class_names(cls), call)) if is_operator else None

    def initialise(self, machine: Machine, instance: Instance, call: Call) -> None:
        """`__init__` of a base class from outside the project."""
        bases = [base.rpartition(".")[2] for base in instance.cls.foreign]
        if machine.task or instance.proxy:
            return
        if "DAG" in bases:
            instance.proxy = dag = self.make_dag(machine, call)
            dag.facts.trace = instance.trace
        elif "TaskGroup" in bases:
            instance.proxy = self.make_group(machine, call)
        elif any(map(OPERATOR_NAME.search, bases)):
            given = instance.given.extended(call)
            given.places |= instance.given.places
            instance.proxy = task = self.make_task(machine, _class_names(instance.cls), given)
            task.trace, task.instance = instance.trace, instance
        elif bases:
            escape(call.values())
            self.lose_track(machine)


class PartialOperator(Modelled):
    """The result of `Operator.partial(...)`."""

    def __init__(self, classes: tuple[str, ...], given: Call) -> None:
        self.classes = classes
        self.given = given

    def attribute(self, machine: Machine, name: str) -> Any:
        return Native(self._expand) if name.startswith("expand") else Unknown()

    def _expand(self, machine: Machine, call: Call) -> Task:
        task = machine.builder.make_task(machine, self.classes, self.given.extended(expanded(call)))
        task.mapped = True
        return task


def _top(stack: list[Open]) -> Open | None:
    return stack[-1] if stack else None


def _shown(value: Any) -> str:
    return value if isinstance(value, str) else with_gaps(text_of(value))


def _class_names(cls: Class) -> tuple[str, ...]:
    return tuple(base.name.rpartition(".")[2] for base in cls.lineage if isinstance(base, Class | Unknown))


def _check_id(machine: Machine, given: Any) -> None:
    if isinstance(given, str) and not re.fullmatch(r"[\w.-]+", given):
        machine.fail("ValueError", f"The key {given!r} has to be made of letters, digits, dashes, dots and underscores")


def _fail_at_keyword(machine: Machine, call: Call, keyword: str) -> None:
    line, place = machine.frame.line, call.places.get(keyword)
    if place and place.path == machine.frame.path:
        machine.frame.line = place.line
    machine.fail("TypeError", f"DAG.__init__() got an unexpected keyword argument '{keyword}'")
    machine.frame.line = line


def _link_inputs(machine: Machine, task: Task) -> None:
    """Passing one task's output to another makes an edge."""
    pending = [value for value in task.given.kwargs.values() if not isinstance(value, str)]
    while pending:
        for part in parts(pending.pop()):
            if isinstance(part, Expansion):
                pending.append(part.source)
            elif isinstance(part, Output):
                link(machine, part, task)
