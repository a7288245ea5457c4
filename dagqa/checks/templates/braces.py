"""Reports braces that nothing renders: single ones, nested ones, and templates in places that Airflow leaves alone."""

import re
from collections.abc import Iterator

from dagqa.checks.shared.places import at_text, extended, lines_of
from dagqa.checks.shared.tasks import is_a, strings_in, tasks_of
from dagqa.checks.shared.templates import TaskTemplate, templates_of
from dagqa.facts import Facts
from dagqa.facts.parsing import TaskFacts, Template
from dagqa.findings import Fault, Place
from dagqa.phrases import listed
from dagqa.rules import rule
from dagqa.source.versions import CONTEXT_NAMES, DATED_NAMES
from dagqa.templates import references, split

_NAME = "|".join(sorted(CONTEXT_NAMES))
_SINGLE = re.compile(rf"(?<![{{$%])\{{(?P<space> ?)(?P<name>{_NAME})(?P<rest>(?:[.\[]|\s*[|+-])[^{{}}\n]*)? ?\}}")
_CONSTANT = re.compile(r"(?<![{$%])\{([A-Z][A-Z0-9_]+)\}(?!\})")
_USES_BRACES = re.compile(r"python|awk|jq|format")
# Prose, or rendered by other means than `template_fields`.
_EXEMPT = re.compile(r"doc(_\w+)?|description|map_index_template|default_args|\w*_callback|\w*trigger_args")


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
        outside = "\n".join(part.text for part in split(each.template.text) if part.kind == "text")
        for found in _SINGLE.finditer(outside):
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
        if each.template.error or each.task.renders_itself or each.template.text.count("{{") < 2:
            continue
        calls = (found for found in references(each.template.text) if found.path[-1] != "replace")
        texts = strings_in([[*found.path[1:], found.arguments()] for found in calls if "{{" in found.part.text[2:]])
        if inner := next(filter(None, map(_context_expression, texts)), None):
            message = f"{inner} stands inside another expression, where it is only text."
            yield each.fault(inner, message, "leave out the inner braces and their quotes, and join texts with ~.")


def _context_expression(text: str) -> str | None:
    """Return the first expression that starts with a name of Airflow's, and so is surely meant for Airflow."""
    for part in split(text) if "{{" in text else ():
        first = next((word for word in part.words if word != "("), None)
        if part.kind == "expression" and first in CONTEXT_NAMES:
            return part.text
    return None


def _is_written(each: TaskTemplate, text: str) -> bool:
    """Tell whether the Python code that makes the task has the text."""
    paths = () if each.template.file else {place.path for place in each.task.trace}
    return any(text in line for path in paths for line in lines_of(each.facts, path))


def _is_meant_for_jinja(template: Template, found: re.Match[str]) -> bool:
    """Tell whether single braces were surely meant for Jinja. `{ task }` may be meant for jq or awk."""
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


@rule("templates")
def template_in_plain_field(facts: Facts) -> Iterator[Fault]:
    """A template is given to an argument that Airflow does not render.

    Only the operator's `template_fields` are rendered. Any other argument, and any value in `params`, reaches the
    task with its braces.

    Bad:
    ```python
    from airflow.sdk import DAG, BaseOperator


    class ExportOperator(BaseOperator):
        def __init__(self, target, **kwargs):
            super().__init__(**kwargs)
            self.target = target

        def execute(self, context):
            print(self.target)


    with DAG("prices"):
        ExportOperator(task_id="export", target="prices_{{ ds }}.csv")
    ```

    Good:
    ```python
    from airflow.sdk import DAG, BaseOperator


    class ExportOperator(BaseOperator):
        template_fields = ("target",)

        def __init__(self, target, **kwargs):
            super().__init__(**kwargs)
            self.target = target

        def execute(self, context):
            print(self.target)


    with DAG("prices"):
        ExportOperator(task_id="export", target="prices_{{ ds }}.csv")
    ```
    """
    for dag, task in tasks_of(facts):
        if task.renders_itself or not _fields_are_known(task):
            continue
        for name, _ in task.unrendered_copies:
            message = f"{task.operator} copies a template into `{name}` before it is rendered, so the braces stay."
            at = at_text(facts, task, name, f"self.{name} =")
            fix = "work the value out in `execute`."
            yield Fault(at, message, fix, task.trace[-1:], dag_id=dag.dag_id, task_id=task.task_id)
        rendered = "\n".join(template.text for template in task.templates or ())
        for field, argument in task.arguments.items():
            if field in (task.template_fields or ()) or _EXEMPT.fullmatch(field) or (task.mapped and field != "params"):
                continue
            text = next(filter(_context_expression, strings_in(argument.value)), "")
            if (found := _context_expression(text)) and (field == "params" or not _reaches(text, rendered, task)):
                message = f"`{field}` is not a template field of {task.operator}, so {found} stays as it is."
                at = at_text(facts, task, field, text.strip().partition("\n")[0])
                yield Fault(at, message, _remedy(task, field), dag_id=dag.dag_id, task_id=task.task_id)


@rule("templates", "warning")
def template_in_task_code(facts: Facts) -> Iterator[Fault]:
    """A template is written in the body of a Python task, where nothing renders it.

    Airflow renders an operator's arguments, and not the strings in a function. The task uses the braces as they are.

    Bad:
    ```python
    from airflow.sdk import DAG, task

    with DAG("exports"):

        @task
        def export():
            print("exports/{{ ds }}.csv")

        export()
    ```

    Good:
    ```python
    from airflow.sdk import DAG, task

    with DAG("exports"):

        @task
        def export(ds=None):
            print(f"exports/{ds}.csv")

        export()
    ```
    """
    for dag, task in tasks_of(facts):
        # `@task.bash` and its like render what the function returns.
        if task.renders_itself or not is_a(task, "PythonOperator"):
            continue
        for text, function in task.braces_in_code:
            if found := _context_expression(text):
                lines = enumerate(lines_of(facts, function.path)[function.line - 1 :], function.line)
                line = next((number for number, code in lines if found in code), function.line)
                yield Fault(
                    extended(task.trace, Place(function.path, line)),
                    f"Nothing renders {found} in the body of a function.",
                    "take the value as a parameter such as `ds`, or pass the template as an argument.",
                    dag_id=dag.dag_id,
                    task_id=task.task_id,
                )


def _fields_are_known(task: TaskFacts) -> bool:
    if task.observed:
        return task.templates is not None
    # A subclass may hand its own argument to a template field of its parent.
    return task.template_fields is not None and not {"BashOperator", "PythonOperator"} & {*task.bases}


def _reaches(text: str, rendered: str, task: TaskFacts) -> bool:
    """Tell whether the operator has moved the argument into a template field."""
    given = [argument.value for field, argument in task.arguments.items() if field in (task.template_fields or ())]
    return rendered.count(text) > sum(each.count(text) for each in strings_in(given))


def _remedy(task: TaskFacts, field: str) -> str:
    if field == "params":
        return "write the expression in the template that uses the Param."
    others = f", or use one that is: {listed(task.template_fields)}" if task.template_fields else ""
    return f"add `{field}` to the operator's `template_fields`{others}."
