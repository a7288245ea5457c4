"""Saves the statistics of a channel's videos as one JSON file a day."""

from datetime import timedelta

import pendulum
from api.video_stats import extract_video_data, get_playlist_id, get_video_ids, save_to_json

try:
    from airflow.sdk import dag
except ImportError:  # Airflow 2
    from airflow.decorators import dag


@dag(
    schedule="0 14 * * *",
    start_date=pendulum.datetime(2025, 1, 1, tz="Europe/Malta"),
    catchup=False,
    max_active_runs=1,
    default_args={"owner": "data-engineering", "retries": 2, "retry_delay": timedelta(minutes=5)},
    tags=["videos"],
)
def produce_json():
    save_to_json(extract_video_data(get_video_ids(get_playlist_id())))


produce_json()
