"""rerun: the wall clock names the object, so a rerun on another day leaves a second one."""

import pendulum
from airflow.providers.amazon.aws.hooks.s3 import S3Hook
from airflow.providers.common.compat.sdk import dag, task


@dag(schedule="0 15 * * *", start_date=pendulum.datetime(2025, 1, 1, tz="Europe/Malta"), catchup=False)
def archive_by_clock():
    @task
    def upload(ds=None):
        key = f"videos/{pendulum.today().date()}/videos.json"
        S3Hook().load_file(f"data/videos_{ds}.json", key, "video-archive", replace=True)

    upload()


archive_by_clock()
