"""The installed Airflow's way of running a DAG."""

from dagqa.worker.host.execution import DagRun
from dagqa.worker.host.version import AIRFLOW_3

start_run: type[DagRun]

if AIRFLOW_3:
    from dagqa.worker.host.airflow3.dag_run import SupervisedRun as start_run
else:
    from dagqa.worker.host.airflow2.dag_run import DatabaseRun as start_run

__all__ = ["start_run"]
