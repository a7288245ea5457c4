"""Tells a server that the sandbox started itself from every other address."""

import contextlib
import glob
import re
from collections.abc import Iterator

import psutil

from dagqa.sandbox import linux
from dagqa.sandbox.addresses import is_local, is_loopback
from dagqa.sandbox.paths import link_target
from dagqa.sandbox.refusals import Attempt, Refusal

Address = str | tuple[str, int]
"""A Unix socket's path, its abstract name after an @, or a host and a port."""

_DNS_PORT = 53
_LISTENING = "0A"
# The C library asks these about users and hosts, then falls back on files and DNS. The others take log lines.
_INCIDENTAL = re.compile(r"/run/(\.?nscd|systemd|avahi-daemon|samba)[/_]|^/var/lib/sss/|^/dev/log$")

_servers: dict[int, dict[str, str]] = {}
"""The sockets found on each port, and where in /proc each is held. Reading the kernel's tables takes 10 ms."""


def is_harmless_to_bind(host: str, port: int) -> bool:
    """Nobody else can reach loopback, or knows a port that the kernel chooses."""
    return port == 0 or is_loopback(host)


def is_own_server(host: str, port: int) -> bool:
    """True when something on this machine has that port, and all that do are this process's descendants."""
    if not is_local(host):
        return False
    known = _servers.get(port)
    if known and all(link_target(descriptor) == server for server, descriptor in known.items()):
        return True
    servers = set(sockets_on(port))
    own = _own_files() if servers else {}
    if not servers or not servers <= own.keys():
        return False
    _servers[port] = {server: own[server] for server in servers}
    return True


def attempt_at(address: Address) -> Refusal | None:
    """What was tried, or None when it says nothing about a DAG."""
    if isinstance(address, str):
        return None if _INCIDENTAL.search(address) else Refusal(Attempt.CONNECT, address)
    host, port = address
    if port == _DNS_PORT:
        return Refusal(Attempt.LOOK_UP)
    # getaddrinfo sorts its answers by connecting to port 0 of each, and sends nothing.
    return Refusal(Attempt.CONNECT, f"[{host}]:{port}" if ":" in host else f"{host}:{port}") if port else None


def sockets_on(port: int) -> Iterator[str]:
    for table in ("tcp", "tcp6", "udp", "udp6"):
        with contextlib.suppress(FileNotFoundError), open(f"/proc/self/net/{table}") as rows:
            for _, local, _, state, *_, inode in (row.split()[:10] for row in rows):
                if local.endswith(f":{port:04X}") and (state == _LISTENING or table.startswith("udp")):
                    yield f"socket:[{inode}]"


def _own_files() -> dict[str | None, str]:
    found: dict[str | None, str] = {}
    for process in psutil.Process().children(recursive=True):
        with contextlib.suppress(OSError), linux.acting_for(process.pid):
            for descriptor in glob.iglob(f"/proc/{process.pid}/fd/*"):
                found.setdefault(link_target(descriptor), descriptor)
    return found
