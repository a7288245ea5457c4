"""ruff's `AIR` rules, grouped by what a team would do about them."""

from collections.abc import Callable, Iterable, Iterator

from dagqa.checks.shared.airflow import traits
from dagqa.facts import Facts
from dagqa.findings import Fault
from dagqa.phrases import listed
from dagqa.rules import Rule, rule
from dagqa.source.ruff import airflow_codes

_BREAKS_ON_3 = ("AIR301", "AIR302", "AIR303")
_DOCUMENTED = ("AIR001", "AIR002", "AIR004", "AIR201", "AIR202", *_BREAKS_ON_3, "AIR311", "AIR312", "AIR321")
# Whether a rule reports one of ruff's codes, given whether the project is on Airflow 3.
_REPORTS: dict[str, Callable[[str, bool], bool]] = {
    "removed-in-airflow-3": lambda code, on_3: on_3 and code in _BREAKS_ON_3,
    "airflow-migration": lambda code, on_3: code.startswith("AIR3") and not (on_3 and code in _BREAKS_ON_3),
    "airflow-style": lambda code, on_3: not code.startswith("AIR3"),
}


def unchecked_by_ruff(facts: Facts, rules: Iterable[Rule]) -> dict[str, str]:
    """For each file, say what the selected rules could not check because the installed ruff is too old."""
    names = [rule.name for rule in rules if rule.name in _REPORTS]
    gaps = {}
    for path in facts.source:
        on_3 = traits(facts, path).has_removals_of_3
        needed = [(name, code) for name in names for code in _DOCUMENTED if _REPORTS[name](code, on_3)]
        if missing := [(name, code) for name, code in needed if code not in airflow_codes()]:
            affected, codes = (listed(column, most=len(_DOCUMENTED)) for column in zip(*missing, strict=True))
            gaps[path] = (
                f"The installed ruff is too old to check {codes}, for {affected}. "
                "dagqa's pre-commit hook has a newer one, in its own environment."
            )
    return gaps


def _faults(facts: Facts, rule_name: str) -> Iterator[Fault]:
    wanted = _REPORTS[rule_name]
    for path, source in facts.source.items():
        file = facts.files.get(path)
        # What keeps the file from loading is reported once, as that.
        if file is None or file.failures:
            continue
        on_3 = traits(facts, path).has_removals_of_3
        # `variable-wrong-keyword` reports these.
        ours = {use.trace[-1].path for task in source.tasks for use in task.variables if "default_var" in use.keywords}
        # And `missing-context-key` these.
        crashes = (crash for task in source.tasks if task.task_id for crash in task.crashes)
        keys = {(crash.trace[-1].path, f"`{crash.subject}`") for crash in crashes}
        for hit in source.ruff:
            if on_3 and hit.code == "AIR301" and (hit.place.path, hit.message.partition(" ")[0]) in keys:
                continue
            if wanted(hit.code, on_3) and not (on_3 and "`default_var`" in hit.message and hit.place.path in ours):
                advice = hit.advice or f"see `ruff rule {hit.code}`"
                yield Fault(
                    hit.place,
                    f"{hit.message.rstrip(';.')} ({hit.code}).",
                    f"{advice[0].lower()}{advice[1:].rstrip('.')}.",
                    related=tuple(dag.trace[0] for dag in file.dags[:1] if hit.place.path != path),
                )


@rule("practices", "warning")
def removed_in_airflow_3(facts: Facts) -> Iterator[Fault]:
    """The code uses something that Airflow 3 has removed or changed.

    These are ruff's AIR301 to AIR303, on projects that run Airflow 3. They find what goes wrong only once a task runs,
    such as a context key that is gone and now gives None.

    Bad:
    ```python
    from datetime import datetime

    from airflow.sdk import dag, task


    @dag(schedule="@daily", start_date=datetime(2025, 1, 1), catchup=False)
    def orders():
        @task
        def export(**context):
            print(context.get("execution_date"))

        export()


    orders()
    ```

    Good:
    ```python
    from datetime import datetime

    from airflow.sdk import dag, task


    @dag(schedule="@daily", start_date=datetime(2025, 1, 1), catchup=False)
    def orders():
        @task
        def export(**context):
            print(context["logical_date"])

        export()


    orders()
    ```
    """
    return _faults(facts, "removed-in-airflow-3")


@rule("practices", "warning", default=False)
def airflow_migration(facts: Facts) -> Iterator[Fault]:
    """The code uses something that a later Airflow removes.

    These are the rest of ruff's AIR3 rules: deprecations on Airflow 3, and on Airflow 2 all that an upgrade would
    break. Select the rule when you plan one.

    Bad:
    ```python
    from datetime import datetime

    from airflow.operators.bash import BashOperator
    from airflow.sdk import dag


    @dag(schedule="@daily", start_date=datetime(2025, 1, 1), catchup=False)
    def orders():
        BashOperator(task_id="export", bash_command="true")


    orders()
    ```

    Good:
    ```python
    from datetime import datetime

    from airflow.providers.standard.operators.bash import BashOperator
    from airflow.sdk import dag


    @dag(schedule="@daily", start_date=datetime(2025, 1, 1), catchup=False)
    def orders():
        BashOperator(task_id="export", bash_command="true")


    orders()
    ```
    """
    return _faults(facts, "airflow-migration")


@rule("practices", "warning", default=False)
def airflow_style(facts: Facts) -> Iterator[Fault]:
    """The code departs from one of ruff's conventions for DAGs.

    These are ruff's other AIR rules, such as that a task's variable is named after its id and that a DAG states its
    schedule.

    Bad:
    ```python
    from datetime import datetime

    from airflow.providers.standard.operators.bash import BashOperator
    from airflow.sdk import dag


    @dag(schedule="@daily", start_date=datetime(2025, 1, 1), catchup=False)
    def orders():
        step = BashOperator(task_id="export", bash_command="true")
        step.doc = "Exports."


    orders()
    ```

    Good:
    ```python
    from datetime import datetime

    from airflow.providers.standard.operators.bash import BashOperator
    from airflow.sdk import dag


    @dag(schedule="@daily", start_date=datetime(2025, 1, 1), catchup=False)
    def orders():
        export = BashOperator(task_id="export", bash_command="true")
        export.doc = "Exports."


    orders()
    ```
    """
    return _faults(facts, "airflow-style")
