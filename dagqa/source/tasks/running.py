"""Reads the code of each task and callback, with the arguments that the DAG gives it."""

from collections import Counter
from collections.abc import Iterator
from datetime import datetime
from typing import Any

from dagqa.facts.source import UNKNOWN_PART, Crash, TaskSource
from dagqa.findings import Trace
from dagqa.source.authoring.graph import Dag, Output, Task
from dagqa.source.python.functions import Function, Generator, Partial, consumed, invoke
from dagqa.source.python.machine import Frame, Machine, Modelled, Module, OutOfSteps, Raised
from dagqa.source.python.values import MISSING, Call, MaybeAbsent, Taint, Unknown, is_incomplete, parts
from dagqa.source.tasks.actions import returned_keys
from dagqa.source.tasks.context import context_parameters, date_taints, note_dates
from dagqa.source.tasks.crashes import unfilled_parameters, unserializable
from dagqa.source.tasks.variables import note_logged
from dagqa.source.tasks.wiring import PROBES, branching
from dagqa.source.versions import CONTEXT_NAMES
from dagqa.templates import mask_expressions, varying_call

_STEPS_PER_TASK = 20_000
_STEPS_PER_FILE = 200_000
_RUNS_PER_FUNCTION = 60
_MAX_NESTING = 6
_MAX_WIDTH = 200
_CONTEXT = {
    name: MaybeAbsent(f"context.{name}", date_taints(name)) for name in sorted({*CONTEXT_NAMES, "templates_dict"})
}
_PUSH_THEIR_RESULT = ("PythonOperator", "_PythonDecoratedOperator")
# These call the function in the task's own process. Others, such as a virtualenv's, give it other names and context.
_CALL_IN_PROCESS = (
    *_PUSH_THEIR_RESULT,
    *("BranchPythonOperator", "_BranchPythonDecoratedOperator", "ShortCircuitOperator", "_BashDecoratedOperator"),
    *("_ShortCircuitDecoratedOperator", "PythonSensor", "DecoratedSensorOperator"),
)
_MAY_ADD_CONTEXT = {"default_args", "pre_execute", "on_execute_callback"}


class TaskReader:
    """Reads the tasks of one DAG file, within one budget of steps for all of them."""

    def __init__(self, machine: Machine, module: Module) -> None:
        self.machine = machine
        self.module = module
        self.steps = _STEPS_PER_FILE
        self.runs: Counter[Any] = Counter()
        self.results: dict[Task, Any] = {}

    def read(self, dag: Dag) -> list[TaskSource]:
        found = []
        callbacks = _callbacks(dag.given.kwargs, dag.facts.trace) | _callbacks(dag.default_args, dag.facts.trace)
        for task, facts in zip(dag.tasks, dag.facts.tasks, strict=True):
            facts.awaited = self._awaited(task)
            source = TaskSource(dag.facts.dag_id, task.task_id, task.trace[-1], dict(_partial_texts(task.given.kwargs)))
            if code := self._code(task, source):
                self.results[task] = self._run(source, task.trace, *code)
                source.pushed += returned_keys(self.results[task], task.given.kwargs)
                if not task.instance and task.given.kwargs.get("show_return_value_in_logs", True) is True:
                    note_logged(self.machine, self.results[task], (task.trace[0], self.machine.place), returned=True)
                self._add_wiring(task, source, code[0])
                self._finish_crashes(dag, task, source)
            else:
                source.pushed.append(UNKNOWN_PART)
            found.append(source)
            callbacks = _callbacks(task.given.kwargs, task.trace) | callbacks
        for callback, trace in callbacks.items():
            source = TaskSource(dag.facts.dag_id, None, trace[-1])
            self._run(source, trace, callback, Call([Unknown("context")]))
            found.append(source)
        return found

    def _code(self, task: Task, source: TaskSource) -> tuple[Modelled, Call] | None:
        if task.instance:
            for name in ("execute", "poke", "choose_branch"):
                if isinstance(method := task.instance.cls.find(name), Function):
                    names = task.instance.names
                    names.update({key: self._rendered(value, task) for key, value in names.items()})
                    return method, Call([task.instance, Unknown("context")])
        given = task.given
        function = given.kwargs.get("python_callable")
        if not isinstance(function, Modelled):
            return None
        args, kwargs = (self._rendered(given.kwargs.get(name), task) for name in ("op_args", "op_kwargs"))
        call = Call(args if isinstance(args, list | tuple) else (), dict(kwargs) if isinstance(kwargs, dict) else {})
        call.open = given.open or any(isinstance(value, Unknown) or is_incomplete(value) for value in (args, kwargs))
        context: dict[str, Unknown] = dict(_CONTEXT)
        if isinstance(function, Function):
            if isinstance(args, list | tuple | None) and isinstance(kwargs, dict | None):
                source.crashes += unfilled_parameters(function, call)
                source.context += context_parameters(function, call)
            with_default = (name for name, default in function.defaults.items() if default is not None)
            context |= {
                name: Unknown(context[name].name, date_taints(name)) for name in with_default if name in context
            }
            for name in function.positional[: len(call.args)]:
                context.pop(name, None)
        call.kwargs = context | call.kwargs
        return function, call

    def _add_wiring(self, task: Task, source: TaskSource, function: Modelled) -> None:
        note_dates(self.machine, self.results[task], (task.trace[0], self.machine.place))
        source.takes = [part.task.task_id for part in parts(task.given.kwargs) if isinstance(part, Output)]
        source.raises = bool(source.raises) if source.complete else None
        chooses = getattr(function, "name", "") == "choose_branch" or not task.instance
        if chooses and any("Branch" in name for name in task.classes):
            source.branching = branching(function, self.results[task])

    def _awaited(self, task: Task) -> tuple[tuple[datetime, tuple[datetime, ...]], ...]:
        """Try a sensor's `execution_date_fn` on some dates. Return nothing unless every result is known."""
        function: Any
        function, found = task.given.kwargs.get("execution_date_fn"), []
        for date in PROBES if isinstance(function, Function | Partial) else ():
            call = Call([date])
            call.open = True
            self.runs.pop(_code_key(function), None)
            result = self._run(TaskSource("", None, task.trace[-1]), task.trace, function, call)
            dates = result if isinstance(result, list) and not is_incomplete(result) else [result]
            if not all(isinstance(each, datetime) and each.tzinfo for each in dates):
                return ()
            found.append((date, tuple(dates)))
        return tuple(found)

    def _finish_crashes(self, dag: Dag, task: Task, source: TaskSource) -> None:
        """Add a result that cannot be pushed, and drop the crashes that the way the task is called leaves unsure."""
        given, stated = task.given.kwargs, dag.given.get(None, "default_args")
        defaults_known = isinstance(stated, dict | None) and not is_incomplete(stated) and not task.given.open
        pushes = task.classes[0] in _PUSH_THEIR_RESULT and (dag.default_args | given).get("do_xcom_push", True) is True
        if pushes and defaults_known and (what := unserializable(self.results[task])):
            source.crashes.append(Crash("xcom", what, (self.machine.place,)))
            self.results[task] = Unknown()  # No later task gets it.
        inherits = (_MAY_ADD_CONTEXT | {"op_args", "op_kwargs"}) & dag.default_args.keys()
        if not defaults_known or inherits or _MAY_ADD_CONTEXT & given.keys() or task.arguments_escaped:
            source.crashes = [crash for crash in source.crashes if crash.kind not in ("key", "parameter")]
        own_execute = task.instance and any(task.instance.cls.find(name) is not MISSING for name in ("execute", "poke"))
        if not own_execute and task.classes[0] not in _CALL_IN_PROCESS:
            source.crashes = []

    def _rendered(self, value: Any, task: Task, depth: int = 0) -> Any:
        """Return what the task receives: templates are filled in, and outputs are what their tasks return."""
        if isinstance(value, Output):
            return self.results.get(value.task, Unknown()) if value.whole else Unknown()
        if isinstance(value, str) and "{" in value and (text := mask_expressions(value)) != value:
            clock = varying_call(value)
            return Unknown("", frozenset([Taint("clock", task.trace[-1], (clock,))] if clock else []), text)
        if not isinstance(value, list | tuple | dict) or len(value) > _MAX_WIDTH or depth > 2:
            return value
        if isinstance(value, dict):
            return self.machine.own(
                {k: self._rendered(v, task, depth + 1) for k, v in value.items()}, is_incomplete(value)
            )
        return self.machine.own([self._rendered(each, task, depth + 1) for each in value], is_incomplete(value))

    def _run(self, source: TaskSource, trace: Trace, function: Modelled, call: Call) -> Any:
        machine = self.machine
        inner = function.function if isinstance(function, Partial) else function
        key = _code_key(function)
        self.runs[key] += 1
        if self.steps <= 0 or self.runs[key] > _RUNS_PER_FUNCTION:
            source.complete, source.too_long = False, self.runs[key] == 1
            return Unknown()
        machine.begin(source, _STEPS_PER_TASK)
        machine.frame = Frame(self.module.scope, trace[0].line)
        if not (isinstance(inner, Function) and inner.closure.module is self.module):
            machine.frames.append(machine.frame)
        try:
            result = invoke(machine, function, call)
            consumed(result)
            # Airflow runs a generator function to its end, and takes what it yields for Asset events.
            yields = not isinstance(inner, Function) or inner.node in inner.closure.module.generators
            return Unknown() if yields and isinstance(result, Generator) else result
        except Raised:
            source.pushed.append(UNKNOWN_PART)
            return Unknown()
        except (OutOfSteps, RecursionError):
            source.complete, source.too_long = False, True
            return Unknown()
        finally:
            self.steps -= _STEPS_PER_TASK - machine.steps


def _code_key(function: Any) -> Any:
    inner = function.function if isinstance(function, Partial) else function
    return inner.node if isinstance(inner, Function) else inner


def _callbacks(arguments: Any, trace: Trace) -> dict[Modelled, Trace]:
    given = [value for name, value in arguments.items() if isinstance(name, str) and name.endswith("_callback")]
    flat = [each for value in given for each in (value if isinstance(value, list) else [value])]
    return {callback: trace for callback in flat if isinstance(callback, Function | Partial)}


def _partial_texts(
    value: dict[Any, Any] | list[Any] | tuple[Any, ...], path: tuple[Any, ...] = ()
) -> Iterator[tuple[str, str]]:
    """Yield the arguments that are known only in part. The others are among the task's facts."""
    if len(path) >= _MAX_NESTING or len(value) > _MAX_WIDTH:
        return
    for key, each in value.items() if isinstance(value, dict) else enumerate(value):
        if isinstance(each, Unknown):
            yield ".".join(map(str, (*path, key))), each.text or UNKNOWN_PART
        elif isinstance(each, dict | list | tuple):
            yield from _partial_texts(each, (*path, key))
