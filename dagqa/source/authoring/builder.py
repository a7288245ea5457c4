"""Recognises calls of Airflow's classes and functions, and builds the DAGs, groups and tasks that they would."""

import re
from itertools import pairwise
from typing import Any

from dagqa.facts.parsing import DagFacts
from dagqa.facts.source import ELLIPSIS, with_ellipses
from dagqa.source.authoring.graph import (
    Dag,
    Group,
    Label,
    Output,
    Task,
    all_of,
    any_of,
    innermost,
    link,
    lose_track,
    make_asset,
)
from dagqa.source.python.classes import Class, Instance, unwrapped
from dagqa.source.python.functions import NativeFunction
from dagqa.source.python.machine import Machine, Modelled
from dagqa.source.python.values import MISSING, Call, Unknown, escape, is_incomplete, parts, text_of

_AUTHORING = re.compile(
    r"airflow\.(?:(?:decorators|sdk|models|utils|datasets|providers\.common\.compat)\.(?:\w+\.)*)?(\w+)"
)
# These cannot add a task or an edge.
_HARMLESS = re.compile(
    r"(?:builtins|datetime|pendulum|os|logging|json|re|pathlib|kubernetes|docker|math|textwrap|time|uuid|random|sys"
    r"|airflow\.(?:configuration|timetables|macros|sdk\.(?:Param|literal)|models\.(?:param|Param)))\b|.*\(\)\.[a-z_]+$"
)
OPERATOR_NAME = re.compile(r"(?:Operator|Sensor)(?:Async|V?\d)?$")


def build(machine: Machine, name: str, call: Call) -> Any:
    """Return the result of a call at parse time, or MISSING when it builds nothing."""
    owner, _, last = name.rpartition(".")
    if (match := _AUTHORING.fullmatch(name)) and (result := _of_airflow(machine, match[1], call)) is not MISSING:
        return result
    if last == "partial" and OPERATOR_NAME.search(owner):
        return PartialOperator((owner.rpartition(".")[2],), call)
    if last[:1].isupper() and (OPERATOR_NAME.search(last) or ("task_id" in call.kwargs and name.startswith("airflow"))):
        return make_task(machine, (last,), call)
    if name == "airflow.sdk.Asset.ref":
        return make_asset(call)
    if last == "DbtDag":
        dag = make_dag(machine, call)
        dag.escape()  # Cosmos adds the tasks.
        return dag
    if not _HARMLESS.match(name):
        lose_track(machine)
    return MISSING


def _of_airflow(machine: Machine, name: str, call: Call) -> Any:
    match name:
        case "DAG":
            return make_dag(machine, call)
        case "TaskGroup":
            return make_group(machine, call)
        case "Label":
            return Label()
        case "Param":
            return call.get(0, "default", default=Unknown())
        case "XComArg" if isinstance(task := unwrapped(call.get(0)), Task):
            return Output(task, whole=False)
        case "chain" | "chain_linear":
            return _chain(machine, call, linear=name == "chain_linear")
        case "cross_downstream":
            return link(machine, call.get(0, "from_tasks"), call.get(1, "to_tasks"))
        case "Asset" | "Dataset":
            return make_asset(call)
        case "AssetAny" | "DatasetAny":
            return any_of(call.args) or MISSING
        case "AssetAll" | "DatasetAll":
            return all_of(call.args) or MISSING
    return MISSING


def _chain(machine: Machine, call: Call, linear: bool) -> None:
    if call.open:
        lose_track(machine, everywhere=True)
    for before, after in pairwise(call.args):
        if linear or not (isinstance(before, list | tuple) and isinstance(after, list | tuple)):
            link(machine, before, after)
        elif is_incomplete(before) or is_incomplete(after):
            escape([before, after])
        elif len(before) != len(after):
            machine.fail(
                "ValueError", f"Chain not supported for different length Iterable. Got {len(before)} and {len(after)}."
            )
        else:
            for first, second in zip(before, after, strict=True):
                link(machine, first, second)


def make_dag(machine: Machine, call: Call) -> Dag:
    dag_id = call.get(0, "dag_id", default=Unknown())
    sure = isinstance(dag_id, str) and machine.region == 0
    call.open |= len(call.args) > 2
    for keyword in machine.codebase.airflow.refused_dag_keywords:
        if keyword in call.kwargs:
            _fail_at_keyword(machine, call, keyword)
    _check_id(machine, dag_id)
    dag = Dag(machine, DagFacts(_shown(dag_id), "", machine.trace, id_known=sure, complete=not call.open), call)
    if not machine.muted:
        machine.notes.built.append(dag)
        machine.notes.nodes += 1
    return dag


def _surroundings(machine: Machine, call: Call, group_keyword: str) -> tuple[Dag | None, Group | None, bool]:
    """Return the DAG and the group that something new belongs to, and whether those are sure."""
    dag, group = unwrapped(call.kwargs.get("dag")), unwrapped(call.kwargs.get(group_keyword))
    sure = not isinstance(dag, Unknown) and not isinstance(group, Unknown)
    if not isinstance(dag, Dag):
        dag = group.dag if isinstance(group, Group) else innermost(machine, Dag)
    if not isinstance(group, Group):
        group = innermost(machine, Group)
        group = group if group and (group.dag is dag or dag is None) else None
    return dag, group, sure


def make_group(machine: Machine, call: Call, numbered: bool = False) -> Group:
    dag, parent, sure = _surroundings(machine, call, "parent_group")
    prefixes = call.get(1, "prefix_group_id", default=True)
    name = _shown(call.get(0, "group_id")) + ("" if sure and isinstance(prefixes, bool) else ELLIPSIS)
    name = (parent.prefix if parent else "") + name
    if dag:
        name = dag.unique(name) if numbered or call.kwargs.get("add_suffix_on_collision") else name
        dag.taken[name] += 0
    group = Group(name, parent, dag, prefixes is not False)
    group.default_args = call.get(None, "default_args")
    return group


def make_task(machine: Machine, classes: tuple[str, ...], call: Call, numbered: bool = False) -> Task:
    """Make a task in the open DAG. `numbered` is for TaskFlow, which gives a suffix to an id that is taken."""
    dag, group, sure = _surroundings(machine, call, "task_group")
    name = (group.prefix if group else "") + _shown(call.get(None, "task_id", default=Unknown()))
    _check_id(machine, call.kwargs.get("task_id") if not numbered else None)
    known = sure and ELLIPSIS not in name
    task = Task(machine, dag.unique(name) if dag and numbered and known else name, classes, call)
    task.id_known = known
    if isinstance(subdag := call.kwargs.get("subdag"), Dag):
        subdag.nested = True
    if machine.muted:
        lose_track(machine)
        return task
    if group:
        group.add(task)
    if dag:
        task.join(machine, dag)
    else:
        lose_track(machine, everywhere=True)
    _link_inputs(machine, task)
    return task


def shift(machine: Machine, operator: str, left: Any, right: Any) -> Any:
    """Apply `>>` or `<<` with no task on either side."""
    if all(isinstance(side, list) and not is_incomplete(side) for side in (left, right)):
        sign = ">>" if operator == "RShift" else "<<"
        machine.fail("TypeError", f"unsupported operand type(s) for {sign}: 'list' and 'list'")
    lose_track(machine, everywhere=True)
    return right if isinstance(right, list) else Unknown()


def enter_unknown(machine: Machine, value: Unknown) -> Any:
    """Open a nameless group for a `with` block on something unknown, which may be a group or another DAG."""
    if machine.task or value.name.startswith(("builtins.", "pathlib.", "contextlib.")):
        return None
    return Group(ELLIPSIS, innermost(machine, Group), innermost(machine, Dag), prefixes=True).enter(machine)


def inherited_attribute(machine: Machine, cls: Class, name: str) -> Any:
    if name == "partial" and any(OPERATOR_NAME.search(base) for base in cls.foreign):
        return NativeFunction(lambda machine, call: PartialOperator(_class_names(cls), call))
    return cls.inherited(f".{name}")


def init_foreign_base(machine: Machine, instance: Instance, call: Call) -> None:
    """Run `__init__` of a base class from outside the project, which may make a DAG, a group or a task."""
    bases = [base.rpartition(".")[2] for base in instance.cls.foreign]
    if machine.task or instance.proxy:
        return
    if "DAG" in bases:
        instance.proxy = dag = make_dag(machine, call)
        dag.facts.trace = instance.trace
    elif "TaskGroup" in bases:
        instance.proxy = make_group(machine, call)
    elif any(map(OPERATOR_NAME.search, bases)):
        given = instance.given.extended(call)
        given.places |= instance.given.places
        instance.proxy = task = make_task(machine, _class_names(instance.cls), given)
        task.trace, task.instance = instance.trace, instance
    elif bases:
        escape(call.values())
        lose_track(machine)


class MappedElement(Unknown):
    """One element of what a task is mapped over."""

    __slots__ = ("source",)

    def __init__(self, source: Any) -> None:
        super().__init__()
        self.source = source


def expanded(call: Call) -> Call:
    each = Call(kwargs={name: MappedElement(value) for name, value in call.kwargs.items()})
    each.places = call.places
    each.open = call.open or bool(call.args)
    if call.args:
        each.kwargs["**"] = MappedElement(call.args[0])
    return each


class PartialOperator(Modelled):
    """The result of `Operator.partial(...)`."""

    def __init__(self, classes: tuple[str, ...], given: Call) -> None:
        self.classes = classes
        self.given = given

    def attribute(self, machine: Machine, name: str) -> Any:
        return NativeFunction(self._expand) if name.startswith("expand") else Unknown()

    def _expand(self, machine: Machine, call: Call) -> Task:
        task = make_task(machine, self.classes, self.given.extended(expanded(call)))
        task.mapped = True
        return task


def _shown(value: Any) -> str:
    return value if isinstance(value, str) else with_ellipses(text_of(value))


def _class_names(cls: Class) -> tuple[str, ...]:
    return tuple(base.name.rpartition(".")[2] for base in cls.lineage if isinstance(base, Class | Unknown))


def _check_id(machine: Machine, given: Any) -> None:
    if isinstance(given, str) and not re.fullmatch(r"[\w.-]+", given):
        machine.fail("ValueError", f"The key {given!r} has to be made of letters, digits, dashes, dots and underscores")


def _fail_at_keyword(machine: Machine, call: Call, keyword: str) -> None:
    place = call.places.get(keyword)
    with machine.at(place.line if place and place.path == machine.frame.path else machine.frame.line):
        machine.fail("TypeError", f"DAG.__init__() got an unexpected keyword argument '{keyword}'")


def _link_inputs(machine: Machine, task: Task) -> None:
    """Add an edge from each task whose output this one is given."""
    pending = [value for value in task.given.kwargs.values() if not isinstance(value, str)]
    while pending:
        for part in parts(pending.pop()):
            if isinstance(part, MappedElement):
                pending.append(part.source)
            elif isinstance(part, Output):
                link(machine, part, task)
