"""The XComs that a Python task pushes and pulls."""

import ast
import re
from typing import Any

from dagqa.facts.source import HOLE, Pull
from dagqa.source.python.functions import Function
from dagqa.source.python.machine import Machine
from dagqa.source.python.values import Call, Unknown, is_vague, parts, text_of

_INSTANCE = re.compile(r"(?:context\.(?:ti|task_instance|task)|.*get_current_context\(\)(?:\[\]|\.get\(\))?)$")
_NOT_A_DICT = re.compile(r"(?:int|str|float|bool|None|[lL]ist)\b")


def note_xcoms(machine: Machine, name: str, call: Call) -> None:
    if not machine.task:
        return
    if name.endswith((".xcom_push", "XCom.set")):
        machine.task.pushed.append(text_of(call.get(0, "key", default=Unknown())))
    elif name.endswith(".xcom_pull"):
        # A task's id means another task when a DAG's id is given.
        if machine.surely_runs and call.get(1, "dag_id") is None:
            ids = (part for part in parts(call.get(0, "task_ids")) if isinstance(part, str))
            machine.task.pulls += [Pull(task_id, machine.trace) for task_id in ids]
    elif any(isinstance(part, Unknown) and _INSTANCE.match(part.name) for part in parts(call.values())):
        machine.task.pushed.append(HOLE)  # Code that is not followed can push what it likes.


def returned_keys(result: Any, given: dict[str, Any]) -> list[str]:
    if result is None:
        return []
    function = given.get("python_callable")
    annotation = getattr(function.node, "returns", None) if isinstance(function, Function) else ast.Name("dict")
    if not given.get("multiple_outputs") and (annotation is None or _NOT_A_DICT.match(ast.unparse(annotation))):
        return ["return_value"]
    return ["return_value", *(map(text_of, result) if isinstance(result, dict) and not is_vague(result) else [HOLE])]
