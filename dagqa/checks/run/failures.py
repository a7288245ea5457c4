"""Reports the tasks and callbacks that a run saw fail by the DAG's own fault."""

from collections.abc import Iterator

from msgspec.structs import replace

from dagqa.checks.shared.places import at_keyword, in_task
from dagqa.facts import Facts
from dagqa.facts.runs import FaultKind, Proof, RunEvidence, TaskError
from dagqa.findings import Fault
from dagqa.rules import rule

_FIXES: dict[FaultKind, str] = {
    "name": "define or import the name, or pass it to the task as an argument.",
    "import": "mend the module that the error names.",
    "unfinished": "write the missing code, or take the task out of the DAG.",
    "type": "convert the value, or call it as its type requires.",
    "key": "use a key that the data has, or handle its absence.",
    "value": "make the line handle the value that this run gave it.",
    "context": "use a key that this kind of run has, or pass the value to the task.",
    "sql": "mend the statement.",
    "bash": "mend the command. `bash -n` checks one without running it.",
    "xcom": "return or push only text, numbers, lists and dicts; write anything else to a store and pass its name.",
    "xcom-value": "put None in the place of NaN and infinity, and text in that of a number beyond 64 bits.",
    "map-length": "map over batches of items, or raise [core] max_map_length.",
    "map-input": "return a list or a dict, even an empty one, from a task that another is mapped over.",
    "branch": "return the ids of tasks just downstream, with the prefixes of their groups.",
    "variable": "convert the value with str(), or pass serialize_json=True.",
    "database": "ask the task instance, as with ti.get_dr_count or ti.get_task_states, or use Airflow's REST API.",
    "timeout": "raise `execution_timeout` above the time that the task sleeps, or wait in a sensor.",
}
_ARGUMENTS: dict[FaultKind, str] = {"sql": "sql", "bash": "bash_command"}


@rule(
    "run",
    unless=(
        "run",
        "templates",
        "json-variable-read-as-text",
        "variable-wrong-keyword",
        "branch-target-not-downstream",
        "explored-run-fails",
    ),
)
def task_fails(facts: Facts) -> Iterator[Fault]:
    """A task crashed by the DAG's own fault when dagqa ran it.

    It would crash in production too: on a wrong type or key, invalid SQL or Bash, or something that Airflow refuses.
    A failure that may come from what the sandbox lacked, such as a file, a Variable or the result of a stubbed task,
    leaves the DAG not verified instead. So does an error that the code raises on purpose.

    Bad:
    ```python
    from airflow.sdk import DAG, task

    with DAG("orders"):

        @task
        def extract():
            return [{"units": "3"}]

        @task
        def total(rows):
            return sum(row["units"] for row in rows)

        total(extract())
    ```

    Good:
    ```python
    from airflow.sdk import DAG, task

    with DAG("orders"):

        @task
        def extract():
            return [{"units": "3"}]

        @task
        def total(rows):
            return sum(int(row["units"]) for row in rows)

        total(extract())
    ```
    """
    for proof in facts.proofs:
        seen = set()
        for run in _runs(proof):
            for task in run.tasks:
                error = task.error if task.state == "failed" else None
                if error and error.fault and not error.handled and (task.task_id, error.trace[-1:]) not in seen:
                    seen.add((task.task_id, error.trace[-1:]))
                    instance = f", in the mapped instance {task.map_index}" if task.map_index >= 0 else ""
                    where = f"Seen in the run for {run.label}{instance}."
                    fault = _fault(facts, proof, task.task_id, error, f"The task fails with {error}", where)
                    yield fault if run is proof.evidence.first else replace(fault, run_options=run.options)


@rule("run", unless=("run", "argument-of-wrong-type"))
def callback_fails(facts: Facts) -> Iterator[Fault]:
    """A callback crashed by the DAG's own fault when dagqa ran it.

    Airflow logs a callback's error and goes on, so the alert that it should send never arrives and nobody is told.
    dagqa fails a task on purpose to try the callbacks for failures and retries. One that the sandbox keeps from
    posting is no fault.

    Bad:
    ```python
    from airflow.sdk import DAG, task


    def announce(context):
        print("Finished " + context["ti"].try_number)


    with DAG("orders"):

        @task(on_success_callback=announce)
        def export():
            print("exported")

        export()
    ```

    Good:
    ```python
    from airflow.sdk import DAG, task


    def announce(context):
        print(f"Finished {context['ti'].try_number}")


    with DAG("orders"):

        @task(on_success_callback=announce)
        def export():
            print("exported")

        export()
    ```
    """
    for proof in facts.proofs:
        failures = (failure for run in _runs(proof) for failure in run.callback_failures if failure.error.fault)
        first = {(failure.callback, failure.error.trace[-1:]): failure for failure in reversed([*failures])}
        for failure in first.values():
            message = f"The callback {failure.callback} fails with {failure.error}"
            yield _fault(facts, proof, failure.task_id, failure.error, message, "Airflow only logs this error.")


def _runs(proof: Proof) -> list[RunEvidence]:
    return [*filter(None, [proof.evidence.first]), *proof.evidence.others]


def _fault(facts: Facts, proof: Proof, task_id: str | None, error: TaskError, message: str, detail: str) -> Fault:
    assert error.fault
    fix = f"use `{error.guess}`, if that is what was meant." if error.guess else _FIXES[error.fault]
    trace = in_task(facts, proof, task_id, error.trace)
    if not error.trace and error.fault in _ARGUMENTS:  # An operator has no line of its own.
        trace = at_keyword(facts, trace, _ARGUMENTS[error.fault])
    return Fault(trace, message, fix, detail=(detail,), dag_id=proof.dag_id, task_id=task_id)
