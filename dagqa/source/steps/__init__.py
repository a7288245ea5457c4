"""Lists what a task does to tables and files, from its arguments and its code."""

import re
from collections.abc import Iterable, Iterator
from typing import Any

from msgspec.structs import replace

from dagqa.facts.parsing import TaskFacts
from dagqa.facts.source import ANY_FILE, ANY_TABLE, UNKNOWN_PART, VARYING_PART, Action, Step, StepKind, TaskSource
from dagqa.findings import Place, Trace
from dagqa.source.steps.shell import shell_steps
from dagqa.source.steps.sql import sql_steps
from dagqa.templates import mask_expressions, varying_call

Scripts = dict[str, tuple[str, str]]

_SQL_ARGUMENT = re.compile(r"(?:sql|query|preoperator|pre_sql|configuration\.query\.query)(?:\.\d+)?")
_DESTINATION = re.compile(r"destination_\w*table|.*destination_?[tT]able\.table_?[iI]d|table(?:_name|_id)?")
_NAMES_DATA = re.compile(r"(?i)key|prefix|object|path|file|table|partition|uri|endpoint")
_NAMES_OUTPUT = re.compile(r"^(?!op_)\w*(?:output|local|target|dest|dst|filename)")
_DELETES = re.compile(r"(?:Delete|Drop|Truncate)(?![a-z])")
_REMOVING_SQL = re.compile(r"(?i)\s*(?:delete\s+from|truncate|drop\s+table)\s")
_MAX_PARTS = 500


def texts_of(task: TaskFacts, source: TaskSource | None) -> dict[str, str]:
    """Return every text among the arguments. A nested one is named by its keys, joined with dots."""
    found = dict(source.texts) if source else {}
    pending: list[tuple[str, Any]] = [(name, argument.value) for name, argument in task.arguments.items()]
    for name, value in pending:
        if isinstance(value, str):
            found[name] = value
        elif isinstance(value, dict | list) and len(pending) < _MAX_PARTS:
            pairs = value.items() if isinstance(value, dict) else enumerate(value)
            pending += [(f"{name}.{key}", each) for key, each in pairs]
    # What varies from one parse to the next is a finding of its own.
    return {name: text.replace(VARYING_PART, UNKNOWN_PART) for name, text in found.items()}


def steps_of(task: TaskFacts, source: TaskSource | None, scripts: Scripts) -> list[Step]:
    texts = texts_of(task, source)
    steps = list(_of_load(task, texts))
    for name, text in texts.items():
        steps += _of_argument(task, name, text, scripts)
    for action in source.actions if source else ():
        steps += _of_action(action)
    if _DELETES.search(task.operator):
        steps += _of_deleting_operator(task, texts)
    if source and not source.complete:
        steps += [ANY_TABLE, ANY_FILE]
    return [replace(step, task_id=task.task_id) for step in steps]


def _at(task: TaskFacts, name: str) -> Trace:
    argument = task.arguments.get(name.partition(".")[0])
    place = argument.place if argument else None
    return (*task.trace[:-1], place) if place and place.path == task.trace[-1].path else task.trace


def _of_load(task: TaskFacts, texts: dict[str, str]) -> Iterator[Step]:
    table = next((mask_expressions(text) for name, text in texts.items() if _DESTINATION.fullmatch(name)), UNKNOWN_PART)
    for name, text in texts.items():
        if name.lower().replace("_", "").endswith("writedisposition") and text != "WRITE_EMPTY":
            kind: StepKind = "append" if text == "WRITE_APPEND" else "replace"
            yield Step(
                kind, table, on_table=True, whole=text == "WRITE_TRUNCATE" and "$" not in table, trace=_at(task, name)
            )
    if task.operator in ("S3ToRedshiftOperator", "GenericTransfer") and not {"**", "insert_args"} & set(task.arguments):
        kind = "append" if texts.get("method", "APPEND") == "APPEND" else "replace"
        yield Step(kind, table, on_table=True, trace=task.trace)


def _of_deleting_operator(task: TaskFacts, texts: dict[str, str]) -> Iterator[Step]:
    """Take an operator such as BigQueryDeleteTableOperator to remove whatever its arguments name."""
    if "Dataset" in task.operator:
        yield ANY_TABLE
    for target in (mask_expressions(text) for name, text in texts.items() if name != "task_id"):
        yield from (Step("remove", target, on_table, certain=False) for on_table in (True, False))


def _of_argument(task: TaskFacts, name: str, text: str, scripts: Scripts) -> Iterable[Step]:
    is_sql = _SQL_ARGUMENT.fullmatch(name) or (name != "bash_command" and _REMOVING_SQL.match(text))
    if not is_sql and name != "bash_command":
        clock = varying_call(text) if _NAMES_DATA.search(name) and not name.startswith("op_") else None
        if clock:
            return [Step("varying", mask_expressions(text), cause=clock, trace=_at(task, name))]
        # An operator that is told where to put a file writes it anew.
        return [Step("replace", mask_expressions(text), certain=False)] if _NAMES_OUTPUT.search(name) else []
    path, text = scripts.get(text, (None, text))
    if path is None and text.endswith((".sql", ".sh")) and " " not in text:
        return [ANY_TABLE, ANY_FILE]
    clock = varying_call(text)
    steps = (
        sql_steps(mask_expressions(text))
        if is_sql
        else shell_steps(mask_expressions(text), "cwd" not in task.arguments)
    )
    return [
        replace(
            step,
            trace=(*task.trace, Place(path, step.line + 1)) if path else _at(task, name),
            certain=step.certain and "{% if" not in text,
            cause=clock if clock and (step.cause or step.kind == "varying") else step.cause,
        )
        for step in steps
        if "Sensor" not in task.operator and "Check" not in task.operator
    ]


def _of_action(action: Action) -> Iterator[Step]:
    if action.kind == "sql":
        parameter_varies = action.cause is not None and VARYING_PART not in action.target
        steps: Iterable[Step] = sql_steps(action.target, parameter_varies, action.repeated)
    elif action.kind == "shell":
        steps = shell_steps(action.target, in_throwaway_folder=False)
    elif action.kind == "upload":
        steps = ()
    else:
        steps = [Step(action.kind, action.target, action.on_table, whole=action.kind == "replace")]
    for step in steps:
        varies = step.kind == "varying" or VARYING_PART in step.target
        yield replace(
            step,
            trace=action.trace,
            certain=step.certain and action.certain,
            cause=(action.cause or step.cause) if varies else None,
            origin=action.origin if varies else None,
        )
