"""Reads Variables on import, which the scheduler does twice a minute, and names its file by the wall clock."""

import json
from datetime import date
from pathlib import Path

from airflow.sdk import Variable, task
from api.client import VideoApi

API = VideoApi(Variable.get("video_api_url"), Variable.get("video_api_key"))
CHANNEL = Variable.get("video_channel")


@task
def extract_video_data() -> list[dict]:
    return list(API.videos(list(API.video_ids(API.uploads_playlist(CHANNEL)))))


@task
def save_to_json(videos: list[dict]) -> None:
    path = Path("data", f"videos_{date.today()}.json")
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps(videos, indent=2), encoding="utf-8")
