"""Variables that templates ask for."""

import re
from collections.abc import Iterable, Iterator

from dagqa.checks.reading import nearest
from dagqa.checks.templates.texts import expressions, template_fault, templates_of
from dagqa.checks.variables.in_tasks_secrets import task_sources
from dagqa.facts import Facts
from dagqa.findings import Fault
from dagqa.project import Deployment
from dagqa.rules import rule

_KEY = r"""(?:\.(?!get\b)(?P<dotted>\w+)|\[['"](?P<indexed>[^'"]+)['"]\]|\.get\(['"](?P<got>[^'"]+)['"]\))"""
_LOOKUP = re.compile(rf"\bvar\.(?:value|json){_KEY}")
_INTO_TEXT = re.compile(rf"""\bvar\.value{_KEY}(?:\.(?P<part>[A-Za-z_]\w*)|\[['"](?P<item>[^'"]+)['"]\])""")
_AS_NUMBER = re.compile(rf"\bvar\.value{_KEY}\s*(?:[-+/]|[<>]=?)\s*\d")
_NO_ACCESSOR = re.compile(r"(?<=\{\{)\s*var\.(?!value\b|json\b|get\b)(?P<part>\w+)")
_OWN_VAR = re.compile(r"\b(for|set|macro)\b[^%]*\bvar\b")


def lacks_accessor(text: str) -> Iterable[re.Match[str]]:
    return () if "var." not in text or _OWN_VAR.search(text) else _NO_ACCESSOR.finditer(expressions(text))


def indexes_into_text(text: str) -> Iterator[re.Match[str]]:
    return (found for found in _INTO_TEXT.finditer(expressions(text)) if not hasattr(str, found["part"] or "-"))


@rule("variables")
def json_variable_read_as_text(facts: Facts) -> Iterator[Fault]:
    """A template or a task takes a Variable that it has read as text for a dict, a list or a number.

    Only `var.json` and `deserialize_json=True` decode a Variable. The DAG loads, and the task fails.

    Bad:
    ```python
    from airflow.providers.standard.operators.bash import BashOperator
    from airflow.sdk import DAG

    with DAG("mailer"):
        BashOperator(task_id="mail", bash_command="echo {{ var.value.report.team }}")
    ```

    Good:
    ```python
    from airflow.providers.standard.operators.bash import BashOperator
    from airflow.sdk import DAG

    with DAG("mailer"):
        BashOperator(task_id="mail", bash_command="echo {{ var.json.report.team }}")
    ```
    """
    for dag, task, template in templates_of(facts):
        for found in indexes_into_text(template.text):
            message = f"var.value gives {_key(found)} as text, which has no `{found['part'] or found['item']}`."
            fix = f"write {found[0].replace('var.value', 'var.json', 1)}, which decodes it."
            yield template_fault(facts, dag, task, template, found[0], message, fix)
        for found in _AS_NUMBER.finditer(expressions(template.text)):
            message = f"var.value gives {_key(found)} as text, which is not a number."
            yield template_fault(facts, dag, task, template, found[0], message, "convert it with `| int` or `| float`.")
    for _, source in task_sources(facts):
        for use in source.undecoded[:1]:
            lack = f"has no `{use.part}`" if use.used_as == "dict" else f"is not a {use.used_as}"
            message = f"Variable.get gives {use.key} as text, which {lack}."
            fix = "convert it with int() or float()." if use.used_as == "number" else "pass deserialize_json=True."
            reads = tuple(read.trace[-1] for read in source.variables if read.key == use.key)
            yield Fault(use.trace, message, fix, reads[:1], dag_id=source.dag_id, task_id=source.task_id)


@rule("variables")
def var_without_accessor(facts: Facts) -> Iterator[Fault]:
    """A template asks `var` for something other than `value` or `json`.

    `var` has only those two, so the task fails when its template is rendered.

    Bad:
    ```python
    from airflow.providers.standard.operators.bash import BashOperator
    from airflow.sdk import DAG

    with DAG("upload"):
        BashOperator(task_id="upload", bash_command="echo {{ var.bucket }}")
    ```

    Good:
    ```python
    from airflow.providers.standard.operators.bash import BashOperator
    from airflow.sdk import DAG

    with DAG("upload"):
        BashOperator(task_id="upload", bash_command="echo {{ var.value.bucket }}")
    ```
    """
    for dag, task, template in templates_of(facts):
        for found in lacks_accessor(template.text):
            fix = "write var.value.KEY for text, or var.json.KEY for JSON."
            yield template_fault(facts, dag, task, template, found[0], f"`var` has no `{found['part']}`.", fix)


@rule("variables")
def unknown_variable_in_definition(facts: Facts) -> Iterator[Fault]:
    """A template, or code that runs at parse time, asks for a Variable that the project does not list.

    The rule applies when the `variables` setting names a file of all the project's Variables. A lookup with a default
    is left alone.

    Bad:
    ```python
    from airflow.providers.standard.operators.bash import BashOperator
    from airflow.sdk import DAG

    with DAG("upload"):
        BashOperator(task_id="upload", bash_command="echo {{ var.value.cover_buckt }}")
    ```
    ```toml
    variables = "variables.json"
    ```
    ```json
    # variables.json
    {"cover_bucket": "covers"}
    ```

    Good:
    ```python
    from airflow.providers.standard.operators.bash import BashOperator
    from airflow.sdk import DAG

    with DAG("upload"):
        BashOperator(task_id="upload", bash_command="echo {{ var.value.cover_bucket }}")
    ```
    ```toml
    variables = "variables.json"
    ```
    ```json
    # variables.json
    {"cover_bucket": "covers"}
    ```
    """
    for dag, task, template in templates_of(facts):
        deployment = facts.project.deployment_of(dag.path)
        for found in _LOOKUP.finditer(expressions(template.text)) if deployment.variables_file else ():
            if wording := _unknown(deployment, _key(found)):
                yield template_fault(facts, dag, task, template, found[0], *wording)
    for file in facts.files.values():
        for effect in file.effects:
            missing = effect.kind == "variable-read" and effect.subject in file.missing_variables
            if missing and (wording := _unknown(facts.project.deployment_of(file.path), effect.subject)):
                yield Fault(effect.trace, *wording)


def _key(found: re.Match[str]) -> str:
    return found["dotted"] or found["indexed"] or found["got"]


def _unknown(deployment: Deployment, key: str) -> tuple[str, str] | None:
    if not deployment.variables_file or key in deployment.variables or f"AIRFLOW_VAR_{key.upper()}" in deployment.env:
        return None
    guess = nearest(key, deployment.variables)
    add = f"add it to {deployment.variables_file}"
    return (
        f"There is no Variable {key} in {deployment.variables_file}.",
        f"use {guess}, or {add}." if guess else f"{add}.",
    )
