"""Works out which tasks of a DAG cannot succeed once a branch has chosen."""

from collections.abc import Iterable, Iterator
from functools import cached_property, lru_cache
from typing import NamedTuple

from dagqa.checks.shared.tasks import dags_with_sources, is_a, strings_in, value_of
from dagqa.facts import Facts
from dagqa.facts.parsing import DagFacts, TaskFacts
from dagqa.facts.source import Branching, TaskSource
from dagqa.graphs import cyclic_components, reachable, successors

_NEEDS_ONE_PARENT = ("one_success", "none_failed_min_one_success", "none_failed_or_skipped", "all_done_min_one_success")
_BRANCHES = ("BaseBranchOperator", "BranchMixIn", "BranchPythonOperator", "BranchSQLOperator")
_MOST_CHOICES = 200


class Choice(NamedTuple):
    """One thing that a branch may return."""

    named: tuple[str, ...]
    """The ids that the branch returns, with a group's first tasks in place of the group."""
    skipped: set[str]
    """The tasks that then cannot succeed."""


class Branch(NamedTuple):
    task: TaskFacts
    branching: Branching
    choices: list[Choice]
    """When the source does not tell them all, each task after the branch stands for one."""


class Graph:
    """A DAG whose tasks and edges are all known."""

    def __init__(self, dag: DagFacts, sources: dict[str, TaskSource]) -> None:
        self.dag, self.sources = dag, sources
        self.tasks = {task.task_id: task for task in dag.tasks}
        edges = list(dict.fromkeys((edge.upstream, edge.downstream) for edge in dag.edges))
        self.children = successors(edges)
        self.parents = successors((down, up) for up, down in edges)

    def rule_of(self, task_id: str) -> str | None:
        """Return a task's trigger rule, or None for a teardown and when it is not known."""
        applied = self.tasks[task_id].applied
        return applied.get("trigger_rule") if applied.get("is_teardown") is False else None

    def is_empty(self, task_id: str) -> bool:
        return is_a(self.tasks[task_id], "EmptyOperator", "DummyOperator")

    def after(self, task_id: str) -> set[str]:
        return reachable(self.children, self.children.get(task_id, ()))

    def cannot_succeed(self, given: Iterable[str], skipped: bool = True) -> set[str]:
        """Return the tasks that surely do not succeed when the given ones are `skipped`, or else may have failed."""
        needs_every_parent = ("all_success", "none_skipped") if skipped else ("all_success",)
        found = set(given)
        waiting = list(found)
        while waiting:
            for child in self.children.get(waiting.pop(), ()):
                rule = self.rule_of(child)
                follows = rule in _NEEDS_ONE_PARENT and found.issuperset(self.parents[child])
                if child not in found and (follows or rule in needs_every_parent):
                    found.add(child)
                    waiting.append(child)
        return found

    def first_tasks(self, name: str) -> list[str]:
        """Return the tasks that a branch means by an id: the task, or the first ones of the group."""
        members = {task.task_id for task in self.dag.tasks if name in task.groups}
        first = sorted(each for each in members if members.isdisjoint(self.parents.get(each, ())))
        return first or [name] * (name in self.tasks)

    @cached_property
    def branches(self) -> list[Branch]:
        found = ((task, self._branching(task)) for task in self.dag.tasks if task.task_id in self.children)
        return [Branch(task, branching, self._choices(task, branching)) for task, branching in found if branching]

    def _branching(self, task: TaskFacts) -> Branching | None:
        if (source := self.sources.get(task.task_id)) and source.branching:
            return source.branching
        sides = [value_of(task.arguments, f"follow_task_ids_if_{side}") for side in ("true", "false")]
        if all(sides) and not any("{" in name for name in strings_in(sides)):
            return Branching(tuple(tuple(strings_in(side)) for side in sides), complete=True)
        is_branch = is_a(task, *_BRANCHES) and not is_a(task, "LatestOnlyOperator")
        return Branching((), complete=False) if is_branch else None

    def _choices(self, task: TaskFacts, branching: Branching) -> list[Choice]:
        children = self.children[task.task_id]
        named = [tuple(each for name in choice for each in self.first_tasks(name)) for choice in branching.choices]
        # A constant may decide between paths today, and be changed tomorrow.
        returned = {name for choice in branching.choices for name in choice}
        decided_here = returned <= branching.places.keys() or (
            not branching.places and task.task_id not in self.sources
        )
        others = branching.places.keys() - returned if branching.complete and decided_here else self._entries(task)
        if not branching.complete and any(len(choice) > 1 for choice in named):
            others = set()
            named.append(tuple(children))
        named += [tuple(first) for name in sorted(others) if {*(first := self.first_tasks(name))} & {*children}]
        if len(named) > _MOST_CHOICES:
            return []
        return [Choice(ids, self.cannot_succeed({*children} - reachable(self.children, ids))) for ids in named]

    def _entries(self, branch: TaskFacts) -> set[str]:
        """Return the ids that a branch may choose among: its children, or the groups that they open."""
        children = (self.tasks[child] for child in self.children[branch.task_id])
        return {
            next((group for group in child.groups if group not in branch.groups), child.task_id) for child in children
        }


@lru_cache(maxsize=1)  # Each rule of trigger rules asks in turn.
def graphs(facts: Facts) -> list[Graph]:
    """Return the DAGs that load and whose tasks and edges are all known."""
    return [Graph(dag, sources) for dag, sources in dags_with_sources(facts) if _is_known(facts, dag)]


def _is_known(facts: Facts, dag: DagFacts) -> bool:
    ids = {task.task_id for task in dag.tasks}
    edges = [
        (edge.upstream, edge.downstream)
        for edge in dag.edges
        if edge.certain and ids >= {edge.upstream, edge.downstream}
    ]
    if not dag.complete or facts.files[dag.path].failures or len(edges) < len(dag.edges):
        return False
    return facts.files[dag.path].observed or not any(cyclic_components(edges))


def branches_of(facts: Facts) -> Iterator[tuple[Graph, Branch]]:
    return ((graph, branch) for graph in graphs(facts) for branch in graph.branches)
