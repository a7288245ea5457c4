"""What a rule says is wrong, and where."""

from typing import Literal

from msgspec import Struct

Severity = Literal["error", "warning"]


class Check(Struct, frozen=True):
    """A family of rules, and all that the engine, the gate and the plugin need to know about it."""

    question: str
    by_source: Literal["yes", "if-graph-is-known", "no"] = "yes"
    """Whether the source alone can show that a file passes, as `dagqa lint` has to."""
    at_load: bool = False
    """It judges the loading of a file, so one of its findings may explain why a file does not load."""
    breaks_file: bool = False
    """A fault keeps Airflow from using the file, so the baseline does not excuse it in one more file."""
    needs_tasks: bool = False
    """Tasks are run for it, and it is not verified for a DAG whose run did not finish."""
    uses_runs: bool = False
    """It has no tasks run, but some of its rules report what a run showed."""
    shows_again: bool = False
    """A finding that a run showed comes with the command that reproduces it."""


# In the order in which reports show them.
CHECKS = {
    "load": Check("Will Airflow find, import, serialize and schedule this DAG?", "no", at_load=True, breaks_file=True),
    "cycles": Check(
        "Is there a loop among tasks, task groups or DAGs?", "if-graph-is-known", at_load=True, breaks_file=True
    ),
    "wiring": Check("Do its references and trigger rules do what is meant?", "if-graph-is-known"),
    "top-level": Check("Does parsing do work, or give another DAG each time?", at_load=True),
    "catchup": Check("Will the schedule start the runs that the author means?", "if-graph-is-known", at_load=True),
    "variables": Check("Are Variables read at the right time, cheaply and safely?", at_load=True),
    "templates": Check("Does every template render to what was meant?", "no", at_load=True),
    "run": Check("Would each task work in production?", "no", needs_tasks=True, shows_again=True),
    "rerun": Check("Does running it again leave the same result?", "no", needs_tasks=True, shows_again=True),
    "data": Check("Are the files and tables that it wrote free of nulls and in range?", "no", needs_tasks=True),
    "practices": Check("Does it keep to Airflow's good practice and to the team's policy?", uses_runs=True),
}


class Place(Struct, frozen=True, order=True):
    """A line of a file. The path is relative to the project root, with forward slashes."""

    path: str
    line: int

    def __str__(self) -> str:
        return f"{self.path}:{self.line}"


Trace = tuple[Place, ...]
"""The project's own frames that lead to something: the DAG file's line first, the offending line last."""


class Fault(Struct, frozen=True):
    """What a rule yields. Faults with the same offending line and message become one finding."""

    at: Place | Trace
    message: str
    fix: str
    related: tuple[Place, ...] = ()
    """The other members of a duplicate or a loop, or the DAG file behind a template or a contract."""
    detail: tuple[str, ...] = ()
    """A few lines shown under the message: a diff, offending values, the edges of a loop."""
    dag_id: str | None = None
    task_id: str | None = None
    tasks: tuple[str, ...] = ()
    """Further tasks to mark in the DAG's graph, such as those on a loop."""
    severity: Severity | None = None
    """Overrides the rule's own."""
    suspected: bool = False
    """Inferred from the source or from arguments, not shown by a run."""
    replay: tuple[str, ...] = ()
    """Further `dagqa check` options that the command to reproduce it needs."""
    run_options: tuple[str, ...] = ()
    """Those of `dagqa run`, if it is not the usual run that shows it."""
    state: tuple[str, ...] = ()
    """The files and tables that it is about. A baseline's entry covers no others."""
    order: int | None = None
    """Among the faults that one DAG's scenarios showed. Only the first that is not excused is reported."""
    dags: tuple[str, ...] = ()
    """Further DAGs that it concerns, such as those on a loop."""

    @property
    def trace(self) -> Trace:
        return (self.at,) if isinstance(self.at, Place) else tuple(self.at)


class Finding(Struct, frozen=True, kw_only=True):
    """A fault as every report shows it."""

    check: str
    rule: str
    severity: Severity
    message: str
    fix: str
    path: str
    line: int
    via: tuple[Place, ...] = ()
    dag_id: str | None = None
    task_id: str | None = None
    tasks: tuple[str, ...] = ()
    code: str = ""
    detail: tuple[str, ...] = ()
    suspected: bool = False
    again: str | None = None
    debug: str | None = None
    """The `dagqa run` command that shows the task's log and traceback."""
    state: tuple[str, ...] = ()
    order: int | None = None
    dags: tuple[str, ...] = ()
    """Every DAG that it concerns. None at all when it concerns its files as a whole."""

    @property
    def paths(self) -> set[str]:
        """The files that it concerns. For a member of an archive, that is the archive."""
        return {file_holding(self.path), *(file_holding(place.path) for place in self.via)}

    @property
    def dag_ids(self) -> tuple[str, ...]:
        """The DAGs that it names."""
        return self.dags or ((self.dag_id,) if self.dag_id else ())


def file_holding(path: str) -> str:
    """`dags/all.zip` for `dags/all.zip/orders.py`, and any other path as it is."""
    archive, inside, _ = path.partition(".zip/")
    return f"{archive}.zip" if inside else path
