"""Decides which task instances run, in the same rounds as Airflow's scheduler."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from functools import cache
from typing import Any

from dagqa.rerun.obstacles import Blocked
from dagqa.rerun.runs import Instance
from dagqa.worker.host.airflow3 import mapping
from dagqa.worker.host.airflow3.supervisor import Supervisor
from dagqa.worker.host.airflow3.trigger_rules import RULES, Decision, Upstream, all_done_setup_success, all_success
from dagqa.worker.host.execution import FAILED

_KNOWN_GROUPS = {"TaskGroup", "MappedTaskGroup"}
_ON_FIRST_UPSTREAM = {"one_success", "one_failed", "one_done"}


class Scheduler:
    """Keeps the states of one run's instances, and expands its mapped tasks."""

    def __init__(self, supervisor: Supervisor) -> None:
        self.supervisor = supervisor
        self.dag = dag = supervisor.dag
        self.tasks: dict[str, Any] = dag.task_dict
        self.states = supervisor.states
        """Final states only: None until an instance has ended. An unexpanded task has the one index -1."""
        for task_id, task in self.tasks.items():
            # A task that is mapped over literal values is expanded when the run is made.
            count = mapping.instance_count(task, lambda _: None) if task.get_needs_expansion() else None
            self.states[task_id] = dict.fromkeys(range(count) if count else [-1])
        for group in dag.task_group.get_task_group_dict().values():
            if type(group).__module__.startswith("airflow.") and type(group).__name__ not in _KNOWN_GROUPS:
                raise Blocked(f"has a {type(group).__name__}, which dagqa cannot schedule")
        has_setups = any(task.is_setup for task in dag.tasks)
        self._indirect = {task.task_id: _indirect_upstream(task) if has_setups else set() for task in dag.tasks}
        self._dependants: dict[str, set[str]] = defaultdict(set)
        for task in dag.tasks:
            for upstream_id in task.upstream_task_ids | self._indirect[task.task_id]:
                self._dependants[upstream_id].add(task.task_id)
        self._counted = cache(lambda task_id: Counter(self.states[task_id].values()))
        self._due = set(self.tasks)
        self._order = {task_id: position for position, task_id in enumerate(self.tasks)}

    def rounds(self) -> Iterator[Instance]:
        while self._due:
            due, self._due = sorted(self._due, key=self._order.__getitem__), set()
            self._counted.cache_clear()  # A round's decisions all rest on the states at its start.
            decisions = [decided for task_id in due for decided in self._decide_task(self.tasks[task_id])]
            for instance, decision in decisions:
                if decision not in ("run", "wait"):
                    self.end(instance, decision)
            yield from (instance for instance, decision in decisions if decision == "run")

    def end(self, instance: Instance, state: str) -> None:
        self.states[instance.task_id][instance.map_index] = state
        self._due |= self._dependants[instance.task_id]
        while self.supervisor.skipped:
            task_id, wanted = self.supervisor.skipped.pop()
            for index, current in self.states[task_id].items():
                if wanted in (None, index) and current not in ("success", "failed"):
                    self.states[task_id][index] = "skipped"
            self._due |= self._dependants[task_id]

    def _decide_task(self, task: Any) -> Iterator[tuple[Instance, Decision]]:
        states = self.states[task.task_id]
        if states == {-1: None} and task.get_needs_expansion():
            decision = self._decide(task, -1)
            count = mapping.instance_count(task, self.returned_length) if decision == "run" else None
            if not count:
                unexpandable: Decision = "upstream_failed" if count is None else "skipped"
                yield Instance(task.task_id), unexpandable if decision == "run" else decision
                return
            states.clear()
            states.update(dict.fromkeys(range(count)))
            self._counted.cache_clear()
            self._due |= self._dependants[task.task_id]
        for index in [index for index, state in states.items() if state is None]:
            yield Instance(task.task_id, index), self._decide(task, index)

    def _decide(self, task: Any, index: int) -> Decision:
        if self._skipped_by_branch(task, index):
            return "skipped"
        by_rule = self._by_rule(task, index)
        sources = {self.states[source].get(-1) for source in mapping.expansion_sources(task)}
        if sources & FAILED or by_rule == "upstream_failed":
            return "upstream_failed"
        return "skipped" if "skipped" in sources else by_rule

    def _by_rule(self, task: Any, index: int) -> Decision:
        rule = _rule_of(task)
        if not task.upstream_task_ids or rule == "always":
            return "run"
        direct = self._upstream(task, index, task.upstream_task_ids)
        if rule == "all_done_setup_success":
            setups = [upstream_id for upstream_id in task.upstream_task_ids if self.tasks[upstream_id].is_setup]
            decision = all_done_setup_success(direct, self._upstream(task, index, setups))
        elif rule in RULES:
            # Before it is expanded, a task of a mapped group depends on no instance of its expanded fellows.
            unbound = direct.total < len(task.upstream_task_ids) or self._has_expanded_fellow(task, index)
            decision = "run" if unbound and rule.endswith("min_one_success") else RULES[rule](direct)
        else:
            raise Blocked(f"has the trigger rule {rule}, which dagqa does not know")
        indirect = self._upstream(task, index, self._indirect[task.task_id])
        if task.is_teardown:
            return "wait" if decision == "run" and not indirect.done else decision
        by_setups = all_success(indirect)
        return decision if by_setups == "run" or (by_setups == "wait" and decision != "run") else by_setups

    def _has_expanded_fellow(self, task: Any, index: int) -> bool:
        return index < 0 and any(not self._relevant(task, index, other) for other in task.upstream_task_ids)

    def _upstream(self, task: Any, index: int, task_ids: Iterable[str]) -> Upstream:
        total: Counter[str | None] = Counter()
        for task_id in task_ids:
            total.update(self._relevant(task, index, task_id))
        return Upstream.of(total)

    def _relevant(self, task: Any, index: int, upstream_id: str) -> Counter[str | None]:
        states = self.states[upstream_id]
        if -1 in states or not mapping.shares_indexes(task, self.tasks[upstream_id]):
            return self._counted(upstream_id)
        if index < 0 and _rule_of(task) in _ON_FIRST_UPSTREAM:
            return self._counted(upstream_id)
        return Counter([states[index]] if index in states else [])

    def _skipped_by_branch(self, task: Any, index: int) -> bool:
        """A mapped branch or short circuit skips no task itself; it leaves its choice in an XCom."""
        group = task.get_closest_mapped_task_group() if index >= 0 else None
        fellows = [other.task_id for other in group.iter_tasks()] if group else []
        for parent_id in {*task.upstream_task_ids, *fellows}:
            parent_index = index if self.tasks[parent_id].get_needs_expansion() else -1
            text = self.supervisor.stored.xcoms.get(parent_id, {}).get(parent_index, {}).get("skipmixin_key")
            if text and self.states[parent_id].get(parent_index):
                choice = json.loads(text)
                if parent_id in task.upstream_task_ids and task.task_id not in choice.get("followed", [task.task_id]):
                    return True
                if task.task_id in choice.get("skipped", ()):
                    return True
        return False

    def returned_length(self, task: Any) -> int | None:
        if not task.is_mapped:
            return None if task.get_needs_expansion() else self.supervisor.lengths.get(task.task_id)
        if None in self.states[task.task_id].values():
            return None
        return sum("return_value" in values for values in self.supervisor.stored.xcoms.get(task.task_id, {}).values())


def _rule_of(task: Any) -> str:
    return str(getattr(task.trigger_rule, "value", task.trigger_rule))


def _indirect_upstream(task: Any) -> set[str]:
    """A task needs its setups, however far up. A teardown waits for all the work since its setups."""
    if not task.is_teardown:
        return {setup.task_id for setup in task.get_upstreams_only_setups()} - set(task.upstream_task_ids)
    setups = [upstream for upstream in task.upstream_list if upstream.is_setup]
    after_setups = {task_id for setup in setups for task_id in setup.get_flat_relative_ids(upstream=False)}
    return (after_setups & set(task.get_flat_relative_ids(upstream=True))) - set(task.upstream_task_ids)
