"""Reports contracts that validate nothing."""

from collections.abc import Iterator

from dagqa.checks.data.datasets import faults
from dagqa.config.contracts import XCOM, Contract
from dagqa.facts import Facts
from dagqa.facts.parsing import DagFacts
from dagqa.facts.runs import Proof
from dagqa.findings import Fault, Place
from dagqa.phrases import some, suggestion
from dagqa.rules import rule

_OUTPUTS_SHOWN = 5


@rule("data")
def unusable_expectation(facts: Facts) -> Iterator[Fault]:
    """A suite cannot be read, or Great Expectations cannot judge one of its expectations.

    Great Expectations drops an expectation that it does not know, and swallows exceptions into its results.

    Bad:
    ```python
    from pathlib import Path
    from airflow import DAG
    from airflow.decorators import task

    with DAG("videos", schedule=None, catchup=False):
        @task
        def save():
            Path("videos.json").write_text('[{"id": 1}]')

        save()
    ```
    ```toml
    [[data]]
    files = "videos.json"
    suite = "suite.json"
    ```
    ```json
    # suite.json
    {"expectations": [{"type": "expect_column_values_to_be_uniqe", "kwargs": {"column": "id"}}]}
    ```

    Good:
    ```python
    from pathlib import Path
    from airflow import DAG
    from airflow.decorators import task

    with DAG("videos", schedule=None, catchup=False):
        @task
        def save():
            Path("videos.json").write_text('[{"id": 1}]')

        save()
    ```
    ```toml
    [[data]]
    files = "videos.json"
    suite = "suite.json"
    ```
    ```json
    # suite.json
    {"expectations": [{"type": "expect_column_values_to_be_unique", "kwargs": {"column": "id"}}]}
    ```
    """
    return faults(facts, "contract", "crash")


@rule("data")
def contract_matches_nothing(facts: Facts) -> Iterator[Fault]:
    """A contract matches nothing that the DAGs produced.

    A wrong glob or a renamed file would otherwise turn validation off unnoticed. This is reported only when every
    DAG that could produce the data ran to its end; `dag` in the contract narrows that to one.

    Bad:
    ```python
    from pathlib import Path
    from airflow import DAG
    from airflow.decorators import task

    with DAG("videos", schedule=None, catchup=False):
        @task
        def save():
            Path("videos.json").write_text('[{"id": 1}]')

        save()
    ```
    ```toml
    [[data]]
    files = "video.json"
    not-null = ["id"]
    ```

    Good:
    ```python
    from pathlib import Path
    from airflow import DAG
    from airflow.decorators import task

    with DAG("videos", schedule=None, catchup=False):
        @task
        def save():
            Path("videos.json").write_text('[{"id": 1}]')

        save()
    ```
    ```toml
    [[data]]
    files = "videos.json"
    not-null = ["id"]
    ```
    """
    for contract, as_written, producers, proofs in _unmatched(facts):
        if not all(proof.completed for proof in proofs):
            continue
        if producers:
            yield _no_output(facts, contract, as_written, producers, proofs)
        else:
            yield _no_producer(facts, contract)


def unverified_contracts(facts: Facts) -> list[str]:
    """Return a note for each contract that validated nothing, perhaps because its DAG could not run."""
    notes = []
    for contract, _, _, proofs in _unmatched(facts):
        if unfinished := [proof.dag_id for proof in proofs if not proof.completed]:
            hint = " If another DAG produces it, name that one with `dag`." if len(unfinished) < len(proofs) else ""
            notes.append(
                f"The data contract for {contract.name} is not verified: nothing matched it, "
                f"and {some(unfinished, 1)} did not run to the end.{hint}"
            )
    return notes


def _unmatched(facts: Facts) -> Iterator[tuple[Contract, str, list[DagFacts], list[Proof]]]:
    """Contracts that matched nothing though every DAG that could produce the data was tried.

    With each comes its glob or task as the settings spell it, those DAGs, and their runs.
    """
    tried = {(proof.path, proof.dag_id): proof for proof in facts.proofs}
    if not tried:
        return
    validated = {(dataset.contract, dataset.dag_id) for dataset in facts.datasets}
    for contract, original in zip(facts.project.contracts, facts.project.settings.data, strict=True):
        producers = [dag for dag in facts.dags if _may_produce(dag, contract)]
        proofs = [tried[key] for dag in producers if (key := (dag.path, dag.dag_id)) in tried]
        if len(proofs) < len(producers) or (not (contract.dag and producers) and _some_dags_are_unknown(facts)):
            continue
        if not any((contract.name, proof.dag_id) in validated for proof in proofs):
            yield contract, original.xcom or original.table or original.globs[0], producers, proofs


def _may_produce(dag: DagFacts, contract: Contract) -> bool:
    has_task = not contract.xcom or any(task.task_id == contract.xcom for task in dag.tasks)
    return has_task and contract.dag in (None, dag.dag_id)


def _some_dags_are_unknown(facts: Facts) -> bool:
    return any(path not in facts.files or facts.files[path].failures for path in facts.project.files)


def _no_producer(facts: Facts, contract: Contract) -> Fault:
    dags = [dag for dag in facts.dags if contract.dag in (None, dag.dag_id)]
    if contract.dag and not dags:
        name, kind, known = contract.dag, "DAG", [dag.dag_id for dag in facts.dags]
    else:
        name, kind, known = str(contract.xcom), "task", [task.task_id for dag in dags for task in dag.tasks]
    message = f"A data contract names the {kind} {name}, which does not exist{suggestion(name, known)}."
    # Some DAG file has to answer for it, and it must be one that this run reports on.
    related = (Place(facts.proofs[0].path, 1),)
    return Fault(facts.project.place_in_settings(name), message, "correct the name, or remove the contract.", related)


def _no_output(
    facts: Facts, contract: Contract, as_written: str, producers: list[DagFacts], proofs: list[Proof]
) -> Fault:
    written = {out.path: proof for proof in proofs for out in proof.outputs if not out.path.startswith(XCOM)}
    detail = [f"stubbed, so it wrote nothing: {task_id}" for proof in proofs for task_id in proof.stubbed]
    likeliest = producers[0]
    if contract.xcom:
        message = f"The task {contract.xcom} returned no value, so its data contract validated nothing."
        fix = "return the records from the task, or remove the contract."
    elif contract.table:
        message = f"The run wrote no {contract.name}, so its data contract validated nothing."
        fix = "correct `table` or `database`, or remove the contract."
        tasks = (task for proof in proofs if proof.evidence.first for task in proof.evidence.first.tasks)
        tables = {each.item for task in tasks for each in task.accesses if each.item.table and each.kind != "read"}
        detail = [*(f"written: {item}" for item in sorted(tables)[:_OUTPUTS_SHOWN]), *detail]
    else:
        from difflib import get_close_matches

        message = f"No file that the run wrote matches {contract.name}, so its data contract validated nothing."
        fix = "correct `files`, which starts from the project root, or remove the contract."
        closest = get_close_matches(contract.name, written, _OUTPUTS_SHOWN, cutoff=0)
        detail = [*(f"written: {path}" for path in closest), *detail]
        likeliest = next((dag for dag in producers if closest and dag.dag_id == written[closest[0]].dag_id), likeliest)
    at = facts.project.place_in_settings(as_written)
    dag_id = likeliest.dag_id if len(producers) == 1 else None
    return Fault(at, message, fix, likeliest.trace[:1] or (Place(likeliest.path, 1),), tuple(detail), dag_id)
