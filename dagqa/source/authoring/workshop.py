"""Recognises Airflow's classes and functions by name, and builds what they would."""

import re
from datetime import UTC
from itertools import pairwise
from typing import Any

from dagqa.facts.parsing import DagFacts
from dagqa.facts.source import HOLE, VARYING
from dagqa.source.authoring.arguments import all_of, any_of, make_asset
from dagqa.source.authoring.decorators import (
    AssetDecorator,
    DagDecorator,
    Expansion,
    GroupDecorator,
    TaskDecorator,
    expanded,
)
from dagqa.source.authoring.graph import Dag, Group, Label, Output, Task, link
from dagqa.source.python.machine import Machine
from dagqa.source.python.objects import Class, Instance
from dagqa.source.python.values import MISSING, Call, Native, Thing, Unknown, is_vague, parts, release, text_of
from dagqa.source.versions import DAG_KEYWORDS_NOT_IN_3

_OPERATOR = re.compile(r"(?:Operator|Sensor)(?:Async|V?\d)?$")
_AUTHORING = re.compile(
    r"airflow\.(?:(?:decorators|sdk|models|utils|datasets|providers\.common\.compat)\.(?:\w+\.)*)?(\w+)"
)
_CONSTANTS: dict[str, Any] = {
    "typing.TYPE_CHECKING": False,
    "typing_extensions.TYPE_CHECKING": False,
    "os.sep": "/",
    "os.path.sep": "/",
    "os.pardir": "..",
    **dict.fromkeys(("datetime.UTC", "datetime.timezone.utc", "pendulum.UTC", "pytz.UTC", "pytz.utc"), UTC),
}
_ENUMERATED = re.compile(r"\.(TriggerRule|WriteDisposition)\.([A-Z_]+)$")
# These cannot add a task or an edge.
_HARMLESS = re.compile(
    r"(?:builtins|datetime|pendulum|os|logging|json|re|pathlib|kubernetes|docker|math|textwrap|time|uuid|random|sys"
    r"|airflow\.(?:configuration|timetables|macros|sdk\.(?:Param|literal)|models\.(?:param|Param)))\b|.*\(\)\.[a-z_]+$"
)


class Workshop:
    def __init__(self) -> None:
        self.dags: list[Dag] = []
        self.dag_stack: list[Dag] = []
        self.group_stack: list[Group] = []
        self.factories: list[DagDecorator] = []

    @property
    def size(self) -> int:
        return sum(1 + len(dag.tasks) for dag in self.dags)

    def lose_track(self, machine: Machine, everywhere: bool = False) -> None:
        """Code that cannot be followed may add to the open DAG. `everywhere`, it may add to one that is not open."""
        if machine.task:
            return
        for dag in self.dag_stack[-1:] or (self.dags[-1:] if everywhere else ()):
            dag.release()

    def constant(self, machine: Machine, name: str) -> Any:
        if name in _CONSTANTS:
            return _CONSTANTS[name]
        if match := _ENUMERATED.search(name):
            return match[2].lower() if match[1] == "TriggerRule" else match[2]
        if name.startswith("airflow.") and name.endswith(".DAGS_FOLDER"):
            return str(machine.importer.deployment.dags)
        if name.startswith(
            ("airflow.decorators.", "airflow.sdk.", "airflow.models.", "airflow.providers.common.compat")
        ):
            return _decorator(name.rpartition(".")[2], name) or Unknown(name)
        return Unknown(name)

    def build(self, machine: Machine, name: str, call: Call) -> Any:
        """The result of a call at parse time, or MISSING when it builds nothing."""
        owner, _, last = name.rpartition(".")
        if (match := _AUTHORING.fullmatch(name)) and (result := self._author(machine, match[1], call)) is not MISSING:
            return result
        if last == "partial" and _OPERATOR.search(owner):
            return Partly((owner.rpartition(".")[2],), call)
        if last[:1].isupper() and (_OPERATOR.search(last) or ("task_id" in call.kwargs and name.startswith("airflow"))):
            return self.make_task(machine, (last,), call)
        if name == "airflow.sdk.Asset.ref":
            return make_asset(call)
        if last == "DbtDag":
            (dag := self.make_dag(machine, call)).release()
            return dag
        if not _HARMLESS.match(name):
            self.lose_track(machine)
        return MISSING

    def _author(self, machine: Machine, name: str, call: Call) -> Any:
        makers = {
            "DAG": lambda: self.make_dag(machine, call),
            "TaskGroup": lambda: self.make_group(machine, call),
            "Label": Label,
            "Param": lambda: call.get(0, "default", default=Unknown()),
            "XComArg": lambda: Output(task, whole=False) if isinstance(task := _node(call.get(0)), Task) else MISSING,
            "chain": lambda: _chain(machine, call, linear=False),
            "chain_linear": lambda: _chain(machine, call, linear=True),
            "cross_downstream": lambda: link(machine, call.get(0, "from_tasks"), call.get(1, "to_tasks")),
            **dict.fromkeys(("Asset", "Dataset"), lambda: make_asset(call)),
            **dict.fromkeys(("AssetAny", "DatasetAny"), lambda: any_of(call.args) or MISSING),
            **dict.fromkeys(("AssetAll", "DatasetAll"), lambda: all_of(call.args) or MISSING),
        }
        return makers[name]() if name in makers else MISSING  # type: ignore[no-untyped-call]

    def make_dag(self, machine: Machine, call: Call) -> Dag:
        dag_id = call.get(0, "dag_id", default=Unknown())
        sure = isinstance(dag_id, str) and machine.region == 0
        call.open |= len(call.args) > 2
        version = machine.importer.deployment.airflow_version
        for keyword in DAG_KEYWORDS_NOT_IN_3 if version and version[0] >= 3 else ():
            if keyword in call.kwargs:
                _fail_at_keyword(machine, call, keyword)
        _check_id(machine, dag_id)
        dag = Dag(machine, DagFacts(_shown(dag_id), "", machine.trace, id_known=sure, complete=not call.open), call)
        if not machine.muted:
            self.dags.append(dag)
        return dag

    def _surroundings(self, call: Call, group_keyword: str) -> tuple[Dag | None, Group | None, bool]:
        """The DAG and the group that something new belongs to, and whether those are sure."""
        dag, group = _node(call.kwargs.get("dag")), _node(call.kwargs.get(group_keyword))
        sure = not isinstance(dag, Unknown) and not isinstance(group, Unknown)
        if not isinstance(dag, Dag):
            dag = group.dag if isinstance(group, Group) else next(reversed(self.dag_stack), None)
        if not isinstance(group, Group):
            group = next((each for each in self.group_stack[-1:] if each.dag is dag or dag is None), None)
        return dag, group, sure

    def make_group(self, machine: Machine, call: Call, numbered: bool = False) -> Group:
        dag, parent, sure = self._surroundings(call, "parent_group")
        prefixes = call.get(1, "prefix_group_id", default=True)
        name = _shown(call.get(0, "group_id")) + ("" if sure and isinstance(prefixes, bool) else "…")
        name = (parent.prefix if parent else "") + name
        if dag:
            name = dag.unique(name) if numbered or call.kwargs.get("add_suffix_on_collision") else name
            dag.taken[name] += 0
        return Group(name, parent, dag, prefixes is not False)

    def make_task(self, machine: Machine, classes: tuple[str, ...], call: Call, numbered: bool = False) -> Task:
        dag, group, sure = self._surroundings(call, "task_group")
        name = (group.prefix if group else "") + _shown(call.get(None, "task_id", default=Unknown()))
        _check_id(machine, call.kwargs.get("task_id") if not numbered else None)
        known = sure and "…" not in name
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

    def enter_unknown(self, machine: Machine, value: Unknown, entered: list[Thing]) -> None:
        """A `with` block on something unknown may be a group, or another DAG."""
        if not machine.task and not value.name.startswith(("builtins.", "pathlib.", "contextlib.")):
            dag = next(reversed(self.dag_stack), None)
            group = Group("…", next(reversed(self.group_stack), None), dag, prefixes=True)
            entered.append(group.enter(machine))

    def partial_of(self, cls: Class) -> Native | None:
        is_operator = any(_OPERATOR.search(base) for base in cls.foreign)
        return Native(lambda machine, call: Partly(_class_names(cls), call)) if is_operator else None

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
        elif any(map(_OPERATOR.search, bases)):
            given = instance.given.extended(call)
            given.places |= instance.given.places
            instance.proxy = task = self.make_task(machine, _class_names(instance.cls), given)
            task.trace, task.instance = instance.trace, instance
        elif bases:
            release(call.values())
            self.lose_track(machine)


class Partly(Thing):
    """The result of `Operator.partial(...)`."""

    def __init__(self, classes: tuple[str, ...], given: Call) -> None:
        self.classes = classes
        self.given = given

    def attribute(self, machine: Machine, name: str) -> Any:
        return Native(self._expand) if name.startswith("expand") else Unknown()

    def _expand(self, machine: Machine, call: Call) -> Task:
        task = machine.workshop.make_task(machine, self.classes, self.given.extended(expanded(call)))
        task.mapped = True
        return task


def _decorator(last: str, name: str) -> Thing | None:
    if last in ("task", "setup", "teardown"):
        return TaskDecorator("python", Call(kwargs={} if last == "task" else {f"is_{last}": True}))
    # `airflow.models.dag` and `airflow.sdk.definitions.dag` are modules.
    if last == "dag" and name not in ("airflow.models.dag", "airflow.sdk.definitions.dag"):
        return DagDecorator("dag", Call())
    if name == "airflow.sdk.asset":
        return AssetDecorator("asset", Call())
    return GroupDecorator("group", Call()) if last == "task_group" else None


def _shown(value: Any) -> str:
    return value if isinstance(value, str) else text_of(value).replace(HOLE, "…").replace(VARYING, "…")


def _node(value: Any) -> Any:
    return value.proxy if isinstance(value, Instance) and value.proxy else value


def _class_names(cls: Class) -> tuple[str, ...]:
    return tuple(base.name.rpartition(".")[2] for base in cls.lineage if isinstance(base, Class | Unknown))


def _check_id(machine: Machine, given: Any) -> None:
    if isinstance(given, str) and not re.fullmatch(r"[\w.-]+", given):
        machine.fail("ValueError", f"The key {given!r} has to be made of letters, digits, dashes, dots and underscores")


def _fail_at_keyword(machine: Machine, call: Call, keyword: str) -> None:
    place = call.places.get(keyword, machine.place)
    line, machine.frame.line = (
        machine.frame.line,
        place.line if place.path == machine.frame.path else machine.frame.line,
    )
    machine.fail("TypeError", f"DAG.__init__() got an unexpected keyword argument '{keyword}'")
    machine.frame.line = line


def _link_inputs(machine: Machine, task: Task) -> None:
    pending = [value for value in task.given.kwargs.values() if not isinstance(value, str)]
    while pending:
        for part in parts(pending.pop()):
            if isinstance(part, Expansion):
                pending.append(part.source)
            elif isinstance(part, Output):
                link(machine, part, task)


def _chain(machine: Machine, call: Call, linear: bool) -> None:
    if call.open:
        machine.workshop.lose_track(machine, everywhere=True)
    for before, after in pairwise(call.args):
        if linear or not (isinstance(before, list | tuple) and isinstance(after, list | tuple)):
            link(machine, before, after)
        elif is_vague(before) or is_vague(after):
            release([before, after])
        elif len(before) != len(after):
            machine.fail(
                "ValueError", f"Chain not supported for different length Iterable. Got {len(before)} and {len(after)}."
            )
        else:
            for first, second in zip(before, after, strict=True):
                link(machine, first, second)
