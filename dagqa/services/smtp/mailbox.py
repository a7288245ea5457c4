"""Gives `smtplib` a socket at whose other end is a mail server that accepts any login and any recipient."""

import email
import email.policy
import re
import socket
from collections import deque
from collections.abc import Callable
from email.utils import parseaddr
from typing import Any, Self

from dagqa.facts.runs import Message
from dagqa.patching import patched
from dagqa.services import Fields
from dagqa.services.sinks import Sink

_GREETING = ["250-dagqa", "250-8BITMIME", "250-SMTPUTF8", "250-STARTTLS", "250 AUTH PLAIN XOAUTH2"]
_REPLIES = {"HELO": "250 dagqa", "NOOP": "250 OK", "AUTH": "235 Accepted", "STARTTLS": "220 Ready", "QUIT": "221 Bye"}


class Mailbox(Sink):
    """The SMTP stand-in."""

    def connection(self, conn_id: str, own: Fields) -> Fields:
        """Without the project's way of signing in, which may need a server of its own."""
        sender = own["extra"].get("from_email") or "airflow@dagqa.invalid"
        templates = {name: value for name, value in own["extra"].items() if name.endswith("_template")}
        login = {"login": own.get("login") or sender, "password": "dagqa-stand-in"}
        extra = {"from_email": sender, **templates}
        return {"conn_type": "smtp", "host": "smtp.dagqa.invalid", "port": 465, "extra": extra, **login}

    def intercept(self, client: str, original: Callable[..., Any], /, *arguments: Any, **options: Any) -> Any:
        smtp = arguments[0]
        if client.endswith("__init__"):
            with patched([(socket, "getfqdn", lambda *_: "worker.dagqa.invalid")]):  # It would ask DNS.
                return original(*arguments, **options)
        if client.endswith("_get_socket") and not self._context.is_tests_own(arguments[1] or "localhost"):
            return _Session(self.accept)
        if client.endswith("starttls") and isinstance(smtp.sock, _Session):
            smtp.ehlo_or_helo_if_needed()
            reply = smtp.docmd("STARTTLS")
            smtp.helo_resp = smtp.ehlo_resp = None
            return reply
        return original(*arguments, **options)


class _Session:
    """The server's side of RFC 5321, behind the few methods of a socket that `smtplib` calls."""

    def __init__(self, deliver: Callable[[Message], None]) -> None:
        self._deliver = deliver
        self._replies = deque(["220 dagqa ESMTP"])
        self._recipients: list[str] | None = None
        """None outside a transaction."""
        self._in_data = False
        self._unread = b""

    def makefile(self, mode: str) -> Self:
        return self

    def readline(self, most: int = -1) -> bytes:
        return f"{self._replies.popleft()}\r\n".encode() if self._replies else b""

    def sendall(self, data: bytes) -> None:
        self._unread += data
        while (end := b"\r\n.\r\n" if self._in_data else b"\r\n") in self._unread:
            part, _, self._unread = self._unread.partition(end)
            self._replies += self._content(part) if self._in_data else self._command(part.decode(errors="replace"))

    def close(self) -> None:
        self._replies.clear()

    def _command(self, line: str) -> list[str]:
        verb, _, rest = line.partition(" ")
        match verb.upper(), self._recipients:
            case "EHLO", _:
                return _GREETING
            case "MAIL", _:
                self._recipients = []
            case "RSET", _:
                self._recipients = None
            case "RCPT", list(recipients):
                if not (address := parseaddr(rest.partition(":")[2].partition(" ")[0])[1]):
                    return ["501 Bad recipient address syntax"]
                recipients.append(address)
            case "DATA", [_, *_]:
                self._in_data = True
                return ["354 End data with <CR><LF>.<CR><LF>"]
            case "RCPT" | "DATA", _:
                return ["503 Bad sequence of commands"]
            case other, _:
                return [_REPLIES.get(other, "502 Command not implemented")]
        return ["250 OK"]

    def _content(self, data: bytes) -> list[str]:
        mail: Any = email.message_from_bytes(re.sub(rb"(?m)^\.", b"", data), policy=email.policy.default)
        parts = [part for part in mail.walk() if not part.is_multipart()]
        files = {part.get_filename(): part.get_payload(decode=True) for part in parts if part.get_filename()}
        body = mail.get_body(("plain", "html"))
        text = body.get_content().replace("\r\n", "\n") if body else ""
        self._deliver(Message("smtp", tuple(self._recipients or ()), str(mail["Subject"] or ""), text, files))
        self._in_data, self._recipients = False, None
        return ["250 OK"]
