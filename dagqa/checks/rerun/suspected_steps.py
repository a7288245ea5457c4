"""All that one DAG's tasks do to tables and files, and how those steps bear on each other."""

import re
from collections.abc import Iterator
from functools import cached_property

from dagqa.checks.rerun.suspected_operators import Scripts, steps_of, texts_of
from dagqa.checks.rerun.suspected_order import Order, dags_with_sources
from dagqa.checks.rerun.suspected_sql import MAY_BE_AT_FAULT
from dagqa.checks.rerun.suspected_types import Step
from dagqa.facts import Facts
from dagqa.facts.parsing import DagFacts
from dagqa.facts.source import HOLE, VARYING, TaskSource

# Adding a line for each try is what these are for.
_KEEPS_A_RECORD = re.compile(r"(?i)(?:^|[\W_])(?:logs?|audit|journal|history|hist|backups?|errors?)(?:$|[\W_])")
_ARGUMENT_AT_FAULT = re.compile(r"WRITE_APPEND|macros\.|>>|mkdir |date\b|tee ")
_MAX_STEPS = 2_000


class Plan:
    def __init__(self, dag: DagFacts, sources: dict[str, TaskSource], scripts: Scripts) -> None:
        self.dag = dag
        steps = [step for task in dag.tasks for step in steps_of(task, sources.get(task.task_id), scripts)]
        self.steps = steps if len(steps) <= _MAX_STEPS else []

    @cached_property
    def order(self) -> Order:
        return Order(self.dag)

    def varying(self) -> Iterator[Step]:
        """The first step for each cause. A scratch file, which is removed again, may have any name."""
        scratch = {step.origin or step.task_id for step in self.steps if step.kind == "remove" and step.cause}
        seen = set()
        for step in self.steps:
            cause = step.origin or step.task_id
            if step.cause and cause not in seen and cause not in scratch and not _KEEPS_A_RECORD.search(step.target):
                seen.add(cause)
                yield step

    def appends(self) -> Iterator[Step]:
        return (step for step in self._sure("append") if not _KEEPS_A_RECORD.search(step.name))

    def creates(self) -> Iterator[Step]:
        return self._sure("create")

    def _sure(self, kind: str) -> Iterator[Step]:
        for step in self.steps:
            is_named = step.name.replace(HOLE, "").strip("/._") or (step.on_table and kind == "append")
            if step.kind == kind and step.certain and is_named and VARYING not in step.target:
                yield step

    def undoing(self, step: Step) -> list[Step]:
        """The steps that may make this one safe to repeat: by removing what it made, or by looking first."""
        kinds = ("remove",) if step.kind == "create" else ("remove", "replace")
        found = [other for other in self.steps if other.kind in kinds and other.may_touch(step)]
        looks = [other for other in self.steps if other.kind == "read" and other.may_touch(step)]
        earlier = {step.task_id, *self.order.before(step.task_id)} if looks else set()
        return found + [other for other in looks if other.task_id in earlier]

    def racing(self, step: Step) -> Step | None:
        undoing = self.undoing(step)
        rivals = [other for other in undoing if other.whole and other.certain and _same_table(step, other)]
        # A branch may let only one of the two run.
        branches = any("Branch" in name for task in self.dag.tasks for name in (task.operator, *task.bases))
        if not rivals or branches or not self.dag.complete:
            return None
        ordered = {step.task_id, *self.order.before(step.task_id), *self.order.after(step.task_id)}
        return next((rival for rival in rivals if rival.task_id not in ordered), None)


def _same_table(one: Step, other: Step) -> bool:
    return one.on_table and one.target == other.target and HOLE not in one.name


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
            or any(MAY_BE_AT_FAULT.search(text) or _ARGUMENT_AT_FAULT.search(text) for text in texts)
        ):
            return True
    return False


_latest: list[tuple[Facts, list[Plan]]] = []


def plans(facts: Facts) -> list[Plan]:
    """For the DAGs that no real run has decided. Four rules ask, so the plans of the latest facts are kept."""
    if not _latest or _latest[0][0] is not facts:
        found = []
        for dag, sources in dags_with_sources(facts):
            scripts = facts.source[dag.path].scripts if dag.path in facts.source else {}
            if _may_be_at_fault(dag, sources, scripts):
                found.append(Plan(dag, sources, scripts))
        _latest[:] = [(facts, found)]
    decided = {(proof.path, proof.dag_id) for proof in facts.proofs if proof.verdict != "not-verified"}
    return [plan for plan in _latest[0][1] if (plan.dag.path, plan.dag.dag_id) not in decided]
