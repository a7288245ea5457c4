"""Collects the steps of a DAG's tasks from their arguments and their code, and tells how they bear on each other."""

import re
import sys
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property, lru_cache
from typing import Any

from msgspec.structs import replace

from dagqa.checks.rerun.suspected.shell import shell_steps
from dagqa.checks.rerun.suspected.sql import MAY_BE_AT_FAULT, sql_steps
from dagqa.checks.rerun.suspected.steps import ANY_FILE, ANY_TABLE, Kind, Step
from dagqa.checks.shared.tasks import TaskOrder, dags_with_sources
from dagqa.facts import Facts
from dagqa.facts.parsing import DagFacts, TaskFacts
from dagqa.facts.source import UNKNOWN_PART, VARYING_PART, Action, TaskSource
from dagqa.findings import Place, Trace
from dagqa.templates import mask_expressions, varying_call

_WORTH_PARSING = re.compile(r"WRITE_APPEND|macros\.|>>|mkdir |date\b|tee ")
Scripts = dict[str, tuple[str, str]]

_SQL_ARGUMENT = re.compile(r"(?:sql|query|preoperator|pre_sql|configuration\.query\.query)(?:\.\d+)?")
_DESTINATION = re.compile(r"destination_\w*table|.*destination_?[tT]able\.table_?[iI]d|table(?:_name|_id)?")
_NAMES_DATA = re.compile(r"(?i)key|prefix|object|path|file|table|partition|uri|endpoint")
_NAMES_OUTPUT = re.compile(r"^(?!op_)\w*(?:output|local|target|dest|dst|filename)")
_DELETES = re.compile(r"(?:Delete|Drop|Truncate)(?![a-z])")
_REMOVING_SQL = re.compile(r"(?i)\s*(?:delete\s+from|truncate|drop\s+table)\s")
_MAX_PARTS = 500


class DagSteps:
    def __init__(self, dag: DagFacts, sources: dict[str, TaskSource], scripts: Scripts) -> None:
        self.dag = dag
        self.steps = [step for task in dag.tasks for step in steps_of(task, sources.get(task.task_id), scripts)]
        # Only steps whose names start alike can touch the same thing, which spares comparing every pair.
        self._by_start: dict[str, list[Step]] = defaultdict(list)
        for step in self.steps:
            if step.kind in ("remove", "replace", "read"):
                self._by_start[step.known_start].append(step)
        self._starts = sorted(self._by_start)

    def varying(self) -> Iterator[Step]:
        """Yield the first step for each cause. A scratch file, which is removed again, may have any name."""
        seen = {step.origin or step.task_id for step in self.steps if step.kind == "remove" and step.cause}
        for step in self.steps:
            cause = step.origin or step.task_id
            if step.cause and cause not in seen and not step.is_log_file:
                seen.add(cause)
                yield step

    def appends(self) -> Iterator[Step]:
        for step in self._certain("append"):
            if (step.is_named or step.on_table) and not step.is_log_file:
                yield step

    def creates(self) -> Iterator[Step]:
        return (step for step in self._certain("create") if step.is_named)

    def may_be_safe(self, step: Step) -> bool:
        """Tell whether some step may remove what this one made, or looks at what is there before it."""
        if any(self._touching(step, "remove")) or (step.kind != "create" and any(self._touching(step, "replace"))):
            return True
        readers = {other.task_id for other in self._touching(step, "read")}
        return step.task_id in readers or bool(readers and readers & self._order.before(step.task_id))

    def racing(self, step: Step) -> Step | None:
        """Return a step that empties the same table, in a task that is neither before nor after this one's."""
        if not step.on_table or UNKNOWN_PART in step.name or self._has_branch or not self.dag.complete:
            return None
        emptying = (other for other in self._touching(step, "remove", "replace") if other.whole and other.certain)
        rivals = [other for other in emptying if other.target == step.target and other.task_id != step.task_id]
        ordered = self._order.before(step.task_id) | self._order.after(step.task_id) if rivals else set()
        return next((rival for rival in rivals if rival.task_id not in ordered), None)

    @cached_property
    def _order(self) -> TaskOrder:
        return TaskOrder(self.dag)

    @cached_property
    def _has_branch(self) -> bool:
        """A branch may let only one of two tasks run."""
        return any("Branch" in name for task in self.dag.tasks for name in (task.operator, *task.bases))

    def _certain(self, kind: Kind) -> Iterator[Step]:
        return (step for step in self.steps if step.kind == kind and step.certain and VARYING_PART not in step.target)

    def _touching(self, step: Step, *kinds: Kind) -> Iterator[Step]:
        start = step.known_start
        shorter = [start[:length] for length in range(len(start))]
        longer = self._starts[bisect_left(self._starts, start) : bisect_left(self._starts, start + chr(sys.maxunicode))]
        candidates = (other for key in (*shorter, *longer) for other in self._by_start.get(key, ()))
        return (other for other in candidates if other.kind in kinds and other.may_touch(step))


def _may_be_at_fault(dag: DagFacts, sources: dict[str, TaskSource], scripts: Scripts) -> bool:
    """Tell from a quick look whether the DAG's SQL and scripts are worth parsing. It decides no finding."""
    for task in dag.tasks:
        source = sources.get(task.task_id)
        actions = source.actions if source else []
        texts = [scripts.get(text, ("", text))[1] for text in texts_of(task, source).values()]
        if (
            task.operator in ("S3ToRedshiftOperator", "GenericTransfer")
            or any(action.cause or action.kind in ("append", "create", "shell") for action in actions)
            or any(MAY_BE_AT_FAULT.search(action.target) for action in actions)
            or any(MAY_BE_AT_FAULT.search(text) or _WORTH_PARSING.search(text) for text in texts)
        ):
            return True
    return False


def unsettled_steps(facts: Facts, chosen: Callable[[DagSteps], Iterator[Step]]) -> Iterator[tuple[DagSteps, Step]]:
    """Return the chosen steps of every DAG, but for those that a real run has settled."""
    proofs = {(proof.path, proof.dag_id): proof for proof in facts.proofs}
    for dag_steps in _all_dag_steps(facts):
        proof = proofs.get((dag_steps.dag.path, dag_steps.dag.dag_id))
        yield from ((dag_steps, step) for step in chosen(dag_steps) if not (proof and proof.settles(step.task_id)))


@lru_cache(maxsize=1)  # Four rules ask in turn.
def _all_dag_steps(facts: Facts) -> list[DagSteps]:
    found = []
    for dag, sources in dags_with_sources(facts):
        scripts = facts.source[dag.path].scripts if dag.path in facts.source else {}
        if _may_be_at_fault(dag, sources, scripts):
            found.append(DagSteps(dag, sources, scripts))
    return found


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
            kind: Kind = "append" if text == "WRITE_APPEND" else "replace"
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
