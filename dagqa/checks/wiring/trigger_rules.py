"""Reports branches and trigger rules that skip what should run, or hide what failed."""

from collections.abc import Iterator

from dagqa.checks.shared.places import at_argument, extended
from dagqa.checks.shared.tasks import is_a, may_have_task, value_of
from dagqa.checks.wiring.paths import Branch, Graph, branches_of, graphs
from dagqa.facts import Facts
from dagqa.findings import Fault, Severity
from dagqa.graphs import reachable
from dagqa.phrases import listed, nearest, shortened
from dagqa.rules import rule

_JOIN_FIX = 'give it trigger_rule="none_failed_min_one_success".'
_DO_NO_WORK = ("EmptyOperator", "DummyOperator", "ShortCircuitOperator", "LatestOnlyOperator", "TimeDeltaSensor")
_ONLY_NOTIFY = ("EmailOperator", "SlackWebhookOperator", "SlackAPIPostOperator", "TelegramOperator")
_REGARDLESS = ("all_done", "always", "dummy")


@rule("wiring")
def branch_target_not_downstream(facts: Facts) -> Iterator[Fault]:
    """A branch returns an id that does not come directly after it.

    With an id that the DAG does not have, the task fails. With any other, Airflow skips all that follows the branch
    and the run ends green. A task in a group has the group's id in front of its own.

    Bad:
    ```python
    from airflow.providers.standard.operators.empty import EmptyOperator
    from airflow.sdk import DAG, task

    with DAG("orders"):

        @task.branch
        def choose(params=None):
            return "full_load" if params.get("full") else "increment"

        choose() >> [EmptyOperator(task_id="load_all"), EmptyOperator(task_id="increment")]
    ```

    Good:
    ```python
    from airflow.providers.standard.operators.empty import EmptyOperator
    from airflow.sdk import DAG, task

    with DAG("orders"):

        @task.branch
        def choose(params=None):
            return "load_all" if params.get("full") else "increment"

        choose() >> [EmptyOperator(task_id="load_all"), EmptyOperator(task_id="increment")]
    ```
    """
    for graph, branch in branches_of(facts):
        task, children = branch.task, graph.children[branch.task.task_id]
        for value in branch.branching.invalid[:1]:
            message = f"The branch returns {shortened(value, 60)}, which is no task id or list of them, so it fails."
            fix = f"return one of the tasks after it ({listed(children)}), or None to skip them all."
            yield Fault(task.trace, message, fix, dag_id=graph.dag.dag_id, task_id=task.task_id)
        for name in _wrong_targets(graph, branch):
            if may_have_task(facts, graph.dag, name):
                continue
            place = branch.branching.places.get(name)
            if graph.first_tasks(name):
                message = f"The branch returns {name}, which does not come directly after it, so that path is skipped."
                fix = f"return one that does ({listed(children)}), or put {name} after the branch."
            else:
                message = f"The branch returns {name}, which is no task of the DAG, so it fails."
                guess = nearest(name, children)
                fix = f"return {guess}." if guess else f"return one of the tasks after it: {listed(children)}."
            at = extended(task.trace[:1], place) if place else task.trace
            yield Fault(at, message, fix, dag_id=graph.dag.dag_id, task_id=task.task_id)


def _wrong_targets(graph: Graph, branch: Branch) -> list[str]:
    children, after = graph.children[branch.task.task_id], graph.after(branch.task.task_id)
    wrong: dict[str, None] = {}
    for ids, choice in zip(branch.branching.choices, branch.choices, strict=False):
        # One further down is reached if its trigger rule lets it run, and one that runs anyway may be listed too.
        has_effect = any(each in after and (each in children or each not in choice.skipped) for each in choice.named)
        for name in ids:
            first = graph.first_tasks(name)
            if not first or not (has_effect and all(each in children or each not in choice.skipped for each in first)):
                wrong[name] = None
    return list(wrong)


@rule("wiring")
def task_never_runs(facts: Facts) -> Iterator[Fault]:
    """No path through the DAG lets a task run.

    By default a task needs every task before it to succeed. So one that joins the paths of a branch is always skipped,
    and so is one that follows both a task and its failure handler. The run still ends green. It is a warning when only
    empty tasks are lost, or when the branch simply never returns the task's id.

    Bad:
    ```python
    from airflow.providers.standard.operators.empty import EmptyOperator
    from airflow.sdk import DAG, task

    with DAG("orders"):

        @task.branch
        def choose(params=None):
            return "load_all" if params.get("full") else "increment"

        loads = [EmptyOperator(task_id="load_all"), EmptyOperator(task_id="increment")]
        choose() >> loads >> EmptyOperator(task_id="publish")
    ```

    Good:
    ```python
    from airflow.providers.standard.operators.empty import EmptyOperator
    from airflow.sdk import DAG, task

    with DAG("orders"):

        @task.branch
        def choose(params=None):
            return "load_all" if params.get("full") else "increment"

        loads = [EmptyOperator(task_id="load_all"), EmptyOperator(task_id="increment")]
        choose() >> loads >> EmptyOperator(task_id="publish", trigger_rule="none_failed_min_one_success")
    ```
    """
    for graph in graphs(facts):
        causes = _never_running(graph)
        for task_id, cause in causes.items():
            parents = graph.parents[task_id]
            if not causes.keys().isdisjoint(parents):
                continue
            lost = {task_id} | (graph.after(task_id) & causes.keys())
            severity: Severity | None = "warning" if all(map(graph.is_empty, lost)) else None
            if graph.rule_of(cause) in ("one_failed", "all_failed"):
                why, fix = (
                    f"it needs {cause} to succeed, which runs only when another task that it needs fails",
                    _JOIN_FIX,
                )
            elif cause in parents and not _is_ever_chosen(graph, cause, task_id):
                why, fix, severity = f"the branch {cause} never returns it", "return its id, or remove it.", "warning"
            else:
                why, fix = f"it needs {listed(parents)} to succeed, and the branch {cause} always skips one", _JOIN_FIX
            yield _at_task(facts, graph, task_id, f"{task_id} never runs: {why}.", fix, severity)


def _is_ever_chosen(graph: Graph, branch_id: str, task_id: str) -> bool:
    choices = next(branch.choices for branch in graph.branches if branch.task.task_id == branch_id)
    return any(task_id in reachable(graph.children, choice.named) for choice in choices)


def _never_running(graph: Graph) -> dict[str, str]:
    """Return the tasks that never succeed, each with the branch or the failure handler that is the cause."""
    causes: dict[str, str] = {}
    for branch in graph.branches:
        if branch.branching.complete and branch.choices and not _wrong_targets(graph, branch):
            always = set.intersection(*(choice.skipped for choice in branch.choices))
            causes = dict.fromkeys(sorted(always), branch.task.task_id) | causes
    for task_id in graph.parents:
        if graph.rule_of(task_id) in ("one_failed", "all_failed") and task_id in graph.children:
            # Either the handler is skipped, or one of the tasks before it has not succeeded.
            cases = [task_id, *graph.parents[task_id]]
            stopped = (graph.cannot_succeed([each], skipped=each == task_id) for each in cases)
            always = set.intersection(*stopped) - {*cases}
            causes = dict.fromkeys(sorted(always), task_id) | causes
    return causes


@rule("wiring", "warning")
def join_skipped_by_branch(facts: Facts) -> Iterator[Fault]:
    """A task that joins the paths of a branch is skipped when the branch takes one of them.

    It keeps the default trigger rule, which needs every task before it to succeed. Even a task that the branch returns
    is skipped when another of its parents is. A task that states `trigger_rule="all_success"` is taken to mean it.

    Bad:
    ```python
    from airflow.providers.standard.operators.empty import EmptyOperator
    from airflow.sdk import DAG, task

    with DAG("orders"):

        @task.branch
        def choose(params=None):
            return "create" if params.get("new") else "load"

        create, load = EmptyOperator(task_id="create"), EmptyOperator(task_id="load")
        choose() >> [create, load]
        create >> load
    ```

    Good:
    ```python
    from airflow.providers.standard.operators.empty import EmptyOperator
    from airflow.sdk import DAG, task

    with DAG("orders"):

        @task.branch
        def choose(params=None):
            return "create" if params.get("new") else "load"

        create = EmptyOperator(task_id="create")
        load = EmptyOperator(task_id="load", trigger_rule="none_failed_min_one_success")
        choose() >> [create, load]
        create >> load
    ```
    """
    for graph in (graph for graph in graphs(facts) if graph.branches):
        reported = set(_never_running(graph))
        for branch in (branch for branch in graph.branches if not _wrong_targets(graph, branch)):
            joins = {
                join: way for join in sorted(graph.after(branch.task.task_id)) if (way := _skips(graph, branch, join))
            }
            later = {each for join in joins for each in graph.after(join)}
            for join in (join for join in joins if join not in reported and join not in later):
                chosen, parent = joins[join]
                message = (
                    f"{join} is skipped when {branch.task.task_id} chooses {chosen}, since it also needs {parent}."
                )
                reported.add(join)
                yield _at_task(facts, graph, join, message, _JOIN_FIX)


def _skips(graph: Graph, branch: Branch, join: str) -> tuple[str, str] | None:
    """Return a choice that is meant to lead to the join and skips it, and the parent for whose sake."""
    parents = graph.parents[join]
    if len(parents) < 2 or graph.rule_of(join) != "all_success" or "trigger_rule" in graph.tasks[join].arguments:
        return None
    varying = {parent for parent in parents if any(parent in choice.skipped for choice in branch.choices)}
    partial = [choice for choice in branch.choices if varying & choice.skipped and varying - choice.skipped]
    # When every path that skips it lacks the same parent, that parent is its condition.
    if partial and varying.intersection(*(choice.skipped for choice in partial)):
        partial = []
    direct = [choice for choice in branch.choices if join in choice.named and varying & choice.skipped]
    found = next(iter(direct or partial), None)
    return (listed(found.named), min(varying & found.skipped)) if found else None


@rule("wiring", "warning")
def failure_ends_green(facts: Facts) -> Iterator[Fault]:
    """A run ends green although its work failed, since the last task runs regardless.

    Airflow judges a run by its last tasks alone. A clean-up with `trigger_rule="all_done"` succeeds after a failure, so
    the run counts as a success, and sensors and the DAG's failure callback take it for one. So does an email or a
    chat message with `one_failed`. A teardown does not count as a last task. Left alone are a watcher that fails when
    any task does, a fallback, a last task whose own code raises, and failures of the tasks whose results it collects.

    Bad:
    ```python
    from airflow.providers.standard.operators.bash import BashOperator
    from airflow.sdk import DAG

    with DAG("orders"):
        stop = BashOperator(task_id="stop_cluster", bash_command="true", trigger_rule="all_done")
        BashOperator(task_id="job", bash_command="true") >> stop
    ```

    Good:
    ```python
    from airflow.providers.standard.operators.bash import BashOperator
    from airflow.sdk import DAG

    with DAG("orders"):
        stop = BashOperator(task_id="stop_cluster", bash_command="true")
        BashOperator(task_id="job", bash_command="true") >> stop.as_teardown()
    ```
    """
    for graph in graphs(facts):
        regardless = {each for each in graph.parents if _succeeds_after_failure(graph, each)}
        if not regardless or any("is_teardown" not in task.applied for task in graph.dag.tasks):
            continue
        counted = {
            task.task_id
            for task in graph.dag.tasks
            if not task.applied["is_teardown"] or task.applied.get("on_failure_fail_dagrun")
        }
        leaves = [each for each in counted if counted.isdisjoint(graph.children.get(each, ()))]
        passing_on = {child: parents for child, parents in graph.parents.items() if child not in regardless}
        noticed = reachable(passing_on, leaves)
        for last in sorted(regardless):
            # Only a last task: one with work after it says that what came before is optional.
            if not all(map(graph.is_empty, graph.after(last) & counted)):
                continue
            before = reachable(graph.parents, graph.parents[last])
            source = graph.sources.get(last)
            hidden = (before & counted) - noticed - {*(source.takes if source else ())}
            work = [each for each, task in graph.tasks.items() if each in hidden and not is_a(task, *_DO_NO_WORK)]
            work.sort(key=lambda each: (graph.rule_of(each) not in _REGARDLESS, each in graph.parents))
            has_fallback = any(graph.rule_of(each) in ("one_failed", "all_failed") for each in before)
            if work and not has_fallback and not _only_collects(graph, last):
                noticed |= hidden
                trigger_rule = graph.rule_of(last)
                message = f"The run ends green when {work[-1]} fails: {last} comes last, and runs on {trigger_rule}."
                fix = f"make it a teardown with .as_teardown(), or add an empty last task after {work[-1]}."
                yield _at_task(facts, graph, last, message, fix)


def _succeeds_after_failure(graph: Graph, task_id: str) -> bool:
    """Any failure handler but one that only sends a message may be a fallback, which makes up for the failure."""
    if graph.rule_of(task_id) == "one_failed":
        return is_a(graph.tasks[task_id], *_ONLY_NOTIFY)
    return graph.rule_of(task_id) in _REGARDLESS and not _may_fail(graph, task_id)


def _only_collects(graph: Graph, task_id: str) -> bool:
    source = graph.sources.get(task_id)
    return bool(source and {*source.takes} >= {*graph.parents[task_id]})


def _may_fail(graph: Graph, task_id: str) -> bool:
    """Tell whether the task's own code may fail on purpose, as one that looks at the others' states does."""
    task, source = graph.tasks[task_id], graph.sources.get(task_id)
    if "python_callable" in task.arguments or (source and source.raises):
        return not source or source.raises is not False
    command = str(value_of(task.arguments, "bash_command"))
    return "exit" in command or "state" in command


def _at_task(
    facts: Facts, graph: Graph, task_id: str, message: str, fix: str, severity: Severity | None = None
) -> Fault:
    at = at_argument(facts, graph.tasks[task_id], "trigger_rule")
    return Fault(at, message, fix, dag_id=graph.dag.dag_id, task_id=task_id, severity=severity)
