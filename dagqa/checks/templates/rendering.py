"""Reports templates that fail when they are rendered."""

import re
from collections.abc import Iterator
from itertools import pairwise

from dagqa.checks.shared.context import fix_for_removed
from dagqa.checks.shared.places import at_text
from dagqa.checks.shared.tasks import value_of
from dagqa.checks.shared.templates import TaskTemplate, templates_of
from dagqa.facts import Facts
from dagqa.facts.parsing import DagFacts, Template, TemplateError
from dagqa.findings import Fault, Severity
from dagqa.phrases import nearest
from dagqa.rules import rule
from dagqa.source.versions import DATED_NAMES, REMOVED_ATTRIBUTES, REMOVED_NAMES
from dagqa.templates import references

_UNDEFINED = re.compile(r"'(?P<name>\w+)' is undefined|(?P<owner>.+) has no attribute '(?P<attribute>.+)'")
_CLASS_PATH = re.compile(r"'\w+\.[\w.]+ object'")


@rule("templates")
def template_syntax_error(facts: Facts) -> Iterator[Fault]:
    """A template is not valid Jinja.

    Airflow compiles a template only when its task runs, so the DAG loads and every try fails.

    Bad:
    ```python
    from airflow.providers.standard.operators.bash import BashOperator
    from airflow.sdk import DAG

    with DAG("stock"):
        BashOperator(task_id="list", bash_command="echo {{ ds }")
    ```

    Good:
    ```python
    from airflow.providers.standard.operators.bash import BashOperator
    from airflow.sdk import DAG

    with DAG("stock"):
        BashOperator(task_id="list", bash_command="echo {{ ds }}")
    ```
    """
    for each, error in _errors(facts, "syntax"):
        message = f"`{each.template.field}` is not a valid template: {error.message.rstrip('.')}."
        fix = "mend it. Put braces that are not meant for Jinja between {% raw %} and {% endraw %}."
        yield each.fault(_line(each.template, error), message, fix)


@rule("templates")
def undefined_in_template(facts: Facts) -> Iterator[Fault]:
    """A template uses a name that this DAG's runs do not have.

    The name may be misspelt, gone in Airflow 3, a Param that is not declared, or a date in a run that an Asset starts.
    The DAG loads and the task fails. It is a warning when whoever triggers the DAG could still give the value.

    Bad:
    ```python
    from airflow.providers.standard.operators.bash import BashOperator
    from airflow.sdk import DAG

    with DAG("sales"):
        BashOperator(task_id="sum", bash_command="echo {{ ds_no_dash }}")
    ```

    Good:
    ```python
    from airflow.providers.standard.operators.bash import BashOperator
    from airflow.sdk import DAG

    with DAG("sales"):
        BashOperator(task_id="sum", bash_command="echo {{ ds_nodash }}")
    ```
    """
    for each, error in _errors(facts, "undefined"):
        found = _UNDEFINED.match(error.message)
        name = (found["name"] or found["attribute"]) if found else ""
        if any(not name or name in misuse.path for misuse in (*each.parts_of_text(), *each.missing_accessors())):
            continue  # The variables check names the cause.
        part = name if name and not error.line else _line(each.template, error)
        if found and found["name"]:
            yield each.fault(part, *_about_name(facts, each.dag, name, error))
        elif _is_taken_from("params", name, each):
            yield each.fault(part, *_about_param(each.dag, name, error))
        elif _is_taken_from("conf", name, each):
            message = f"The template uses `{name}` from dag_run.conf, which is empty in a run that Airflow starts."
            fix = f"give it a default, as in dag_run.conf.get('{name}', ...), or make it a Param."
            yield each.fault(part, message, fix)
        else:
            # The name that the template uses says more than the path of Airflow's class.
            uses = (use for use in each.uses(name) if name in use.path[1:])
            owner = next((use.spellings[use.path.index(name, 1) - 1] for use in uses), "")
            reason = _CLASS_PATH.sub(owner.replace("\\", ""), error.message) if owner else error.message
            is_removed = f"{owner}.{name}" in REMOVED_ATTRIBUTES
            fix = fix_for_removed(facts, each.dag, f"{owner}.{name}", True) if is_removed else "mend the expression."
            yield each.fault(part, f"`{each.template.field}` cannot be rendered: {reason}.", fix)


@rule("templates")
def template_file_missing(facts: Facts) -> Iterator[Fault]:
    """A template file is not where Airflow looks for it.

    A value that ends in one of the operator's template extensions, such as `.sql` or `.sh`, is taken for a file's
    name, and is looked for beside the DAG file and on `template_searchpath`. The DAG loads and the task fails.

    Bad:
    ```python
    from airflow.providers.standard.operators.bash import BashOperator
    from airflow.sdk import DAG

    with DAG("release"):
        BashOperator(task_id="release", bash_command="echo release.sh")
    ```

    Good:
    ```python
    from airflow.providers.standard.operators.bash import BashOperator
    from airflow.sdk import DAG

    with DAG("release"):
        BashOperator(task_id="release", bash_command="echo release.sh ")
    ```
    """
    for each, error in _errors(facts, "missing-file"):
        name = error.message.strip().splitlines()[-1]
        message = f"There is no template file {name} beside the DAG file or on template_searchpath."
        alike = [choice for choice in error.choices if choice.endswith(f"/{name.rpartition('/')[2]}")]
        if " " in error.message or (name.startswith(("/", "$")) and name.endswith((".sh", ".bash"))):
            message = (
                f"The command ends in .{name.rpartition('.')[2]}, so Airflow looks for a template file of that name."
            )
            fix = "add a space at the end, so that it is run as it stands."
        elif guess := next(iter(alike), None) or nearest(name, error.choices):
            fix = f"add the file, or use {guess} if that is the one."
        else:
            fix = "add the file, or add its folder to the DAG's `template_searchpath`."
        yield each.fault(name, message, fix)


@rule("templates")
def template_raises(facts: Facts) -> Iterator[Fault]:
    """Rendering a template raises an exception.

    The DAG loads and the task fails. The commonest cause is a date treated as text, or text treated as a date.
    Another is taking apart the date of the last success, which is None until the DAG has had one.

    Bad:
    ```python
    from airflow.providers.standard.operators.bash import BashOperator
    from airflow.sdk import DAG

    with DAG("window"):
        BashOperator(task_id="show", bash_command="echo {{ ds - macros.timedelta(days=7) }}")
    ```

    Good:
    ```python
    from airflow.providers.standard.operators.bash import BashOperator
    from airflow.sdk import DAG

    with DAG("window"):
        BashOperator(task_id="show", bash_command="echo {{ macros.ds_add(ds, -7) }}")
    ```
    """
    for each, error in _errors(facts, "exception"):
        message = f"Rendering `{each.template.field}` raises {error.message.rstrip('.')}."
        fix = "mend the expression. `ds` and `ts` are text; `logical_date` and the interval's ends are dates."
        yield each.fault(_line(each.template, error), message, fix)
    for each, error in _errors(facts, "missing-field"):
        task, field = each.task, each.template.field
        message = f"`template_fields` names `{field}`, which {task.operator} does not have, so the task fails."
        guess = nearest(field, error.choices)
        fix = f"name `{guess}` in its place." if guess else f"set self.{field} in `__init__`."
        at = at_text(facts, task, field, "template_fields")
        yield Fault(at, message, fix, task.trace[-1:], dag_id=each.dag.dag_id, task_id=task.task_id)
    for each in templates_of(facts):
        used = references(each.template.text) if "_success" in each.template.text and not each.template.error else ()
        for found in () if any(found.path[0] in ("if", "and") for found in used) else used:
            name, in_a_sum = found.path[0], any(token.shape in ("+", "-") for token in found.following[:1])
            if name.startswith("prev_") and name.endswith("_success") and (found.path[1:] or in_a_sum):
                message = f"`{name}` is None until a run has succeeded, so the first run fails here."
                yield each.fault(name, message, f"give it a fallback: ({name} or dag.start_date).")
                break


def _errors(facts: Facts, kind: str) -> Iterator[tuple[TaskTemplate, TemplateError]]:
    for each in templates_of(facts):
        if (error := each.template.error) and error.kind == kind:
            source = facts.source.get(each.dag.path)
            # `string-operation-on-template` names the cause.
            broken = (text for found in (source.text_operations if source else ()) for text in found.broken)
            if not any(text in each.template.text for text in broken):
                yield each, error


def _line(template: Template, error: TemplateError) -> str:
    return "".join(template.text.split("\n")[(error.line or 1) - 1 :][:1]).strip()


def _about_name(facts: Facts, dag: DagFacts, name: str, error: TemplateError) -> tuple[str, str]:
    if name in DATED_NAMES and dag.assets:
        message = f"A run that an Asset starts has no logical date, so `{name}` is undefined."
        return message, "use {{ dag_run.run_after | ds }}, or take the date from `triggering_asset_events`."
    if name in REMOVED_NAMES:
        return f"`{name}` is not in Airflow 3's template context.", fix_for_removed(facts, dag, name, in_template=True)
    guess = nearest(name, error.choices)
    fix = f"use `{guess}`." if guess else "pass it in `params` or `user_defined_macros`, or wrap it in {% raw %}."
    return f"`{name}` is not in the template context.", fix


def _about_param(dag: DagFacts, name: str, error: TemplateError) -> tuple[str, str, Severity | None]:
    message = f"The template uses params.{name}, which neither the DAG nor the task declares."
    if guess := nearest(name, error.choices):
        return message, f"use params.{guess}, or declare it in `params`.", None
    by_hand = not dag.assets and value_of(dag.arguments, "schedule") is None
    return message, "declare it in `params`.", "warning" if by_hand else None


def _is_taken_from(owner: str, name: str, each: TaskTemplate) -> bool:
    return any((owner, name) in pairwise(found.path) for found in each.uses(owner))
