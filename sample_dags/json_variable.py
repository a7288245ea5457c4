"""Related settings share one JSON Variable, and templates read it when the task runs."""

import pendulum

try:
    from airflow.providers.standard.operators.bash import BashOperator
    from airflow.sdk import DAG
except ImportError:  # Airflow 2
    from airflow.models import DAG
    from airflow.operators.bash import BashOperator

with DAG("json_variable", schedule="0 7 * * *", start_date=pendulum.datetime(2025, 1, 1, tz="UTC"), catchup=False):
    BashOperator(
        task_id="announce_digest",
        bash_command='echo "$TITLE for $AUDIENCE: the top $TOP"',
        # Through the environment, so that a value is never read as shell code.
        env={
            "TITLE": "{{ var.json.digest.title }}",
            "AUDIENCE": "{{ var.json.digest.audience }}",
            "TOP": "{{ var.json.digest.top }}",
        },
    )
