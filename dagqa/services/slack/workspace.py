"""Answers as Slack's incoming webhooks, and the methods of its Web API that post messages and files."""

import json
import time
from collections.abc import Callable
from dataclasses import dataclass
from email.message import Message as Headers
from http import HTTPStatus
from io import BytesIO
from typing import Any, NamedTuple
from urllib.error import HTTPError
from urllib.parse import parse_qsl, urlsplit
from urllib.response import addinfourl

from dagqa.facts.runs import Message
from dagqa.services import Fields, ServiceContext
from dagqa.services.sinks import Sink
from dagqa.services.slack import url_of

_WEBHOOKS = "https://hooks.slack.com/services"
_UPLOADS = "https://files.slack.com/upload/v1/"
_CHANNEL_ID = "C0000000000"
_CONTENT = ("text", "blocks", "attachments", "markdown_text")


class Answer(NamedTuple):
    status: int
    body: str | dict[str, Any]


@dataclass
class _Upload:
    name: str
    content: bytes = b""


class Workspace(Sink):
    """The Slack stand-in."""

    def __init__(self, context: ServiceContext) -> None:
        super().__init__(context)
        self._uploads: dict[str, _Upload] = {}

    def connection(self, conn_id: str, own: Fields) -> Fields:
        """A whole URL as the password suits the hook, and code that joins it to the host or posts to it."""
        if own.get("conn_type") == "slack":
            return {"conn_type": "slack", "password": "xoxb-dagqa-stand-in"}
        return {"conn_type": "slackwebhook", "host": _WEBHOOKS, "password": f"{_WEBHOOKS}/T0/B0/dagqa-stand-in"}

    def intercept(self, client: str, original: Callable[..., Any], /, *arguments: Any, **options: Any) -> Any:
        request = options.get("request") or arguments[1]
        url = url_of(request)
        if client.startswith("requests"):
            return arguments[0].build_response(request, _for_urllib3(self._answer(url, request.body)))
        data = options.get("data") or next(iter(arguments[2:]), None) or getattr(request, "data", None)
        return _for_urllib(url, self._answer(url, data))

    def _answer(self, url: str, data: Any) -> Answer:
        body = data.read() if hasattr(data, "read") else data.encode() if isinstance(data, str) else data or b""
        parts = urlsplit(url)
        if url.startswith(_UPLOADS) and (upload := self._uploads.get(url.removeprefix(_UPLOADS))):
            upload.content = body
            return Answer(200, f"OK - {len(body)}")
        fields = _fields(body)
        if str(parts.hostname).startswith("hooks."):
            return self._webhook(fields, is_workflow=parts.path.startswith(("/triggers", "/workflows")))
        method = parts.path.removeprefix("/api/")
        return Answer(200, {"ok": True} | self._call(method, dict(parse_qsl(parts.query)) | (fields or {})))

    def _webhook(self, fields: Fields | None, *, is_workflow: bool) -> Answer:
        if fields is None:
            return Answer(400, "invalid_payload")
        if not (is_workflow or any(map(fields.get, _CONTENT))):
            return Answer(400, "no_text")
        self._post(fields)
        return Answer(200, {"ok": True} if is_workflow else "ok")

    def _call(self, method: str, fields: Fields) -> Fields:
        match method:
            case "chat.postMessage" | "chat.postEphemeral" | "chat.update":
                if not fields.get("channel"):
                    return {"ok": False, "error": "channel_not_found"}
                if not any(map(fields.get, _CONTENT)):
                    return {"ok": False, "error": "no_text"}
                if method != "chat.update":
                    self._post(fields)
                stamp = fields.get("ts") or f"{time.time():.6f}"
                return {"channel": _CHANNEL_ID, "ts": stamp, "message": {"text": fields.get("text"), "ts": stamp}}
            case "files.getUploadURLExternal":
                self._uploads[file_id := f"F{len(self._uploads):010}"] = _Upload(str(fields.get("filename")))
                return {"file_id": file_id, "upload_url": _UPLOADS + file_id}
            case "files.completeUploadExternal":
                files = json.loads(given) if isinstance(given := fields.get("files", []), str) else given
                if not files or any(file.get("id") not in self._uploads for file in files):
                    return {"ok": False, "error": "file_not_found"}
                uploads = [self._uploads[file["id"]] for file in files]
                shared = {"channel": fields.get("channel_id"), "text": fields.get("initial_comment")}
                self._post(shared, {upload.name: upload.content for upload in uploads})
                return {"files": files}
            case "api.test" | "auth.test":
                return {"url": "https://dagqa.slack.com/", "team_id": "T0", "user_id": "U0"}
        raise self._context.block(f"called Slack's {method}, which the stand-in does not answer", "")

    def _post(self, fields: Fields, files: dict[str, bytes] | None = None) -> None:
        texts = [text for name in _CONTENT for text in _texts(fields.get(name), name)]
        to = (str(fields["channel"]),) if fields.get("channel") else ()
        self.accept(Message("slack", to, "", "\n".join(texts), files or {}))


def _fields(body: bytes) -> Fields | None:
    """Read JSON, a form, or a form whose `payload` is JSON. None if it is none of them."""
    text = body.decode(errors="replace")
    form = {} if text.lstrip().startswith(("{", "[")) else dict(parse_qsl(text))
    if form and "payload" not in form:
        return form
    try:
        fields = json.loads(form.get("payload", text))
    except ValueError:
        return None
    return fields if isinstance(fields, dict) else None


def _texts(value: Any, key: str) -> list[str]:
    """Return what a reader sees of blocks and attachments."""
    if isinstance(value, dict):
        return [text for name, inner in value.items() for text in _texts(inner, name)]
    if isinstance(value, list):
        return [text for inner in value for text in _texts(inner, key)]
    return [value] if isinstance(value, str) and key in (*_CONTENT, "pretext", "title", "value") else []


def _encoded(answer: Answer) -> tuple[BytesIO, str]:
    if isinstance(answer.body, str):
        return BytesIO(answer.body.encode()), "text/html; charset=utf-8"
    return BytesIO(json.dumps(answer.body).encode()), "application/json; charset=utf-8"


def _for_urllib(url: str, answer: Answer) -> Any:
    headers = Headers()
    body, headers["Content-Type"] = _encoded(answer)
    if answer.status != HTTPStatus.OK:
        raise HTTPError(url, answer.status, HTTPStatus(answer.status).phrase, headers, body)
    return addinfourl(body, headers, url, answer.status)


def _for_urllib3(answer: Answer) -> Any:
    from urllib3 import HTTPResponse

    body, kind = _encoded(answer)
    reason = HTTPStatus(answer.status).phrase
    return HTTPResponse(body, {"Content-Type": kind}, answer.status, reason=reason, preload_content=False)
