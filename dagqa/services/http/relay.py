"""The way out of the sandbox for `dagqa record`: two named pipes, with the command at the other end."""

import os
from multiprocessing.connection import Connection
from pathlib import Path

from msgspec import Struct, msgpack

_PIPES = ("requests", "responses")


class Request(Struct):
    method: str
    url: str
    headers: dict[str, str]
    body: bytes


class Response(Struct):
    status: int
    """0 when there was no answer."""
    reason: str
    headers: dict[str, list[str]] = {}
    body: bytes = b""

    def for_vcr(self) -> dict[str, object]:
        status = {"code": self.status, "message": self.reason}
        return {"status": status, "headers": self.headers, "body": {"string": self.body}}


class RelayClient:
    def __init__(self, folder: int) -> None:
        self._requests, self._responses = (Connection(os.open(name, os.O_RDWR, dir_fd=folder)) for name in _PIPES)

    def send(self, request: Request) -> Response:
        self._requests.send_bytes(msgpack.encode(request))
        return msgpack.decode(self._responses.recv_bytes(), type=Response)


class RelayServer:
    def __init__(self, folder: Path) -> None:
        for name in _PIPES:
            os.mkfifo(folder / name, 0o600)
        self._requests, self._responses = (Connection(os.open(folder / name, os.O_RDWR)) for name in _PIPES)

    def receive(self) -> Request:
        return msgpack.decode(self._requests.recv_bytes(), type=Request)

    def answer(self, response: Response) -> None:
        self._responses.send_bytes(msgpack.encode(response))
