"""Three classic operators in a row."""

import pendulum

try:
    from airflow.providers.standard.operators.bash import BashOperator
    from airflow.providers.standard.operators.empty import EmptyOperator
    from airflow.providers.standard.operators.python import PythonOperator
    from airflow.sdk import DAG
except ImportError:  # Airflow 2
    from airflow.models import DAG
    from airflow.operators.bash import BashOperator
    from airflow.operators.empty import EmptyOperator
    from airflow.operators.python import PythonOperator


def greet(name: str) -> str:
    return f"Hello, {name}!"


with DAG("hello_world", schedule="@daily", start_date=pendulum.datetime(2025, 1, 1, tz="UTC"), catchup=False):
    start = EmptyOperator(task_id="start")
    from_bash = BashOperator(task_id="from_bash", bash_command="echo 'Hello from the run of {{ ds }}'")
    from_python = PythonOperator(task_id="from_python", python_callable=greet, op_kwargs={"name": "world"})

    start >> from_bash >> from_python
