"""Where a socket leads, and which hosts are this machine."""

import ipaddress
import socket

Address = str | tuple[str, int]
"""A Unix socket's path, its abstract name after an @, or a host and a port."""

DNS_PORT = 53


def server_name(host: str, port: int) -> str:
    """Write a host and a port as a URL would. Port 0 is left out."""
    return (f"[{host}]" if ":" in host else host) + (f":{port}" if port else "")


def is_local(host: str) -> bool:
    """Tell whether a connection reaches this name or address without leaving the machine."""
    address = _parsed(host)
    return address.is_loopback or address.is_unspecified if address else host in ("localhost", socket.gethostname())


def is_loopback(host: str) -> bool:
    address = _parsed(host)
    return address is not None and address.is_loopback


def _parsed(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return None
    return getattr(address, "ipv4_mapped", None) or address
