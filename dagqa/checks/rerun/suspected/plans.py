"""All that one DAG's tasks do to tables and files, and how those steps bear on each other."""

import re
import sys
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import cached_property, lru_cache

from dagqa.checks.rerun.suspected.operators import Scripts, steps_of, texts_of
from dagqa.checks.rerun.suspected.sql import MAY_BE_AT_FAULT
from dagqa.checks.rerun.suspected.steps import Kind, Step
from dagqa.checks.shared.tasks import Order, dags_with_sources
from dagqa.facts import Facts
from dagqa.facts.parsing import DagFacts
from dagqa.facts.source import HOLE, VARYING, TaskSource

_WORTH_PARSING = re.compile(r"WRITE_APPEND|macros\.|>>|mkdir |date\b|tee ")


class Plan:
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
        """The first step for each cause. A scratch file, which is removed again, may have any name."""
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
        """Whether some step may remove what this one made, or looks at what is there before it."""
        if any(self._touching(step, "remove")) or (step.kind != "create" and any(self._touching(step, "replace"))):
            return True
        readers = {other.task_id for other in self._touching(step, "read")}
        return step.task_id in readers or bool(readers and readers & self._order.before(step.task_id))

    def racing(self, step: Step) -> Step | None:
        """A step that empties the same table, in a task that is neither before nor after this one's."""
        if not step.on_table or HOLE in step.name or self._has_branch or not self.dag.complete:
            return None
        emptying = (other for other in self._touching(step, "remove", "replace") if other.whole and other.certain)
        rivals = [other for other in emptying if other.target == step.target and other.task_id != step.task_id]
        ordered = self._order.before(step.task_id) | self._order.after(step.task_id) if rivals else set()
        return next((rival for rival in rivals if rival.task_id not in ordered), None)

    @cached_property
    def _order(self) -> Order:
        return Order(self.dag)

    @cached_property
    def _has_branch(self) -> bool:
        """A branch may let only one of two tasks run."""
        return any("Branch" in name for task in self.dag.tasks for name in (task.operator, *task.bases))

    def _certain(self, kind: Kind) -> Iterator[Step]:
        return (step for step in self.steps if step.kind == kind and step.certain and VARYING not in step.target)

    def _touching(self, step: Step, *kinds: Kind) -> Iterator[Step]:
        start = step.known_start
        shorter = [start[:length] for length in range(len(start))]
        longer = self._starts[bisect_left(self._starts, start) : bisect_left(self._starts, start + chr(sys.maxunicode))]
        candidates = (other for key in (*shorter, *longer) for other in self._by_start.get(key, ()))
        return (other for other in candidates if other.kind in kinds and other.may_touch(step))


def _may_be_at_fault(dag: DagFacts, sources: dict[str, TaskSource], scripts: Scripts) -> bool:
    """A quick look that spares most DAGs the parsing of their SQL."""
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


def suspects(facts: Facts, chosen: Callable[[Plan], Iterator[Step]]) -> Iterator[tuple[Plan, Step]]:
    """The chosen steps of every DAG, but for those that a real run has settled."""
    proofs = {(proof.path, proof.dag_id): proof for proof in facts.proofs}
    for plan in _plans(facts):
        proof = proofs.get((plan.dag.path, plan.dag.dag_id))
        yield from ((plan, step) for step in chosen(plan) if not (proof and proof.settles(step.task_id)))


@lru_cache(maxsize=1)  # Four rules ask in turn.
def _plans(facts: Facts) -> list[Plan]:
    found = []
    for dag, sources in dags_with_sources(facts):
        scripts = facts.source[dag.path].scripts if dag.path in facts.source else {}
        if _may_be_at_fault(dag, sources, scripts):
            found.append(Plan(dag, sources, scripts))
    return found
