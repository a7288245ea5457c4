"""The tasks of `produce_json`. Variables are read when a task runs, never when this module is imported."""

import json
from pathlib import Path

from api.client import VideoApi

try:
    from airflow.sdk import Variable, task
except ImportError:  # Airflow 2
    from airflow.decorators import task
    from airflow.models import Variable


def connect() -> VideoApi:
    return VideoApi(Variable.get("video_api_url"), Variable.get("video_api_key"))


@task
def get_playlist_id() -> str:
    return connect().uploads_playlist(Variable.get("video_channel"))


@task
def get_video_ids(playlist_id: str) -> list[str]:
    return list(connect().video_ids(playlist_id))


@task
def extract_video_data(video_ids: list[str]) -> list[dict]:
    return list(connect().videos(video_ids))


@task
def save_to_json(videos: list[dict], ds: str | None = None) -> str:
    """The logical date names the file, so a rerun replaces its own output and no other."""
    path = Path("data", f"videos_{ds}.json")
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps(videos, indent=2, ensure_ascii=False), encoding="utf-8")
    return str(path)
