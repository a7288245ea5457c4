"""Airflow 2's metadata database, in memory."""

from collections.abc import Collection
from functools import cache
from typing import Any

import airflow.models
from airflow import settings
from airflow.models.base import Base
from airflow.models.dagrun import DagRun
from airflow.models.tasklog import LogTemplate
from sqlalchemy import Column, Integer, Table, bindparam, create_engine, inspect
from sqlalchemy.pool import StaticPool


def open_session() -> Any:
    """Airflow's own sessions lead to the same database from now on."""
    settings.Session.remove()
    settings.Session.configure(bind=_engine())
    return settings.Session()


def save(row: Any, session: Any) -> None:
    """Write what has changed in a row. Airflow's `merge` would read it, and its run, first."""
    if row in session:
        session.expunge(row)
    state = inspect(row)
    if state.key is None:
        session.bulk_save_objects([row])
    else:
        changed = (each for each in state.mapper.column_attrs if each.key in state.committed_state)
        values = {each.columns[0].name: getattr(row, each.key) for each in changed}
        key = {f"key_{number}": value for number, value in enumerate(state.identity)}
        session.connection().execute(_update(state.mapper), values | key)
    session.commit()


@cache
def _update(mapper: Any) -> Any:
    """One statement, which is compiled once. `bulk_save_objects` would compile its own at each call."""
    key = (column == bindparam(f"key_{number}") for number, column in enumerate(mapper.primary_key))
    return mapper.local_table.update().where(*key)


def forget_runs(session: Any, dag_id: str, kept: Collection[str]) -> None:
    """Delete every run but these of this DAG."""
    tables = [table.name for table in Base.metadata.tables.values() if {"dag_id", "run_id"} <= {*table.columns.keys()}]
    for run in session.query(DagRun.dag_id, DagRun.run_id).all():
        for table in tables if run.dag_id != dag_id or run.run_id not in kept else ():
            session.connection().exec_driver_sql(f"DELETE FROM {table} WHERE dag_id = ? AND run_id = ?", tuple(run))
    session.commit()


@cache
def _engine() -> Any:
    """In memory, so that a fork, even a killed one, leaves its parent's copy as it was."""
    airflow.models.import_all_models()
    if "ab_user" not in Base.metadata.tables:  # Notes refer to it; its real model costs the import of Flask.
        Table("ab_user", Base.metadata, Column("id", Integer, primary_key=True))
    engine = create_engine("sqlite://", poolclass=StaticPool, connect_args={"check_same_thread": False}, future=True)
    with engine.begin() as connection:
        Base.metadata.create_all(connection)
        connection.execute(LogTemplate.__table__.insert().values(filename="", elasticsearch_id=""))
    return engine
