"""A rerun asks another service to do the same thing again."""

from collections.abc import Iterator
from urllib.parse import urlsplit

from dagqa.checks.shared.places import in_task
from dagqa.facts import Facts
from dagqa.findings import Fault
from dagqa.rules import rule

_FOR_A_POST = "send an Idempotency-Key made from the run and the record, or PUT to an address that names the record."
_FOR_A_MESSAGE = "note for each date that it was sent, and skip it then. If a repeat does no harm, ignore this."
_MESSAGES = {"slack:": ("Slack message", _FOR_A_MESSAGE), "smtp:": ("mail", _FOR_A_MESSAGE)}


@rule("rerun", "warning")
def rerun_repeats_post(facts: Facts) -> Iterator[Fault]:
    """A rerun sends a POST again, with nothing by which the server could tell that it is a repeat.

    What the server does with it cannot be seen from here: it may create a second order or send a second message.
    Searches, sign-ins and requests with a steady idempotency key are left alone. A Slack message or a mail counts
    as such a POST, unless a callback sends it.

    Bad:

    ```python
    from datetime import datetime

    import requests
    from airflow.sdk import dag, task


    @dag(schedule="@daily", start_date=datetime(2025, 1, 1), catchup=False)
    def orders():
        @task
        def bill(ds=None):
            requests.post("https://billing.invalid/invoices", json={"day": ds})

        bill()


    orders()
    ```

    ```toml
    dag.orders.http = "orders.yaml"
    ```

    ```yaml
    # orders.yaml
    interactions:
    - request: {method: POST, uri: "https://billing.invalid/invoices", body: "***", headers: {}}
      response: {status: {code: 201, message: Created}, headers: {}, body: {string: ""}}
    ```

    Good:

    ```python
    from datetime import datetime

    import requests
    from airflow.sdk import dag, task


    @dag(schedule="@daily", start_date=datetime(2025, 1, 1), catchup=False)
    def orders():
        @task
        def bill(ds=None):
            requests.post("https://billing.invalid/invoices", json={"day": ds}, headers={"Idempotency-Key": ds})

        bill()


    orders()
    ```

    ```toml
    dag.orders.http = "orders.yaml"
    ```

    ```yaml
    # orders.yaml
    interactions:
    - request: {method: POST, uri: "https://billing.invalid/invoices", body: "***", headers: {}}
      response: {status: {code: 201, message: Created}, headers: {}, body: {string: ""}}
    ```
    """
    for proof in facts.proofs:
        for post in proof.repeated_posts:
            # The path may be a secret, as a webhook's is.
            what, fix = _MESSAGES.get(post.url) or (f"POST to {urlsplit(post.url).netloc}", _FOR_A_POST)
            yield Fault(
                in_task(facts, proof, post.task_id, post.trace),
                f"Running it again sends its {what} again.",
                fix,
                dag_id=proof.dag_id,
                task_id=post.task_id,
            )
