"""The templates of each task, from whichever witness has them."""

import re
from collections.abc import Iterator
from typing import Any

from dagqa.checks.reading import at_argument, at_text, extended, is_a, tasks_of
from dagqa.facts import Facts
from dagqa.facts.parsing import DagFacts, TaskFacts, Template
from dagqa.findings import Fault, Place, Severity

_VERBATIM = re.compile(r"\{%-?\s*raw\s*-?%\}.*?\{%-?\s*endraw\s*-?%\}|\{#.*?#\}", re.DOTALL)
_SQL_OPERATOR = re.compile(r"(SQL(ExecuteQuery|Check|ValueCheck)|Postgres|MySql|MsSql|Sqlite|Snowflake)Operator")
_EXPRESSION = re.compile(r"\{\{.*?\}\}|\{%.*?%\}", re.DOTALL)


def templates_of(facts: Facts) -> Iterator[tuple[DagFacts, TaskFacts, Template]]:
    for dag, task in tasks_of(facts):
        for template in _as_written(task) if task.templates is None else task.templates:
            yield dag, task, template


def strings_in(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            yield from strings_in(item)


def is_file_name(task: TaskFacts, field: str, text: str) -> bool:
    """For the commonest operators, whether Airflow takes the text for the name of a template file."""
    if is_a(task, "BashOperator"):
        return text.endswith((".sh", ".bash"))
    return field == "sql" and text.endswith(".sql")


def without_verbatim(text: str) -> str:
    return _VERBATIM.sub("", text)


def expressions(text: str) -> str:
    """Only what Jinja evaluates."""
    return "\n".join(_EXPRESSION.findall(without_verbatim(text)))


def template_fault(
    facts: Facts,
    dag: DagFacts,
    task: TaskFacts,
    template: Template,
    part: str,
    message: str,
    fix: str,
    severity: Severity | None = None,
) -> Fault:
    """A fault at the line that holds `part` of the template."""
    if template.file:
        line = template.text.count("\n", 0, max(template.text.find(part), 0)) + 1
        named = at_argument(facts, task, template.field)
        at, related = extended(named, Place(template.file, line)), named[-1:]
    else:
        at = at_text(facts, task, template.field, part.partition("\n")[0])
        related = at_argument(facts, task, template.field)[-1:]
    return Fault(at, message, fix, related, dag_id=dag.dag_id, task_id=task.task_id, severity=severity)


def _as_written(task: TaskFacts) -> Iterator[Template]:
    for field in task.template_fields or (("sql",) if _SQL_OPERATOR.fullmatch(task.operator) else ()):
        for text in strings_in(task.arguments[field].value) if field in task.arguments else ():
            if "{" in text or is_file_name(task, field, text):
                yield Template(field, text)
