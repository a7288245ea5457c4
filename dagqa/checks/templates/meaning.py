"""Templates that render without an error, but not to what was meant."""

import re
from collections import defaultdict
from collections.abc import Iterator

from dagqa.checks.catchup.schedules import schedule_of
from dagqa.checks.reading import nearest
from dagqa.checks.templates.texts import expressions, template_fault, templates_of
from dagqa.facts import Facts
from dagqa.findings import Fault
from dagqa.rules import rule

_PULL = re.compile(r"\bxcom_pull\((?P<arguments>[^()]*)\)")
_TASK_IDS = re.compile(r"""(?:^\s*|\btask_ids\s*=\s*)(?P<ids>'[^']*'|"[^"]*"|\[[^\]~+]*\])\s*(?:,|$)""")
_INTERVAL_END = re.compile(r"\{\{\s*data_interval_(start|end)\b([^{}]*)\}\}")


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
def empty_data_interval(facts: Facts) -> Iterator[Fault]:
    """A task uses both ends of a data interval that has no length.

    On Airflow 3 a cron or `timedelta` schedule starts a run for an instant: `data_interval_start` equals
    `data_interval_end`, and a query between them selects nothing.

    Bad:
    ```python
    from datetime import datetime

    from airflow.providers.standard.operators.bash import BashOperator
    from airflow.sdk import DAG

    with DAG("orders", schedule="@daily", start_date=datetime(2025, 1, 1), catchup=False):
        BashOperator(task_id="export", bash_command="echo {{ data_interval_start }} {{ data_interval_end }}")
    ```

    Good:
    ```python
    from datetime import datetime

    from airflow.providers.standard.operators.bash import BashOperator
    from airflow.sdk import DAG
    from airflow.timetables.interval import CronDataIntervalTimetable

    DAILY = CronDataIntervalTimetable("@daily", "UTC")

    with DAG("orders", schedule=DAILY, start_date=datetime(2025, 1, 1), catchup=False):
        BashOperator(task_id="export", bash_command="echo {{ data_interval_start }} {{ data_interval_end }}")
    ```
    """
    ends: defaultdict[tuple[int, str], set[str]] = defaultdict(set)
    for dag, task, template in templates_of(facts):
        for found in _INTERVAL_END.finditer(expressions(template.text)):
            alike = ends[id(task), found[2].strip()]  # The same filters on both ends give the same text.
            if (
                found[1] not in alike
                and alike
                and (schedule := schedule_of(facts, dag))
                and schedule.intervals is False
            ):
                message = "data_interval_start and data_interval_end are the same instant in this DAG's runs."
                fix = "schedule it with CronDataIntervalTimetable, or work out the start from the end."
                yield template_fault(facts, dag, task, template, f"data_interval_{found[1]}", message, fix)
            alike.add(found[1])


def _pulled(text: str) -> Iterator[str]:
    for pull in _PULL.finditer(expressions(text)) if "xcom_pull" in text else ():
        if "dag_id" not in pull["arguments"] and (found := _TASK_IDS.search(pull["arguments"])):
            yield from re.findall(r"""['"]([^'"]+)['"]""", found["ids"])
