"""Templates that pull an XCom which will not be there."""

import re
from collections.abc import Iterator

from dagqa.checks.cycles.graph import reachable, successors
from dagqa.checks.reading import listed, nearest, value_of
from dagqa.checks.templates.texts import expressions, template_fault, templates_of
from dagqa.facts import Facts
from dagqa.facts.parsing import DagFacts
from dagqa.facts.source import HOLE, VARYING
from dagqa.findings import Fault
from dagqa.rules import rule

_PULL = re.compile(r"\bxcom_pull\((?P<arguments>[^()]*)\)")
_TASK_IDS = re.compile(r"""(?:^\s*|\btask_ids\s*=\s*)(?P<ids>'[^']*'|"[^"]*"|\[[^\]~+]*\])\s*(?:,|$)""")
_PLAIN_PULL = re.compile(
    r"""\bxcom_pull\((?:task_ids=)?['"](?P<task>[\w.-]+)['"](?:,\s*key=['"](?P<key>[\w.-]+)['"])?\)"""
)
_PLAIN_PYTHON = ("PythonOperator", "_PythonDecoratedOperator")
_OTHER_RUN = re.compile(r"include_prior_dates|run_id\s*=")


@rule("templates")
def xcom_from_unknown_task(facts: Facts) -> Iterator[Fault]:
    """A template pulls the XCom of a task that the DAG does not have.

    The pull gives None, and the task goes on with that. A task in a group has the group's id in front of its own.

    Bad:
    ```python
    from airflow.providers.standard.operators.bash import BashOperator
    from airflow.sdk import DAG, TaskGroup

    with DAG("reviews"):
        with TaskGroup("ingest") as ingest:
            BashOperator(task_id="count", bash_command="echo 42")
        ingest >> BashOperator(task_id="tell", bash_command="echo {{ ti.xcom_pull(task_ids='count') }}")
    ```

    Good:
    ```python
    from airflow.providers.standard.operators.bash import BashOperator
    from airflow.sdk import DAG, TaskGroup

    with DAG("reviews"):
        with TaskGroup("ingest") as ingest:
            BashOperator(task_id="count", bash_command="echo 42")
        ingest >> BashOperator(task_id="tell", bash_command="echo {{ ti.xcom_pull(task_ids='ingest.count') }}")
    ```
    """
    ids: dict[int, set[str]] = {}
    for dag, task, template in templates_of(facts):
        for name in _pulled(template.text) if dag.complete else ():
            known = ids.get(id(dag)) or ids.setdefault(id(dag), {each.task_id for each in dag.tasks})
            if name not in known:
                guess = min((each for each in known if each.endswith(f".{name}")), default=None) or nearest(name, known)
                message = f"The DAG has no task {name}, so this pull gives None."
                fix = (
                    f"pull from '{guess}'." if guess else "name the task that pushes the value, or pass its `.output`."
                )
                yield template_fault(facts, dag, task, template, "xcom_pull", message, fix)


@rule("templates", "warning")
def xcom_from_task_not_upstream(facts: Facts) -> Iterator[Fault]:
    """A template pulls the XCom of a task that need not have run yet.

    A pull in a template makes no dependency. When the pulling task starts first, it goes on with None.

    Bad:
    ```python
    from airflow.providers.standard.operators.bash import BashOperator
    from airflow.sdk import DAG

    with DAG("reviews"):
        count = BashOperator(task_id="count", bash_command="echo 42")
        tell = BashOperator(task_id="tell", bash_command="echo {{ ti.xcom_pull(task_ids='count') }}")
    ```

    Good:
    ```python
    from airflow.providers.standard.operators.bash import BashOperator
    from airflow.sdk import DAG

    with DAG("reviews"):
        count = BashOperator(task_id="count", bash_command="echo 42")
        count >> BashOperator(task_id="tell", bash_command="echo {{ ti.xcom_pull(task_ids='count') }}")
    ```
    """
    graphs: dict[int, dict[str, list[str]]] = {}
    for dag, task, template in templates_of(facts):
        for name in _pulled(template.text) if dag.complete and not _OTHER_RUN.search(template.text) else ():
            if id(dag) not in graphs:
                upstream = successors((edge.downstream, edge.upstream) for edge in dag.edges)
                graphs[id(dag)] = {each.task_id: upstream.get(each.task_id, []) for each in dag.tasks}
            graph = graphs[id(dag)]
            if name in graph and name not in graph[task.task_id] and name not in reachable(graph, [task.task_id]):
                message = f"{name} is not upstream of {task.task_id}, so this pull may give None."
                yield template_fault(facts, dag, task, template, "xcom_pull", message, f"make it wait for {name}.")


@rule("templates", "warning")
def xcom_never_pushed(facts: Facts) -> Iterator[Fault]:
    """A template pulls an XCom under a key that the task does not push.

    The pull gives None. What a task returns has the key `return_value`, which is also what a pull asks for by default.

    Bad:
    ```python
    from airflow.providers.standard.operators.bash import BashOperator
    from airflow.sdk import DAG, task

    with DAG("reviews"):

        @task
        def count():
            return 42

        count() >> BashOperator(task_id="tell", bash_command="echo {{ ti.xcom_pull(task_ids='count', key='rows') }}")
    ```

    Good:
    ```python
    from airflow.providers.standard.operators.bash import BashOperator
    from airflow.sdk import DAG, task

    with DAG("reviews"):

        @task
        def count():
            return 42

        count() >> BashOperator(task_id="tell", bash_command="echo {{ ti.xcom_pull(task_ids='count') }}")
    ```
    """
    pushed: dict[int, dict[str, set[str]]] = {}
    for dag, task, template in templates_of(facts):
        for pull in _PLAIN_PULL.finditer(expressions(template.text)) if "xcom_pull" in template.text else ():
            if id(dag) not in pushed:
                pushed[id(dag)] = dict(_pushed_keys(facts, dag))
            name, key = pull["task"], pull["key"] or "return_value"
            if (keys := pushed[id(dag)].get(name)) is not None and key not in keys:
                message = f"{name} pushes nothing under the key {key}, so this pull gives None."
                fix = f"pull a key that it has: {listed(sorted(keys))}." if keys else f"make {name} push the value."
                yield template_fault(facts, dag, task, template, "xcom_pull", message, fix)


def _pushed_keys(facts: Facts, dag: DagFacts) -> Iterator[tuple[str, set[str]]]:
    """For the tasks of which all keys are known."""
    read = facts.source[dag.path].tasks if dag.path in facts.source else []
    sources = {each.task_id: each for each in read if each.dag_id == dag.dag_id and each.complete}
    for task in dag.tasks:
        given, source = dag.default_args | task.arguments, sources.get(task.task_id)
        if any(name.endswith(("_execute", "_callback", "**")) or name == "output_processor" for name in given):
            continue
        if task.operator == "BashOperator":
            keys = {"return_value"}
        elif (
            source
            and task.operator in _PLAIN_PYTHON
            and not any(HOLE in key or VARYING in key for key in source.pushed)
        ):
            keys = {*source.pushed}
        else:
            continue
        yield task.task_id, keys - {"return_value"} if value_of(given, "do_xcom_push") is False else keys


def _pulled(text: str) -> Iterator[str]:
    for pull in _PULL.finditer(expressions(text)) if "xcom_pull" in text else ():
        if "dag_id" not in pull["arguments"] and (found := _TASK_IDS.search(pull["arguments"])):
            yield from re.findall(r"""['"]([^'"]+)['"]""", found["ids"])
