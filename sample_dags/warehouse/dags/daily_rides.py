"""Loads a day's rides into their own partition, and sums them up by station."""

from datetime import datetime

from airflow.providers.google.cloud.operators.bigquery import BigQueryInsertJobOperator
from airflow.providers.google.cloud.transfers.gcs_to_bigquery import GCSToBigQueryOperator
from airflow.sdk import DAG

RIDE = [
    {"name": "ride_id", "type": "INTEGER"},
    {"name": "station", "type": "STRING"},
    {"name": "started_at", "type": "TIMESTAMP"},
]
SUM_UP = """
CREATE TABLE IF NOT EXISTS mart.station_days (day DATE, station STRING, rides INT64) PARTITION BY day;

BEGIN TRANSACTION;
DELETE mart.station_days WHERE day = '{{ ds }}';
INSERT mart.station_days
SELECT DATE(started_at), station, COUNT(*) FROM raw.rides WHERE DATE(started_at) = '{{ ds }}' GROUP BY 1, 2;
COMMIT TRANSACTION;
"""

with DAG("daily_rides", schedule="@daily", start_date=datetime(2025, 1, 1), catchup=False):
    load = GCSToBigQueryOperator(
        task_id="load",
        bucket="bike-landing",
        source_objects=["rides/{{ ds }}.csv"],
        schema_fields=RIDE,
        skip_leading_rows=1,
        destination_project_dataset_table="bikes.raw.rides${{ ds_nodash }}",
        time_partitioning={"type": "DAY", "field": "started_at"},
        write_disposition="WRITE_TRUNCATE",
    )
    load >> BigQueryInsertJobOperator(
        task_id="sum_up", project_id="bikes", configuration={"query": {"query": SUM_UP, "useLegacySql": False}}
    )
