"""Parses a file, and writes down all that its DAGs are in a form that two versions can be compared by."""

import contextlib
import inspect
import re
from collections.abc import Callable, Collection
from datetime import UTC, datetime, timedelta
from functools import partial
from itertools import islice, pairwise
from typing import Any

from msgspec.structs import replace

from dagqa.rerun.runs import RunSpec
from dagqa.worker.host import definitions
from dagqa.worker.host.construction import Construction
from dagqa.worker.host.execution import derives_from, operator_class
from dagqa.worker.host.runs import first_date, runs_from
from dagqa.worker.host.showing import effective_arguments
from dagqa.worker.job import Job
from dagqa.worker.parsing import reparsing
from dagqa.worker.parsing.describing import dag_arguments, describe_dag
from dagqa.worker.parsing.parse_clock import ParseClock
from dagqa.worker.parsing.rendering import Renderer
from dagqa.worker.parsing.watching import WatchedParse, watched_parse
from dagqa.worker.placeholders import PREFIX
from dagqa.worker.showing.code import CodeReader
from dagqa.worker.showing.messages import Code, DagOutline, FileOutline, Outline, OutlineRequest, Value
from dagqa.worker.showing.spelling import Speller
from dagqa.worker.testing.jobs import chosen_run

_NEXT_RUNS = 3
_VARIES = "(another value at each parse)"
_UNSET = ("None", "[]", "{}")


def outline_file(job: Job, request: OutlineRequest) -> FileOutline:
    outline, may_vary = _parse(job, request)
    if may_vary:  # A value drawn by chance would show as a change.
        for dag, again in zip(outline.dags, _parse(job, request)[0].dags, strict=False):
            for one, other in zip([dag.own, *dag.tasks.values()], [again.own, *again.tasks.values()], strict=False):
                one.arguments |= dict.fromkeys(_differing(one.arguments, other.arguments), Value(_VARIES, _VARIES))
                one.code |= dict.fromkeys(_differing(one.code, other.code), Code("", _VARIES))
    return outline


def _differing(one: dict[str, Any], other: dict[str, Any]) -> list[str]:
    return [name for name in one if one[name] != other.get(name)]


def _parse(job: Job, request: OutlineRequest) -> tuple[FileOutline, bool]:
    with watched_parse(job, request.path, ParseClock(job.project, request.now.timestamp())) as parse:
        outliner = _Outliner(job, request, parse)
        outline = FileOutline([outliner.dag(dag) for dag in parse.parsed.dags])
        for failure in parse.parsed.failures[:1]:
            outline.failure = job.workspace.shown_in(f"{failure.error}: {failure.message} ({failure.trace[-1]})")
        outline.secrets = outliner.secrets | outliner.reader.secrets
        outline.inputs = set(parse.log.inputs.summary(clock=False).files)
        return outline, reparsing.may_vary(parse)


class _Outliner:
    def __init__(self, job: Job, request: OutlineRequest, parse: WatchedParse) -> None:
        self._job, self._request, self._parse = job, request, parse
        self.reader = CodeReader(job.project)
        self.secrets: set[str] = set()
        self._root = re.compile(rf"{re.escape(str(job.project.root))}(?![\w.-])")

    def dag(self, dag: Any) -> DagOutline:
        built, request = self._parse.built, self._request
        facts = describe_dag(built, dag, request.path)
        given = dag_arguments(built.dags.get(id(dag)) or Construction(dag, (), {}))
        arguments = given | {"catchup": dag.catchup, "params": dag.params, "tags": set(dag.tags or ())}
        arguments |= {"start_date": dag.start_date, "end_date": dag.end_date, "timezone": facts.timezone}
        if "schedule" not in given:
            arguments["schedule"] = definitions.cron_or_period(dag.timetable)
        arguments.pop("dag_id", None)
        run = self._run_of(dag)
        renderer = Renderer(self._parse, dag, run) if run else None
        tasks = {str(task.task_id): self._task(task, renderer) for task in dag.tasks}
        date = _plain(run.logical_date or run.run_after) if run else None
        return DagOutline(facts, self._outline(arguments), tasks, date, _next_runs(dag, request.now) if run else [])

    def _run_of(self, dag: Any) -> RunSpec | None:
        """None if its timetable gives none, which is for the `load` check to explain."""
        settings = self._job.project.settings.of_dag(dag.dag_id)
        when = self._request.default_date or self._request.dates.get(dag.dag_id) or settings.logical_date
        with contextlib.suppress(Exception):
            return chosen_run(dag, replace(settings, logical_date=when))
        return None

    def _task(self, task: Any, renderer: Renderer | None) -> Outline:
        made = self._parse.built.tasks.get(id(task))
        arguments = {"operator": operator_class(task), **effective_arguments(task, made.arguments if made else {})}
        if derives_from(task, "DecoratedOperator"):
            self.reader.tasks.add(inspect.unwrap(arguments.get("python_callable") or len))
        if renderer is None:
            return self._outline(arguments)
        fields = {*task.template_fields, "expand"}
        return self._outline(arguments, fields, partial(renderer.source, task), partial(renderer.rendered, task))

    def _outline(
        self,
        arguments: dict[str, Any],
        template_fields: Collection[str] = (),
        source: Callable[[str], str] = str,
        render: Callable[[str], str] = str,
    ) -> Outline:
        plain, written, rendered = (Speller(self._job.project, each) for each in (str, source, render))
        values = {}
        for name, value in arguments.items():
            spellers = (written, rendered) if name in template_fields else (plain,)
            texts = [self._shown(speller.spell(value, name)) for speller in spellers]
            if isinstance(value, str) or texts[0] not in _UNSET:
                values[name] = Value(texts[0], texts[-1])
        self.secrets.update(plain.secrets, written.secrets, rendered.secrets)
        code = self.reader.used_by([*plain.code, *written.code])
        return Outline(values, {name: Code(each.path, self._shown(each.text)) for name, each in code.items()})

    def _shown(self, text: str) -> str:
        """The two versions lie in different folders."""
        text = self._root.sub(".", text).replace(str(self._job.workspace.temporary), "$TMPDIR")
        return re.sub(rf"{PREFIX}(\w+)", r"<\1>", text)


def _next_runs(dag: Any, now: datetime) -> list[str]:
    """Timetables only look forward, so look from a few runs back: the next may cover an interval that has begun."""
    start = first_date(dag)
    gaps = [later.run_after - run.run_after for run, later in pairwise(islice(runs_from(dag, start), 8))]
    gap = timedelta(seconds=max(gaps).total_seconds()) if gaps else None
    since = start + gap * max((_plain(now) - _plain(start)) // gap - 2, 0) if gap else start
    coming = (run for run in runs_from(dag, since) if run.run_after > now)
    return [_described(run, dag.timezone) for run in islice(coming, _NEXT_RUNS)]


def _described(run: RunSpec, zone: Any) -> str:
    start, end = (moment.astimezone(zone) for moment in run.interval or (run.run_after, run.run_after))
    covers = f", for {start:%Y-%m-%d %H:%M} to {end:%Y-%m-%d %H:%M}" if start != end else ""
    return f"{run.run_after.astimezone(zone):%a %Y-%m-%d %H:%M %Z}{covers}"


def _plain(moment: datetime) -> datetime:
    """The front end does not import pendulum."""
    return datetime.fromtimestamp(moment.timestamp(), UTC)
