"""Collects the steps of a DAG's tasks from their arguments and their code, and tells how they bear on each other."""

import re
import sys
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import cached_property, lru_cache

from dagqa.checks.shared.tasks import TaskOrder, dags_with_sources
from dagqa.facts import Facts
from dagqa.facts.parsing import DagFacts
from dagqa.facts.source import UNKNOWN_PART, VARYING_PART, Step, StepKind, TaskSource
from dagqa.source.steps import Scripts, steps_of, texts_of
from dagqa.source.steps.sql import MAY_BE_AT_FAULT

_WORTH_PARSING = re.compile(r"WRITE_APPEND|macros\.|>>|mkdir |date\b|tee ")


class DagSteps:
    def __init__(self, dag: DagFacts, sources: dict[str, TaskSource], scripts: Scripts) -> None:
        self.dag = dag
        self.steps = [step for task in dag.tasks for step in steps_of(task, sources.get(task.task_id), scripts)]
        # Only steps whose names start alike can touch the same thing, which spares comparing every pair.
        self._by_start: dict[str, list[Step]] = defaultdict(list)
        for step in self.steps:
            if step.kind in ("remove", "replace", "read"):
                self._by_start[step.known_start].append(step)
        self._starts = sorted(self._by_start)

    def varying(self) -> Iterator[Step]:
        """Yield the first step for each cause. A scratch file, which is removed again, may have any name."""
        seen = {step.origin or step.task_id for step in self.steps if step.kind == "remove" and step.cause}
        for step in self.steps:
            cause = step.origin or step.task_id
            if step.cause and cause not in seen and not step.is_log_file:
                seen.add(cause)
                yield step

    def appends(self) -> Iterator[Step]:
        for step in self._certain("append"):
            if (step.is_named or step.on_table) and not step.is_log_file:
                yield step

    def creates(self) -> Iterator[Step]:
        return (step for step in self._certain("create") if step.is_named)

    def may_be_safe(self, step: Step) -> bool:
        """Tell whether some step may remove what this one made, or looks at what is there before it."""
        if any(self._touching(step, "remove")) or (step.kind != "create" and any(self._touching(step, "replace"))):
            return True
        readers = {other.task_id for other in self._touching(step, "read")}
        return step.task_id in readers or bool(readers and readers & self._order.before(step.task_id))

    def racing(self, step: Step) -> Step | None:
        """Return a step that empties the same table, in a task that is neither before nor after this one's."""
        if not step.on_table or UNKNOWN_PART in step.name or self._has_branch or not self.dag.complete:
            return None
        emptying = (other for other in self._touching(step, "remove", "replace") if other.whole and other.certain)
        rivals = [other for other in emptying if other.target == step.target and other.task_id != step.task_id]
        ordered = self._order.before(step.task_id) | self._order.after(step.task_id) if rivals else set()
        return next((rival for rival in rivals if rival.task_id not in ordered), None)

    @cached_property
    def _order(self) -> TaskOrder:
        return TaskOrder(self.dag)

    @cached_property
    def _has_branch(self) -> bool:
        """A branch may let only one of two tasks run."""
        return any("Branch" in name for task in self.dag.tasks for name in (task.operator, *task.bases))

    def _certain(self, kind: StepKind) -> Iterator[Step]:
        return (step for step in self.steps if step.kind == kind and step.certain and VARYING_PART not in step.target)

    def _touching(self, step: Step, *kinds: StepKind) -> Iterator[Step]:
        start = step.known_start
        shorter = [start[:length] for length in range(len(start))]
        longer = self._starts[bisect_left(self._starts, start) : bisect_left(self._starts, start + chr(sys.maxunicode))]
        candidates = (other for key in (*shorter, *longer) for other in self._by_start.get(key, ()))
        return (other for other in candidates if other.kind in kinds and other.may_touch(step))


def _may_be_at_fault(dag: DagFacts, sources: dict[str, TaskSource], scripts: Scripts) -> bool:
    """Tell from a quick look whether the DAG's SQL and scripts are worth parsing. It decides no finding."""
    for task in dag.tasks:
        source = sources.get(task.task_id)
        actions = source.actions if source else []
        texts = [scripts.get(text, ("", text))[1] for text in texts_of(task, source).values()]
        if (
            task.operator in ("S3ToRedshiftOperator", "GenericTransfer")
            or any(action.cause or action.kind in ("append", "create", "shell") for action in actions)
            or any(MAY_BE_AT_FAULT.search(action.target) for action in actions)
            or any(MAY_BE_AT_FAULT.search(text) or _WORTH_PARSING.search(text) for text in texts)
        ):
            return True
    return False


def unsettled_steps(facts: Facts, chosen: Callable[[DagSteps], Iterator[Step]]) -> Iterator[tuple[DagSteps, Step]]:
    """Return the chosen steps of every DAG, but for those that a real run has settled."""
    proofs = {(proof.path, proof.dag_id): proof for proof in facts.proofs}
    for dag_steps in _all_dag_steps(facts):
        proof = proofs.get((dag_steps.dag.path, dag_steps.dag.dag_id))
        yield from ((dag_steps, step) for step in chosen(dag_steps) if not (proof and proof.settles(step.task_id)))


@lru_cache(maxsize=1)  # Four rules ask in turn.
def _all_dag_steps(facts: Facts) -> list[DagSteps]:
    found = []
    for dag, sources in dags_with_sources(facts):
        scripts = facts.source[dag.path].scripts if dag.path in facts.source else {}
        if _may_be_at_fault(dag, sources, scripts):
            found.append(DagSteps(dag, sources, scripts))
    return found
