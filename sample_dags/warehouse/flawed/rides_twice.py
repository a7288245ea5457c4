"""Appends a day's rides, so that clearing the run counts each of them twice."""

from datetime import datetime

from airflow.providers.google.cloud.transfers.gcs_to_bigquery import GCSToBigQueryOperator
from airflow.sdk import DAG

with DAG("rides_twice", schedule="@daily", start_date=datetime(2025, 1, 1), catchup=False):
    GCSToBigQueryOperator(
        task_id="load",
        bucket="bike-landing",
        source_objects=["rides/{{ ds }}.csv"],
        schema_fields=[{"name": "ride_id", "type": "INTEGER"}, {"name": "day", "type": "DATE"}],
        skip_leading_rows=1,
        destination_project_dataset_table="bikes.raw.rides",
        write_disposition="WRITE_APPEND",
    )
