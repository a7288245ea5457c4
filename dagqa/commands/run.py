"""Run one DAG once in the sandbox, with its stand-ins, and show what each task does as it goes.

It needs no database, changes no file and reaches no network. `--keep` copies out what the run wrote.
"""

import contextlib
import glob
import os
import re
import shutil
import sys
import textwrap
from argparse import ArgumentParser, Namespace
from collections import Counter
from collections.abc import Collection, Iterable
from pathlib import Path

import msgspec

from dagqa.commands import add_project_option, add_run_options
from dagqa.discovery import discover
from dagqa.errors import UsageError
from dagqa.facts.parsing import DagFacts
from dagqa.judging.masking import Masker
from dagqa.phrases import count, did_you_mean, printable, shortened, some
from dagqa.pool import Lost, Pool, in_background
from dagqa.pool.loading import Catalogue
from dagqa.pool.proving import prepare_to_run, task_job, why_lost, why_tasks_cannot_run
from dagqa.pool.upstream import may_be_fed, upstream_of
from dagqa.project import Project
from dagqa.reports.terminal import Style, inert, wants_colour
from dagqa.rerun.runs import Instance
from dagqa.secrets import mask_code, secrets_in
from dagqa.worker import jobs
from dagqa.worker.showing.messages import EVENT_MARK, Ended, Event, Logged, Rendered, ShownRun, ShowRequest, Started
from dagqa.worker.testing.request import RunRequest
from dagqa.writing import require_writable

EXAMPLES = """\
examples:
  dagqa run orders                                        the run that the checks verify
  dagqa run orders --date 2025-03-01 --param region=eu    another one
  dagqa run orders --task transform                       one task, and those upstream of it
  dagqa run orders --keep /tmp/orders                     copy out the files and tables

exit status: 0 the run succeeded, 1 a task failed or could not be run here, 2 bad usage or the DAG does not load
"""

_PIPE = "events"
_COLOURS = {"success": "passed", "failed": "error", "upstream_failed": "error", "skipped": "dim"}
_MOST_WRITES = 50


def add_arguments(parser: ArgumentParser) -> None:
    parser.epilog = EXAMPLES
    parser.add_argument("dag_id", metavar="DAG_ID")
    add_run_options(parser)
    parser.add_argument("--task", metavar="TASK_ID", help="run only this task or group, and what is upstream of it")
    parser.add_argument(
        "--made-up-input",
        action="store_true",
        help="give empty tables and missing files the rows that the checks make up",
    )
    parser.add_argument("--keep", type=Path, metavar="DIR", help="copy what the run wrote here; nothing is overwritten")
    add_project_option(parser)


def run(arguments: Namespace) -> int:
    project, params = discover(arguments.project, to_load=True), dict(arguments.param)
    if arguments.keep:
        require_writable(arguments.keep / "…")
    screen = _Screen(project, secrets_in(params))
    with contextlib.closing(Pool(project)) as pool:
        catalogue = Catalogue(pool)
        catalogue.start()
        try:
            dag = catalogue.find(arguments.dag_id)
        except UsageError as error:
            raise UsageError(Masker(project).mask(str(error))) from None
        if reason := why_tasks_cannot_run(pool):
            raise UsageError(reason)
        left_out = _not_needed_for(dag, arguments.task) if arguments.task else frozenset()
        links = catalogue.links_to(dag.dag_id) if may_be_fed(dag, by_schedule=not arguments.date) else ()
        wanted = RunRequest(dag.path, dag.dag_id, arguments.date, links=links)
        request = ShowRequest(wanted, params, left_out, _PIPE, arguments.made_up_input)
        result = _follow(pool, request, screen)
        if isinstance(result, Lost):
            screen.print(f"\nNot finished: {why_lost(result)}", "error")
            return 1
        succeeded = _summarize(screen, request, result)
        if arguments.keep:
            screen.print(f"Kept {count(_keep(result, arguments.keep), 'file')} in {arguments.keep}.")
    return int(not succeeded)


def _not_needed_for(dag: DagFacts, name: str) -> frozenset[str]:
    every = frozenset(task.task_id for task in dag.tasks)
    if not (named := [task.task_id for task in dag.tasks if name in (task.task_id, *task.groups)]):
        raise UsageError(f"{dag.dag_id} has no task {name}.{did_you_mean(name, every)}")
    return every.difference(named, upstream_of(dag, named))


def _follow(pool: Pool, request: ShowRequest, screen: "_Screen") -> ShownRun | Lost:
    prepare_to_run(pool)
    os.mkfifo(pipe := pool.interpreter.outbox / _PIPE, 0o600)
    held_open = os.open(pipe, os.O_RDWR)  # So the pipe ends with the job, even one that never opens it.
    with pipe.open("rb") as lines:
        running = in_background(pool.run, task_job(pool, jobs.show_run, request, request.run.path))
        running.add_done_callback(lambda _: os.close(held_open))
        for line in lines:
            if line.strip():
                screen.show(_event_in(line))
    return running.result()


def _event_in(line: bytes) -> Event:
    if line.startswith(EVENT_MARK):
        with contextlib.suppress(msgspec.DecodeError):  # A program may print such a line, or into the middle of one.
            event: Event = msgspec.json.decode(line[1:], type=Event)
            return event
    return Logged(line.decode(errors="replace").rstrip())


class _Screen:
    """Prints at once, with secrets masked and control characters spelt out."""

    def __init__(self, project: Project, secrets: set[str]) -> None:
        self._project, self._secrets = project, secrets
        self._masker = Masker(project, secrets)
        self._style = Style(wants_colour(sys.stdout))

    def print(self, text: str, colour: str | None = None, margin: str = "") -> None:
        lines = printable(self._masker.mask(text).replace("\r\n", "\n")).split("\n")
        print(inert(margin + (self._style(line, colour) if colour else line) for line in lines), flush=True)

    def hide(self, secrets: Collection[str]) -> None:
        if not self._secrets.issuperset(secrets):
            self._secrets.update(secrets)
            self._masker = Masker(self._project, self._secrets)

    def show(self, event: Event) -> None:
        match event:
            case Started(instance, number):
                self.print(instance if number == 1 else f"{instance}, try {number}", "bold")
            case Logged(text):
                self.print(text, margin="  │ ")
            case Rendered(field, text, secrets):
                self.hide(secrets)
                body = "\n  ".join(["", *textwrap.dedent(text).strip().split("\n")]) if "\n" in text else f" {text}"
                self.print(mask_code(f"{field}:{body}"), "rule", margin="  ")
            case Ended(state, seconds, why):
                if why:
                    self.print(mask_code(why), margin="  ")
                self.print(f"{_words(state)} in {seconds:.2f} s", _COLOURS.get(state, "warning"), margin="  ")


def _summarize(screen: _Screen, request: ShowRequest, result: ShownRun) -> bool:
    """Print what did not run, what was written and how the run ended, and tell whether it succeeded."""
    report, left_out = result.report, request.left_out
    states = {key: state for key, state in report.states.items() if key[0] not in left_out}
    screen.print("")
    for state in dict.fromkeys(states.values()):
        if unrun := [str(Instance(*key)) for key in states if states[key] == state and key not in report.logs]:
            screen.print(f"{_words(state).capitalize()}: {some(unrun, 20)}.")
    if stubbed := [task_id for task_id in report.stubbed if task_id not in left_out]:
        screen.print(f"Stubbed, or left unrun: {some(stubbed, 20)}.")
    if result.fed_by:
        screen.print(f"It started from what these left: {some(result.fed_by)}.")
    if result.made_up:
        screen.print(f"With made-up rows in {some(result.made_up)}.")
    screen.print("Written, in the sandbox only:" if result.writes else "Nothing was written.")
    for write in result.writes[:_MOST_WRITES]:
        value = report.variables.get(write.item.name) if write.item.kind == "variable" else None
        screen.hide(secrets_in(value, write.item.name))
        screen.print(f"{write.item}: {write.summary if value is None else shortened(value, 200)}", margin="  ")
    if len(result.writes) > _MOST_WRITES:
        screen.print(f"and {len(result.writes) - _MOST_WRITES:,} more", margin="  ")
    if report.stopped:
        screen.print(f"Not finished: {report.stopped}", "warning")
        if not report.errors:
            return False
    totals = Counter("stubbed" if key[0] in stubbed and state == "success" else state for key, state in states.items())
    succeeded = bool(totals) and totals.keys() <= {"success", "stubbed", "skipped", "removed"}
    counts = ", ".join(f"{number:,} {_words(state)}" for state, number in totals.items()) or "no task ran"
    headline = f"{'Succeeded' if succeeded else 'Failed'}: {request.run.dag_id} for {report.label} ({counts})."
    screen.print(headline, "passed" if succeeded else "error")
    return succeeded


def _words(state: str | None) -> str:
    return {None: "not started", "success": "succeeded"}.get(state) or str(state).replace("_", " ")


def _keep(result: ShownRun, folder: Path) -> int:
    """Copy all of it or none, so that the folder never mixes two runs."""
    report = result.report
    copies = [
        (_below(folder, _parts_of(name + part.removeprefix(copy))), part)
        for name, copy in report.files.items()
        for part in glob.glob(f"{glob.escape(copy)}*")  # A database may have a journal beside it.
    ]
    written = {write.item.table for write in result.writes if write.item.kind == "database"}
    copies += [
        (_below(folder, ["_tables", *f"{database}/{table}.jsonl".split("/")]), copy)
        for (database, table), copy in report.tables.items()
        if table in written
    ]
    if taken := [str(target) for target, _ in copies if os.path.lexists(target)]:
        raise UsageError(f"Nothing was kept, since that would overwrite {some(taken, 3)}. Name another folder.")
    try:
        for target, copy in copies:
            target.parent.mkdir(parents=True, exist_ok=True)
            with open(copy, "rb") as source, target.open("xb") as kept:
                shutil.copyfileobj(source, kept)
    except OSError as error:
        raise UsageError(f"{error.filename or folder} cannot be written: {error.strerror}.") from None
    return len(copies)


def _parts_of(name: str) -> list[str]:
    """An object goes under its scheme, as `_s3/bucket/key`, and a file outside the project under `_root`."""
    return re.sub(r"^(\w+):/(?=/)|^(?=/)", lambda found: f"_{found[1] or 'root'}", name).split("/")


def _below(folder: Path, parts: Iterable[str]) -> Path:
    """An object's key may hold `..`, which must not lead out of the folder."""
    return folder.joinpath(*("__" if part == ".." else part for part in parts))
