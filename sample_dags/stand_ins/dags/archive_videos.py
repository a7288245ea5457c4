"""Keeps the day's file from `produce_json` in S3, under the day's own key."""

import pendulum
from airflow.providers.amazon.aws.hooks.s3 import S3Hook
from airflow.providers.common.compat.sdk import dag, task


@dag(schedule="0 15 * * *", start_date=pendulum.datetime(2025, 1, 1, tz="Europe/Malta"), catchup=False)
def archive_videos():
    @task
    def upload(ds=None):
        S3Hook().load_file(f"data/videos_{ds}.json", f"videos/{ds}/videos.json", "video-archive", replace=True)

    upload()


archive_videos()
