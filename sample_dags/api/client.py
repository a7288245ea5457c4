"""A small client for the video API. It knows nothing of the scheduler, so it can be tested alone."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import requests

BATCH = 5


@dataclass(frozen=True)
class VideoApi:
    url: str
    key: str = field(repr=False)

    def uploads_playlist(self, channel: str) -> str:
        return self._get("channels", forHandle=channel)["items"][0]["uploads"]

    def video_ids(self, playlist: str) -> Iterator[str]:
        page = {"nextPageToken": "1"}
        while "nextPageToken" in page:
            page = self._get("playlistItems", playlistId=playlist, page=page["nextPageToken"])
            yield from (item["videoId"] for item in page["items"])

    def videos(self, ids: list[str]) -> Iterator[dict]:
        for start in range(0, len(ids), BATCH):
            for item in self._get("videos", id=",".join(ids[start : start + BATCH]))["items"]:
                counts = item["statistics"]  # They arrive as strings, and likes may be hidden.
                yield {
                    "video_id": item["id"],
                    "title": item["title"],
                    "published_at": item["publishedAt"],
                    "stats": {"views": counts["viewCount"], "likes": counts.get("likeCount")},
                }

    def _get(self, resource: str, **params: str) -> dict:
        response = requests.get(f"{self.url}/{resource}", params=params, headers={"X-Api-Key": self.key}, timeout=30)
        response.raise_for_status()
        return response.json()
