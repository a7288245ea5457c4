"""Runs the DAGs that feed another, so that it starts from the state, `conf` and Asset events that they leave."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import datetime, timedelta
from typing import Any

from dagqa.errors import UsageError
from dagqa.facts.runs import Obstacle
from dagqa.phrases import did_you_mean
from dagqa.rerun.runs import AssetEvent, CannotRun, Checkpoint, RunSpec, TriggerRequest, Try
from dagqa.rerun.scenarios import START_DELAY
from dagqa.rerun.verdict import why_failed
from dagqa.worker.host.definitions import names_of_scheduling_assets
from dagqa.worker.host.execution import StoredRun
from dagqa.worker.host.runs import awaited_dates, scheduled_run
from dagqa.worker.host.version import AIRFLOW_3
from dagqa.worker.job import Link
from dagqa.worker.running.lacks import Grade
from dagqa.worker.running.runner import DagRunner

_MOST_RUNS = 24
"""Of other DAGs, before one run."""


class Upstream:
    """Feeds a runner's runs. Each method is about the DAG that the runner is at just then."""

    def __init__(self, runner: DagRunner, links: Sequence[Link]) -> None:
        self._runner = runner
        self._links = links
        self._downstream: list[str] = []
        """The DAGs that wait for the current one. Leaving them out ends a loop."""
        self._done: dict[tuple[str, datetime], StoredRun | None] = {}
        self.gaps: list[str] = []
        """Why the input may be incomplete."""
        runner.feed, runner.note_input = self.feed, self._note_input

    def aligned(self, spec: RunSpec, neighbours: list[RunSpec]) -> tuple[RunSpec, list[RunSpec]]:
        """Give a DAG that another one starts the dates of that one, for which its seeds and recordings are made."""
        runner = self._runner
        link = next(self._into("trigger", "asset"), None)
        if not link or spec.kind == "scheduled" or runner.settings.logical_date:
            return spec, neighbours
        self._downstream.append(runner.dag_id)
        try:
            with runner.visiting(link.path, link.dag_id):
                with runner.dag() as dag:
                    planned = runner.runs_to_check(dag)
                first, others = self.aligned(*planned)
        except CannotRun:
            return spec, neighbours
        finally:
            self._downstream.pop()
        return _moved(spec, first.moment), [_moved(spec, other.moment) for other in others]

    def feed(self, spec: RunSpec) -> RunSpec:
        """Run what comes before a run, unless that is done, and return the run as it then starts."""
        if spec.upstream is not None or not self._links:
            return spec
        if not self._downstream:
            self._done = {}
        awaited = [run for link, date in self._awaited(spec) if (run := self._run(link, date))]
        moment = spec.moment
        if spec.kind != "scheduled":
            spec = self._triggered(spec) or self._started_by_assets(spec) or spec
        return replace(spec, upstream=(*awaited, *(spec.upstream or ())), fed_for=moment)

    def _awaited(self, spec: RunSpec) -> list[tuple[Link, datetime]]:
        runner, links = self._runner, list(self._into("sensor"))
        if not links:
            return []
        with runner.dag() as dag, runner.listener.listening(), runner.obstacles.set_aside():
            stubbed = runner.stubs_of(dag)
            sensors = [(link, dag.task_dict.get(link.task_id)) for link in links if link.task_id not in stubbed]
            dates = {link: awaited_dates(task, spec) for link, task in sensors if task}
        awaited = [(link, date) for link in dates for date in dates[link] or [spec.moment]]
        for link, date in awaited if spec.kind == "scheduled" and not runner.history else ():
            run = self._run(link, date)
            if run and dates[link] and run.spec.kind == "scheduled" and run.spec.moment != date:
                what = f"waits for a run of {link.dag_id} for {date:%Y-%m-%d %H:%M}, which its schedule does not have"
                runner.unrun.leave(link.task_id, Obstacle(what))
        return awaited

    def _triggered(self, spec: RunSpec) -> RunSpec | None:
        runner = self._runner
        for link in self._into("trigger"):
            run = self._run(link, spec.moment, up_to=link.task_id)
            asked = next((each for each in run.requests if each.dag_id == runner.dag_id), None) if run else None
            if run and asked:
                earlier = {other.dag_id: other for other in self._into("started-before")}
                siblings = [
                    self._run(earlier[request.dag_id], spec.moment, started_as=_as_requested(request))
                    for request in run.requests[: run.requests.index(asked)]
                    if request.dag_id in earlier
                ]
                started = _as_requested(asked)
                return replace(started, conf=started.conf | spec.conf, upstream=(run, *filter(None, siblings)))
            if run:
                self.gaps.append(f"The run of {link.dag_id} for {run.spec.label} did not trigger {runner.dag_id}.")
        return None

    def _started_by_assets(self, spec: RunSpec) -> RunSpec | None:
        runs = [run for link in self._into("asset") if (run := self._run(link, spec.moment))]
        if not runs:
            return None
        with self._runner.dag() as dag:
            wanted = {name for names in names_of_scheduling_assets(dag) for name in names}
        made = (event for run in runs for events in run.asset_events.values() for event in events)
        events = [event for event in made if wanted & {event.uri, event.name, event.alias}]
        moment = max(run.ended or run.started for run in runs).replace(microsecond=0) + timedelta(seconds=1)
        started = replace(_moved(spec, moment), asset_events=spec.asset_events or tuple(events), upstream=tuple(runs))
        spans = [run.spec.interval for run in runs if run.spec.interval]
        if spans and not AIRFLOW_3:  # There it covers the runs that made its events.
            return replace(started, interval=(min(start for start, _ in spans), max(end for _, end in spans)))
        return started

    def _run(
        self, link: Link, moment: datetime, up_to: str = "", started_as: RunSpec | None = None
    ) -> StoredRun | None:
        runner, key = self._runner, (link.dag_id, moment)
        if key in self._done or len(self._done) >= _MOST_RUNS:
            return self._done.get(key)
        self._done[key] = None
        self._downstream.append(runner.dag_id)
        try:
            with runner.visiting(link.path, link.dag_id):
                with runner.dag() as dag:
                    spec = started_as or scheduled_run(dag, moment)
                    waits = getattr(dag.task_dict.get(up_to), "wait_for_completion", False)
                spec = self.feed(replace(spec, conf=spec.conf | runner.settings.params))
                self._done[key] = self._run_here(spec, up_to if waits else "")
        except CannotRun as cannot:
            self.gaps.append(f"{link.dag_id}, which feeds it, could not run. {cannot}")
        finally:
            self._downstream.pop()
        return self._done[key]

    def _run_here(self, spec: RunSpec, waiting_task: str) -> StoredRun:
        """What follows a task that waits for the DAG it triggers, such as tidying up, is rolled back."""
        runner = self._runner
        at_the_trigger: list[Checkpoint] = []

        def note(attempt: Try) -> Try:
            if attempt.instance.task_id == waiting_task:
                at_the_trigger.append(runner.checkpoint())
            return attempt

        start = spec.run_after + START_DELAY
        run = runner.past_obstacles(lambda: runner.run(spec, start, intervene=note, keep_xcoms=True))
        if at_the_trigger:
            at_the_trigger[-1].state.restore()
        if runner.unrun.met:
            self.gaps.append(f"{runner.dag_id}, which feeds it, ran without {', '.join(runner.unrun.met)}.")
        if problem := why_failed(runner.dag_id, run.evidence):
            self.gaps.append(f"{runner.dag_id}, which feeds it, did not finish. {problem}")
        stored = replace(runner.history[spec.run_id], xcoms={})
        for (task_id, index), values in run.xcoms.items():  # Airflow 2 has them in its database, which forgets.
            stored.xcoms.setdefault(task_id, {})[index] = {key: json.dumps(value) for key, value in values.items()}
        return stored

    def _note_input(self) -> None:
        if self._done:
            grade = Grade.MADE_UP if self.gaps else Grade.SAMPLE
            self._runner.lacks.note("what the DAGs before it left in the sandbox", grade)

    def _into(self, *kinds: str) -> Iterator[Link]:
        own = (link for link in self._links if link.downstream == self._runner.dag_id)
        return (link for link in own if link.kind in kinds and link.dag_id not in self._downstream)


def given_events(dag: Any, spec: RunSpec, extras: Mapping[str, dict[str, Any]]) -> tuple[AssetEvent, ...]:
    """Return the events that a test has start a run. `extras` is by the name or the URI of each Asset."""
    assets = {name: names for names in names_of_scheduling_assets(dag) for name in names}
    if name := min(extras.keys() - assets.keys(), default=None):
        raise UsageError(f"The Asset {name} does not schedule {dag.dag_id}.{did_you_mean(name, assets)}")
    return tuple(AssetEvent(assets[name][0], assets[name][-1], extras[name], spec.run_after) for name in extras)


def _moved(spec: RunSpec, moment: datetime) -> RunSpec:
    return replace(
        spec,
        run_id=f"{spec.kind}__{moment.isoformat()}",
        run_after=moment,
        logical_date=spec.logical_date and moment,
        interval=spec.interval and (moment, moment),
    )


def _as_requested(request: TriggerRequest) -> RunSpec:
    date = request.logical_date
    return RunSpec(
        request.run_id, "manual", request.made, date, (date, date) if date else None, request.conf, upstream=()
    )
