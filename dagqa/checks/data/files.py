"""Data that cannot be judged at all, which must not pass for that."""

from collections.abc import Iterator

from dagqa.checks.data.faults import faults
from dagqa.facts import Facts
from dagqa.findings import Fault
from dagqa.rules import rule


@rule("data")
def malformed_json(facts: Facts) -> Iterator[Fault]:
    """A JSON file is malformed, truncated or unreadable.

    Its readers will fail. This is checked for all JSON that a run produced, with or without a contract.

    Bad:
    ```python
    from pathlib import Path
    from airflow import DAG
    from airflow.decorators import task

    with DAG("videos", schedule=None, catchup=False):
        @task
        def save():
            Path("videos.json").write_text('[{"id": 1},]')

        save()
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
    """
    return faults(facts, "malformed", "too-large", "unreadable")


@rule("data")
def no_records(facts: Facts) -> Iterator[Fault]:
    """A file under contract has no records, or it is unclear which list holds them.

    Every expectation holds for zero records, so an empty answer from an API would otherwise pass.

    Bad:
    ```python
    from pathlib import Path
    from airflow import DAG
    from airflow.decorators import task

    with DAG("videos", schedule=None, catchup=False):
        @task
        def save():
            Path("videos.json").write_text('{"items": []}')

        save()
    ```
    ```toml
    [[data]]
    files = "videos.json"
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
            Path("videos.json").write_text('{"items": [{"id": 1}]}')

        save()
    ```
    ```toml
    [[data]]
    files = "videos.json"
    not-null = ["id"]
    ```
    """
    return faults(facts, "empty", "ambiguous")


@rule("data")
def missing_column(facts: Facts) -> Iterator[Fault]:
    """No record has a column that the contract names.

    Nulls do not violate a range, so a misspelt or renamed column would otherwise pass.

    Bad:
    ```python
    from pathlib import Path
    from airflow import DAG
    from airflow.decorators import task

    with DAG("videos", schedule=None, catchup=False):
        @task
        def save():
            Path("videos.json").write_text('[{"view": 1}]')

        save()
    ```
    ```toml
    [[data]]
    files = "videos.json"
    between = { views = { min = 0 } }
    ```

    Good:
    ```python
    from pathlib import Path
    from airflow import DAG
    from airflow.decorators import task

    with DAG("videos", schedule=None, catchup=False):
        @task
        def save():
            Path("videos.json").write_text('[{"views": 1}]')

        save()
    ```
    ```toml
    [[data]]
    files = "videos.json"
    between = { views = { min = 0 } }
    ```
    """
    return faults(facts, "column")
