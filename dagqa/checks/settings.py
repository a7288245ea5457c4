"""Reports DAGs that do not meet what dagqa's own settings ask of them."""

from collections.abc import Iterator

from dagqa.facts import Facts
from dagqa.facts.runs import Proof
from dagqa.findings import Fault, Place
from dagqa.phrases import did_you_mean
from dagqa.rerun.verdict import why_unsettled
from dagqa.rules import rule


@rule("rerun")
def verification_required(facts: Facts) -> Iterator[Fault]:
    """A DAG that `require-verified` covers could not be verified.

    Without the setting a DAG whose tasks cannot run offline is skipped, with the reason. With it, a DAG that was
    verified once cannot quietly stop being so.

    Bad:
    ```toml
    require-verified = true
    ```
    ```python
    from airflow import DAG
    from airflow.decorators import task

    with DAG("orders", schedule=None):

        @task
        def extract():
            raise ConnectionError("the warehouse is out of reach")

        extract()
    ```

    Good:
    ```toml
    require-verified = true
    ```
    ```python
    from airflow import DAG
    from airflow.decorators import task

    with DAG("orders", schedule=None):

        @task
        def extract():
            return 3

        extract()
    ```
    """
    required = facts.project.settings.require_verified
    if not required or facts.installed_airflow is None:
        return
    fix = "supply what it needs to run offline, or leave it out of `require-verified`."
    proofs = {(proof.path, proof.dag_id): proof for proof in facts.proofs}
    for dag in facts.dags:
        proof = proofs.get((dag.path, dag.dag_id))
        if (required is True or dag.dag_id in required) and (reason := _why_unverified(proof)):
            message = f"{dag.dag_id} must be verified, and is not. {reason}"
            yield Fault(dag.trace or Place(dag.path, 1), message, fix, dag_id=dag.dag_id)
    for file in facts.files.values():
        if required is True and file.failures and not file.dags:
            yield Fault(Place(file.path, 1), "Every DAG must be verified, and this file did not load.", fix)


def _why_unverified(proof: Proof | None) -> str | None:
    if proof and proof.verdict == "not-idempotent":  # Its faults may be excused, and hide what was never tried.
        return why_unsettled(proof.dag_id, proof.evidence)
    return proof.reason if proof else "Its tasks did not run."


@rule("load", "warning")
def unknown_dag_in_settings(facts: Facts) -> Iterator[Fault]:
    """The settings name a DAG that does not exist.

    After a DAG is renamed its settings no longer apply. In `require-verified` that is an error, since the gate
    would pass without it.

    Bad:
    ```toml
    require-verified = ["order"]
    ```
    ```python
    from airflow import DAG

    dag = DAG("orders", schedule=None)
    ```

    Good:
    ```toml
    [dag.orders]
    volatile = ["loaded_at"]
    ```
    ```python
    from airflow import DAG

    dag = DAG("orders", schedule=None)
    ```
    """
    settings = facts.project.settings
    loaded = [facts.files.get(path) for path in facts.project.files]
    if not all(file and file.observed for file in loaded):
        return
    ids = {dag.dag_id for dag in facts.dags}
    required = settings.require_verified if isinstance(settings.require_verified, list) else []
    # A file that failed to load may hold the DAG; that excuses its settings, but does not verify it.
    configured = [] if any(file and file.failures for file in loaded) else list(settings.dag)
    for dag_id in dict.fromkeys([*required, *configured]):
        if dag_id not in ids:
            yield Fault(
                facts.project.place_in_settings(dag_id),
                f"No DAG that loads has the id `{dag_id}`.{did_you_mean(dag_id, ids, '`')}",
                "correct the id, or remove it from the settings.",
                severity="error" if dag_id in required else None,
            )
