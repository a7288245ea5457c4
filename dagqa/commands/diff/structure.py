"""Compares two versions of the DAGs as they load: tasks, edges, arguments, rendered templates, code and schedules."""

import difflib
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from itertools import islice, product
from typing import NamedTuple

from dagqa.checks.shared.schedules import active_runs, runs_to_catch_up, start_of
from dagqa.commands.diff.review import Change, DagChange, Status
from dagqa.facts import Facts
from dagqa.phrases import count, shortened, some
from dagqa.worker.showing.messages import DagOutline, Outline

_SHORT = 80
_MOST_LINES = 60
_WIDEST_LINE = 400
_MOST_COMPARED_LINES = 5_000
_MOST_PAIRS = 250_000
_ALIKE = 0.5


class Side(NamedTuple):
    """One version of a DAG, with what Airflow's defaults are looked up in."""

    dag: DagOutline
    facts: Facts


def renamed_dags(removed: dict[str, Side], added: dict[str, Side]) -> dict[str, str]:
    """The old id of each added DAG that does most of the work of a removed one, or has its tasks and its file."""
    work = {name: set().union(*_work(side.dag, side.dag.tasks).values()) for name, side in (removed | added).items()}

    def likeness(old: str, new: str) -> float:
        before, after = removed[old].dag, added[new].dag
        same_file = before.facts.path == after.facts.path
        return (_overlap(before.tasks, after.tasks) + _overlap(work[old], work[new]) + same_file / 2) / 2.5

    return _pairs(removed, added, likeness)


def compare(old: Side | None, new: Side | None) -> DagChange:
    """Return how a DAG changed. One side is None for a DAG that was added or removed."""
    if old and new:
        return _changed(old, new)
    side = new or old
    assert side
    dag = side.dag
    status: Status = "added" if new else "removed"
    change = DagChange(dag.facts.dag_id, dag.facts.path, status)
    change.tasks, change.edges = dict.fromkeys(dag.tasks, status), dict.fromkeys(_edges(dag), status)
    change.changes.append(Change("+" if new else "-", f"{count(len(dag.tasks), 'task')}: {some(list(dag.tasks), 20)}"))
    if new:
        change.changes += [Change("+", "next runs", tuple(f"+ {run}" for run in dag.next_runs))] * bool(dag.next_runs)
        change.risks += _backlog(None, new)
    return change


def _changed(old: Side, new: Side) -> DagChange:
    before, after = old.dag, new.dag
    change = DagChange(after.facts.dag_id, after.facts.path, "changed")
    if is_renamed := before.facts.dag_id != after.facts.dag_id:
        change.status = "renamed"
        change.risks.append(
            f"It was {before.facts.dag_id}. Under a new id it loses its history and its paused state, and whatever "
            "triggers or waits for the old id no longer finds it."
        )
    change.risks += _backlog(None if is_renamed else old, new)
    if before.facts.path != after.facts.path:
        change.changes.append(Change("~", f"file: {before.facts.path} → {after.facts.path}"))
    change.changes += _differences(before.own, after.own)
    if before.next_runs != after.next_runs:
        lines = (f"{sign} {run}" for sign, dag in (("-", before), ("+", after)) for run in dag.next_runs or ["none"])
        change.changes.append(Change("~", "next runs", tuple(lines)))
    _compare_tasks(before, after, change)
    return change


def _compare_tasks(before: DagOutline, after: DagOutline, change: DagChange) -> None:
    was = _renamed_tasks(before, after)
    now = {old: new for new, old in was.items()}
    change.risks += [f"The task {old} is now {new}, so it loses its history and its logs." for new, old in was.items()]
    shared: dict[Change, list[str]] = defaultdict(list)
    for task_id, task in after.tasks.items():
        earlier = before.tasks.get(was.get(task_id, task_id))
        differences = list(_differences(earlier, task)) if earlier else []
        for difference in differences:
            shared[difference].append(task_id)
        if not earlier:
            change.changes.append(Change("+", f"task {task_id} ({_operator(task)})", _templates_of(after, task_id)))
        change.tasks[task_id] = (
            "renamed" if task_id in was else "changed" if differences else "" if earlier else "added"
        )
    for task_id in (task_id for task_id in before.tasks if task_id not in after.tasks and task_id not in now):
        change.changes.append(Change("-", f"task {task_id} ({_operator(before.tasks[task_id])})"))
        change.tasks[task_id] = "removed"
    old_edges = dict.fromkeys((now.get(up, up), now.get(down, down)) for up, down in _edges(before))
    change.edges = dict.fromkeys(old_edges, "removed") | {e: "" if e in old_edges else "added" for e in _edges(after)}
    change.changes += [
        Change("+" if status == "added" else "-", f"edge {up} → {down}")
        for (up, down), status in change.edges.items()
        if status
    ]
    change.changes += [Change(each.sign, f"{some(ids, 3)} › {each.title}", each.lines) for each, ids in shared.items()]


def _differences(old: Outline, new: Outline) -> Iterator[Change]:
    for name in sorted(old.arguments.keys() | new.arguments.keys()):
        before, after = old.arguments.get(name), new.arguments.get(name)
        if before and after and before.rendered == after.rendered:
            yield from text_change(f"{name}, as written", before.written, after.written)
        else:
            yield from text_change(name, before.rendered if before else None, after.rendered if after else None)
    for name, code in new.code.items():
        earlier = old.code.get(name)
        title = f"code of {name} ({code.path})" if code.path else name
        yield from text_change(title, earlier.text if earlier else None, code.text, in_full=bool(code.path))


def text_change(title: str, old: str | None, new: str | None, *, in_full: bool = False) -> Iterator[Change]:
    """Nothing if the two are the same, one line if they are short, and otherwise a diff."""
    if old == new:
        return
    if not in_full and all(text is None or (len(text) <= _SHORT and "\n" not in text) for text in (old, new)):
        shown = ("not set" if text is None else text or '""' for text in (old, new))
        yield Change("~", f"{title}: {' → '.join(shown)}")
        return
    before, after = ((text or "").splitlines() for text in (old, new))
    if max(len(before), len(after)) > _MOST_COMPARED_LINES:
        yield Change("~", f"{title}: {len(before):,} lines → {len(after):,}, too long to show")
    elif lines := list(difflib.unified_diff(before, after, lineterm="", n=2))[3:]:
        yield Change("~", title, _cut("  …" if line[0] == "@" else f"{line[0]} {line[1:]}" for line in lines))
    else:
        yield Change("~", f"{title}: only its line endings differ")


def _cut(lines: Iterable[str]) -> tuple[str, ...]:
    rest = iter(lines)
    shown = [shortened(line, _WIDEST_LINE) for line in islice(rest, _MOST_LINES)]
    return (*shown, f"  … and {count(more, 'more line')}") if (more := len(list(rest))) else tuple(shown)


def _templates_of(dag: DagOutline, task_id: str) -> tuple[str, ...]:
    """What a new task would run: its template fields, rendered."""
    fields = next(task.template_fields or () for task in dag.facts.tasks if task.task_id == task_id)
    values = dag.tasks[task_id].arguments
    texts = (f"{name}: {values[name].rendered}" for name in fields if name in values)
    return _cut(f"+ {line}" for text in texts for line in text.splitlines())


def _renamed_tasks(before: DagOutline, after: DagOutline) -> dict[str, str]:
    """The old id of each new task that does what a removed one did, or nearly that in the same place."""
    removed = [task_id for task_id in before.tasks if task_id not in after.tasks]
    added = [task_id for task_id in after.tasks if task_id not in before.tasks]
    old_work, new_work = _work(before, removed), _work(after, added)
    old_place, new_place = _neighbours(before), _neighbours(after)

    def likeness(old: str, new: str) -> float:
        if _operator(before.tasks[old]) != _operator(after.tasks[new]):
            return 0
        work, place = _overlap(old_work[old], new_work[new]), _overlap(old_place[old], new_place[new])
        if old.rpartition(".")[2] == new.rpartition(".")[2]:  # It moved to another group.
            return 1 + work + place
        return (2 * work + place) / 3 if old_work[old] or new_work[new] else float(place == 1)

    return _pairs(removed, added, likeness)


def _work(dag: DagOutline, task_ids: Iterable[str]) -> dict[str, set[str]]:
    """The words of what each task runs: its template fields, and its code without the function's name."""
    fields = {task.task_id: task.template_fields or () for task in dag.facts.tasks}
    work = {}
    for task_id in task_ids:
        task = dag.tasks[task_id]
        texts = [value.written for name, value in task.arguments.items() if name in fields[task_id]]
        texts += [code.text.partition("\n")[2] or code.text for code in task.code.values()]
        work[task_id] = {word for text in texts for word in text.split()}
    return work


def _neighbours(dag: DagOutline) -> dict[str, set[str]]:
    around = defaultdict(set)
    for up, down in _edges(dag):
        around[up].add(f">{down}")
        around[down].add(f"<{up}")
    return around


def _pairs(removed: Collection[str], added: Collection[str], likeness: Callable[[str, str], float]) -> dict[str, str]:
    """Match the most alike first, each at most once."""
    if len(removed) * len(added) > _MOST_PAIRS:  # Then only those in the same position are tried.
        candidates: Iterable[tuple[str, str]] = zip(removed, added, strict=False)
    else:
        candidates = product(removed, added)
    was: dict[str, str] = {}
    taken = set()
    for score, old, new in sorted(((likeness(*pair), *pair) for pair in candidates), key=lambda each: -each[0]):
        if score > _ALIKE and new not in was and old not in taken:
            was[new] = old
            taken.add(old)
    return was


def _overlap(one: Iterable[str], other: Iterable[str]) -> float:
    first, second = set(one), set(other)
    return len(first & second) / len(first | second) if first or second else 1


def _backlog(old: Side | None, new: Side) -> list[str]:
    """Airflow goes on from a DAG's latest scheduled run, so only a DAG without one is sure to start them all."""
    runs, earlier = runs_to_catch_up(new.facts, new.dag.facts), runs_to_catch_up(old.facts, old.dag.facts) if old else 0
    if runs <= max(earlier, 1):
        return []
    together = min(active_runs(new.facts, new.dag.facts)[0], runs)
    backlog = f"a backlog of {runs:,} runs since {start_of(new.dag.facts):%Y-%m-%d}, {together} at once"
    if old and old.dag.next_runs:
        return [f"It catches up: a new deployment starts {backlog}, and any other each run since its latest."]
    return [f"It catches up: switching it on starts {backlog}."]


def _operator(task: Outline) -> str:
    return task.arguments["operator"].written.lstrip("_")


def _edges(dag: DagOutline) -> list[tuple[str, str]]:
    return [(edge.upstream, edge.downstream) for edge in dag.facts.edges]
