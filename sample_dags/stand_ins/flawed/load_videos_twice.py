"""rerun: the upsert adds to what an earlier run left, and so counts each view twice."""

import json
from pathlib import Path

import pendulum
from airflow.providers.common.compat.sdk import dag, task
from airflow.providers.postgres.hooks.postgres import PostgresHook

UPSERT = """
    INSERT INTO video_stats AS old (day, video_id, title, views) VALUES (%s, %s, %s, %s)
    ON CONFLICT (day, video_id) DO UPDATE SET views = old.views + excluded.views
"""


@dag(schedule="0 15 * * *", start_date=pendulum.datetime(2025, 1, 1, tz="Europe/Malta"), catchup=False)
def load_videos_twice():
    @task
    def upsert(ds=None):
        hook = PostgresHook("warehouse")
        for video in json.loads(Path("data", f"videos_{ds}.json").read_bytes()):
            hook.run(UPSERT, parameters=(ds, video["video_id"], video["title"], int(video["stats"]["views"])))

    upsert()


load_videos_twice()
