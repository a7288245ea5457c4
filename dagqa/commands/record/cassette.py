"""Turns what was sent and answered into a vcrpy cassette that holds no secret."""

import json
import re
from collections.abc import Iterator, Sequence
from typing import Any
from urllib.parse import parse_qsl, unquote_plus, urlsplit

import yaml

from dagqa.judging.masking import Masker
from dagqa.project import Project
from dagqa.secrets import MASK, is_credential, is_secret, secrets_in
from dagqa.services.http.relay import Request, Response

Exchange = tuple[Request, Response]

_SHORTEST_SECRET = 8
_PARAMETER = re.compile(r"(?<![^?&\s\"'<])([\w.%-]+)=([^&#\s\"'>\\]+)")
_JSON_MEMBER = re.compile(r'"([^"\\]+)"(\s*:\s*)"((?:[^"\\]|\\.)+)"')
_XML_ELEMENT = re.compile(r"<((?:\w+:)?(\w+))>([^<]+)</\1>")
_FORM_PART = re.compile(r'(name="([^"]+)"\r\n\r\n)([^\r]+)')
_UNKEPT_HEADERS = {"date", "content-length", "set-cookie", "www-authenticate"}


class Scrubber:
    """A value that was seen as a credential once is hidden wherever else it shows."""

    def __init__(self, project: Project, exchanges: Sequence[Exchange] = ()) -> None:
        seen = {value for exchange in exchanges for value in _credentials(*exchange) if len(value) >= _SHORTEST_SECRET}
        self._masker = Masker(project, seen)

    def text(self, text: str) -> str:
        text = _PARAMETER.sub(lambda m: f"{m[1]}={MASK}" if is_credential(m[1], in_query=True) else m[0], text)
        text = _JSON_MEMBER.sub(lambda m: f'"{m[1]}"{m[2]}"{MASK}"' if is_credential(m[1]) else m[0], text)
        text = _XML_ELEMENT.sub(lambda m: f"<{m[1]}>{MASK}</{m[1]}>" if is_credential(m[2]) else m[0], text)
        text = _FORM_PART.sub(lambda m: m[1] + MASK if is_credential(m[2]) else m[0], text)
        return self._masker.mask(text)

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
        elif is_credential(name) or is_secret(name, value):
            yield from (value.rpartition(" ")[2], *secrets_in(value))
    for text in (request.url, *(body.decode(errors="replace") for body in (request.body, response.body))):
        yield from (unquote_plus(value) for name, value in _PARAMETER.findall(text) if is_credential(name))
        yield from (_unescaped(value) for name, _, value in _JSON_MEMBER.findall(text) if is_credential(name))
    # In an answer `customer_key` is data, whatever its value. In a request it may be what lets the task in.
    sent = request.body.decode(errors="replace")
    for name, value in _PARAMETER.findall(f"{request.url} {sent}"):
        if is_secret(name, unquote_plus(value)) or is_credential(name, in_query=f"{name}={value}" in request.url):
            yield from (value, unquote_plus(value))
    yield from (_unescaped(value) for name, _, value in _JSON_MEMBER.findall(sent) if is_secret(name, value))


def _unescaped(text: str) -> str:
    try:
        return str(json.loads(f'"{text}"'))
    except ValueError:
        return text
