"""The templates of each task, from whichever witness has them."""

from dataclasses import dataclass
from functools import lru_cache

from dagqa.checks.shared.jinja import expressions
from dagqa.checks.shared.places import at_argument, at_text, extended
from dagqa.checks.shared.tasks import tasks_of
from dagqa.checks.shared.unrendered import templates_as_written
from dagqa.facts import Facts
from dagqa.facts.parsing import DagFacts, TaskFacts, Template
from dagqa.findings import Fault, Place, Severity


@dataclass(frozen=True)
class TaskTemplate:
    """A template, with the task that it belongs to."""

    facts: Facts
    dag: DagFacts
    task: TaskFacts
    template: Template
    code: str
    """Only what Jinja evaluates."""

    def fault(self, part: str, message: str, fix: str, severity: Severity | None = None) -> Fault:
        """A fault at the line that holds `part` of the template."""
        template, named = self.template, at_argument(self.facts, self.task, self.template.field)
        if template.file:
            line = template.text.count("\n", 0, max(template.text.find(part), 0)) + 1
            at = extended(named, Place(template.file, line))
        else:
            at = at_text(self.facts, self.task, template.field, part.partition("\n")[0])
        return Fault(at, message, fix, named[-1:], dag_id=self.dag.dag_id, task_id=self.task.task_id, severity=severity)


@lru_cache(maxsize=1)  # Some fifteen rules ask in turn.
def templates_of(facts: Facts) -> list[TaskTemplate]:
    return [
        TaskTemplate(facts, dag, task, template, expressions(template.text))
        for dag, task in tasks_of(facts)
        for template in (templates_as_written(facts, dag, task) if task.templates is None else task.templates)
    ]
