"""Loads the day's file from `produce_json` into Postgres, and sums it up."""

import json
from pathlib import Path

import pendulum
from airflow.providers.common.compat.sdk import dag, task
from airflow.providers.common.sql.operators.sql import SQLExecuteQueryOperator
from airflow.providers.postgres.hooks.postgres import PostgresHook

UPSERT = """
    INSERT INTO video_stats (day, video_id, title, views) VALUES (%s, %s, %s, %s)
    ON CONFLICT (day, video_id) DO UPDATE SET title = excluded.title, views = excluded.views
"""


@dag(schedule="0 15 * * *", start_date=pendulum.datetime(2025, 1, 1, tz="Europe/Malta"), catchup=False)
def load_videos():
    @task
    def upsert(ds=None):
        videos = json.loads(Path("data", f"videos_{ds}.json").read_bytes())
        rows = [(ds, video["video_id"], video["title"], int(video["stats"]["views"])) for video in videos]
        with PostgresHook("warehouse").get_conn() as connection, connection.cursor() as cursor:
            cursor.executemany(UPSERT, rows)

    upsert() >> SQLExecuteQueryOperator(
        task_id="sum_up",
        conn_id="warehouse",
        sql=[
            "DELETE FROM daily_views WHERE day = '{{ ds }}'",
            "INSERT INTO daily_views SELECT day, sum(views) FROM video_stats WHERE day = '{{ ds }}' GROUP BY day",
        ],
    )


load_videos()
