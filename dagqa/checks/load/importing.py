"""Reports files that cannot be imported, or whose source cannot be read to the end."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from dagqa.checks.shared.airflow import traits
from dagqa.checks.shared.failures import at_failing_argument, error_line, failures_by_file, failures_of
from dagqa.checks.shared.places import line_at
from dagqa.facts import Facts
from dagqa.facts.parsing import Failure
from dagqa.findings import Fault
from dagqa.phrases import listed
from dagqa.rules import rule
from dagqa.source.versions import Traits

_HINTS = {
    "must be callable": "pass the function itself, without calling it: python_callable=f.",
    "unexpected keyword argument '(schedule_interval|timetable)'": "Airflow 3 calls this argument `schedule`.",
    "unexpected keyword|Invalid arguments were passed": "remove or rename the argument that is not known.",
    "for >>: 'list' and 'list'": "use cross_downstream(a, b) or chain(a, b) between two lists.",
    "attempted relative import": "import it by its full name: Airflow does not load a DAG file as part of a package.",
    "No such file or directory": "build the path from `__file__`, or map a container's folder under `paths`.",
}
_EXITS = {
    "exit": "raise an exception, or move the check into a task: exiting takes the parsing process down.",
    "crash": "move this call into a task, or mend the library that crashes.",
    "timeout": "move the slow work into a task. The `limits.parse-seconds` setting gives more time.",
}
_SUPPLY = {
    "environment": ("the environment variable {} is not set", "set it, or give it under [tool.dagqa.env] or in .env."),
    "variable": (
        "dagqa has only a placeholder for the Variable {}",
        "give its value under [tool.dagqa.variables], or name an exported file with the `variables` setting.",
    ),
    "connection": (
        "dagqa has only a placeholder for the Connection {}",
        "give its URI under [tool.dagqa.connections], or name an exported file with the `connections` setting.",
    ),
}
_NESTED_PROVIDERS = ("apache", "atlassian", "cncf", "common", "dbt", "ibm", "microsoft")
_PACKAGES = {
    "airflow.kubernetes": "apache-airflow-providers-cncf-kubernetes",
    "bs4": "beautifulsoup4",
    "cosmos": "astronomer-cosmos",
    "cv2": "opencv-python",
    "dagfactory": "dag-factory",
    "dateutil": "python-dateutil",
    "dotenv": "python-dotenv",
    "MySQLdb": "mysqlclient",
    "PIL": "pillow",
    "psycopg2": "psycopg2-binary",
    "sklearn": "scikit-learn",
    "yaml": "pyyaml",
}


@rule("load")
def syntax_error(facts: Facts) -> Iterator[Fault]:
    """The file, or a module that it imports, is not valid Python.

    Airflow shows an import error, and none of the file's DAGs.

    Bad:
    ```python
    from airflow.sdk import DAG

    dag = DAG(dag_id="footfall" schedule=None)
    ```

    Good:
    ```python
    from airflow.sdk import DAG

    dag = DAG(dag_id="footfall", schedule=None)
    ```
    """
    for failure in failures_of(facts, "syntax"):
        message = f"This is not valid Python: {failure.message.rstrip('.')}.".replace("?.", "?")
        yield Fault(failure.trace, message, "mend the syntax.")


@rule("load")
def missing_module(facts: Facts) -> Iterator[Fault]:
    """The file imports a module that is not there.

    It may be in a provider or a library that is not installed, or belong to another version of Airflow. The finding
    names the package, or the module's new place.

    Bad:
    ```python
    from airflow.operators.dummy import DummyOperator
    from airflow.sdk import DAG

    with DAG("invoices"):
        DummyOperator(task_id="start")
    ```

    Good:
    ```python
    from airflow.providers.standard.operators.empty import EmptyOperator
    from airflow.sdk import DAG

    with DAG("invoices"):
        EmptyOperator(task_id="start")
    ```
    """
    for path, failure in failures_by_file(facts, "package"):
        missing = failure.subject or ""
        # Python names only the first missing part, and a provider's package is told by the rest.
        whole = re.search(rf"\b{re.escape(missing)}\b[\w.]*", line_at(facts, failure.trace[-1]))
        fix = _fix_for_missing(
            whole[0] if whole else missing, traits(facts, path), facts.project.deployment_of(path).import_paths
        )
        yield Fault(failure.trace, f"The file does not load: {error_line(failure)}.", fix)


@rule("load")
def import_error(facts: Facts) -> Iterator[Fault]:
    """Importing the file raises an exception, or Airflow refuses one of its DAGs.

    Airflow shows an import error, and stops scheduling the file's DAGs.

    Bad:
    ```python
    from airflow.providers.standard.operators.bash import BashOperator
    from airflow.sdk import DAG

    with DAG("cleanup"):
        BashOperator(task_id="clean", command="echo clean")
    ```

    Good:
    ```python
    from airflow.providers.standard.operators.bash import BashOperator
    from airflow.sdk import DAG

    with DAG("cleanup"):
        BashOperator(task_id="clean", bash_command="echo clean")
    ```
    """
    for path, failure in failures_by_file(facts, "other"):
        hints = [hint for pattern, hint in _HINTS.items() if re.search(pattern, failure.message)]
        hints += _import_hints(facts, path, failure)
        lead = "Airflow refuses the DAG" if failure.dag_id else "The file does not load"
        if failure.swallowed:
            lead = "A DAG is left out, with only a line in the log"
        yield Fault(
            at_failing_argument(facts, failure),
            f"{lead}: {error_line(failure)}.",
            next(iter(hints), "mend what the error names."),
            related=failure.trace[-1:],
            detail=tuple(failure.message.strip().splitlines()[1:4]),
            dag_id=failure.dag_id,
        )


def _import_hints(facts: Facts, path: str, failure: Failure) -> Iterator[str]:
    """Yield what the source knows of a failing import: that Airflow removed it, or that it finds another module."""
    for found in facts.source[path].imports if path in facts.source else ():
        if found.hides and f"'{found.name}" in failure.message:
            yield f"rename {found.file} or {found.hides}: Airflow finds the first before the second."
        elif found.trace[-1] == failure.trace[-1] and (instead := traits(facts, path).replacement(found.name)):
            yield instead


@rule("load")
def parse_does_not_finish(facts: Facts) -> Iterator[Fault]:
    """The file exits, crashes or hangs while it is parsed.

    None of its DAGs load, and Airflow may not even show an import error.

    Bad:
    ```python
    import sys

    from airflow.sdk import DAG

    dag = DAG("payroll")
    sys.exit(0)
    ```

    Good:
    ```python
    import sys

    from airflow.sdk import DAG

    dag = DAG("payroll")
    if __name__ == "__main__":
        sys.exit(0)
    ```
    """
    for failure in failures_of(facts, "exit"):
        message = f"The file exits while it is parsed ({error_line(failure)})." if failure.error else failure.message
        yield Fault(failure.trace, message, _EXITS[failure.kind])


@rule("load")
def missing_value(facts: Facts) -> Iterator[Fault]:
    """The file does not load without a value that dagqa was not given.

    This need not be the DAG's fault: production may well have the environment variable, Variable or Connection. Until
    dagqa has it too, the file cannot be checked.

    Bad:
    ```python
    import os

    from airflow.sdk import DAG

    dag = DAG(f"payroll_{os.environ['PAYROLL_REGION']}")
    ```

    Good:
    ```python
    import os

    from airflow.sdk import DAG

    dag = DAG(f"payroll_{os.environ['PAYROLL_REGION']}")
    ```
    ```toml
    env = { PAYROLL_REGION = "north" }
    ```
    """
    for failure in failures_of(facts, "value"):
        if cause := failure.cause:
            reason, fix = _SUPPLY[cause.kind]
            message = f"The file cannot be checked, since {reason.format(listed(cause.names))}."
            yield Fault(failure.trace, message, fix, detail=(error_line(failure),), dag_id=failure.dag_id)


@rule("load")
def serialization_error(facts: Facts) -> Iterator[Fault]:
    """The DAG imports, but Airflow cannot serialize it.

    The scheduler and the UI only see a DAG's serialized form, so the DAG never appears. A `DagBag` test passes.

    Bad:
    ```python
    from airflow.sdk import DAG

    dag = DAG("orders", is_paused_upon_creation="no")
    ```

    Good:
    ```python
    from airflow.sdk import DAG

    dag = DAG("orders", is_paused_upon_creation=False)
    ```
    """
    for failure in failures_of(facts, "serialization"):
        unregistered = "not registered" in failure.message
        fix = (
            "register the class in a plugin." if unregistered else "give the argument a value of the type it asks for."
        )
        message = f"Airflow cannot serialize the DAG: {error_line(failure)}."
        yield Fault(at_failing_argument(facts, failure), message, fix, failure.trace[-1:], dag_id=failure.dag_id)


def _fix_for_missing(module: str, airflow: Traits, import_paths: Iterable[Path]) -> str:
    parts = module.split(".")
    if instead := airflow.replacement(module):
        return instead
    if parts[:2] == ["airflow", "providers"] and len(parts) > 2:
        name = "-".join(parts[2 : 4 if parts[2] in _NESTED_PROVIDERS else 3]).replace("_", "-")
        return f"install apache-airflow-providers-{name}, in a version that has this module."
    if package := _PACKAGES.get(parts[0]) or _PACKAGES.get(".".join(parts[:2])):
        return f"install {package} beside Airflow."
    if parts[0] == "airflow":
        return "import it from where this version of Airflow, or its provider, keeps it."
    if parts[1:] and any((folder / parts[0] / "__init__.py").is_file() for folder in import_paths):
        return f"mend the name, or add the module: {parts[0]} is the project's own package."
    return f"install the package that provides {parts[0]}. If it is your own code, add its folder to `python-path`."


@rule("load", "warning")
def partly_read(facts: Facts) -> Iterator[Fault]:
    """Following the file's code took more steps than dagqa allows, so its source was not read to the end.

    What lies beyond that line has not been checked from the source. Code that needs so many steps is also slow for
    Airflow, which runs it on every parse.

    Bad:
    ```python
    from airflow.sdk import DAG


    def paths(steps):
        return paths(steps - 1) + paths(steps - 2) if steps > 1 else 1


    dag = DAG("orders", schedule=None, max_active_tasks=paths(22) + paths(22))
    ```

    Good:
    ```python
    from airflow.sdk import DAG

    dag = DAG("orders", schedule=None, max_active_tasks=57314)
    ```
    """
    for source in facts.source.values():
        if source.stopped and source.crash:
            message = f"dagqa's source reader crashed on this file: {source.crash}"
            yield Fault(source.stopped, message, "report this as a bug in dagqa.", severity="error")
        elif source.stopped:
            yield Fault(
                source.stopped,
                "This line runs too much code to follow, so the source was read no further.",
                "move the work into a task, or compute its result once and keep it in a file.",
            )
