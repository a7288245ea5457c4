"""Makes produce_json.yaml by running the sample's client against a made-up video API on loopback.

python sample_dags/recordings/record.py
"""

import json
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from urllib.parse import parse_qsl, urlsplit

import vcr

HERE = Path(__file__).resolve().parent
BIRDS = ["Blackbird", "Wren", "Robin", "Nightingale", "Skylark", "Song thrush", "Curlew", "Tawny owl"]
PAGE = 5


def video(number):
    counts = {"viewCount": str(1200 + 977 * number**2), "likeCount": str(40 + 31 * number)}
    if number == 3:
        del counts["likeCount"]
    published = f"2024-{number + 1:02}-15T06:00:00Z"
    return {"id": f"v{number}", "title": f"{BIRDS[number]} at dawn", "publishedAt": published, "statistics": counts}


def answer(resource, query):
    if resource == "channels":
        return {"items": [{"uploads": f"uploads-of-{query['forHandle']}"}]}
    if resource == "videos":
        return {"items": [video(int(name[1:])) for name in query["id"].split(",")]}
    page = int(query["page"])
    items = [{"videoId": f"v{number}"} for number in range(len(BIRDS))][(page - 1) * PAGE : page * PAGE]
    return {"items": items} | ({"nextPageToken": str(page + 1)} if page * PAGE < len(BIRDS) else {})


class Api(BaseHTTPRequestHandler):
    def do_GET(self):
        url = urlsplit(self.path)
        body = json.dumps(answer(url.path.rpartition("/")[2], dict(parse_qsl(url.query)))).encode()
        self.send_response_only(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


def main():
    sys.path.insert(0, str(HERE.parent))
    from api.client import VideoApi

    variables = json.loads((HERE.parent / "variables.json").read_text())
    api = VideoApi(variables["video_api_url"], variables["video_api_key"])
    recording = HERE / "produce_json.yaml"
    with HTTPServer(("127.0.0.1", urlsplit(api.url).port), Api) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        recording.unlink(missing_ok=True)
        with vcr.use_cassette(str(recording), filter_headers=["X-Api-Key", "User-Agent", "Accept-Encoding"]):
            videos = list(api.videos(list(api.video_ids(api.uploads_playlist(variables["video_channel"])))))
        server.shutdown()
    print(f"Recorded {len(videos)} videos in {recording.name}.")


if __name__ == "__main__":
    main()
