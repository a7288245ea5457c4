"""Starts the servers that are written in Python, and finds the packages that they need."""

import importlib.metadata
import json
import os
import socket
import subprocess
import sys
from collections.abc import Iterable
from contextlib import closing
from http.client import HTTPConnection
from pathlib import Path
from typing import Any

from packaging.requirements import Requirement

from dagqa.errors import UsageError
from dagqa.services import ServiceContext, inheritable, start_server, stop_server

# It imports nothing until a first client connects.
_MAIN = """
import select, sys
select.select([listener := int(sys.argv[2])], [], [])
import importlib, json
importlib.import_module(sys.argv[1]).main(listener, **json.loads(sys.argv[3]))
"""


def servers_folder() -> Path:
    """Return where `dagqa install-servers` puts packages. Servers import from there first, and tasks never."""
    return Path(os.environ.get("DAGQA_SERVERS") or Path(sys.prefix, "dagqa-servers")).absolute()


def unmet(requirements: Iterable[str]) -> list[str]:
    """Return the requirements that a server would not find met."""
    path = [str(servers_folder()), *sys.path]

    def is_met(requirement: Requirement) -> bool:
        found = next(iter(importlib.metadata.distributions(name=requirement.name, path=path)), None)
        return bool(found and requirement.specifier.contains(found.version, prereleases=True))

    return [each for each in requirements if not is_met(Requirement(each))]


class PythonServer:
    """A process that calls a module's `main` with a listening socket, its folder and the options."""

    def __init__(self, context: ServiceContext, module: str, folder: Path, **options: object) -> None:
        environment = {name: value for name, value in os.environ.items() if name.startswith(("PYTHON", "TMPDIR"))}
        environment["PYTHONPATH"] = f"{servers_folder()}:{environment.get('PYTHONPATH', '')}".rstrip(":")
        if context.clock:
            environment |= context.clock.follower_environment(folder, str(folder))
        with socket.create_server(("127.0.0.1", 0)) as listener:
            self.url = f"http://127.0.0.1:{listener.getsockname()[1]}"
            descriptor = inheritable(listener.fileno())
        given = json.dumps({"folder": str(folder), **options})
        self._name, self._log = folder.name, folder / "log"
        with self._log.open("w") as log:
            command = [sys.executable, "-BP", "-c", _MAIN, module, str(descriptor), given]
            streams = {"stdout": subprocess.DEVNULL, "stderr": log}
            self._process = start_server(command, environment, "KILL", pass_fds=[descriptor], **streams)
        os.close(descriptor)
        self._owner = os.getpid()

    def ask(self, order: str, **body: object) -> Any:
        """Send it an order of dagqa's own, and return its answer."""
        try:
            with closing(HTTPConnection(self.url.removeprefix("http://"))) as connection:
                connection.request("POST", f"/dagqa/{order}", json.dumps(body).encode())
                return json.load(connection.getresponse())
        except OSError as error:
            raise UsageError(f"The server of the {self._name} stand-in ended: {self.last_words() or error}") from None

    def last_words(self) -> str | None:
        """Return the last line that it wrote, if it has ended."""
        if os.getpid() != self._owner or self._process.poll() is None:
            return None
        return self._log.read_text(errors="replace").strip().rpartition("\n")[2] or "it was killed"

    def close(self) -> None:
        stop_server(self._process)


def bypass_proxies() -> dict[str, str]:
    """Return the variable that keeps clients from asking a proxy for a stand-in."""
    others = (os.environ.get("no_proxy") or os.environ.get("NO_PROXY", "")).split(",")
    return {"no_proxy": ",".join(dict.fromkeys(filter(None, ["127.0.0.1", *others])))}
