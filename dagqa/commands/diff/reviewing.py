"""Pairs the DAGs of two versions, has each pair compared, and notes all that could not be."""

import posixpath
from collections.abc import Iterator, Sequence
from datetime import datetime
from pathlib import Path

from msgspec.structs import replace

from dagqa.checks.shared.schedules import start_of
from dagqa.commands.diff import structure
from dagqa.commands.diff.checkout import OldCheckout
from dagqa.commands.diff.data import DataComparison, sha256_of
from dagqa.commands.diff.review import Change, DagChange, Review
from dagqa.commands.diff.versions import ProjectVersion
from dagqa.config.patterns import matches_glob
from dagqa.errors import UsageError
from dagqa.judging.masking import Masker
from dagqa.phrases import count, did_you_mean, some
from dagqa.pool.proving import why_tasks_cannot_run
from dagqa.rerun.runs import Instance
from dagqa.sandbox.paths import is_within
from dagqa.secrets import mask_code, secrets_in
from dagqa.worker.showing.messages import ShownRun
from dagqa.worker.testing.request import RunReport

_LARGEST_SHOWN = 2**20


class Reviewer:
    """Fills in a review: first the structure, then any data, then `finished` masks it."""

    def __init__(
        self, review: Review, old: ProjectVersion, new: ProjectVersion, checkout: OldCheckout, only: Sequence[str]
    ) -> None:
        self._review, self._old, self._new, self._checkout, self._only = review, old, new, checkout, only
        self._changed_files = {new.project.name_of(path) for path in checkout.changed}
        self._was: dict[str, str] = {}
        """The old id of each DAG that both versions have."""
        self._dags: dict[str, DagChange] = {}
        self.secrets: set[str] = set()
        """Those that the runs set as Variables."""

    def compare_structure(self) -> None:
        old, new = self._old, self._new
        self._note_failures()
        known = {*old.dags, *new.dags}
        for dag_id in self._only:
            if dag_id not in known:
                raise UsageError(f"Neither version has a DAG {dag_id}.{did_you_mean(dag_id, known)}")
        removed, added = _only_in(old, new), _only_in(new, old)
        renamed = structure.renamed_dags(removed, added)
        pairs: list[tuple[str | None, str | None]] = [(dag_id, dag_id) for dag_id in new.dags if dag_id in old.dags]
        pairs += [(renamed.get(dag_id), dag_id) for dag_id in added]
        pairs += [(dag_id, None) for dag_id in removed if dag_id not in renamed.values()]
        for was, now in pairs:
            if not self._only or {was, now} & {*self._only}:
                change = structure.compare(old.dags.get(was or ""), new.dags.get(now or ""))
                self._dags[change.dag_id] = change
                if was and now:
                    self._was[now] = was
                    change.changes += self._files_read_by_tasks(change.path)

    def compare_data(self, date: datetime | None, params: dict[str, str]) -> None:
        """Run both versions of every DAG, since a task can come to a changed file in ways that no reading shows."""
        old, new = self._old, self._new
        if reason := why_tasks_cannot_run(new.pool):
            self._review.gaps.append(reason)
            return
        self._share_input()
        dates = {dag_id: date or self._date_of(dag_id) for dag_id in self._dags if dag_id in new.dags}
        after = new.run(dates, params)
        before = old.run({was: dates[dag_id] for dag_id, was in self._was.items()}, params)
        comparisons = {}
        for dag_id, run in after.items():
            if comparison := self._comparison(dag_id, before.get(self._was.get(dag_id, "")), run):
                comparisons[dag_id] = comparison
        differing = [dag_id for dag_id, each in comparisons.items() if each.differs and dag_id in self._was]
        again = old.run({self._was[dag_id]: dates[dag_id] for dag_id in differing}, params) if differing else {}
        for dag_id, comparison in comparisons.items():
            if isinstance(control := again.get(self._was.get(dag_id, "")), ShownRun):
                comparison.leave_out_chance(control)
            dag = self._dags[dag_id]
            dag.data, dag.data_title = comparison.changes(), comparison.title()
            if left_out := comparison.left_out:
                self._review.notes.append(f"{dag_id}: left out, as it differs from run to run: {some(left_out)}.")

    def finished(self, masker: Masker) -> Review:
        review = self._review
        shown = [dag for dag in self._dags.values() if dag.risks or dag.changes or dag.data]
        review.unchanged = len(self._dags) - len(shown)
        explained = {name for dag in shown for name in self._used_by(dag.path)}
        used = {name for dag in self._dags.values() for name in self._used_by(dag.path)}
        if idle := sorted((self._changed_files & used) - explained):
            review.notes.append(f"Changed, with no effect seen on a DAG: {some(idle, 10)}.")
        for dag in shown:
            dag.changes, dag.data = list(map(_without_literals, dag.changes)), list(map(_without_literals, dag.data))
        review.dags = sorted(shown, key=lambda dag: (not dag.risks, dag.dag_id))
        return masker.mask(review)

    def _note_failures(self) -> None:
        old, new, gaps = self._old.files, self._new.files, self._review.gaps
        both = []
        for path in sorted(old.keys() | new.keys()):
            before, after = (files[path].failure if path in files else None for files in (old, new))
            if before and after and before.rpartition(" (")[0] == after.rpartition(" (")[0]:
                both.append(f"{path}: {after}")
                continue
            gaps += [f"{path} does not load in the old version: {before}"] if before else []
            gaps += [f"{path} does not load in this checkout: {after}"] if after else []
            self._review.broken |= bool(after and not before)
        if both:
            verb, first = ("does", "") if len(both) == 1 else ("do", "The first is ")
            gaps.append(f"{count(len(both), 'file')} {verb} not load in either version. {first}{both[0]}")
        for name, version in (("the old version", self._old), ("this checkout", self._new)):
            gaps += [f"{path} defines {dag_id} a second time in {name}." for dag_id, path in version.duplicates.items()]

    def _used_by(self, path: str) -> set[str]:
        versions = (version for version in (self._old, self._new) if path in version.files)
        return {path, *(name for each in versions for name in (*each.files[path].inputs, *each.named_by(path)))}

    def _files_read_by_tasks(self, path: str) -> Iterator[Change]:
        """Changed files that the DAG names but does not read while it loads, such as a script or a query."""
        for name in sorted(self._changed_files & self._new.named_by(path) - self._new.files[path].inputs):
            if not name.endswith(".py") and self._new.project.root / name not in self._checkout.untracked:
                texts = (_text_of(version.project.root / name) for version in (self._old, self._new))
                yield from structure.text_change(f"{name}, which its code names", *texts, in_full=True)

    def _share_input(self) -> None:
        """Give the old version this checkout's seeds, recordings and untracked files, unless DAGs are made of them."""
        project, checkout = self._new.project, self._checkout
        seeds = [seed for tables in project.settings.stand_ins().values() for table in tables for seed in table.seeds]
        globs = [*map(posixpath.normpath, [*seeds, *(dag.http for dag in project.settings.dag.values() if dag.http)])]
        untracked = set(checkout.untracked)

        def is_input(path: Path) -> bool:
            name = project.name_of(path)
            if name in self._new.parse_inputs or name in self._old.parse_inputs or path.suffix == ".py":
                return False
            return path in untracked or any(is_within(name, glob) or matches_glob(glob, name) for glob in globs)

        checkout.share(filter(is_input, checkout.changed))

    def _date_of(self, dag_id: str) -> datetime | None:
        """The date of this checkout's run, unless the old version started later. None takes that of its upstream."""
        if any(link.kind in ("trigger", "asset") for link in self._new.links_to(dag_id) if link.downstream == dag_id):
            return None
        date = self._new.dags[dag_id].dag.date
        old = self._old.dags.get(self._was.get(dag_id, ""))
        start = old and start_of(old.dag.facts)
        return max(date, start) if date and start else date

    def _comparison(self, dag_id: str, old: ShownRun | str | None, new: ShownRun | str) -> DataComparison | None:
        """Compare two runs, or note why they cannot be. A new DAG is compared with a run that did nothing."""
        gaps = self._review.gaps
        why_old, why_new = (run.report.stopped if isinstance(run, ShownRun) else run for run in (old, new))
        if why_old or why_new:
            which = "either version" if why_old and why_new else "this checkout" if why_new else "the old version"
            gaps.append(f"The run of {dag_id} did not finish in {which}: {why_new or why_old}")
        if isinstance(new, str) or isinstance(old, str):
            return None
        old = old or ShownRun(RunReport(), [], new.root, [])
        if (why_old or why_new) and not (why_old and why_new and _lack_the_same(old.report, new.report)):
            return None
        for key in new.report.errors.keys() & old.report.errors.keys():
            if not why_new:
                gaps.append(f"{dag_id} › {Instance(*key)} fails in both versions: {new.report.errors[key]}")
        self._review.broken |= bool(new.report.errors.keys() - old.report.errors.keys())
        self.secrets |= secrets_in([old.report.variables, new.report.variables])
        project = self._new.project
        volatile = [*project.settings.volatile, *project.settings.of_dag(dag_id).volatile]
        return DataComparison(
            old, new, volatile, [project.root, self._old.project.root], self._new.pool.interpreter.scratch
        )


def _lack_the_same(old: RunReport, new: RunReport) -> bool:
    """Tell whether two unfinished runs can be compared: the same tasks ran, or only the same were left unrun."""
    went_through = all(report.states and all(report.states.values()) for report in (old, new))
    return _ran(old) == _ran(new) != set() or (went_through and old.stubbed == new.stubbed != [])


def _ran(report: RunReport) -> set[str]:
    return {task_id for (task_id, _), state in report.states.items() if state == "success"} - {*report.stubbed}


def _only_in(version: ProjectVersion, other: ProjectVersion) -> dict[str, structure.Side]:
    """The DAGs that the other version lacks. One whose file does not load there may well be in it."""
    broken = {path for path, file in other.files.items() if file.failure}
    maybe = {dag_id for path in broken for dag_id in other.ids_in_source(path)}
    return {
        dag_id: side
        for dag_id, side in version.dags.items()
        if dag_id not in other.dags and dag_id not in maybe and side.dag.facts.path not in broken
    }


def _text_of(file: Path) -> str | None:
    if not file.is_file():
        return None
    if (size := file.stat().st_size) > _LARGEST_SHOWN:
        return f"{size:,} bytes, SHA-256 {sha256_of(file)[:16]}"
    return file.read_text(encoding="utf-8-sig", errors="backslashreplace")


def _without_literals(change: Change) -> Change:
    """Mask the secrets that code and commands spell out."""
    return replace(change, title=mask_code(change.title), lines=tuple(map(mask_code, change.lines)))
