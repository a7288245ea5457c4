"""Airflow 2's metadata database, in memory."""

from collections.abc import Collection
from functools import cache
from typing import Any

import airflow.models
from airflow import settings
from airflow.models.base import Base
from airflow.models.tasklog import LogTemplate
from sqlalchemy import Column, Integer, Table, bindparam, create_engine, inspect
from sqlalchemy.pool import StaticPool


def open_session() -> Any:
    """Return a session of the database, to which Airflow's own sessions lead from now on."""
    settings.Session.remove()
    settings.Session.configure(bind=_engine())
    return settings.Session()


def sql(session: Any, statement: str, *values: object) -> Any:
    """Run plain SQL. The ORM takes several times as long to build a query as SQLite does to answer it."""
    return session.connection().exec_driver_sql(statement, values)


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
    for run in sql(session, "SELECT dag_id, run_id FROM dag_run").all():
        if run.dag_id != dag_id or run.run_id not in kept:
            for table in _tables_of_runs():
                sql(session, f"DELETE FROM {table} WHERE dag_id = ? AND run_id = ?", *run)
    session.commit()


@cache
def _tables_of_runs() -> list[str]:
    return [table.name for table in Base.metadata.tables.values() if {"dag_id", "run_id"} <= {*table.columns.keys()}]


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
