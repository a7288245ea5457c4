"""Reads what a task's code says about other tasks: a branch's choices, the run that a sensor awaits, locked files."""

import ast
from datetime import UTC, datetime, timedelta
from typing import Any

from dagqa.facts.source import Branching, Lock
from dagqa.findings import Place
from dagqa.source.python.functions import Function
from dagqa.source.python.machine import Machine
from dagqa.source.python.values import Call, OneOf, Unknown, is_constant, text_of, truth

PROBES = [datetime(2025, 1, 20, tzinfo=UTC) + step * timedelta(days=1, hours=1, minutes=1) for step in range(24)]
"""Logical dates to try an `execution_date_fn` on: every hour and weekday, and the turn of a month."""


def branching(function: Any, result: Any) -> Branching:
    """Describe what a branch's function returns."""
    options = list(result.options) if isinstance(result, OneOf) else [result]
    nodes = list(ast.walk(function.node)) if isinstance(function, Function) else []
    returns = [node.value for node in nodes if isinstance(node, ast.Return) and node.value]
    returns += [function.node.body] if nodes and isinstance(function.node, ast.Lambda) else []
    # A text is placed at the last line that returns it, or else at its first line.
    written = [*reversed(nodes), *(node for value in returns for node in ast.walk(value))]
    texts = {
        node.value: node.lineno for node in written if isinstance(node, ast.Constant) and isinstance(node.value, str)
    }
    choices = [_ids(option) for option in options]
    path = function.closure.module.path if nodes else ""
    return Branching(
        tuple(dict.fromkeys(choice for choice in choices if choice is not None)),
        complete=None not in choices,
        places={text: Place(path, line) for text, line in texts.items()},
        invalid=tuple(
            repr(each) for each, ids in zip(options, choices, strict=True) if ids is None and is_constant(each)
        ),
    )


def _ids(option: Any) -> tuple[str, ...] | None:
    listed = list(option) if isinstance(option, list | tuple | set | dict) else [] if option is None else [option]
    return tuple(sorted(listed)) if is_constant(option) and all(isinstance(each, str) for each in listed) else None


def note_lock(machine: Machine, name: str, call: Call) -> None:
    """Record a DuckDB file that the task opens. No other process can open it while one has it open for writing."""
    if name != "duckdb.connect" or not machine.task or machine.guards or machine.muted:
        return
    path, read_only = call.get(0, "database"), truth(call.get(1, "read_only", default=False))
    if path is None or isinstance(path, Unknown) or read_only is None or call.get(2, "config") is not None:
        return
    if (file := text_of(path)) and ":" not in file:  # Not `:memory:`, or a service.
        machine.task.locks.append(Lock(file.removeprefix(f"{machine.codebase.root}/"), not read_only, machine.trace))
