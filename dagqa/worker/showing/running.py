"""Makes one run as `run_dag` does, tells of each try as it goes, and lists what the run wrote."""

import contextlib
import json
import os
import traceback
from collections.abc import Iterator
from dataclasses import replace
from types import TracebackType
from typing import Any

import msgspec
from airflow.exceptions import AirflowSkipException

from dagqa.facts.runs import Item
from dagqa.frames import is_project_file
from dagqa.phrases import count, shortened
from dagqa.records.tables import Rows
from dagqa.rerun.comparison import Comparison
from dagqa.rerun.runs import RunSpec, Try, TryRecord
from dagqa.rerun.state import Changed, Version
from dagqa.worker.host.showing import on_rendering
from dagqa.worker.host.stubs import names_a_task
from dagqa.worker.job import Job
from dagqa.worker.running.inputs import begin_scenarios
from dagqa.worker.running.paths import DagSource
from dagqa.worker.running.runner import DagRunner
from dagqa.worker.showing.messages import (
    EVENT_MARK,
    Ended,
    Event,
    Logged,
    Rendered,
    ShownRun,
    ShowRequest,
    Started,
    Write,
)
from dagqa.worker.showing.spelling import Speller
from dagqa.worker.testing.jobs import RunObserver, run_once

_LARGEST_COUNTED = 20 * 2**20
_LONGEST_VALUE = 2000


def show_run(job: Job, request: ShowRequest) -> ShownRun:
    observer, skipping = _Observer(request), dict.fromkeys(request.left_out, AirflowSkipException())
    report = run_once(job, replace(request.run, stubs={**request.run.stubs, **skipping}), observer)
    report.files = {name: copy for name, copy in report.files.items() if name not in observer.given}
    return ShownRun(report, observer.writes, str(job.project.root), observer.periods, observer.fed_by, observer.made_up)


class _Observer(RunObserver):
    def __init__(self, request: ShowRequest) -> None:
        self._request = request
        self.writes: list[Write] = []
        self.given: set[str] = set()
        """The files and objects that only the DAGs before it wrote."""
        self.periods: list[tuple[float, float]] = []
        self.fed_by: list[str] = []
        self.made_up: list[str] = []

    def prepare(self, runner: DagRunner) -> None:
        request, settings = self._request, runner.settings
        has_usual_date = settings.logical_date and not request.run.logical_date
        if request.params or has_usual_date or (request.spare_stubs and settings.stubs):
            with runner.dag() as dag:
                if has_usual_date:  # The checks take the schedule's next run from then, never a manual one.
                    settings.logical_date = runner.runs_to_check(dag)[0].moment
                settings.params |= {name: _typed(dag, name, text) for name, text in request.params.items()}
                if request.spare_stubs:
                    settings.stubs = {key: stub for key, stub in settings.stubs.items() if names_a_task(dag, key)}

    @contextlib.contextmanager
    def watching(self, runner: DagRunner, spec: RunSpec) -> Iterator[None]:
        runner.unrun.sensors_only = False  # As the checks do, it goes past a task that cannot run here.
        if self._request.makes_up_input:
            _make_up_input(runner, spec)
        before = runner.checkpoint().state
        with _Narrator(runner, self._request).telling() if self._request.pipe else contextlib.nullcontext():
            yield
        after = runner.checkpoint().state
        self.writes = [write for change in before.changes_to(after) for write in _writes(change)]
        self.given = {name for name, _ in before.written().items() & after.written().items()}
        same = after.written().keys() - self.given - {write.item.name for write in self.writes}
        self.writes += [Write(Item(name), "as it was before") for name in sorted(same)]
        self.periods, self.made_up = runner.periods, runner.made_up
        self.fed_by = sorted({run.dag_id for run in spec.upstream or ()})


def _make_up_input(runner: DagRunner, spec: RunSpec) -> None:
    """Learn from unseen runs what input the DAG lacks, and leave the state as it was before them, with that added."""
    with runner.dag() as dag:
        writes = DagSource(runner.project, runner.path, dag).writes
    runner.restore(begin_scenarios(runner, spec, (), writes).untouched)


def _typed(dag: Any, name: str, text: str) -> Any:
    """Read a value as JSON where it is that, unless its Param holds text: `1.10` may be a version."""
    if name in dag.params:
        param = dag.params.get_param(name)
        types = param.schema.get("type", ())
        if isinstance(param.value, str) or "string" in types:
            return None if text == "null" and "null" in types else text
    try:
        return msgspec.json.decode(text)
    except msgspec.DecodeError:
        return text


class _Narrator:
    """Sends the start, rendered fields, log and end of each try through the pipe."""

    def __init__(self, runner: DagRunner, request: ShowRequest) -> None:
        self._runner, self._left_out = runner, request.left_out
        self._pipe = os.open(request.pipe or "", os.O_WRONLY, dir_fd=runner.job.outbox)
        self._nowhere = os.dup(1)
        self._in_try = False
        self._rendered: dict[str, str] = {}
        self._shown: set[object] = set()
        """The run is made again once a task turns out not to run here, and that is not shown."""

    @contextlib.contextmanager
    def telling(self) -> Iterator[None]:
        runner = self._runner
        runner.on_start, runner.on_end, runner.on_callback_error = self._start, self._end, self._callback_failed
        runner.log.on_message = lambda text: self._send(Logged(runner.shown_in(text)))
        with on_rendering(self._render):
            yield

    def _start(self, attempt: Try) -> None:
        self._rendered.clear()
        instance, number = attempt.instance, attempt.number
        self._follow(instance.task_id not in self._left_out and self._shown.isdisjoint([instance, (instance, number)]))
        self._shown.add((instance, number))
        self._send(Started(str(instance), number))

    def _end(self, record: TryRecord, error: BaseException | None) -> None:
        if record.obstacle:
            self._shown.add(record.instance)
            self._send(Ended("stopped", record.seconds, self._runner.shown_in(f"It {record.obstacle.what}.")))
        elif error and record.state != "skipped":
            self._send(Ended(record.state, record.seconds, self._traceback(error)))
        else:
            self._send(
                Ended("stubbed" if record.instance.task_id in self._runner.stubbed else record.state, record.seconds)
            )
        self._follow(False)

    def _callback_failed(self, name: str, error: BaseException) -> None:
        if (text := f"The {name} failed:\n{self._traceback(error)}") not in self._shown:
            self._shown.add(text)
            self._write(Logged(text))

    def _follow(self, in_try: bool) -> None:
        """What a try and its programs print goes straight into the pipe."""
        self._in_try = in_try
        for descriptor in (1, 2):
            os.dup2(self._pipe if in_try else self._nowhere, descriptor)

    def _render(self, name: str, value: Any) -> None:
        if value is None or (isinstance(value, str | list | tuple | dict) and not value):
            return
        speller = Speller(self._runner.project)
        text = speller.spell(value, name)
        text = self._runner.shown_in(text if isinstance(value, str) else shortened(text, _LONGEST_VALUE))
        if self._rendered.get(name) != text:  # `@task.bash` renders its fields again once it has its command.
            self._rendered[name] = text
            self._send(Rendered(name, text, sorted(speller.secrets)))

    def _send(self, event: Event) -> None:
        if self._in_try:
            self._write(event)

    def _write(self, event: Event) -> None:
        with open(self._pipe, "wb", closefd=False) as pipe:
            pipe.write(b"\n" + EVENT_MARK + _encoded(event) + b"\n")

    def _traceback(self, error: BaseException) -> str:
        """From the project's first frame on, if it has one: those above it are the same for every task."""
        first: TracebackType | None = error.__traceback__
        while first and not is_project_file(self._runner.project, first.tb_frame.f_code.co_filename):
            first = first.tb_next
        lines = traceback.format_exception(type(error), error, first or error.__traceback__)
        return self._runner.shown_in("".join(lines).rstrip())


def _encoded(event: Event) -> bytes:
    """A file's name may hold half a surrogate pair, which only the standard encoder takes."""
    return json.dumps(msgspec.to_builtins(event), ensure_ascii=False).encode(errors="replace")


def _writes(change: Changed) -> Iterator[Write]:
    item, old, new = change
    if new is None:
        yield Write(item, "removed", is_removal=True)
        return
    is_large = new.file and new.file.stat().st_size > _LARGEST_COUNTED
    content = {} if is_large else new.read()
    if not any(rows.is_table for rows in content.values()):
        yield Write(item, ", ".join(filter(None, ["changed" if old else "new", _amount(new, content.get(""))])))
        return
    changed = {difference.item.table for difference in Comparison().between(item, old, new)} if old else set(content)
    for table in sorted(changed):
        rows = content.get(table)
        summary = count(sum(1 for _ in rows.read()), rows.unit) if rows else "removed"
        yield Write(Item(item.name, item.kind, table), summary, is_removal=not rows)


def _amount(version: Version, rows: Rows | None) -> str:
    if rows and rows.unit not in ("value", "content"):
        return count(sum(1 for _ in rows.read()), rows.unit)
    return count(version.file.stat().st_size, "byte") if version.file else ""
