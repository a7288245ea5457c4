"""Reports templates that take a run's data interval for longer than it is."""

from collections import defaultdict
from collections.abc import Iterator

from dagqa.checks.shared.schedules import schedule_of
from dagqa.checks.shared.templates import templates_of
from dagqa.facts import Facts
from dagqa.facts.parsing import Template
from dagqa.findings import Fault
from dagqa.rules import rule
from dagqa.shell import split_commands
from dagqa.templates import mask_expressions, split

_ENDS = ("data_interval_start", "data_interval_end")


@rule("templates", "warning")
def empty_data_interval(facts: Facts) -> Iterator[Fault]:
    """A task uses both ends of a data interval that has no length.

    On Airflow 3 a cron or `timedelta` schedule starts a run for an instant: `data_interval_start` equals
    `data_interval_end`, and a query between them selects nothing. A command that only prints them is left alone.

    Bad:
    ```python
    from datetime import datetime

    from airflow.providers.standard.operators.bash import BashOperator
    from airflow.sdk import DAG

    with DAG("orders", schedule="@daily", start_date=datetime(2025, 1, 1), catchup=False):
        BashOperator(task_id="export", bash_command="./export {{ data_interval_start }} {{ data_interval_end }}")
    ```

    Good:
    ```python
    from datetime import datetime

    from airflow.providers.standard.operators.bash import BashOperator
    from airflow.sdk import DAG
    from airflow.timetables.interval import CronDataIntervalTimetable

    DAILY = CronDataIntervalTimetable("@daily", "UTC")

    with DAG("orders", schedule=DAILY, start_date=datetime(2025, 1, 1), catchup=False):
        BashOperator(task_id="export", bash_command="./export {{ data_interval_start }} {{ data_interval_end }}")
    ```
    """
    ends: defaultdict[tuple[int, str], set[str]] = defaultdict(set)
    for each in templates_of(facts):
        if "data_interval_" not in each.template.text or _only_prints(each.template):
            continue
        schedule = schedule_of(facts, each.dag)
        for part in split(each.template.text) if schedule and schedule.intervals is False else ():
            end, *filters = part.words or ("",)
            if end not in _ENDS:
                continue
            alike = ends[id(each.task), "".join(filters)]  # The same filters on both ends give the same text.
            if alike and end not in alike:
                message = "data_interval_start and data_interval_end are the same instant in this DAG's runs."
                fix = "schedule it with CronDataIntervalTimetable, or work out the start from the end."
                yield each.fault(end, message, fix)
            alike.add(end)


def _only_prints(template: Template) -> bool:
    try:
        [command] = split_commands(mask_expressions(template.text) if template.field == "bash_command" else "")
    except ValueError:  # It is not one command.
        return False
    does_more = any(word.startswith(">") or "$" in word or "`" in word for word in command.words)
    return command.words[:1] in (("echo",), ("printf",)) and not does_more
