"""Whether a file fails by its own fault, or for want of something that it has in production."""

from msgspec.structs import replace

from dagqa.facts.parsing import Cause, Failure
from dagqa.worker.job import Job
from dagqa.worker.parsing.attempt import Attempt, attempt
from dagqa.worker.parsing.timeline import Timeline
from dagqa.worker.parsing.values import fingerprint
from dagqa.worker.placeholders import PREFIX, text_for
from dagqa.worker.store import Access

_OWN_FAULTS = ("NameError", "UnboundLocalError", "AirflowDagCycleException", "DuplicateTaskIdFound")
_WRONG_CALLS = ("unexpected keyword", "Invalid arguments were passed", "missing keyword", "required positional")
_FROM_EFFECTS = ("subprocess", "sqlite3", "sqlalchemy", "pandas", "_duckdb", "duckdb")
_MOST_PROBES = 8


def with_cause(job: Job, path: str, failure: Failure, first: Attempt) -> Failure:
    if failure.kind == "syntax":
        return failure
    cause = _named_placeholder(failure, first)
    if not cause and not _is_own_fault(failure):
        cause = _effect(failure, first) or _environment(job, path, failure, first) or _any_placeholder(failure, first)
    return replace(failure, cause=cause)


def _is_own_fault(failure: Failure) -> bool:
    return failure.kind == "import" or failure.error in _OWN_FAULTS or any(t in failure.message for t in _WRONG_CALLS)


def _effect(failure: Failure, first: Attempt) -> Cause | None:
    if failure.kind not in ("exception", "exit"):
        return None
    work = [effect for effect in first.effects if effect.kind in ("database", "subprocess", "file-write", "sleep")]
    at = failure.trace[-1]
    from_library = any(type(error).__module__.startswith(_FROM_EFFECTS) for error in first.parsed.errors)
    # `python_callable=f()` does the work, and then passes its result for a function.
    called = "must be callable" in failure.message and any(
        place.path == at.path and place.line >= at.line for effect in work for place in effect.trace
    )
    if first.watch.refusals or called or any(at in effect.trace or from_library for effect in work):
        return Cause("effect")
    return None


def _environment(job: Job, path: str, failure: Failure, first: Attempt) -> Cause | None:
    """Try it: the variables to blame are those that, once set, take the failure away."""

    def helps(names: list[str]) -> bool:
        with attempt(job, path, Timeline(job.project, first.timeline.start), dict.fromkeys(names, "1")) as again:
            return not any(_same(failure, each) for each in again.parsed.failures)

    names = list(first.watch.inputs.unset)[-_MOST_PROBES:]
    if failure.error == "KeyError" and (name := failure.message.strip("'")) in first.watch.inputs.unset:
        return Cause("environment", (name,))
    if failure.dag_id or not names or not helps(names):
        return None
    for name in list(names):
        if len(names) > 1 and helps(fewer := [other for other in names if other != name]):
            names = fewer
    return Cause("environment", tuple(names))


def _same(first: Failure, again: Failure) -> bool:
    """A message may quote the value, so it counts only when it had quoted the missing one."""
    lost_its_none = "None" in first.message and "None" not in again.message
    return (first.error, first.trace) == (again.error, again.trace) and not lost_its_none


def _named_placeholder(failure: Failure, first: Attempt) -> Cause | None:
    if PREFIX not in failure.message:
        return None
    return _cause(
        [(kind, key) for kind, key in first.placeholders if text_for(key) in failure.message] or first.placeholders
    )


def _any_placeholder(failure: Failure, first: Attempt) -> Cause | None:
    refused = (made for made in first.built.dags.values() if made.thing.dag_id == failure.dag_id)
    holds_one = any(PREFIX in str(fingerprint(made.arguments)) for made in refused)
    return _cause(first.placeholders) if holds_one or failure.kind in ("exception", "exit") else None


def _cause(lookups: list[tuple[Access, str]]) -> Cause | None:
    if not lookups:
        return None
    latest = lookups[-1][0]
    names = tuple(dict.fromkeys(key for kind, key in lookups if kind == latest))
    return Cause("connection" if latest == "connection" else "variable", names)
