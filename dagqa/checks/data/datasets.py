"""Reports data that cannot be read or that breaks its contract, on the line that wrote it."""

from collections.abc import Iterator
from typing import get_args

from dagqa.data.wording import problems
from dagqa.facts import Facts
from dagqa.facts.data import Dataset, Format, Kind, Refusal
from dagqa.findings import Fault, Place
from dagqa.rules import rule

_UNREADABLE: tuple[Refusal, ...] = ("malformed", "too-large", "unreadable")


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
    return faults(facts, *_UNREADABLE, formats=("json",))


@rule("data")
def nan_in_json(facts: Facts) -> Iterator[Fault]:
    """A JSON file holds a bare `NaN` or `Infinity`.

    Python writes and reads them, but they are not JSON, and warehouses refuse the whole file. This is checked for all
    JSON that a run produced, with or without a contract.

    Bad:
    ```python
    from pathlib import Path
    from airflow import DAG
    from airflow.decorators import task

    with DAG("videos", schedule=None, catchup=False):
        @task
        def save():
            Path("videos.json").write_text('[{"share": NaN}]')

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
            Path("videos.json").write_text('[{"share": null}]')

        save()
    ```
    """
    return faults(facts, "nan")


@rule("data")
def malformed_data(facts: Facts) -> Iterator[Fault]:
    """A CSV or Parquet file under contract is ragged, truncated or unreadable.

    A reader that goes on puts values in the wrong columns, or drops rows.

    Bad:
    ```python
    from pathlib import Path
    from airflow import DAG
    from airflow.decorators import task

    with DAG("videos", schedule=None, catchup=False):
        @task
        def save():
            Path("videos.csv").write_text("id,title\\n1,Hello, world\\n")

        save()
    ```
    ```toml
    [[data]]
    files = "videos.csv"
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
            Path("videos.csv").write_text('id,title\\n1,"Hello, world"\\n')

        save()
    ```
    ```toml
    [[data]]
    files = "videos.csv"
    not-null = ["id"]
    ```
    """
    return faults(facts, *_UNREADABLE, formats=("csv", "parquet", "table"))


@rule("data")
def no_records(facts: Facts) -> Iterator[Fault]:
    """Data under contract has no records, or it is unclear which list, header or table is meant.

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
    """The data fails `one-of`, `matches`, `types`, `count` or another expectation of its suite.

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
    return faults(facts, "choice", "pattern", "type", "count", "other")


def faults(facts: Facts, *kinds: Kind | Refusal, formats: tuple[Format, ...] = get_args(Format)) -> Iterator[Fault]:
    """Yield a fault for each problem of these kinds in the datasets of these formats."""
    for dataset in (each for each in facts.datasets if each.format in formats):
        for problem in problems(dataset):
            if problem.kind in kinds:
                writer = _writer(facts, dataset, problem.kind)
                yield Fault(
                    Place(dataset.suite, dataset.error_line or 1) if dataset.suite else writer,
                    problem.message,
                    problem.fix,
                    related=writer[:1] if dataset.suite and dataset.dag_id else (),
                    detail=problem.detail,
                    dag_id=dataset.dag_id,
                    task_id=dataset.task_id,
                    severity="warning" if problem.warns else None,
                )


def _writer(facts: Facts, dataset: Dataset, kind: Kind | Refusal) -> tuple[Place, ...]:
    """Return the trace from the DAG file to the line that wrote the data, or else the data file's own line."""
    dag = next((dag for dag in facts.dags if dag.dag_id == dataset.dag_id), None)
    if dag is None:
        bare_line = dataset.non_finite.line if dataset.non_finite and kind == "nan" else 1
        return dataset.trace or (Place(dataset.file or dataset.path, dataset.error_line or bare_line),)
    if dataset.trace and dataset.trace[0].path == dag.path:
        return dataset.trace
    made_at = next((task.trace for task in dag.tasks if task.task_id == dataset.task_id), dag.trace)
    return (*(made_at or (Place(dag.path, 1),)), *dataset.trace)
