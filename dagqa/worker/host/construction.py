"""Notes the line and the arguments of each DAG, task and edge as it is made."""

import functools
import inspect
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from types import CodeType, FrameType
from typing import Any

from dagqa.findings import Place, Trace
from dagqa.frames import project_paths, project_trace
from dagqa.patching import Patch
from dagqa.project import Project
from dagqa.worker.host.definitions import DAG, BaseOperator
from dagqa.worker.host.version import AIRFLOW_3

if AIRFLOW_3:
    from airflow.sdk.definitions._internal.node import DAGNode
else:
    from airflow.models.taskmixin import DAGNode

_POSITIONAL = ("dag_id", "description", "schedule_interval", "schedule") if not AIRFLOW_3 else ("dag_id",)
_SET_LATER = ("catchup", "max_active_runs")
_FILLED_IN = ("max_active_runs", 16)  # dag-factory passes Airflow's default on as if the author had chosen it.
_Operators: Any = type(BaseOperator)
_EDGE_OWNER = next(kind for kind in DAGNode.__mro__ if "_set_relatives" in vars(kind))


def _inner(code: CodeType, name: str) -> CodeType:
    return {each.co_name: each for each in code.co_consts if isinstance(each, CodeType)}[name]


# Where `@dag` calls the DAG's constructor.
_DAG_FACTORY = _inner(_inner(sys.modules[DAG.__module__].dag.__code__, "wrapper"), "factory")


@dataclass
class Construction:
    """A DAG or a task, with the lines and the arguments that made it."""

    thing: Any
    trace: Trace
    arguments: dict[str, Any]
    initial: dict[str, Any] = field(default_factory=dict)

    def final_arguments(self) -> dict[str, Any]:
        """Return the arguments, with what was assigned afterwards, as in `dag.catchup = False`."""
        now = {name: getattr(self.thing, name) for name in self.initial}
        return self.arguments | {name: value for name, value in now.items() if value != self.initial[name]}


@dataclass
class ConstructionLog:
    """The DAGs, tasks and edges that are made while its patches are in place."""

    project: Project
    dags: dict[int, Construction] = field(default_factory=dict)
    tasks: dict[int, Construction] = field(default_factory=dict)
    edges: dict[tuple[int, int], Trace] = field(default_factory=dict)
    """All three are keyed by `id`, in the order of making."""
    _decorated: dict[Callable[..., Any], dict[str, Any]] = field(default_factory=dict)

    def patches(self) -> Iterator[Patch]:
        yield DAG, "__init__", self._dag_init(DAG.__init__)
        yield DAG, "add_task", self._add_task(DAG.add_task)
        yield _Operators, "__call__", self._operator_call(_Operators.__call__)
        yield _EDGE_OWNER, "_set_relatives", self._set_relatives(DAGNode._set_relatives)
        if not AIRFLOW_3:
            import airflow.decorators

            module = sys.modules["airflow.models.dag"]
            decorator = self._dag_decorator(module.dag)
            yield module, "dag", decorator
            yield airflow.decorators, "dag", decorator

    def _dag_init(self, original: Callable[..., None]) -> Callable[..., None]:
        @functools.wraps(original)
        def __init__(dag: Any, *args: Any, **kwargs: Any) -> None:
            caller = sys._getframe(1)
            original(dag, *args, **kwargs)
            if "fileloc" not in kwargs:
                dag.fileloc = caller.f_code.co_filename  # Airflow takes it from its caller, which is now this wrapper.
            arguments = dict(zip(_POSITIONAL, args, strict=False)) | kwargs
            trace = project_trace(self.project, caller)
            if function := _decorated_function(caller):
                arguments = {"dag_id": dag.dag_id} | self._decorated.get(function, arguments)
                trace = (*trace, *self._definition(function))
            elif caller.f_globals.get("__name__", "").startswith("dagfactory."):
                arguments = {name: value for name, value in arguments.items() if (name, value) != _FILLED_IN}
            self.dags[id(dag)] = Construction(dag, trace, arguments, {name: getattr(dag, name) for name in _SET_LATER})

        return __init__

    def _definition(self, function: Callable[..., Any]) -> Trace:
        code = getattr(inspect.unwrap(function), "__code__", None)
        path = code and project_paths(self.project)[code.co_filename]
        return (Place(path, code.co_firstlineno),) if code and path else ()

    def _dag_decorator(self, original: Callable[..., Any]) -> Callable[..., Any]:
        """Record the arguments of Airflow 2's `@dag`, which passes every default on as if the author had set it."""

        @functools.wraps(original)
        def dag(*args: Any, **kwargs: Any) -> Any:
            decorate = original(*args, **kwargs)

            def remember(function: Callable[..., Any]) -> Any:
                self._decorated[function] = dict(zip(_POSITIONAL[1:], args[1:], strict=False)) | kwargs
                return decorate(function)

            return remember

        return dag

    def _operator_call(self, original: Callable[..., Any]) -> Callable[..., Any]:
        def call(kind: type, /, *args: Any, **kwargs: Any) -> Any:
            task = original(kind, *args, **kwargs)
            self.tasks[id(task)] = Construction(task, project_trace(self.project, sys._getframe(1)), kwargs)
            return task

        return call

    def _add_task(self, original: Callable[..., None]) -> Callable[..., None]:
        def add_task(dag: Any, task: Any) -> None:
            if not isinstance(task, BaseOperator) and id(task) not in self.tasks:
                arguments = {"task_id": task.task_id, **getattr(task, "partial_kwargs", {})}
                self.tasks[id(task)] = Construction(task, project_trace(self.project, sys._getframe(1)), arguments)
            original(dag, task)

        return add_task

    def _set_relatives(self, original: Callable[..., None]) -> Callable[..., None]:
        def set_relatives(task: Any, task_or_task_list: Any, upstream: bool = False, edge_modifier: Any = None) -> None:
            original(task, task_or_task_list, upstream, edge_modifier)
            trace = project_trace(self.project, sys._getframe(1))
            for other in task_or_task_list if isinstance(task_or_task_list, Sequence) else [task_or_task_list]:
                for end in other.leaves if upstream else other.roots:
                    self.edges.setdefault((id(end), id(task)) if upstream else (id(task), id(end)), trace)

        return set_relatives


def _decorated_function(caller: FrameType) -> Callable[..., Any] | None:
    return caller.f_locals["f"] if caller.f_code is _DAG_FACTORY else None
