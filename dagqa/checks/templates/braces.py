"""Braces in a template that Jinja leaves as they are."""

import re
from collections.abc import Iterator

from dagqa.checks.shared.jinja import CONTEXT_EXPRESSION, CONTEXT_NAME, without_verbatim
from dagqa.checks.shared.places import lines_of
from dagqa.checks.shared.templates import TaskTemplate, templates_of
from dagqa.facts import Facts
from dagqa.facts.parsing import Template
from dagqa.findings import Fault
from dagqa.rules import rule
from dagqa.source.versions import DATED_NAMES

_SINGLE = re.compile(
    rf"(?<![{{$%])\{{(?P<space> ?)(?P<name>{CONTEXT_NAME})(?P<rest>(?:[.\[]|\s*[|+-])[^{{}}\n]*)? ?\}}"
)
_CONSTANT = re.compile(r"(?<![{$%])\{([A-Z][A-Z0-9_]+)\}(?!\})")
_NESTED = re.compile(rf"""\{{\{{[^{{}}]*\([^{{}})]*['"][^{{}}'"]*(?P<inner>{CONTEXT_EXPRESSION.pattern})""")
_USES_BRACES = re.compile(r"python|awk|jq|format")


@rule("templates")
def single_braces_in_template(facts: Facts) -> Iterator[Fault]:
    """A template has `{ ds }` where `{{ ds }}` was meant.

    An f-string or `str.format` turns two braces into one, and Jinja leaves single braces alone. Nothing fails: every
    run just uses the same literal text.

    Bad:
    ```python
    from airflow.providers.standard.operators.bash import BashOperator
    from airflow.sdk import DAG

    SITE = "shop"

    with DAG("logs"):
        BashOperator(task_id="compress", bash_command=f"echo {SITE}/{{ ds }}.log")
    ```

    Good:
    ```python
    from airflow.providers.standard.operators.bash import BashOperator
    from airflow.sdk import DAG

    SITE = "shop"

    with DAG("logs"):
        BashOperator(task_id="compress", bash_command=f"echo {SITE}/{{{{ ds }}}}.log")
    ```
    """
    for each in templates_of(facts):
        for found in _SINGLE.finditer(without_verbatim(each.template.text)):
            # `{ds}` may be meant for the task's own `str.format`.
            if each.template.field.startswith("op_") and not found["space"]:
                continue
            doubled = f"{{{found[0]}}}"
            eaten = _is_written(each, doubled)
            if eaten or _is_meant_for_jinja(each.template, found):
                message = f"Jinja leaves {found[0]} as it is{': the f-string took one pair of braces' * eaten}."
                fix = "write {{" + doubled + "}} in an f-string, and " + doubled + " in a plain one."
                yield each.fault(found[0], message, fix)
        if each.template.field == "bash_command" and not each.template.file:
            yield from _unfilled_constants(each)


@rule("templates")
def template_inside_template(facts: Facts) -> Iterator[Fault]:
    """An expression passes a text that has braces of its own.

    Jinja renders once. Braces in a quoted argument stay as they are.

    Bad:
    ```python
    from airflow.providers.standard.operators.bash import BashOperator
    from airflow.sdk import DAG

    with DAG("exports"):
        BashOperator(task_id="export", bash_command="echo {{ var.value.get('day', '{{ ds }}') }}")
    ```

    Good:
    ```python
    from airflow.providers.standard.operators.bash import BashOperator
    from airflow.sdk import DAG

    with DAG("exports"):
        BashOperator(task_id="export", bash_command="echo {{ var.value.get('day', ds) }}")
    ```
    """
    for each in templates_of(facts):
        found = _NESTED.search(without_verbatim(each.template.text))
        if found and not each.template.error and not each.task.renders_itself and "replace(" not in found[0]:
            message = f"{found['inner']} stands inside another expression, where it is only text."
            fix = "leave out the inner braces and their quotes, and join texts with ~."
            yield each.fault(found["inner"], message, fix)


def _is_written(each: TaskTemplate, text: str) -> bool:
    """Whether the Python code that makes the task has the text."""
    paths = () if each.template.file else {place.path for place in each.task.trace}
    return any(text in line for path in paths for line in lines_of(each.facts, path))


def _is_meant_for_jinja(template: Template, found: re.Match[str]) -> bool:
    """`{ task }` may be meant for jq or awk."""
    if template.field == "bash_command" and found["name"].startswith("ds") and not _USES_BRACES.search(template.text):
        return True
    return bool(found["space"]) and (found["name"] in DATED_NAMES or (found["rest"] or "").startswith("."))


def _unfilled_constants(each: TaskTemplate) -> Iterator[Fault]:
    for found in _CONSTANT.finditer(each.template.text):
        if any(line.startswith(f"{found[1]} = ") for line in lines_of(each.facts, each.task.trace[-1].path)):
            message = f"Nothing fills in {found[0]}: the text is not an f-string."
            yield each.fault(
                found[0], message, "put `f` in front of it, and double the braces that are meant for Jinja."
            )
