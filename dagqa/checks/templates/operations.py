"""Reports Python that works on a template as if it were rendered already."""

from collections.abc import Iterator

from dagqa.checks.shared.templates import templates_of
from dagqa.facts import Facts
from dagqa.facts.source import TextOperation
from dagqa.findings import Fault
from dagqa.phrases import shortened
from dagqa.rules import rule
from dagqa.templates import split

_OF_PATHS = {"basename": ".split('/')[-1]", "dirname": ".rpartition('/')[0]", "splitext": ".rsplit('.', 1)"}


@rule("templates")
def string_operation_on_template(facts: Facts) -> Iterator[Fault]:
    """Python splits, slices or changes a template while the file is parsed, before it is rendered.

    The operation sees the braces and the name between them, and not the value. It does nothing, so that the task gets
    the whole value, or it breaks the template.

    Bad:
    ```python
    from airflow.providers.standard.operators.bash import BashOperator
    from airflow.sdk import DAG

    with DAG("orders"):
        BashOperator(task_id="show", bash_command="echo " + "{{ run_id }}".split("__")[0])
    ```

    Good:
    ```python
    from airflow.providers.standard.operators.bash import BashOperator
    from airflow.sdk import DAG

    with DAG("orders"):
        BashOperator(task_id="show", bash_command="echo {{ run_id.split('__')[0] }}")
    ```
    """
    for source in facts.source.values():
        for found in source.text_operations:
            what = "The slice" if found.name == "slice" else f"`{found.name}`"
            message = f"{what} works on the text {shortened(found.template, 60)}, and not on what that renders to."
            holders = (each for each in templates_of(facts) if each.dag.path == source.path)
            holder = next((each for each in holders if any(text in each.template.text for text in found.broken)), None)
            dag_id, task_id = (holder.dag.dag_id, holder.task.task_id) if holder else (None, None)
            yield Fault(found.trace, message, _fix(found), dag_id=dag_id, task_id=task_id)


def _fix(found: TextOperation) -> str:
    parts = split(found.template)
    if len(parts) > 1:
        return "do it between the braces, or use ds_nodash or ts_nodash."
    value = parts[0].text[2:-2].strip("- ")
    value = f"({value})" if " " in value else value
    operation = f"[{found.arguments}]" if found.name == "slice" else f".{found.name}({found.arguments})"
    return f"do it between the braces, as in {{{{ {value}{_OF_PATHS.get(found.name, operation)} }}}}."
