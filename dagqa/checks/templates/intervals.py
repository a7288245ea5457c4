"""Templates that take a run's data interval for longer than it is."""

import re
from collections import defaultdict
from collections.abc import Iterator

from dagqa.checks.catchup.schedules import schedule_of
from dagqa.checks.templates.texts import expressions, template_fault, templates_of
from dagqa.facts import Facts
from dagqa.findings import Fault
from dagqa.rules import rule

_INTERVAL_END = re.compile(r"\{\{\s*data_interval_(start|end)\b([^{}]*)\}\}")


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
