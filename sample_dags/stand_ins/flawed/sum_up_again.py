"""rerun: nothing deletes the day's row before it is inserted."""

import pendulum
from airflow.providers.common.compat.sdk import DAG
from airflow.providers.common.sql.operators.sql import SQLExecuteQueryOperator

with DAG("sum_up_again", schedule="0 15 * * *", start_date=pendulum.datetime(2025, 1, 1), catchup=False):
    SQLExecuteQueryOperator(
        task_id="sum_up",
        conn_id="warehouse",
        sql="INSERT INTO daily_views SELECT '{{ ds }}', coalesce(sum(views), 0) FROM video_stats",
    )
