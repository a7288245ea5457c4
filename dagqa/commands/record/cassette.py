"""Turns what was sent and answered into a vcrpy cassette that holds no secret."""

import json
import re
from collections.abc import Iterator, Sequence
from typing import Any
from urllib.parse import parse_qsl, quote, quote_plus, unquote_plus, urlsplit

import yaml

from dagqa.judging.masking import Masker
from dagqa.project import Project
from dagqa.worker.stand_ins.http.matching import HIDDEN, is_credential
from dagqa.worker.stand_ins.http.relay import Request, Response

Exchange = tuple[Request, Response]

_SHORTEST_SECRET = 8
_PARAMETER = re.compile(r"(?<![^?&\s\"'<])([\w.%-]+)=([^&#\s\"'>\\]+)")
_JSON_MEMBER = re.compile(r'"([^"\\]+)"(\s*:\s*)"((?:[^"\\]|\\.)+)"')
_XML_ELEMENT = re.compile(r"<((?:\w+:)?(\w+))>([^<]+)</\1>")
_FORM_PART = re.compile(r'(name="([^"]+)"\r\n\r\n)([^\r]+)')
# Whoever knows such an address may post to it.
_WEBHOOK = re.compile(r"(hooks\.slack\.com/\w+/|/webhooks?(?:b2)?/|/bot(?=\d+:))[^\s\"'?]{16,}")
_UNKEPT_HEADERS = {"date", "content-length", "set-cookie", "www-authenticate"}


class Scrubber:
    """A value that was seen as a credential once is hidden wherever else it shows."""

    def __init__(self, project: Project, exchanges: Sequence[Exchange] = ()) -> None:
        self._masker = Masker(project)
        seen = {value for exchange in exchanges for value in _credentials(*exchange) if len(value) >= _SHORTEST_SECRET}
        spelt = {spelling for value in seen for spelling in (value, quote(value, safe=""), quote_plus(value))}
        self._seen = sorted(spelt, key=len, reverse=True)

    def text(self, text: str) -> str:
        for value in self._seen:
            text = text.replace(value, HIDDEN)
        text = _PARAMETER.sub(lambda m: f"{m[1]}={HIDDEN}" if is_credential(m[1], in_query=True) else m[0], text)
        text = _JSON_MEMBER.sub(lambda m: f'"{m[1]}"{m[2]}"{HIDDEN}"' if is_credential(m[1]) else m[0], text)
        text = _XML_ELEMENT.sub(lambda m: f"<{m[1]}>{HIDDEN}</{m[1]}>" if is_credential(m[2]) else m[0], text)
        text = _FORM_PART.sub(lambda m: m[1] + HIDDEN if is_credential(m[2]) else m[0], text)
        return self._masker.mask(_WEBHOOK.sub(rf"\1{HIDDEN}", text))

    def url(self, url: str) -> str:
        """The host stays, even when the whole address is a secret."""
        parts = urlsplit(url)
        origin = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}"
        hidden = self.text(origin + url.partition(parts.netloc)[2])
        return hidden if hidden.startswith(origin) else f"{origin}/{hidden}"

    def body(self, body: bytes) -> str | bytes:
        try:
            return self.text(body.decode())
        except UnicodeDecodeError:
            return self.text(body.decode("latin-1")).encode("latin-1")


def cassette(project: Project, exchanges: Sequence[Exchange]) -> str:
    scrubber = Scrubber(project, exchanges)
    interactions = [_interaction(scrubber, *exchange) for exchange in exchanges]
    return yaml.safe_dump({"interactions": interactions, "version": 1}, allow_unicode=True, width=120)


def _interaction(scrubber: Scrubber, request: Request, response: Response) -> dict[str, Any]:
    sent = {name: [value] for name, value in request.headers.items() if name.lower() == "content-type"}
    received = {
        name: [scrubber.text(value) for value in values]
        for name, values in response.headers.items()
        if name.lower() not in _UNKEPT_HEADERS and not is_credential(name)
    }
    body = scrubber.body(response.body)
    if request.method == "HEAD":
        received |= {name: values for name, values in response.headers.items() if name.lower() == "content-length"}
    else:
        received["Content-Length"] = [str(len(body.encode() if isinstance(body, str) else body))]
    return {
        "request": {
            "method": request.method,
            "uri": scrubber.url(request.url),
            "headers": sent,
            "body": scrubber.body(request.body) or None,
        },
        "response": {**response.for_vcr(), "headers": received, "body": {"string": body}},
    }


def _credentials(request: Request, response: Response) -> Iterator[str]:
    headers = [*request.headers.items(), *((name, one) for name, all in response.headers.items() for one in all)]
    for name, value in headers:
        if name.lower().endswith("cookie"):
            pairs = parse_qsl(value.partition(";")[0] if name.lower() == "set-cookie" else value, separator=";")
            yield from (content for _, content in pairs if len(content) >= 2 * _SHORTEST_SECRET)
        elif is_credential(name):
            yield value.rpartition(" ")[2]
    for text in (request.url, *(body.decode(errors="replace") for body in (request.body, response.body))):
        yield from (unquote_plus(value) for name, value in _PARAMETER.findall(text) if is_credential(name))
        yield from (_unescaped(value) for name, _, value in _JSON_MEMBER.findall(text) if is_credential(name))
    yield from (value for name, value in _PARAMETER.findall(request.url) if is_credential(name, in_query=True))


def _unescaped(text: str) -> str:
    try:
        return str(json.loads(f'"{text}"'))
    except ValueError:
        return text
