"""Records what the code of a task or a callback takes from its context, and where the run's dates end up."""

import ast
import re
from itertools import takewhile
from typing import Any

from dagqa.facts.source import ContextUse, DateUse
from dagqa.findings import Place, Trace
from dagqa.source.python.functions import Function
from dagqa.source.python.machine import Machine
from dagqa.source.python.values import NO_TAINTS, Call, MaybeAbsent, Taint, Taints, Unknown, taints_of
from dagqa.source.versions import CONTEXT_NAMES, DATED_NAMES, REMOVED_ATTRIBUTES, REMOVED_NAMES

WHOLE_CONTEXT = re.compile(r"context|airflow\.[\w.]*get_current_context\(\)")
SPANS = ("pendulum.interval", "pendulum.period", "pandas.date_range")
MOVES_A_DATE = re.compile(r".*\.(?:add|subtract|start_of|end_of|previous|next|set|at|on|ds_add)")


def date_taints(key: str) -> Taints:
    return frozenset({Taint("run-date", Place("", 0), (key,))}) if key in DATED_NAMES else NO_TAINTS


def context_item(machine: Machine, value: Any, key: Any, required: bool) -> Unknown | None:
    """Record `context[key]` or `context.get(key)`. Return the item, unless `value` is a dict that holds it."""
    if not machine.task or not isinstance(key, str) or key not in CONTEXT_NAMES:
        return None
    is_whole = isinstance(value, Unknown) and WHOLE_CONTEXT.fullmatch(value.name)
    is_keywords = isinstance(value, dict) and type(value.get("var")) is MaybeAbsent  # `**context`
    if is_whole or (is_keywords and (key not in value or type(value[key]) is MaybeAbsent)):
        _note(machine, key, required and machine.surely_runs)
    return Unknown(f"context.{key}", date_taints(key)) if is_whole else None


def note_attribute(machine: Machine, name: str) -> None:
    """Record an attribute of the run or of the task instance that some release lacks."""
    if name.startswith("context.") and (key := name.removeprefix("context.")) in REMOVED_ATTRIBUTES:
        _note(machine, key, machine.surely_runs)


def _note(machine: Machine, key: str, required: bool) -> None:
    if machine.task and (use := ContextUse(key, machine.trace, required)) not in machine.task.context:
        machine.task.context.append(use)


def context_parameters(function: Function, call: Call) -> list[ContextUse]:
    """List the dates and removed keys that a function takes as parameters. `call` holds what the DAG passes."""
    wanted = (DATED_NAMES | REMOVED_NAMES).intersection(function.parameters)
    wanted -= {*function.positional[: len(call.args)], *call.kwargs}
    if not wanted or call.open:
        return []
    unused = {*wanted} & function.defaults.keys()
    for node in takewhile(lambda _: unused, ast.walk(function.node)):
        unused.discard(getattr(node, "id", ""))
    path, arguments = function.closure.module.path, function.node.args
    return [
        ContextUse(each.arg, (Place(path, each.lineno),), each.arg not in function.defaults)
        for each in (*arguments.posonlyargs, *arguments.args, *arguments.kwonlyargs)
        if each.arg in wanted - unused
    ]


def note_dates(machine: Machine, values: Any, trace: Trace = (), compared: bool = False) -> None:
    """Record the run's dates among values that leave the task's code."""
    if machine.task and not machine.muted and (keys := _dates_in(values)):
        use = DateUse(keys, trace or machine.trace, compared)
        machine.task.dates += [] if use in machine.task.dates else [use]


def note_comparison(machine: Machine, operands: list[Any]) -> None:
    if not all(map(_dates_in, operands)):  # Comparing the ends with each other selects nothing.
        note_dates(machine, operands, compared=True)


def _dates_in(value: Any) -> tuple[str, ...]:
    return tuple(sorted(taint.names[0] for taint in taints_of(value) if taint.kind == "run-date"))
