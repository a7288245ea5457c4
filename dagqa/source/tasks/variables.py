"""Reads and writes of Variables, and where their values are logged."""

import re
from typing import Any

from msgspec.structs import replace

from dagqa.facts.source import HOLE, LoggedVariable, VariableUse
from dagqa.findings import Trace
from dagqa.source.python.machine import Flow, Machine
from dagqa.source.python.values import MISSING, VARIABLE_TEXT, Call, Mark, Unknown, marks_of, text_of, truth

_USE = re.compile(r"(airflow[\w.]*)\.Variable(?:\(\))?\.(get|get_variable_from_secrets|set|setdefault|update|delete)")
_LOGS = re.compile(
    r"builtins\.print|pprint\.pprint|sys\.std(?:out|err)\.write"
    r"|(?:logging|(?:logging|structlog|loguru)\..*|.*\.log(?:ger)?)\.(?:debug|info|warning|warn|error|exception|critical)"
)


def use_variable(machine: Machine, name: str, call: Call) -> Any:
    match = _USE.fullmatch(name)
    if not match:
        return MISSING
    module, method = match.groups()
    key = given if isinstance(given := call.get(0, "key"), str) else None
    writes = method in ("set", "update", "delete")
    machine.effect("variable-write" if writes else "variable-read", key or f"Variable.{method}")
    if machine.task and not machine.muted and method != "delete":
        has_default = method == "setdefault" or call.get(1, "default", "default_var", default=MISSING) is not MISSING
        use = VariableUse(
            writes,
            text_of(given),
            machine.trace,
            module,
            keywords=tuple(call.kwargs) if method in ("get", "set") else (),
            optional=has_default or bool(machine.guards) or machine.in_branch,
        )
        _record(machine, machine.task.variables, use)
    if writes:
        return None
    is_text = method == "get" and truth(call.get(2, "deserialize_json")) is False
    if is_text:
        machine.read_as_text.add(machine.place)
    return Unknown(
        VARIABLE_TEXT if is_text and machine.task else "",
        frozenset({Mark("variable", machine.place, (key,))} if key else ()),
    )


def _record(machine: Machine, uses: list[VariableUse], use: VariableUse) -> None:
    same = next((index for index, old in enumerate(uses) if (old.key, old.trace) == (use.key, use.trace)), None)
    if same is None:
        uses.append(use)
    elif use.key != HOLE and machine.loop_branches == machine.branches and Flow.RETURN not in machine.frame.left:
        uses[same] = replace(uses[same], repeated=True)


def note_logging(machine: Machine, name: str, call: Call) -> None:
    if machine.task and _LOGS.fullmatch(name) and "file" not in call.kwargs:
        note_shown(machine, call.args, machine.trace)
    elif name.endswith(".mask_secret"):
        machine.masked |= marks_of(call.values())


def note_shown(machine: Machine, value: Any, trace: Trace, returned: bool = False) -> None:
    for mark in sorted(marks_of(value)):
        logged = LoggedVariable(
            mark.names, trace, machine.held_as.get(mark, ""), mark.place in machine.read_as_text, returned
        )
        if (
            machine.task
            and mark.kind == "variable"
            and mark not in machine.masked
            and logged not in machine.task.logged
        ):
            machine.task.logged.append(logged)
