"""The installed Airflow's way of running a DAG."""

from dagqa.worker.host.execution import DagRunFactory
from dagqa.worker.host.version import AIRFLOW_3

start_run: DagRunFactory

if AIRFLOW_3:
    from airflow.sdk import BaseOperator
    from airflow.sdk.bases.sensor import BaseSensorOperator

    from dagqa.worker.host.airflow3.dag_run import SupervisedRun as start_run
else:
    from airflow.models.baseoperator import BaseOperator
    from airflow.sensors.base import BaseSensorOperator

    from dagqa.worker.host.airflow2.dag_run import DatabaseRun as start_run

__all__ = ["BaseOperator", "BaseSensorOperator", "start_run"]
