"""Recognises Airflow's classes and functions by name, and builds what they would."""

import re
from itertools import pairwise
from typing import Any

from dagqa.source.authoring.assets import all_of, any_of, make_asset
from dagqa.source.authoring.builder import OPERATOR_NAME, PartialOperator
from dagqa.source.authoring.graph import Label, Output, Task, link
from dagqa.source.python.classes import unwrapped
from dagqa.source.python.machine import Machine
from dagqa.source.python.values import MISSING, Call, Unknown, escape, is_vague

_AUTHORING = re.compile(
    r"airflow\.(?:(?:decorators|sdk|models|utils|datasets|providers\.common\.compat)\.(?:\w+\.)*)?(\w+)"
)
# These cannot add a task or an edge.
_HARMLESS = re.compile(
    r"(?:builtins|datetime|pendulum|os|logging|json|re|pathlib|kubernetes|docker|math|textwrap|time|uuid|random|sys"
    r"|airflow\.(?:configuration|timetables|macros|sdk\.(?:Param|literal)|models\.(?:param|Param)))\b|.*\(\)\.[a-z_]+$"
)


def build(machine: Machine, name: str, call: Call) -> Any:
    """The result of a call at parse time, or MISSING when it builds nothing."""
    builder = machine.builder
    owner, _, last = name.rpartition(".")
    if (match := _AUTHORING.fullmatch(name)) and (result := _of_airflow(machine, match[1], call)) is not MISSING:
        return result
    if last == "partial" and OPERATOR_NAME.search(owner):
        return PartialOperator((owner.rpartition(".")[2],), call)
    if last[:1].isupper() and (OPERATOR_NAME.search(last) or ("task_id" in call.kwargs and name.startswith("airflow"))):
        return builder.make_task(machine, (last,), call)
    if name == "airflow.sdk.Asset.ref":
        return make_asset(call)
    if last == "DbtDag":
        dag = builder.make_dag(machine, call)
        dag.escape()  # Cosmos adds the tasks.
        return dag
    if not _HARMLESS.match(name):
        builder.lose_track(machine)
    return MISSING


def _of_airflow(machine: Machine, name: str, call: Call) -> Any:
    match name:
        case "DAG":
            return machine.builder.make_dag(machine, call)
        case "TaskGroup":
            return machine.builder.make_group(machine, call)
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
        machine.builder.lose_track(machine, everywhere=True)
    for before, after in pairwise(call.args):
        if linear or not (isinstance(before, list | tuple) and isinstance(after, list | tuple)):
            link(machine, before, after)
        elif is_vague(before) or is_vague(after):
            escape([before, after])
        elif len(before) != len(after):
            machine.fail(
                "ValueError", f"Chain not supported for different length Iterable. Got {len(before)} and {len(after)}."
            )
        else:
            for first, second in zip(before, after, strict=True):
                link(machine, first, second)
