"""Reports templates and tasks that take a run's data interval for longer than it is."""

import re
from collections import defaultdict
from collections.abc import Iterator

from dagqa.checks.shared.places import from_dag_file
from dagqa.checks.shared.schedules import schedule_of
from dagqa.checks.shared.tasks import dags_with_sources
from dagqa.checks.shared.templates import templates_of
from dagqa.facts import Facts
from dagqa.facts.parsing import DagFacts, Template
from dagqa.findings import Fault
from dagqa.rules import rule
from dagqa.shell import split_commands
from dagqa.templates import mask_expressions, split

_END = "data_interval_end"
_FORMS = ("ds", "ds_nodash", "ts", "ts_nodash")
_STARTS = ("data_interval_start", "logical_date", *_FORMS)
_SAME_FORM = {".strftime('%Y-%m-%d')": "|ds", ".date()": "|ds", ".to_date_string()": "|ds", ".isoformat()": "|ts"}
_MESSAGE = "{} and data_interval_end stand for the same instant in this DAG's runs."
_FIX = "schedule it with CronDataIntervalTimetable, or work out the start from the end."


@rule("templates", "warning")
def empty_data_interval(facts: Facts) -> Iterator[Fault]:
    """A task uses both ends of a data interval that has no length.

    On Airflow 3 a cron or `timedelta` schedule starts a run for an instant: `data_interval_start` and `ds`
    equal `data_interval_end`, and a query between them selects nothing. This holds in templates and in Python. Code
    that only prints them, or moves one of them, is left alone.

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
    ends: defaultdict[tuple[int, str], dict[str, str]] = defaultdict(dict)
    with_end = {id(each.task) for each in templates_of(facts) if _END in each.template.text}
    for each in (each for each in templates_of(facts) if id(each.task) in with_end):
        for name, form in _bounds(each.template) if _is_instant(facts, each.dag) else ():
            alike = ends[id(each.task), form]  # The same form of both ends gives the same text.
            alike.setdefault("end" if name == _END else "start", name)
            if len(alike) == 2 and id(each.task) in with_end:
                with_end.remove(id(each.task))
                yield each.fault(name if name != "ds" else _END, _MESSAGE.format(alike["start"]), _FIX)
    for dag, sources in dags_with_sources(facts):
        for task_id, source in sources.items():
            compared = {key for use in source.dates if use.compared for key in use.keys}
            for use in (use for use in source.dates if _END in use.keys):
                start = next((name for name in _STARTS if name in (compared if use.compared else use.keys)), None)
                if start and _is_instant(facts, dag):
                    at = from_dag_file(dag, use.trace)
                    yield Fault(at, _MESSAGE.format(start), _FIX, dag_id=dag.dag_id, task_id=task_id)
                    break


def _is_instant(facts: Facts, dag: DagFacts) -> bool:
    schedule = schedule_of(facts, dag)
    return schedule is not None and schedule.intervals is False


def _bounds(template: Template) -> Iterator[tuple[str, str]]:
    """Yield each date that may bound a window, with the form that it is printed in."""
    parts = () if _only_prints(template) else split(template.text)
    for index, part in enumerate(parts):
        name, *rest = part.words or ("",)
        form = "".join(rest) if name not in _FORMS else f"|{name}{''.join(rest)}"
        before = parts[index - 1].text[-1:] if index else ""
        after = parts[index + 1].text[:1] if parts[index + 1 :] else ""
        # The run's date in a path or a table's name says where the result goes.
        is_a_name = (
            name != "data_interval_start" and name != _END and not {"/", "_", ".", "$"}.isdisjoint((before, after))
        )
        if name in (*_STARTS, _END) and not is_a_name:
            yield name, _SAME_FORM.get(form.replace('"', "'"), form)


def _only_prints(template: Template) -> bool:
    try:
        [command] = split_commands(mask_expressions(template.text) if template.field == "bash_command" else "")
    except ValueError:  # It is not one command.
        return False
    # With options among its words, it stands in for a real command.
    does_more = any(re.search(r"^>|^--\w|[$`]", word) for word in command.words)
    return command.words[:1] in (("echo",), ("printf",)) and not does_more
