"""What the servers for Google's JSON APIs share: routing, errors and uploads."""

import gzip
import json
import re
import socket
import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from email.message import Message
from email.parser import BytesParser
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, NamedTuple
from urllib.parse import parse_qsl, unquote, urlsplit

from dagqa.services.ledger import UNSUPPORTED, Entry, Ledger

Resource = dict[str, Any]

DEFAULT_PROJECT = "default-project"
"""Stands for a project that neither the Connection nor the settings tell."""

GONE = Entry(modified="gone")
"""What a task removed. That a later task misses it is the DAG's doing, unlike what was never there."""

MOST_BYTES = 256 * 2**20


class ApiError(Exception):
    """An error that the real service would give too."""

    def __init__(self, message: str, status: int = 400, reason: str = "invalid") -> None:
        super().__init__(message)
        self.status = status
        self.detail = {"reason": reason, "message": message}


class Unsupported(ApiError):
    """What the stand-in cannot answer as the service would. The message names it: "the function ST_DISTANCE"."""

    def __init__(self, what: str) -> None:
        super().__init__(f"dagqa's stand-in cannot handle {what}", reason="notImplemented")
        self.what = what


@dataclass
class Request:
    method: str
    path: str
    query: dict[str, str]
    headers: Message
    body: bytes

    @classmethod
    def of(cls, method: str, target: str, headers: Message, body: bytes) -> "Request":
        url = urlsplit(target)
        body = gzip.decompress(body) if headers.get("Content-Encoding") == "gzip" else body
        return cls(headers.get("X-HTTP-Method-Override", method), url.path, dict(parse_qsl(url.query)), headers, body)

    def json(self) -> Resource:
        return dict(json.loads(self.body or "{}") or {})

    def parts(self) -> list[tuple[Message, bytes]]:
        """Return the headers and bytes of each part. `email` would change the line ends in them."""
        boundary = re.escape(str(self.headers.get_boundary()).strip("'").encode())
        newline = b"\r\n" if re.search(b"--" + boundary + b"\r\n", self.body) else b"\n"
        parts = re.split(newline + b"--" + boundary, newline + self.body)[1:-1]
        split = (part.partition(newline * 2) for part in parts)
        return [(BytesParser().parsebytes(head.strip()), content) for head, _, content in split]


class Response(NamedTuple):
    status: int = 200
    body: bytes = b""
    headers: Mapping[str, str] = {}


Handler = Callable[..., Resource | Response | None]


@dataclass
class _Upload:
    finish: Callable[[bytes], Resource]
    content: bytearray = field(default_factory=bytearray)


class Api:
    """Routes requests. A route is a pattern for the method and the path, in which `{}` is one segment."""

    def __init__(self, ledger: Ledger, routes: Mapping[str, Handler]) -> None:
        self._ledger = ledger
        self._uploads: list[_Upload] = []
        own: dict[str, Handler] = {"(?:PUT|POST) /uploads/{}": self._continue_upload, "POST /token": self._token}
        self._routes = [
            (re.compile(pattern.replace("{}", "([^/]+)")), handler) for pattern, handler in (own | dict(routes)).items()
        ]

    def answer(self, request: Request) -> Response:
        self._ledger.take_notes()  # They are for the owner.
        try:
            answer = self._route(request)
        except Exception as error:
            failure = self.failure(error)
            body = {"error": {"code": failure.status, "message": str(failure), "errors": [failure.detail]}}
            return _as_json(body, failure.status)
        return answer if isinstance(answer, Response) else Response(204) if answer is None else _as_json(answer)

    def failure(self, error: Exception) -> ApiError:
        """Return what to tell the client. An error of our own is something that the stand-in cannot handle."""
        failure = error if isinstance(error, ApiError) else Unsupported(f"it ({type(error).__name__}: {error})")
        if isinstance(failure, Unsupported):
            self._ledger.note(failure.what, UNSUPPORTED)
        return failure

    def upload(self, request: Request, finish: Callable[[Resource, bytes], Resource]) -> Resource | Response:
        """Take an upload of any type. `finish` is given its metadata and its content."""
        if request.query.get("uploadType") == "multipart":
            (_, metadata), (headers, content) = request.parts()
            return finish({"contentType": headers["Content-Type"]} | json.loads(metadata), content)
        if request.query.get("uploadType") != "resumable":
            return finish({"contentType": request.headers["Content-Type"]}, request.body)
        described = {"contentType": request.headers["X-Upload-Content-Type"]} | request.json()
        self._uploads.append(_Upload(lambda content: finish(described, content)))
        return Response(headers={"Location": f"http://{request.headers['Host']}/uploads/{len(self._uploads) - 1}"})

    def _continue_upload(self, request: Request, number: str) -> Resource | Response:
        upload = self._uploads[int(number)]
        start, total = re.findall(r"(\d+|\*)[-\d]*/(\d+|\*)", request.headers.get("Content-Range", "0/0"))[0]
        if start != "*":
            upload.content[int(start) :] = request.body
        if len(upload.content) > MOST_BYTES:
            raise Unsupported(f"an upload of over {MOST_BYTES >> 20} MB")
        if total == "*" or len(upload.content) < int(total):
            return Response(308, headers={"Range": f"bytes=0-{len(upload.content) - 1}"} if upload.content else {})
        content, upload.content = bytes(upload.content), bytearray()
        return upload.finish(content)

    def _token(self, request: Request) -> Resource:
        return {"access_token": "dagqa-stand-in", "token_type": "Bearer", "expires_in": 3600}

    def _route(self, request: Request) -> Resource | Response | None:
        if len(request.body) > MOST_BYTES:
            raise Unsupported(f"a request of over {MOST_BYTES >> 20} MB")
        for pattern, handler in self._routes:
            if found := pattern.fullmatch(f"{request.method} {request.path.rstrip('/')}"):
                return handler(request, *map(unquote, found.groups()))
        raise Unsupported(f"the call {request.method} {request.path}")


def _as_json(body: Resource, status: int = 200) -> Response:
    return Response(status, json.dumps(body).encode(), {"Content-Type": "application/json"})


def merged(old: Resource, patch: Resource) -> Resource:
    """Apply a PATCH: objects are merged, and null removes a field."""
    changed = {
        key: merged(old.get(key) or {}, value) if isinstance(value, dict) else value for key, value in patch.items()
    }
    return {key: value for key, value in (old | changed).items() if value is not None}


def page(items: list[Any], request: Request) -> tuple[list[Any], str | None]:
    """Return the items that a request asks for, and the token for those after them."""
    start = int(request.query.get("pageToken") or request.query.get("startIndex") or 0)
    end = start + int(request.query.get("maxResults", len(items)))
    return items[start:end], str(end) if start < end < len(items) else None


def serve(listener: int, api: Api) -> None:
    """Answer on a socket that is already listening, one request at a time."""
    lock = threading.Lock()

    class Connection(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True

        def respond(self) -> None:
            body = self._read_body()
            with lock:
                response = api.answer(Request.of(self.command, self.path, self.headers, body))
            self.send_response_only(response.status)
            # A fork of the client must not inherit a connection that is still in use.
            for name, value in {
                **response.headers,
                "Content-Length": len(response.body),
                "Connection": "close",
            }.items():
                self.send_header(name, str(value))
            self.end_headers()
            self.wfile.write(response.body)

        def _read_body(self) -> bytes:
            if self.headers["Transfer-Encoding"] != "chunked":
                return self.rfile.read(int(self.headers.get("Content-Length", 0)))
            sizes = iter(lambda: int(self.rfile.readline(), 16), 0)
            return b"".join(self.rfile.read(size + 2)[:-2] for size in sizes) + self.rfile.readline()[:0]

        do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = respond

    server = ThreadingHTTPServer(("127.0.0.1", 0), Connection, bind_and_activate=False)
    server.socket = socket.socket(fileno=listener)
    server.serve_forever()
