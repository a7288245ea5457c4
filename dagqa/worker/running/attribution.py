"""Decides whether a task's failure is the DAG's own fault, or may come from something that the sandbox lacked."""

import re
import sys
from collections.abc import Collection, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

from msgspec.structs import replace

from dagqa.facts.runs import TaskError
from dagqa.frames import source_of
from dagqa.project import XCOM_BACKEND, Project
from dagqa.worker.host.execution import FAILED, DagRun
from dagqa.worker.parsing.importing import project_modules
from dagqa.worker.running.diagnosis import Diagnosis
from dagqa.worker.running.lacks import DATA_LIBRARIES, Grade, Inputs, Lack, Lacks, worst

_TOLERANT_RULES = {"all_done", "all_failed", "one_failed", "one_done", "one_success", "all_done_min_one_success"}
# The parts of Airflow's context that hold what a trigger, or an earlier run, gave.
_FROM_A_TRIGGER = re.compile(r"\b(conf|params|(triggering|consumed)_(asset|dataset)_events)\b")
_FROM_EARLIER = re.compile(r"\b(prev_\w+_success|include_prior_dates|get_previous_\w+|inlet_events|\w+_state_store)\b")
_IMPORT = re.compile(r"^\s*(?:import|from) (\w+)", re.MULTILINE)
_WATCHED_LIBRARIES = DATA_LIBRARIES - {"pyarrow", "polars"} | {"airflow", "requests", "httpx", "sqlalchemy", "pydantic"}
_OF_THE_MACHINE = re.compile(
    r"\b(gethostname|getfqdn|getuser|getlogin|getpw\w+|getgr\w+|uname|platform\.\w+|sys\.argv|parse_args|disk_usage"
    r"|shutil\.which|os\.access|os\.l?stat|getsize|get[mc]time|read_parquet|airflow\.configuration)\b|\.stat\(\)"
)


@dataclass
class _TaskInputs(Inputs):
    ran: bool = False
    pulled: bool = False
    """It read an XCom."""


class Failure(NamedTuple):
    """The circumstances of an error."""

    run: DagRun
    task_id: str | None
    """None for a callback of the DAG."""
    stubbed: Collection[str]
    blocked: bool
    of_callback: Inputs | None
    made_up: Sequence[str] = ()


class Attribution:
    """Keeps what each task of the current run lacked."""

    def __init__(self, project: Project, path: str, lacks: Lacks) -> None:
        self._project = project
        self._path = path
        self._lacks = lacks
        self._parse = Inputs()
        self._tasks: dict[str, _TaskInputs] = {}

    def parsing(self, *, shared: bool) -> AbstractContextManager[None]:
        """Start a run. A `shared` parse may not happen again, so what earlier ones lacked is kept."""
        self._parse, self._tasks = self._parse if shared else Inputs(), {}
        return self._lacks.watching(self._parse)

    def running(self, task_id: str) -> AbstractContextManager[None]:
        return self._lacks.watching(self._tasks.setdefault(task_id, _TaskInputs()))

    def note_try(self, task_id: str, *, pulled: bool, blocked: bool) -> None:
        inputs = self._tasks.setdefault(task_id, _TaskInputs())
        inputs.ran, inputs.pulled = not blocked, inputs.pulled or pulled

    @contextmanager
    def calling_back(self) -> Iterator[Inputs]:
        with self._lacks.watching(inputs := Inputs()):
            yield inputs

    def attribute(self, error: TaskError, found: Diagnosis, failure: Failure) -> TaskError:
        """Return the error with its fault, or with the lack that excuses it."""
        if found.kind.startswith("xcom") and XCOM_BACKEND in self._project.deployment_of(self._path).env:
            return error
        if found.unless:
            lack = worst(*self._lacked(failure, in_own_code=bool(error.trace)))
            if lack and lack.grade >= found.unless:
                return replace(error, lacked=lack.what)
        message, handled = found.message or error.message, _is_handled(found, failure)
        return replace(error, message=message, fault=found.kind, guess=found.guess, handled=handled)

    def _lacked(self, failure: Failure, *, in_own_code: bool) -> Iterator[Lack | None]:
        """Outside the project's code, a task gets only what its templates and its XComs give it."""
        run, task_id, callback = failure.run, failure.task_id, failure.of_callback
        own = self._tasks.get(task_id or "", _TaskInputs())
        if failure.blocked:
            yield Lack(Grade.MADE_UP, "something blocked")
        if callback:
            yield from (callback.given, callback.fetched)
        yield from (own.given, own.fetched if in_own_code else None)
        if in_own_code or own.pulled:
            yield from (Lack(Grade.MADE_UP, f"made-up rows in {name}") for name in failure.made_up)
            yield from self._lacked_upstream(failure, own.pulled or bool(callback))
        yield from (self._parse.given, self._parse.fetched)
        if in_own_code:
            yield from self._unwatched()
        task = run.dag.task_dict.get(task_id)
        code = self._code() + "".join(str(getattr(task, name, "")) for name in getattr(task, "template_fields", ()))
        if run.stored.spec.kind != "scheduled" and _FROM_A_TRIGGER.search(code):
            yield Lack(Grade.ABSENT, "nothing from whatever triggers it")
        if run.stored.spec.conf != self._project.settings.of_dag(run.dag.dag_id).params:
            yield Lack(Grade.ABSENT, "Params that dagqa chose")
        if _FROM_EARLIER.search(code):
            yield Lack(Grade.ABSENT, "no earlier runs")

    def _lacked_upstream(self, failure: Failure, pulled: bool) -> Iterator[Lack | None]:
        run, task_id, stubbed, dag = failure.run, failure.task_id, failure.stubbed, failure.run.dag
        upstream = sorted(dag.task_dict[task_id].get_flat_relative_ids(upstream=True) if task_id else dag.task_dict)
        states = {(instance.task_id, state) for instance, state in run.states().items()}
        pulled |= any(self._tasks[other].pulled for other in upstream if other in self._tasks)
        for other in upstream:
            inputs = self._tasks.get(other, _TaskInputs())
            if other in stubbed or any((other, state) in states for state in FAILED):
                yield Lack(Grade.MADE_UP if pulled else Grade.ABSENT, f"no real result from {other}")
            elif not inputs.ran and (other, "skipped") not in states:
                yield Lack(Grade.MADE_UP if pulled else Grade.ABSENT, f"no result from {other}")
            yield from (inputs.given, inputs.fetched)

    def _unwatched(self) -> Iterator[Lack]:
        """Yield what the project's code can learn about this machine by ways that `Lacks` does not see."""
        own = {module.__name__.partition(".")[0] for module in project_modules(self._project)}
        for name in sorted(set(_IMPORT.findall(self._code())) - own - sys.stdlib_module_names - _WATCHED_LIBRARIES):
            if name in sys.modules:
                yield Lack(Grade.ABSENT, f"whatever {name} found on this machine")
        if call := _OF_THE_MACHINE.search(self._code()):
            yield Lack(Grade.ABSENT, f"whatever `{call[0]}` found on this machine")

    def _code(self) -> str:
        modules = map(vars, project_modules(self._project))
        return "".join(source_of(names.get("__file__") or "", names) for names in modules)


def _is_handled(found: Diagnosis, failure: Failure) -> bool:
    """A trigger rule may expect bad data. Nobody plans for a misspelt name or a wrong type."""
    downstream: list[Any] = failure.run.dag.task_dict[failure.task_id].downstream_list if failure.task_id else []
    rules = {str(getattr(task.trigger_rule, "value", task.trigger_rule)) for task in downstream}
    return found.kind in ("value", "key", "timeout", "unfinished") and not found.guess and bool(rules & _TOLERANT_RULES)
