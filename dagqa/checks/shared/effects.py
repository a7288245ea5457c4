"""Gathers work done at parse time into one finding a line, however many DAG files reach that line."""

from collections import defaultdict
from collections.abc import Callable, Iterator

from dagqa.facts import Facts
from dagqa.facts.parsing import Effect, EffectKind, FileFacts
from dagqa.findings import Fault, Place
from dagqa.phrases import listed

# One call often does several things, as when a hook looks up its Connection, calls, and sleeps between tries.
_MOST_SERIOUS_FIRST = ("database", "network", "subprocess", "connection", "file-write", "sleep", "computation")


def effect_faults(facts: Facts, kind: EffectKind, message: Callable[[str, Effect], str], fix: str) -> Iterator[Fault]:
    """Yield a fault for each line with such an effect. `message` is given the subjects and the first effect there."""
    by_line: defaultdict[Place, list[Effect]] = defaultdict(list)
    for file in facts.files.values():
        for effect in _most_serious(file, kind):
            by_line[effect.trace[-1]].append(effect)
    # The call of a `@dag` function is on the way to all that its body does, and tells nothing.
    dag_calls = {dag.trace[0] for dag in facts.dags if dag.trace[0].path == dag.trace[-1].path and dag.trace[1:]}
    for effects in by_line.values():
        text = message(listed(effect.subject for effect in effects), effects[0])
        minor = all(effect.minor for effect in effects)
        for trace in dict.fromkeys(effect.trace for effect in effects):
            callers = [place for place in trace[:-1] if place.path == trace[0].path and place not in dag_calls]
            yield Fault(trace, text, fix, tuple(callers[:1]), severity="warning" if minor else None)


def _most_serious(file: FileFacts, kind: EffectKind) -> list[Effect]:
    if kind == "variable-read":
        worse: tuple[str, ...] = ("variable-write",)
    else:
        worse = _MOST_SERIOUS_FIRST[: _MOST_SERIOUS_FIRST.index(kind)] if kind in _MOST_SERIOUS_FIRST else ()
    taken = {effect.trace[-1] for effect in file.effects if effect.kind in worse}
    return [effect for effect in file.effects if effect.kind == kind and effect.trace[-1] not in taken]
