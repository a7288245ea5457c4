"""templates: it loads, and fails when the task runs."""

import pendulum
from airflow.providers.standard.operators.bash import BashOperator
from airflow.sdk import DAG

with DAG("misspelt_template", schedule="@daily", start_date=pendulum.datetime(2025, 1, 1, tz="UTC"), catchup=False):
    BashOperator(task_id="announce", bash_command="echo 'Exporting {{ ds_no_dash }}'")
