"""Decides a DAG's verdict from the evidence of its runs. Nothing here runs or reads anything."""

from collections import defaultdict
from collections.abc import Mapping

from dagqa.facts.runs import Evidence, IdleWrite, Obstacle, RunEvidence, Verdict
from dagqa.findings import Trace
from dagqa.phrases import listed, some, toml_key


def decide(dag_id: str, evidence: Evidence) -> tuple[Verdict, str | None]:
    """Return the verdict, and the reason if that is not verified."""
    if reason := why_incomplete(dag_id, evidence):
        return "not-verified", _with_unrun(dag_id, evidence, " ".join([reason, *evidence.upstream_gaps[:1]]))
    if any(not divergence.is_wall_clock for divergence in evidence.divergences):
        return "not-idempotent", None
    if reason := evidence.interruption or _why_vacuous(dag_id, evidence):
        return "not-verified", _with_unrun(dag_id, evidence, reason)
    if evidence.unrun:
        proved = sorted((evidence.working & evidence.repeated) - evidence.stubbed)
        return "not-verified", describe_unrun(dag_id, evidence.unrun, f"Rerunning {listed(proved)} changed nothing.")
    if evidence.divergences:
        return "not-idempotent", None
    if evidence.missed_clock:
        return "not-verified", "Its shell or SQL would not see a moved clock on this machine. Install libfaketime."
    return "idempotent", None


def why_unsettled(dag_id: str, evidence: Evidence) -> str | None:
    """Return why a DAG that is not idempotent may have further faults than those that were found."""
    if reason := evidence.interruption or _why_vacuous(dag_id, evidence):
        return _with_unrun(dag_id, evidence, reason)
    return describe_unrun(dag_id, evidence.unrun) if evidence.unrun else None


def why_incomplete(dag_id: str, evidence: Evidence) -> str | None:
    """Return why the first run is nothing to compare with."""
    if (run := evidence.first) is None:
        return evidence.interruption or "It did not run."
    if reason := why_failed(dag_id, run):
        return reason
    if stuck := [task for task in run.tasks if task.state in (None, "upstream_failed")]:
        return f"In the run for {run.label}, {stuck[0]} could not start: what it needs never came."
    return None


def did_work(evidence: Evidence, *runs: RunEvidence) -> bool:
    """Tell whether a task that does work, if there is one, really ran."""
    succeeded = {task_id for run in runs for task_id in run.succeeded}
    return bool((evidence.working & succeeded) - evidence.stubbed if evidence.working else succeeded)


def _why_vacuous(dag_id: str, evidence: Evidence) -> str | None:
    """Return why runs that agree prove too little."""
    assert evidence.first
    if not did_work(evidence, evidence.first, *evidence.others):
        return (
            f"In the run for {evidence.first.label} every task that does work was skipped or stubbed. "
            "Choose a `logical-date`, `params` or Variables with which one runs."
        )
    if not evidence.idle_writes:
        return None
    write, *others = evidence.idle_writes
    also = some([f"{other.task_id}{_at(other.trace)}" for other in others], 3)
    return _describe_idle(dag_id, write, evidence.first.label) + (f" Nor is anything known of {also}." if also else "")


def _describe_idle(dag_id: str, write: IdleWrite, day: str) -> str:
    task, settings = f"{write.task_id}{_at(write.trace)}", f"[{settings_table(dag_id)}]"
    if write.kind == "moved-nothing":
        source = f"Give what it reads ({write.cause})" if write.cause else "Give it input with"
        commit = ", and commit them" if write.item and write.item.table and not write.cause else ""
        return (
            f"{task} moved no data into {write.target}. {source} rows for {day}, in the project or in a seed{commit}."
        )
    if write.kind == "not-traced":
        return f"The run wrote too many files to see whether {task} got to write {write.target}. Give it less input."
    remedy = f"Supply input, or a `logical-date` or `params` under {settings}, with which it runs"
    if write.kind == "task-not-taken":
        return f"{task} was skipped in every run. {remedy}, or stub it."
    return f"{task} never got to write {write.target}{write.cause and ': '}{write.cause}. {remedy}."


def why_failed(dag_id: str, run: RunEvidence) -> str | None:
    """Return what was blocked in a run, or else what failed."""
    task = next((task for task in run.tasks if task.state == "failed" and task.error), None)
    if (blocked := why_blocked(dag_id, run)) or not (task and task.error):
        return blocked
    failure = f"In the run for {run.label}, {task}{_at(task.error.trace)} failed: {task.error}"
    lacks_params = task.error.name == "ParamValidationError"
    if task.error.lacked and not lacks_params:
        return f"{failure.removesuffix('.')}. That may be because it ran with {task.error.lacked}."
    return f"{failure}. Give a value under `params` in the DAG's settings." if lacks_params else failure


def why_blocked(dag_id: str, run: RunEvidence) -> str | None:
    met = [*((str(task), task.obstacle) for task in run.tasks), (None, run.obstacle)]
    return next((describe_obstacle(dag_id, task, obstacle) for task, obstacle in met if obstacle), None)


def describe_obstacle(dag_id: str, task: str | None, obstacle: Obstacle) -> str:
    """Without a task, it was the DAG's file or one of its callbacks that met it."""
    remedy = obstacle.remedy or _usual_remedy(dag_id, task, obstacle)
    return f"{task or 'The DAG'}{_at(obstacle.trace)} {obstacle.what}. {remedy}".strip()


def describe_unrun(dag_id: str, unrun: Mapping[str, Obstacle], rest: str = "") -> str:
    """Name every task that could not run, then say `rest` of the others, then give the settings that would help."""
    by_obstacle: dict[tuple[str, str], list[str]] = defaultdict(list)
    for task_id, obstacle in unrun.items():
        by_obstacle[_at(obstacle.trace), obstacle.what].append(task_id)
    sentences = [
        f"{'Each of ' * (len(tasks) > 1)}{listed(tasks)}{at} {what}." for (at, what), tasks in by_obstacle.items()
    ]
    sentences += [rest, *(obstacle.remedy for obstacle in unrun.values() if not obstacle.setting)]
    if any(obstacle.is_network for obstacle in unrun.values()):
        sentences.append(f"`dagqa record {dag_id}` gives an HTTP service a stand-in.")
    stubs = ", ".join(f"{toml_key(task_id)} = {{}}" for task_id, obstacle in unrun.items() if not obstacle.setting)
    lines = [
        *(obstacle.setting for obstacle in unrun.values()),
        stubs and f"dag.{toml_key(dag_id)}.stubs = {{ {stubs} }}",
    ]
    sentences.append(
        f"To go on, add under [tool.dagqa]: {' '.join(f'`{line}`' for line in dict.fromkeys(lines) if line)}"
    )
    return " ".join(filter(None, dict.fromkeys(sentences)))


def _with_unrun(dag_id: str, evidence: Evidence, reason: str) -> str:
    if not evidence.unrun:
        return reason
    run = evidence.first
    nothing_ran = run and not why_failed(dag_id, run) and not (evidence.working & run.succeeded) - evidence.stubbed
    return describe_unrun(dag_id, evidence.unrun, "No other task did any work." if nothing_ran else reason)


def settings_table(dag_id: str) -> str:
    """Return the name of a DAG's table in the settings."""
    return f"tool.dagqa.dag.{toml_key(dag_id)}"


def _usual_remedy(dag_id: str, task: str | None, obstacle: Obstacle) -> str:
    stub = f"Stub the task under [{settings_table(dag_id)}.stubs]"
    stand_in = f"the service a stand-in (for HTTP: `dagqa record {dag_id}`)."
    if obstacle.is_network:
        return f"{stub}, or give {stand_in}" if task else f"Give {stand_in}"
    return f"{stub}." if task else ""


def _at(trace: Trace) -> str:
    return f" ({trace[-1]})" if trace else ""
