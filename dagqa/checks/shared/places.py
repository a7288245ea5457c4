"""Finds the line to point at."""

import re

from dagqa.facts import Facts
from dagqa.facts.parsing import SCHEDULE_SPELLINGS, DagFacts, TaskFacts
from dagqa.facts.runs import Proof
from dagqa.findings import Place, Trace
from dagqa.source.files import read_bytes
from dagqa.source.locate import keyword_line, text_line


def at_argument(facts: Facts, owner: DagFacts | TaskFacts, name: str) -> Trace:
    argument = owner.arguments.get(name)
    if argument and argument.place:
        return extended(owner.trace, argument.place)
    spellings = SCHEDULE_SPELLINGS if name == "schedule" else (name,)
    return max((at_keyword(facts, owner.trace, each) for each in spellings), key=lambda at: at[-1])


def at_keyword(facts: Facts, trace: Trace, name: str) -> Trace:
    """Return the line of a keyword, or of a dict's key, in the call at which the trace ends."""
    return extended(trace, keyword_line(facts.project.root, trace[-1], name))


def at_default(facts: Facts, dag: DagFacts, name: str) -> Trace:
    """Return the line of a key of `default_args`."""
    place = dag.default_args[name].place or _search(facts, dag.trace, (f'"{name}":', f"'{name}':"))
    return extended(dag.trace, place) if place else at_argument(facts, dag, "default_args")


def at_setting(facts: Facts, dag: DagFacts, task: TaskFacts, name: str) -> Trace:
    """Return the line that sets something for a task: its own argument, or else the DAG's default."""
    inherited = name in dag.default_args and name not in task.arguments
    return at_default(facts, dag, name) if inherited else at_argument(facts, task, name)


def at_text(facts: Facts, task: TaskFacts, field: str, text: str) -> Trace:
    """Tell where a part of an argument is written: in the call, in a constant, or in YAML that the file reads."""
    place = text_line(facts.project.root, task.trace[-1], text)
    if text and text in line_at(facts, place):
        return extended(task.trace, place)
    found = _search(facts, task.trace, (text,), only=True) if text else None
    return extended(task.trace, found) if found else at_argument(facts, task, field)


def from_dag_file(dag: DagFacts, trace: Trace) -> Trace:
    """Return the trace so that it starts in the DAG's file, which one that lies in a helper does not."""
    return trace if trace[0].path == dag.path else (dag.trace[0], *trace)


def in_task(facts: Facts, proof: Proof, task_id: str | None, seen: Trace) -> Trace:
    """Return the lines that a run saw, starting in the DAG file. Without any, where the task or the DAG is made."""
    dag = next(dag for dag in facts.files[proof.path].dags if dag.dag_id == proof.dag_id)
    made = next((task.trace for task in dag.tasks if task.task_id == task_id), dag.trace) or (Place(proof.path, 1),)
    return made if not seen else seen if seen[0].path == proof.path else (made[0], *seen)


def constant_behind(facts: Facts, place: Place, keyword: str) -> tuple[Place, ...]:
    """Tell where the module sets the name that is passed on this line, as in `keyword=NAME`."""
    passed = re.search(rf"\b{keyword}\w*=(\w+)\s*(?:[,)]|$)", line_at(facts, place))
    lines = enumerate(lines_of(facts, place.path), 1)
    return tuple(Place(place.path, number) for number, line in lines if passed and line.startswith(f"{passed[1]} = "))


def extended(trace: Trace, place: Place) -> Trace:
    return trace if trace[-1] == place else (*trace, place)


def lines_of(facts: Facts, path: str) -> list[str]:
    content = read_bytes(str(facts.project.root / path)) or b""
    return [line.decode(errors="replace") for line in content.splitlines()]


def line_at(facts: Facts, place: Place) -> str:
    return "".join(lines_of(facts, place.path)[place.line - 1 : place.line])


def _search(facts: Facts, trace: Trace, texts: tuple[str, ...], only: bool = False) -> Place | None:
    """Return the first line with one of the texts, in the files of the trace or in definitions that parsing read.

    With `only`, a file counts when it has just one such line.
    """
    file = facts.files.get(trace[0].path)
    read = file.inputs.files if file and file.inputs else ()
    definitions = (path for path in read if path.endswith((".yml", ".yaml", ".json")) and not path.startswith("/"))
    for path in dict.fromkeys([*(place.path for place in reversed(trace)), *definitions]):
        lines = enumerate(lines_of(facts, path), 1)
        found = [Place(path, number) for number, line in lines if any(text in line for text in texts)]
        if len(found) == 1 or (found and not only):
            return found[0]
    return None
