"""Templates in places where nothing renders them."""

import re
from collections.abc import Iterator

from dagqa.checks.shared.arguments import is_a, strings_in
from dagqa.checks.shared.jinja import CONTEXT_EXPRESSION
from dagqa.checks.shared.places import at_text, extended, lines_of
from dagqa.checks.shared.tasks import tasks_of
from dagqa.facts import Facts
from dagqa.facts.parsing import TaskFacts
from dagqa.findings import Fault, Place
from dagqa.phrases import listed
from dagqa.rules import rule

# Prose, or rendered by other means than `template_fields`.
_EXEMPT = re.compile(r"doc(_\w+)?|description|map_index_template|default_args|\w*_callback|\w*trigger_args")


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
            found = next(filter(None, map(CONTEXT_EXPRESSION.search, strings_in(argument.value))), None)
            if found and (field == "params" or not _reaches(found.string, rendered, task)):
                message = f"`{field}` is not a template field of {task.operator}, so {found[0]} stays as it is."
                at = at_text(facts, task, field, found.string.strip().partition("\n")[0])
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
            if found := CONTEXT_EXPRESSION.search(text):
                lines = enumerate(lines_of(facts, function.path)[function.line - 1 :], function.line)
                line = next((number for number, code in lines if found[0] in code), function.line)
                yield Fault(
                    extended(task.trace, Place(function.path, line)),
                    f"Nothing renders {found[0]} in the body of a function.",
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
    """Whether the operator has moved the argument into a template field."""
    given = [argument.value for field, argument in task.arguments.items() if field in (task.template_fields or ())]
    return rendered.count(text) > sum(each.count(text) for each in strings_in(given))


def _remedy(task: TaskFacts, field: str) -> str:
    if field == "params":
        return "write the expression in the template that uses the Param."
    others = f", or use one that is: {listed(task.template_fields)}" if task.template_fields else ""
    return f"add `{field}` to the operator's `template_fields`{others}."
