"""Reports Variables that are asked for wrongly, taken for another type, or used in place of an XCom."""

import re
from collections.abc import Iterator

from dagqa.checks.shared.airflow import traits
from dagqa.checks.shared.tasks import TaskOrder, dags_with_sources, strings_in, task_sources
from dagqa.checks.shared.templates import templates_of
from dagqa.facts import Facts
from dagqa.facts.parsing import DagFacts, TaskFacts
from dagqa.facts.source import UNKNOWN_PART, TaskSource, VariableUse, with_ellipses
from dagqa.findings import Fault
from dagqa.phrases import nearest
from dagqa.rules import rule
from dagqa.templates import references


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
    for each in templates_of(facts):
        for found in each.parts_of_text():
            message = f"var.value gives {found.path[2]} as text, which has no `{found.path[3]}`."
            fix = f"write {found.spellings[3].replace('value', 'json', 1)}, which decodes it."
            yield each.fault(found.spellings[3], message, fix)
        for found in (found for found in each.variables() if found.path[:-1] == ("var", "value")):
            operator, operand, *_ = *(token.shape for token in found.following), "", ""
            if operator in ("-", "+", "/", "<", ">", "<=", ">=") and operand in ("integer", "float"):
                message = f"var.value gives {found.path[2]} as text, which is not a number."
                yield each.fault(found.spellings[2], message, "convert it with `| int` or `| float`.")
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
    for each in templates_of(facts):
        for found in each.missing_accessors():
            fix = "write var.value.KEY for text, or var.json.KEY for JSON."
            yield each.fault(found.spellings[1], f"`var` has no `{found.path[1]}`.", fix)


@rule("variables")
def variable_wrong_keyword(facts: Facts) -> Iterator[Fault]:
    """`Variable.get` or `Variable.set` is given a keyword that it does not have.

    `airflow.sdk.Variable.get` takes `default`, and `airflow.models.Variable.get` takes `default_var`. Changing only the
    import leaves a DAG that loads and a task that fails.

    Bad:
    ```python
    from airflow.sdk import DAG, Variable, task

    with DAG("orders"):

        @task
        def export():
            print(Variable.get("cap", default_var="500"))

        export()
    ```

    Good:
    ```python
    from airflow.sdk import DAG, Variable, task

    with DAG("orders"):

        @task
        def export():
            print(Variable.get("cap", default="500"))

        export()
    ```
    """
    for path, task in task_sources(facts):
        for use in task.variables:
            taken = _keywords_of(use, traits(facts, path).has_sdk)
            if taken and (wrong := next((keyword for keyword in use.keywords if keyword not in taken), None)):
                _, value_or_default, json_switch, *_ = taken
                right = json_switch if re.search("json|serial", wrong) else nearest(wrong, taken) or value_or_default
                yield Fault(
                    use.trace,
                    f"Variable.{'set' if use.writes else 'get'} from {use.module} has no argument {wrong}, "
                    "so the task fails with a TypeError.",
                    f"write {right}= in place of {wrong}=.",
                    dag_id=task.dag_id,
                    task_id=task.task_id,
                )


def _keywords_of(use: VariableUse, has_sdk: bool) -> tuple[str, ...] | None:
    """Return the method's parameters, or None for a class whose signature is not sure, such as a provider's shim."""
    from_sdk = has_sdk and use.module.startswith("airflow.sdk")
    if not from_sdk and not use.module.startswith("airflow.models"):
        return None
    if use.writes:
        return "key", "value", "serialize_json", "description", "session"
    return "key", "default" if from_sdk else "default_var", "deserialize_json"


@rule("variables", "warning")
def variable_passes_data(facts: Facts) -> Iterator[Fault]:
    """A task sets a Variable that a later or parallel task of the same run reads.

    A Variable is one value for all runs. Two runs at once, or a cleared old run, read what another run wrote. An XCom
    belongs to its run. A cursor that is read first and set last is fine.

    Bad:
    ```python
    from airflow.sdk import DAG, Variable, task

    with DAG("orders"):

        @task
        def open_batch(ds=None):
            Variable.set("batch", ds)

        @task
        def submit():
            print(Variable.get("batch"))

        open_batch() >> submit()
    ```

    Good:
    ```python
    from airflow.sdk import DAG, task

    with DAG("orders"):

        @task
        def open_batch(ds=None):
            return ds

        @task
        def submit(batch):
            print(batch)

        submit(open_batch())
    ```
    """
    for dag, sources in dags_with_sources(facts):
        writes = [(name, use) for name, source in sources.items() for use in source.variables if use.writes]
        if not writes:
            continue
        order = TaskOrder(dag)
        for writer, write in writes:
            if write.key != UNKNOWN_PART and (reader := _first_reader(dag, order, sources, writer, write.key)):
                yield Fault(
                    write.trace,
                    f"The Variable {with_ellipses(write.key)} hands a value from {writer} to {reader}. "
                    "A Variable does not belong to a run, so runs can overwrite it and nothing clears it.",
                    "return the value from the task, and take it from the XCom.",
                    related=tuple(use.trace[-1] for use in _uses(sources, reader, write.key) if not use.writes)[:1],
                    dag_id=dag.dag_id,
                    task_id=writer,
                )


def _first_reader(dag: DagFacts, order: TaskOrder, sources: dict[str, TaskSource], writer: str, key: str) -> str | None:
    earlier, later = order.before(writer), order.after(writer)
    for task in dag.tasks:
        writing = {use.writes for use in _uses(sources, task.task_id, key)}
        if task.task_id in later and (False in writing or _in_template(task, key)):
            return task.task_id
        # A parallel task that also writes keeps a value of its own, as does one whose key has an unknown part.
        if task.task_id not in earlier and writing == {False} and UNKNOWN_PART not in key:
            return task.task_id
    return None


def _uses(sources: dict[str, TaskSource], task_id: str, key: str) -> list[VariableUse]:
    return [use for use in sources[task_id].variables if use.key == key] if task_id in sources else []


def _in_template(task: TaskFacts, key: str) -> bool:
    texts = (text for argument in task.arguments.values() for text in strings_in(argument.value) if key in text)
    used = (found for text in texts for found in references(text) if found.path[0] == "var")
    return any(found.path[2:3] == (key,) or key in (found.arguments() or {}).values() for found in used)
