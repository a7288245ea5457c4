"""Works out from a DAG's source which writes it has, and which dates and Params may lead to them."""

import linecache
import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from datetime import datetime, timedelta
from itertools import chain, islice
from typing import Any

from dagqa.facts.parsing import TaskFacts
from dagqa.facts.source import ELLIPSIS, UNKNOWN_PART, Step, TaskSource, may_be
from dagqa.project import Project
from dagqa.rerun.runs import RunSpec
from dagqa.rerun.writes import TaskWrites
from dagqa.shell import REDIRECTION, Unclosed, split_commands
from dagqa.source import Reader
from dagqa.source.neighbours import Pair
from dagqa.source.steps import Scripts, steps_of
from dagqa.source.steps.shell import shell_steps
from dagqa.sql import table_uses
from dagqa.worker.host.execution import derives_from
from dagqa.worker.host.runs import accepts, scheduled_run
from dagqa.worker.running.unrun import does_work

_MOST_VARIANTS = 24
_ON_FAILURE = ("one_failed", "all_failed")
_LEAVE_NO_STATE = ("EmailOperator", "SlackAPIOperator", "SlackWebhookOperator", "TriggerDagRunOperator")
_ONLY_PRINT = ("echo", "printf", "true", "exit", "date", "sleep")


class DagSource:
    """What the source reader saw of one DAG, matched with its real tasks."""

    def __init__(self, project: Project, path: str, dag: Any) -> None:
        facts, source = _read(project, path)
        tasks = [task for each in facts.dags if may_be(each.dag_id, dag.dag_id) for task in each.tasks]
        sources = {(each.task_id, each.place): each for each in source.tasks if may_be(each.dag_id, dag.dag_id)}
        by_id = {task.task_id: task for task in tasks}
        unsure = [task for task in tasks if ELLIPSIS in task.task_id]
        self.writes: dict[str, TaskWrites] = {}
        """By task, without those that only mark, wait or choose."""
        self.probed: list[Step] = []
        """The files that tasks read or look for."""
        for task in filter(does_work, dag.tasks):
            seen = by_id.get(task.task_id) or next(
                (each for each in unsure if may_be(each.task_id, task.task_id)), None
            )
            code = sources.get((seen.task_id, seen.trace[-1])) if seen else None
            self.writes[task.task_id] = writes = _writes(seen, code, source.scripts) if seen else TaskWrites()
            writes.is_needed = _is_needed(task, code)
            self.probed += [Step("read", each.target) for each in (code.actions if code else ()) if each.kind == "read"]
        files = (name for name in (path, *source.depends_on) if name.endswith((".py", ".sql", ".sh")))
        self.lines = [line for name in files for line in linecache.getlines(str(project.root / name))]


_latest: list[tuple[Project, str, Pair]] = []


def _read(project: Project, path: str) -> Pair:
    """Read a file once for all its DAGs."""
    if not (_latest and _latest[0][0] is project and _latest[0][1] == path):
        _latest[:] = [(project, path, Reader(project).interpret(path))]
    return _latest[0][2]


def _writes(task: TaskFacts, code: TaskSource | None, scripts: Scripts) -> TaskWrites:
    steps = steps_of(task, None, scripts)
    removals = [step for step in steps if step.kind == "remove" and not step.on_table and step.is_named]
    in_scripts = [
        step
        for step in steps
        if step.kind in ("append", "replace") and step.known_start and not step.is_log_file
        if (step.kind == "append" and not step.certain if step.on_table else "bash_command" in task.arguments)
        if not any(removal.may_touch(step) for removal in removals)
    ]
    return TaskWrites(task.trace, list(_in_python(code)) if code else [], in_scripts)


def _in_python(code: TaskSource) -> Iterator[Step]:
    """Yield the steps that add data. Moving and deleting only tidy up, when there is something to tidy."""
    moves = {action.trace for action in code.actions if action.kind == "remove"}
    for action in (action for action in code.actions if action.trace not in moves):
        steps: Iterable[Step] = ()
        if action.kind in ("append", "replace", "upload"):
            steps = [Step("append" if action.kind == "append" else "replace", action.target, action.on_table)]
        elif action.kind == "shell":
            steps = (step for step in shell_steps(action.target, False) if step.kind in ("append", "replace"))
        elif action.kind == "sql":
            uses = table_uses(action.target)
            kinds = ("append", "update", "replace") if uses and uses[0].kind == "read" else ("append", "update")
            steps = (Step("append", use.table, on_table=True) for use in uses if use.kind in kinds)
        for step in steps:
            yield from () if step.is_log_file else [Step(step.kind, step.target, step.on_table, trace=action.trace)]
    for use in (use for use in code.variables if use.writes):
        yield Step("replace", f"the Variable {use.key}", trace=use.trace)


def _is_needed(task: Any, code: TaskSource | None) -> bool:
    if task.trigger_rule in _ON_FAILURE or derives_from(task, *_LEAVE_NO_STATE):
        return False
    if derives_from(task, "PythonOperator") and code and code.complete and UNKNOWN_PART not in code.pushed:
        return any(action.kind != "read" for action in code.actions) or any(use.writes for use in code.variables)
    try:
        commands = list(split_commands(task.bash_command))
    except (AttributeError, Unclosed):
        return True
    words = (word for command in commands for word in command.words)
    programs = (word for command in commands for word in command.words[:1])
    return any(map(REDIRECTION.fullmatch, words)) or any(program not in _ONLY_PRINT for program in programs)


# These only choose which dates are worth a run. No verdict rests on them.
_CONDITION = re.compile(
    r"\b(?:if|elif|case|when)\b|[=!<>]=|\s[<>]\s|\s-(?:eq|ne|gt|lt|ge|le)\s|\.(?:ends|starts)with"
    r"|(?<!for) \S+ in [\[({]|\breturn\b.*\.is_\w+",
    re.I,
)
_WEEKDAY = re.compile(r"weekday|day_?of_?week|isocalendar|%[aAuw]\b|\bdow\b|\bday_name\b", re.I)
_MONTH_DAY = re.compile(
    r"\.(?:day|month|quarter|days_in_month)\b|(?:end|start)_of\(|monthrange|is_\w+_(?:end|start)|%-?[dm]['\")]|\bds\w*['\"\]]*(?:\[|\.endswith|\.split)"
)
_HOUR = re.compile(r"\.hour\b|%-?H['\")]")


def variants(dag: Any, usual: RunSpec, lines: list[str], thorough: bool) -> list[RunSpec]:
    """Return runs that may take other branches than the usual one, the likeliest first.

    Dates are tried when a condition looks at the calendar, or, if `thorough`, when any line does.
    """
    conditions = [line for line in lines if _CONDITION.search(line)]
    confs = (replace(usual, conf=usual.conf | conf) for conf in _other_params(dag, usual.conf, conditions))
    moments = _other_dates(usual, "".join(lines if thorough else conditions), "".join(conditions))
    runs = {run.run_id: run for run in (scheduled_run(dag, moment) for moment in moments)}
    dated = (replace(run, conf=usual.conf) for run in runs.values() if run.run_id != usual.run_id)
    return list(islice(chain(islice(confs, _MOST_VARIANTS // 2), dated), _MOST_VARIANTS))


def _other_params(dag: Any, given: dict[str, Any], conditions: list[str]) -> Iterator[dict[str, Any]]:
    """Yield each other value of each Param: those that it lists, and those that the code compares it with."""
    for name in (name for name in dag.params if name not in given):
        param = dag.params.get_param(name)
        compared = "".join(line for line in conditions if name in line)
        values: list[Any] = list(param.schema.get("enum") or ())
        if isinstance(param.value, bool):
            values.append(not param.value)
        elif isinstance(param.value, int | float):
            values += [number + step for number in _numbers(compared) for step in (0, 1, -1)]
        elif isinstance(param.value, str):
            values += re.findall(r"(?:[=!]=\s*|in\s*[\[({]\s*|,\s*)['\"](\w+)['\"]", compared)
        others = {repr(value): value for value in values if value != param.value and accepts(param, value)}
        yield from ({name: value} for value in others.values())


def _other_dates(usual: RunSpec, text: str, conditions: str) -> Iterator[datetime]:
    if usual.logical_date is None:
        return
    first, numbers = usual.logical_date, _numbers(conditions)
    midnight = first.replace(hour=0, minute=0, second=0, microsecond=0)
    days = [midnight + timedelta(days=number) for number in range(1, 400)]
    if _MONTH_DAY.search(text):
        # The day before as well, for code that looks at the end of the interval.
        named = (next(day for day in days[1:] if day.day == number) for number in numbers if 1 <= number <= 31)
        for day in (*named, next(day for day in days[1:] if (day.month, day.day) == (1, 1))):
            yield from (day, day - timedelta(days=1))
    if _WEEKDAY.search(text):
        yield from days[:6]
    if _HOUR.search(text):
        yield from (days[0] + timedelta(hours=number + step) for number in numbers if number < 24 for step in (0, -1))
    if ".month" in text:
        yield from (next(day for day in days if day.month == number) for number in numbers if 1 <= number <= 12)


def _numbers(text: str) -> list[int]:
    return list(dict.fromkeys(int(number) for number in re.findall(r"(?<![\w.\[:])\d{1,9}(?![\w.])", text)))
