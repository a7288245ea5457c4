"""Puts what upstream DAGs left into Airflow 2's database, and reads a run's Dataset events out of it."""

from typing import Any

from airflow.datasets import Dataset
from airflow.models.dagrun import DagRun as RunRow
from airflow.models.dataset import DatasetEvent, DatasetModel, association_table
from airflow.models.xcom import XCom

from dagqa.rerun.runs import AssetEvent, Instance, RunSpec
from dagqa.worker.host.airflow2.context import run_arguments
from dagqa.worker.host.execution import StoredRun


def add_upstream(session: Any, run_row: Any, spec: RunSpec) -> None:
    """Add the runs that came before one, with their XComs, and the events that started it."""
    runs = {(run.dag_id, run.spec.run_id): run for run in spec.upstream or ()}
    for dag_id in {dag_id for dag_id, _ in runs}:
        session.query(XCom).filter_by(dag_id=dag_id).delete()
    for run in runs.values():
        row = RunRow(dag_id=run.dag_id, start_date=run.started, **run_arguments(run.spec) | {"state": run.state})
        session.add(row)
        session.flush()
        of_run = {"dag_run_id": row.id, "dag_id": run.dag_id, "run_id": row.run_id}
        for task_id, by_index in run.xcoms.items():
            for index, texts in by_index.items():
                for key, text in texts.items():
                    fields = of_run | {"task_id": task_id, "map_index": index, "key": key, "value": text.encode()}
                    session.execute(XCom.__table__.insert().prefix_with("OR REPLACE").values(fields))
    if spec.asset_events:  # SQLite gives a deleted run's id to the next.
        session.execute(association_table.delete().where(association_table.c.dag_run_id == run_row.id))
    for event in spec.asset_events:
        dataset = session.query(DatasetModel).filter_by(uri=event.uri).first()
        session.add(dataset := dataset or DatasetModel.from_public(Dataset(event.uri)))
        session.flush()
        dag_id, run_id, (task_id, index) = event.source or (None, None, (None, -1))
        source = {
            "source_dag_id": dag_id,
            "source_run_id": run_id,
            "source_task_id": task_id,
            "source_map_index": index,
        }
        made = DatasetEvent(dataset_id=dataset.id, extra=event.extra, timestamp=event.timestamp, **source)
        run_row.consumed_dataset_events.append(made)


def events_of(session: Any, stored: StoredRun) -> dict[Instance, list[AssetEvent]]:
    """Return the events that a run made. Of a task that ran twice, the later ones."""
    rows = session.query(DatasetEvent).filter_by(source_dag_id=stored.dag_id, source_run_id=stored.spec.run_id)
    latest = {(Instance(row.source_task_id, row.source_map_index), row.uri): row for row in rows.order_by("id")}
    events: dict[Instance, list[AssetEvent]] = {}
    for (instance, uri), row in latest.items():
        source = (stored.dag_id, stored.spec.run_id, instance)
        events.setdefault(instance, []).append(AssetEvent(uri, uri, row.extra or {}, row.timestamp, source))
    return events
