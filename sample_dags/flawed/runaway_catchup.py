"""catchup: unpausing it starts a run for every hour since 2020."""

import pendulum
from airflow.providers.standard.operators.bash import BashOperator
from airflow.sdk import DAG

with DAG("runaway_catchup", schedule="@hourly", start_date=pendulum.datetime(2020, 1, 1, tz="UTC"), catchup=True):
    BashOperator(task_id="refresh", bash_command="echo refreshed")
