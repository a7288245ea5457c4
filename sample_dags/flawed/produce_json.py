"""variables and rerun: this file looks fine, and both faults are in its helper."""

import pendulum
from airflow.sdk import DAG
from video_api.video_stats import extract_video_data, save_to_json

with DAG("produce_json", schedule="0 14 * * *", start_date=pendulum.datetime(2025, 1, 1, tz="UTC"), catchup=False):
    save_to_json(extract_video_data())
