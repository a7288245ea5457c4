"""Records reads and writes of Variables, and what becomes of their values."""

import re
from typing import Any

from msgspec.structs import replace

from dagqa.facts.source import UNKNOWN_PART, LoggedVariable, UndecodedUse, UsedAs, VariableUse
from dagqa.findings import Trace
from dagqa.source.python.machine import Flow, Machine
from dagqa.source.python.values import MISSING, VARIABLE_TEXT, Call, Taint, Unknown, taints_of, text_of, truth
from dagqa.source.tasks.crashes import note_variable_fallback, note_variable_value

_USE = re.compile(r"(airflow[\w.]*)\.Variable(?:\(\))?\.(get|get_variable_from_secrets|set|setdefault|update|delete)")
_LOGS = re.compile(
    r"builtins\.print|pprint\.pprint|sys\.std(?:out|err)\.write"
    r"|(?:logging|(?:logging|structlog|loguru)\..*|.*\.log(?:ger)?)\.(?:debug|info|warning|warn|error|exception|critical)"
)
_SET_KEYWORDS = {"key", "value", "description", "serialize_json"}
_TAKE_NUMBERS = ("builtins.range", "time.sleep", "datetime.timedelta", "pendulum.duration")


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
        # A keyword that it lacks is the cause, and has its own rule.
        if method == "set" and call.kwargs.keys() <= _SET_KEYWORDS and truth(call.get(3, "serialize_json")) is False:
            note_variable_value(machine, call.get(1, "value"))
        elif method == "get" and not has_default:
            note_variable_fallback(machine, use.key)
    if writes:
        return None
    is_text = method == "get" and truth(call.get(2, "deserialize_json")) is False
    if is_text:
        machine.notes.read_as_text.add(machine.place)
    return Unknown(
        VARIABLE_TEXT if is_text and machine.task else "",
        frozenset({Taint("variable", machine.place, (key,))} if key else ()),
    )


def _record(machine: Machine, uses: list[VariableUse], use: VariableUse) -> None:
    same = next((index for index, old in enumerate(uses) if _call_of(old) == _call_of(use)), None)
    if same is None:
        uses.append(use)
    # A loop that may have been left by now is retrying or polling, and is meant to look again.
    elif (
        use.key != UNKNOWN_PART and machine.loop_branches == machine.branches and machine.frame.left <= {Flow.CONTINUE}
    ):
        uses[same] = replace(uses[same], repeated=True)


def _call_of(use: VariableUse) -> object:
    return use.writes, use.key, use.trace


def _is_text(value: Any) -> bool:
    return type(value) is Unknown and value.name == VARIABLE_TEXT


def note_assignment(machine: Machine, name: str, value: Any) -> None:
    if _is_text(value):
        for taint in value.taints:
            machine.notes.held_as.setdefault(taint, name)


def note_used_as(machine: Machine, value: Any, used_as: UsedAs, part: str = "") -> None:
    if machine.task and _is_text(value) and machine.surely_runs:
        machine.task.undecoded += [UndecodedUse(taint.names[0], used_as, machine.trace, part) for taint in value.taints]


def note_arguments(machine: Machine, name: str, call: Call) -> None:
    """Record what a call that leaves the project does with the values of Variables."""
    if _LOGS.fullmatch(name) and "file" not in call.kwargs:
        note_logged(machine, call.args, machine.trace)
    elif name.endswith(".mask_secret"):
        machine.notes.masked |= taints_of(call.values())
    elif name in _TAKE_NUMBERS:
        for value in call.values():
            note_used_as(machine, value, "number")


def note_logged(machine: Machine, value: Any, trace: Trace, returned: bool = False) -> None:
    notes = machine.notes
    for taint in sorted(taint for taint in taints_of(value) if taint.kind == "variable" and taint not in notes.masked):
        logged = LoggedVariable(
            taint.names, trace, notes.held_as.get(taint, ""), taint.place in notes.read_as_text, returned
        )
        if machine.task and logged not in machine.task.logged:
            machine.task.logged.append(logged)
