"""wiring: the sensor waits for a run of 06:00, and the other DAG runs at 05:00."""

import pendulum
from airflow.providers.standard.operators.empty import EmptyOperator
from airflow.providers.standard.sensors.external_task import ExternalTaskSensor
from airflow.sdk import DAG

START = pendulum.datetime(2025, 1, 1, tz="UTC")

with DAG("stock_levels", schedule="0 5 * * *", start_date=START, catchup=False):
    EmptyOperator(task_id="count")

with DAG("late_sensor", schedule="0 6 * * *", start_date=START, catchup=False):
    ExternalTaskSensor(task_id="wait", external_dag_id="stock_levels", external_task_id="count")
