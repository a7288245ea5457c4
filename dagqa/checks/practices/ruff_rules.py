"""ruff's `AIR` rules, grouped by what a team would do about them."""

from collections.abc import Callable, Iterable, Iterator

from msgspec.structs import replace

from dagqa.checks.practices.migration import breaks_on_3, removed_key, unreported_keys
from dagqa.checks.shared.airflow import traits
from dagqa.checks.shared.context import fix_for_removed
from dagqa.facts import Facts
from dagqa.facts.source import Import, RuffHit
from dagqa.findings import Fault, Severity
from dagqa.phrases import listed
from dagqa.rules import Rule, rule
from dagqa.source.ruff import airflow_codes
from dagqa.source.versions import REMOVED_NAMES, is_forwarded, replacement_on_3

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


def _loading_files(facts: Facts) -> Iterator[tuple[str, bool]]:
    """Yield each file with whether it is on Airflow 3. What keeps a file from loading is reported once, as that."""
    paths = (path for path in facts.source if path in facts.files and not facts.files[path].failures)
    return ((path, traits(facts, path).has_removals_of_3) for path in paths)


def _hits(facts: Facts, path: str, rule_name: str, on_3: bool) -> Iterator[RuffHit]:
    """Yield ruff's findings, less those that dagqa's own rules make too."""
    source = facts.source[path]
    uses = (use for task in source.tasks for use in task.variables if "default_var" in use.keywords)
    ours = {(use.trace[-1].path, "default_var") for use in uses}
    ours |= {(use.trace[-1].path, use.key) for task in source.tasks for use in task.context}
    ours |= {(crash.trace[-1].path, crash.subject) for task in source.tasks for crash in task.crashes if on_3}
    for hit in source.ruff:
        is_ours = hit.code in _BREAKS_ON_3 and (hit.place.path, _subject(hit)) in ours
        if _REPORTS[rule_name](hit.code, on_3) and not is_ours:
            yield hit


def _subject(hit: RuffHit) -> str:
    return "".join(hit.message.split("`")[1:2])


def _fault(facts: Facts, path: str, hit: RuffHit, severity: Severity | None = None) -> Fault:
    advice = hit.advice or f"see `ruff rule {hit.code}`"
    fix = f"{advice[0].lower()}{advice[1:].rstrip('.')}."
    fix = replacement_on_3(_subject(hit)) or fix
    if _subject(hit) in REMOVED_NAMES:
        fix = fix_for_removed(facts, next(iter(facts.files[path].dags), None), _subject(hit), in_template=False)
    related = tuple(dag.trace[0] for dag in facts.files[path].dags[:1] if hit.place.path != path)
    return Fault(hit.place, f"{hit.message.rstrip(';.')} ({hit.code}).", fix, related, severity=severity)


def _is_use_of(found: Import, hit: RuffHit) -> bool:
    subject = _subject(hit)
    names_it = f"{subject}.".startswith(f"{found.name}.") or found.name.endswith(f".{subject}")
    return names_it and hit.place.path == found.trace[-1].path


def _before_upgrade(facts: Facts, path: str, removed: dict[str, list[Import]]) -> Iterator[Fault]:
    """Yield what Airflow 3 breaks in a file as errors, and all that it only deprecates as one warning."""
    yield from breaks_on_3(facts, path)
    hits = list(_hits(facts, path, "airflow-migration", on_3=False))
    for found in (found for found in facts.source[path].imports if not found.file):
        advice = (_fault(facts, path, hit).fix for hit in hits if _is_use_of(found, hit))
        fix = replacement_on_3(found.name) or next(advice, "import it from its provider's package.")
        yield Fault(found.trace, f"Airflow 3 has no {found.name}, so this import fails.", fix, severity="error")
    # ruff reports each use of what is imported. The import is their one cause, whichever DAG file reaches it.
    hits = [hit for hit in hits if not any(_is_use_of(each, hit) for each in removed.get(hit.place.path, ()))]
    deprecated: dict[str, dict[str, RuffHit]] = {}
    for hit in hits:
        if hit.code in _BREAKS_ON_3 and not is_forwarded(_subject(hit)):
            yield _fault(facts, path, hit, "error")
        else:
            deprecated.setdefault(hit.place.path, {}).setdefault(_subject(hit), hit)
    for by_name in deprecated.values():
        faults = {name: _fault(facts, path, hit) for name, hit in by_name.items()}
        yield replace(
            next(iter(faults.values())),
            message="This file uses names that Airflow 3 deprecates. They still work there.",
            fix="update them after the upgrade.",
            detail=tuple(f"{name}: {fault.fix}" for name, fault in faults.items()),
        )


@rule("practices", "warning", unless=("callback-fails",))
def removed_in_airflow_3(facts: Facts) -> Iterator[Fault]:
    """The code uses something that Airflow 3 has removed or changed.

    These are ruff's AIR301 to AIR303, on projects that run Airflow 3, and removed context keys that do not surely crash
    a task: those in callbacks and branches, and those that now give None.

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
    for path, on_3 in _loading_files(facts):
        yield from (_fault(facts, path, hit) for hit in _hits(facts, path, "removed-in-airflow-3", on_3))
        for use in unreported_keys(facts, path) if on_3 else ():
            yield replace(removed_key(facts, use), severity=None)


@rule("practices", "warning", default=False)
def airflow_migration(facts: Facts) -> Iterator[Fault]:
    """The code uses something that a later Airflow removes.

    Select it when you plan an upgrade. On Airflow 2, what Airflow 3 breaks is an error, and comes first: removed
    imports, arguments and context keys, the metadata database in tasks and callbacks, changes to `Variable`, and dates
    that move or vanish. What is only deprecated follows, as one warning for each file. On Airflow 3 these are ruff's
    deprecations.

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
    removed: dict[str, list[Import]] = {}
    for found in (found for source in facts.source.values() for found in source.imports if not found.file):
        removed.setdefault(found.trace[-1].path, []).append(found)
    for path, on_3 in _loading_files(facts):
        if on_3:
            yield from (_fault(facts, path, hit) for hit in _hits(facts, path, "airflow-migration", on_3))
        else:
            yield from _before_upgrade(facts, path, removed)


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
    for path, on_3 in _loading_files(facts):
        yield from (_fault(facts, path, hit) for hit in _hits(facts, path, "airflow-style", on_3))
