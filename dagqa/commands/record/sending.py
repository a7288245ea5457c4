"""Sends, from outside the sandbox, the HTTP requests that the tasks make inside it."""

import sys
from typing import NoReturn

from dagqa.commands.record.cassette import Exchange, Scrubber
from dagqa.phrases import printable
from dagqa.project import Project
from dagqa.services.http.relay import RelayServer, Request, Response

_MOST_BYTES = 100 * 2**20
_OF_THE_CONNECTION = {"accept-encoding", "connection", "content-length", "transfer-encoding"}
_NO_LONGER_TRUE = {*_OF_THE_CONNECTION, "content-encoding"}  # An answer is kept unpacked.


def relay_requests(project: Project, relay: RelayServer, exchanges: list[Exchange]) -> NoReturn:
    """Adds each request that was answered to `exchanges`."""
    scrubber = Scrubber(project)
    while True:
        request = relay.receive()
        response = _send(request, project.settings.limits.task_seconds)
        shown = scrubber.url(request.url.partition("?")[0])
        print(printable(f"  {request.method} {shown}  {response.status or 'no answer'}"), file=sys.stderr)
        if response.status:
            exchanges.append((request, response))
        relay.answer(response)


def _send(request: Request, seconds: float) -> Response:
    import requests

    headers = {name: value for name, value in request.headers.items() if name.lower() not in _OF_THE_CONNECTION}
    try:
        with requests.request(
            request.method,
            request.url,
            headers=headers,
            data=request.body,
            auth=lambda prepared: prepared,  # Not what ~/.netrc has: the task has chosen.
            allow_redirects=False,
            stream=True,
            timeout=seconds,
        ) as answer:
            body = bytearray()
            for chunk in answer.iter_content(2**16):
                body += chunk
                if len(body) > _MOST_BYTES:
                    return Response(0, f"Its answer is over {_MOST_BYTES >> 20} MB. Stub the task.")
            names = [name for name in answer.raw.headers if name.lower() not in _NO_LONGER_TRUE]
            received = {name: answer.raw.headers.getlist(name) for name in names}
            length = answer.headers.get("Content-Length", "0") if request.method == "HEAD" else str(len(body))
            return Response(
                answer.status_code, answer.reason or "", received | {"Content-Length": [length]}, bytes(body)
            )
    except (requests.RequestException, ValueError) as error:
        return Response(0, f"{type(error).__name__}: {error}")
