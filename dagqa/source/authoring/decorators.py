"""Models `@dag`, `@task`, `@task_group` and `@asset`."""

from functools import partial
from typing import Any

from dagqa.findings import Place
from dagqa.source.authoring.builder import expanded, make_dag, make_group, make_task
from dagqa.source.authoring.graph import Output, lose_track, make_asset
from dagqa.source.python.functions import Function, NativeFunction, invoke
from dagqa.source.python.machine import Machine, Modelled
from dagqa.source.python.values import MISSING, Call, Unknown, escape

_HOMES = ("airflow.decorators.", "airflow.sdk.", "airflow.models.", "airflow.providers.common.compat")
_OPERATORS = {
    "python": ("_PythonDecoratedOperator", "PythonOperator"),
    "bash": ("_BashDecoratedOperator", "BashOperator"),
    "branch": ("_BranchPythonDecoratedOperator", "BranchPythonOperator"),
    "short_circuit": ("_ShortCircuitDecoratedOperator", "ShortCircuitOperator"),
    "virtualenv": ("_PythonVirtualenvDecoratedOperator", "PythonVirtualenvOperator"),
    "external_python": ("_PythonExternalDecoratedOperator", "ExternalPythonOperator"),
    "sensor": ("DecoratedSensorOperator", "PythonSensor"),
}


class Decorated(Modelled):
    """A decorator with its options and, once it has been applied, its function."""

    def __init__(self, kind: str, options: Call, function: Any = MISSING) -> None:
        self.kind = kind
        self.options = options
        self.function = function
        self.fixed = Call()
        """What `partial` was given."""

    def call(self, machine: Machine, call: Call) -> Any:
        if self.function is not MISSING:
            return Unknown() if machine.task else self.build(machine, self.fixed.extended(call), mapped=False)
        if call.args and not isinstance(call.args[0], str) and not getattr(call.args[0], "text", None):
            function = call.args.pop(0)
            return self.applied(machine, self.options.extended(call), function)
        return type(self)(self.kind, self.options.extended(call))

    def applied(self, machine: Machine, options: Call, function: Any) -> Any:
        return type(self)(self.kind, options, function)

    def build(self, machine: Machine, call: Call, mapped: bool) -> Any:
        raise NotImplementedError

    def attribute(self, machine: Machine, name: str) -> Any:
        if name in ("function", "__wrapped__") and self.function is not MISSING:
            return self.function
        if name in ("override", "partial", "expand", "expand_kwargs") and not machine.task:
            return NativeFunction(partial(self._derive, name))
        return self.name if name == "__name__" else Unknown()

    def _derive(self, name: str, machine: Machine, call: Call) -> Any:
        if name.startswith("expand"):
            return self.build(machine, self.fixed.extended(expanded(call)), mapped=True)
        derived = type(self)(self.kind, self.options.extended(call if name == "override" else Call()), self.function)
        derived.fixed = self.fixed.extended(call if name == "partial" else Call())
        return derived

    def operate(self, machine: Machine, operator: str, other: Any, reflected: bool) -> Any:
        lose_track(machine, everywhere=True)
        return Unknown()

    @property
    def name(self) -> Any:
        return self.function.name if isinstance(self.function, Function | Decorated) else Unknown()


class TaskDecorator(Decorated):
    def attribute(self, machine: Machine, name: str) -> Any:
        if self.function is not MISSING:
            return super().attribute(machine, name)
        if name in ("run_if", "skip_if"):
            return NativeFunction(lambda machine, call: NativeFunction(lambda machine, call: call.get(0)))
        return TaskDecorator(name, self.options)

    def applied(self, machine: Machine, options: Call, function: Any) -> Any:
        if isinstance(function, TaskDecorator):  # `@setup` over `@task`
            return TaskDecorator(function.kind, function.options.extended(options), function.function)
        return super().applied(machine, options, function)

    def build(self, machine: Machine, call: Call, mapped: bool) -> Any:
        passed = {"op_args": machine.own(call.args, call.open), "op_kwargs": machine.own(call.kwargs, call.open)}
        given = Call(kwargs={"task_id": self.name}).extended(self.options)
        given.kwargs |= {"python_callable": self.function} | passed
        if self.options.open and "task_id" not in self.options.kwargs:
            given.kwargs["task_id"] = Unknown()
        classes = _OPERATORS.get(self.kind, (f"_{self.kind.title().replace('_', '')}DecoratedOperator",))
        task = make_task(machine, (*classes, "DecoratedOperator"), given, numbered=True)
        task.mapped = mapped
        return Output(task, whole=not mapped)


class GroupDecorator(Decorated):
    def build(self, machine: Machine, call: Call, mapped: bool) -> Any:
        given = Call(kwargs={"group_id": self.name}).extended(self.options)
        group = make_group(machine, given, numbered=True)
        call.kwargs.pop("**", None)
        group.enter(machine)
        try:
            result = invoke(machine, self.function, call)
        finally:
            group.leave(machine)
        return group if result is None else result


class DagDecorator(Decorated):
    used = False

    def applied(self, machine: Machine, options: Call, function: Any) -> Any:
        factory = DagDecorator(self.kind, options, function)
        if not machine.muted and not machine.task:
            machine.notes.built.append(factory)
        return factory

    def attribute(self, machine: Machine, name: str) -> Any:
        self.used = True
        return super().attribute(machine, name)

    def escape(self) -> None:
        self.used = True

    def build(self, machine: Machine, call: Call, mapped: bool) -> Any:
        self.used = True
        given = Call().extended(self.options)
        if not given.args and not given.kwargs.get("dag_id"):
            given.kwargs["dag_id"] = Unknown() if given.open else self.name
        # The function's parameters become Params, and its body is given stand-ins for them.
        function = self.function if isinstance(self.function, Function) else None
        names = function.parameters if function else []
        stated = given.kwargs.get("params") or {}
        if function and names:
            values = function.defaults | dict(zip(names, call.args, strict=False)) | call.kwargs
            added = {name: values.get(name, Unknown()) for name in names}
            given.kwargs["params"] = {**stated, **added} if isinstance(stated, dict) else Unknown()
        escape(call.values())
        dag = make_dag(machine, given)
        if function:
            dag.facts.trace = (*machine.trace, Place(function.closure.module.path, function.first_line))
        dag.enter(machine)
        try:
            invoke(machine, self.function, Call(kwargs={name: Unknown() for name in names}))
        finally:
            dag.leave(machine)
        return dag


class AssetDecorator(Decorated):
    """`@asset` builds a DAG of one task at once, and gives the Asset."""

    def applied(self, machine: Machine, options: Call, function: Any) -> Any:
        name = options.get(None, "name", default=getattr(function, "name", Unknown()))
        asset = make_asset(Call([name, options.get(None, "uri")]))
        given = Call([options.get(None, "dag_id", default=name)], {"schedule": options.get(None, "schedule")})
        given.places = options.places
        dag = make_dag(machine, given).enter(machine)
        task = {"task_id": getattr(function, "name", Unknown()), "python_callable": function, "outlets": [asset]}
        make_task(machine, ("_AssetMainOperator", "PythonOperator"), Call(kwargs=task))
        dag.leave(machine)
        return Unknown() if asset is MISSING else asset

    def attribute(self, machine: Machine, name: str) -> Any:
        return Unknown()


def decorator_named(name: str) -> Decorated | None:
    if not name.startswith(_HOMES):
        return None
    last = name.rpartition(".")[2]
    if last in ("task", "setup", "teardown"):
        return TaskDecorator("python", Call(kwargs={} if last == "task" else {f"is_{last}": True}))
    # `airflow.models.dag` and `airflow.sdk.definitions.dag` are modules.
    if last == "dag" and name not in ("airflow.models.dag", "airflow.sdk.definitions.dag"):
        return DagDecorator("dag", Call())
    if name == "airflow.sdk.asset":
        return AssetDecorator("asset", Call())
    return GroupDecorator("group", Call()) if last == "task_group" else None
