"""The least that a DAG needs: it runs once."""

import pendulum

try:
    from airflow.sdk import dag, task
except ImportError:  # Airflow 2
    from airflow.decorators import dag, task


@dag(schedule="@once", start_date=pendulum.datetime(2025, 1, 1, tz="UTC"))
def minimal():
    @task
    def announce():
        print("It works.")

    announce()


minimal()
