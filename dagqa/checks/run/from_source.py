"""Reports the crashes of task code that the source alone makes certain."""

from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from dagqa.checks.shared.airflow import boolean_setting, setting, traits
from dagqa.checks.shared.context import fix_for_removed
from dagqa.checks.shared.places import at_text, extended
from dagqa.checks.shared.tasks import dags_with_sources, value_of
from dagqa.facts import Facts
from dagqa.facts.parsing import DagFacts, TaskFacts
from dagqa.facts.source import Crash, CrashKind, with_ellipses
from dagqa.findings import Fault, Place
from dagqa.phrases import nearest
from dagqa.rules import rule
from dagqa.shell import syntax_error
from dagqa.source.versions import CONTEXT_NAMES, DATED_NAMES, REMOVED_NAMES
from dagqa.templates import has_tags, mask_expressions, split

# Only some operators, and only the tasks of a loop, are given these.
_SOMETIMES_IN_CONTEXT = ("templates_dict", "loop")
_PICKLES = ("a Path", "bytes", "an HTTP response", "a function", "an instance")


class _Found(NamedTuple):
    """A crash, with the task that it ends."""

    dag: DagFacts
    task: TaskFacts
    crash: Crash

    def fault(self, message: str, fix: str) -> Fault:
        trace = self.crash.trace
        from_dag_file = trace if trace[0].path == self.dag.path else (self.task.trace[0], *trace)
        return Fault(from_dag_file, message, fix, dag_id=self.dag.dag_id, task_id=self.task.task_id)


@rule("run")
def undefined_name(facts: Facts) -> Iterator[Fault]:
    """A task's code uses a name that nothing defines.

    Python looks a name up only when its line runs, so the DAG loads and the task fails with a NameError. The name is
    misspelt, not imported, or another function's own. Code in a `try` that catches errors is left alone.

    Bad:
    ```python
    from airflow.sdk import DAG, task

    with DAG("orders"):

        @task
        def export():
            records = [1, 2]
            print(recrods)

        export()
    ```

    Good:
    ```python
    from airflow.sdk import DAG, task

    with DAG("orders"):

        @task
        def export():
            records = [1, 2]
            print(records)

        export()
    ```
    """
    for found in _crashes(facts, "name"):
        name = found.crash.subject
        guess = nearest(name, found.crash.choices)
        fix = f"use `{guess}`." if guess else "import it, or pass it to the task as an argument."
        yield found.fault(f"`{name}` is not defined, so this line raises a NameError.", fix)


@rule("run")
def missing_context_key(facts: Facts) -> Iterator[Fault]:
    """A task takes a key from its context that this DAG's runs do not have.

    The key may be misspelt, gone in Airflow 3, or a date in a run that an Asset starts. It counts when the code asks
    for `context[key]`, has it as a required parameter, or uses the None that it gets in its place.

    Bad:
    ```python
    from airflow.sdk import DAG, Asset, task

    with DAG("orders", schedule=[Asset("raw_orders")]):

        @task
        def export(**context):
            print(context["ds"])

        export()
    ```

    Good:
    ```python
    from airflow.sdk import DAG, Asset, task

    with DAG("orders", schedule=[Asset("raw_orders")]):

        @task
        def export(**context):
            print(context["dag_run"].run_after)

        export()
    ```
    """
    for found in _crashes(facts, "key", "parameter"):
        key, airflow = found.crash.subject, traits(facts, found.dag.path)
        if key in DATED_NAMES and found.dag.assets and not airflow.asset_runs_have_dates:
            message = f"A run that an Asset starts has no `{key}` in its context, so the task fails."
            yield found.fault(message, "use dag_run.run_after, or take the date from `triggering_asset_events`.")
        elif key in REMOVED_NAMES and key not in airflow.context:
            fix = fix_for_removed(facts, found.dag, key, in_template=False)
            yield found.fault(f"`{key}` is not in Airflow 3's context, so the task fails.", fix)
        elif found.crash.kind == "key" and not is_context_name(key):
            guess = nearest(key, [*found.crash.choices, *sorted(airflow.context)])
            fix = f"use `{guess}`." if guess else "pass it to the task, or take it from `params`."
            yield found.fault(f"`{key}` is not in the context or the task's arguments, so this raises a KeyError.", fix)


@rule("run")
def missing_task_argument(facts: Facts) -> Iterator[Fault]:
    """A task's function has a required parameter that nothing fills.

    Airflow passes `op_args`, `op_kwargs` and the keys of the context. For any other parameter the call fails with a
    TypeError.

    Bad:
    ```python
    from airflow.providers.standard.operators.python import PythonOperator
    from airflow.sdk import DAG

    with DAG("orders"):
        PythonOperator(task_id="export", python_callable=lambda table: print(table))
    ```

    Good:
    ```python
    from airflow.providers.standard.operators.python import PythonOperator
    from airflow.sdk import DAG

    with DAG("orders"):
        PythonOperator(task_id="export", python_callable=lambda table: print(table), op_kwargs={"table": "sales"})
    ```
    """
    for found in _crashes(facts, "parameter"):
        name = found.crash.subject
        if not is_context_name(name):
            guess = nearest(name, found.crash.choices)
            fix = f"pass `{name}` in place of `{guess}`." if guess else "pass it to the task, or give it a default."
            fix = "write `**` in front of it to get the whole context." if name in ("context", "kwargs") else fix
            yield found.fault(f"Nothing fills the parameter `{name}`, so the call raises a TypeError.", fix)


@rule("run")
def metadata_database_in_task(facts: Facts) -> Iterator[Fault]:
    """A task uses Airflow's metadata database, which Airflow 3 does not allow.

    Tasks reach Airflow only through its API there. A session, or a query of a model such as `DagRun`, raises an error.

    Bad:
    ```python
    from airflow.models import DagRun
    from airflow.sdk import DAG, task

    with DAG("orders"):

        @task
        def export():
            print(len(DagRun.find(dag_id="orders")))

        export()
    ```

    Good:
    ```python
    from airflow.sdk import DAG, task

    with DAG("orders"):

        @task
        def export(ti=None):
            print(ti.get_dr_count(dag_id="orders"))

        export()
    ```
    """
    for found in _crashes(facts, "database"):
        if traits(facts, found.dag.path).tasks_use_api:
            yield found.fault(
                f"{found.crash.subject} needs the metadata database, which Airflow 3 does not let a task use.",
                "ask the task instance, as with ti.get_dr_count or ti.get_task_states, or use Airflow's REST API.",
            )


@rule("run")
def unserializable_xcom(facts: Facts) -> Iterator[Fault]:
    """A task returns a value that an XCom cannot carry.

    What a task returns is stored as JSON. Airflow has no serializer for an open file, a `Path`, bytes, a generator or a
    plain object, so the task fails after its work is done. A project with its own XCom backend is left alone.

    Bad:
    ```python
    from pathlib import Path

    from airflow.sdk import DAG, task

    with DAG("orders"):

        @task
        def export():
            return Path("orders.csv")

        export()
    ```

    Good:
    ```python
    from pathlib import Path

    from airflow.sdk import DAG, task

    with DAG("orders"):

        @task
        def export():
            return str(Path("orders.csv"))

        export()
    ```
    """
    for found in _crashes(facts, "xcom"):
        what, path = found.crash.subject, found.dag.path
        airflow = traits(facts, path)
        pickles = not airflow.tasks_use_api and boolean_setting(facts, path, "CORE__ENABLE_XCOM_PICKLING", False)
        allowed = (pickles and what.startswith(_PICKLES)) or (what == "NaN" and not airflow.refuses_nan_xcoms)
        if not allowed and not setting(facts, path, "CORE__XCOM_BACKEND"):
            yield found.fault(
                f"The task returns {what}, which Airflow cannot serialize as an XCom.",
                "use None in its place." if what == "NaN" else "return text, numbers, lists and dicts, or nothing.",
            )


@rule("run")
def variable_value_not_text(facts: Facts) -> Iterator[Fault]:
    """A task sets a Variable to something other than text, which Airflow 3 refuses.

    Airflow 2 turned the value into text by itself.

    Bad:
    ```python
    from airflow.sdk import DAG, Variable, task

    with DAG("orders"):

        @task
        def export():
            Variable.set("row_count", 42)

        export()
    ```

    Good:
    ```python
    from airflow.sdk import DAG, Variable, task

    with DAG("orders"):

        @task
        def export():
            Variable.set("row_count", 42, serialize_json=True)

        export()
    ```
    """
    for found in _crashes(facts, "variable-value"):
        if traits(facts, found.dag.path).tasks_use_api:
            message = f"Variable.set is given a value of type {found.crash.subject}, and Airflow 3 takes only text."
            yield found.fault(message, "convert it with str(), or pass serialize_json=True.")


@rule("run", "warning")
def variable_fallback_never_runs(facts: Facts) -> Iterator[Fault]:
    """A task catches KeyError for a missing Variable, but Airflow 3 raises another exception.

    In a task, `Variable.get` raises AirflowRuntimeError there, from `airflow.sdk` and from `airflow.models` alike. The
    task works while the Variable exists, and fails where it was meant to fall back.

    Bad:
    ```python
    from airflow.sdk import DAG, Variable, task

    with DAG("orders"):

        @task
        def export():
            try:
                threads = Variable.get("threads")
            except KeyError:
                threads = "1"
            print(threads)

        export()
    ```

    Good:
    ```python
    from airflow.sdk import DAG, Variable, task

    with DAG("orders"):

        @task
        def export():
            print(Variable.get("threads", "1"))

        export()
    ```
    """
    for found in _crashes(facts, "variable-fallback"):
        if traits(facts, found.dag.path).tasks_use_api:
            key = with_ellipses(found.crash.subject)
            message = f"If the Variable {key} is missing, Airflow 3 raises AirflowRuntimeError and not KeyError."
            yield found.fault(message, "give Variable.get the fallback as its second argument.")


@rule("run")
def bash_syntax_error(facts: Facts) -> Iterator[Fault]:
    """A Bash command has a quote that is never closed, or an `if` or a loop that lacks a keyword.

    The DAG loads, and Bash refuses the command on every try. Scripts with here-documents, `case` or Jinja statements
    are left to a real run.

    Bad:
    ```python
    from airflow.providers.standard.operators.bash import BashOperator
    from airflow.sdk import DAG

    with DAG("orders"):
        BashOperator(task_id="report", bash_command="echo today's orders")
    ```

    Good:
    ```python
    from airflow.providers.standard.operators.bash import BashOperator
    from airflow.sdk import DAG

    with DAG("orders"):
        BashOperator(task_id="report", bash_command="echo the orders of today")
    ```
    """
    for dag in (dag for dag in facts.dags if _loads(facts, dag) and "jinja_environment_kwargs" not in dag.arguments):
        scripts = facts.source[dag.path].scripts if dag.path in facts.source else {}
        for task in dag.tasks:
            command = value_of(task.arguments, "bash_command") if task.operator == "BashOperator" else None
            if not isinstance(command, str):
                continue
            path, script = scripts.get(command, (None, command))
            if any(part.kind == "statement" or (part.kind == "text" and has_tags(part.text)) for part in split(script)):
                continue
            if error := syntax_error(mask_expressions(script)):
                reason, line = error
                written = script.split("\n")[line].strip()
                yield Fault(
                    extended(task.trace, Place(path, line + 1))
                    if path
                    else at_text(facts, task, "bash_command", written),
                    f"Bash finds a syntax error in this command: {reason}.",
                    "mend the command. `bash -n` checks one without running it.",
                    dag_id=dag.dag_id,
                    task_id=task.task_id,
                )


def _crashes(facts: Facts, *kinds: CrashKind) -> Iterator[_Found]:
    for dag, task, crashes in _crashing_tasks(facts):
        # A parameter that is not filled is one cause, however it is used afterwards.
        first = {crash.subject: crash for crash in reversed(crashes) if crash.kind in kinds}
        yield from (_Found(dag, task, crash) for crash in first.values())


@lru_cache(maxsize=1)  # Seven rules ask in turn.
def _crashing_tasks(facts: Facts) -> list[tuple[DagFacts, TaskFacts, list[Crash]]]:
    return [
        (dag, task, sources[task.task_id].crashes)
        for dag, sources in dags_with_sources(facts)
        for task in dag.tasks
        if task.task_id in sources and sources[task.task_id].crashes and _loads(facts, dag)
    ]


def _loads(facts: Facts, dag: DagFacts) -> bool:
    """Tell whether the DAG's tasks could start at all. What keeps it from loading is reported once, as that."""
    return all(failure.dag_id not in (None, dag.dag_id) for failure in facts.files[dag.path].failures)


def is_context_name(name: str) -> bool:
    return name in CONTEXT_NAMES or name in _SOMETIMES_IN_CONTEXT
