"""Values that break a data contract."""

from collections.abc import Iterator

from dagqa.checks.data.faults import faults
from dagqa.facts import Facts
from dagqa.findings import Fault
from dagqa.rules import rule


@rule("data")
def null_values(facts: Facts) -> Iterator[Fault]:
    """A column that must be filled is null.

    A missing key, `null` and `NaN` are null. Joins drop such records and sums skip them, without an error.

    Bad:
    ```python
    from pathlib import Path
    from airflow import DAG
    from airflow.decorators import task

    with DAG("videos", schedule=None, catchup=False):
        @task
        def save():
            Path("videos.json").write_text('[{"id": 1}, {"id": null}]')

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
            Path("videos.json").write_text('[{"id": 1}, {"id": 2}]')

        save()
    ```
    ```toml
    [[data]]
    files = "videos.json"
    not-null = ["id"]
    ```
    """
    return faults(facts, "null")


@rule("data")
def values_out_of_range(facts: Facts) -> Iterator[Fault]:
    """A number or a date lies outside its allowed range.

    A string in number syntax counts as its number. Any other value, such as "N/A" or `true`, is out of range.

    Bad:
    ```python
    from pathlib import Path
    from airflow import DAG
    from airflow.decorators import task

    with DAG("videos", schedule=None, catchup=False):
        @task
        def save():
            Path("videos.json").write_text('[{"views": -1}]')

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
            Path("videos.json").write_text('[{"views": "12"}]')

        save()
    ```
    ```toml
    [[data]]
    files = "videos.json"
    between = { views = { min = 0 } }
    ```
    """
    return faults(facts, "range")


@rule("data")
def duplicate_values(facts: Facts) -> Iterator[Fault]:
    """A key occurs in more than one record.

    Overlapping pages and joins multiply records, and every total downstream is then too high.

    Bad:
    ```python
    from pathlib import Path
    from airflow import DAG
    from airflow.decorators import task

    with DAG("videos", schedule=None, catchup=False):
        @task
        def save():
            Path("videos.json").write_text('[{"id": 1}, {"id": 1}]')

        save()
    ```
    ```toml
    [[data]]
    files = "videos.json"
    unique = ["id"]
    ```

    Good:
    ```python
    from pathlib import Path
    from airflow import DAG
    from airflow.decorators import task

    with DAG("videos", schedule=None, catchup=False):
        @task
        def save():
            Path("videos.json").write_text('[{"id": 1}, {"id": 2}]')

        save()
    ```
    ```toml
    [[data]]
    files = "videos.json"
    unique = ["id"]
    ```
    """
    return faults(facts, "duplicate")


@rule("data")
def expectation_not_met(facts: Facts) -> Iterator[Fault]:
    """The data fails `one-of`, `count` or another expectation of its suite.

    The contract says what readers of the data rely on.

    Bad:
    ```python
    from pathlib import Path
    from airflow import DAG
    from airflow.decorators import task

    with DAG("videos", schedule=None, catchup=False):
        @task
        def save():
            Path("videos.json").write_text('[{"state": "gone"}]')

        save()
    ```
    ```toml
    [[data]]
    files = "videos.json"
    one-of = { state = ["public", "private"] }
    ```

    Good:
    ```python
    from pathlib import Path
    from airflow import DAG
    from airflow.decorators import task

    with DAG("videos", schedule=None, catchup=False):
        @task
        def save():
            Path("videos.json").write_text('[{"state": "public"}]')

        save()
    ```
    ```toml
    [[data]]
    files = "videos.json"
    one-of = { state = ["public", "private"] }
    ```
    """
    return faults(facts, "choice", "count", "other")
