"""Reads the arguments of a system call from the process that is waiting in it."""

import ctypes
import os
import socket
import struct
import sys
from collections.abc import Callable, Iterator

from seccompy.notify import Notification

from dagqa.sandbox import linux
from dagqa.sandbox.changes import Change, Effect
from dagqa.sandbox.paths import resolve
from dagqa.sandbox.supervision import calls
from dagqa.sandbox.supervision.calls import Operand
from dagqa.sandbox.supervision.network import Address

_AT_FDCWD = -100
_AT_SYMLINK_NOFOLLOW = 0x100
_WRITING = sum(calls.WRITING_FLAGS)
_LONGEST_PATH = 4096
_LONGEST_ADDRESS = 128
_MOST_MESSAGES = 1024
_MESSAGE_SIZE = 64  # Of struct mmsghdr, which starts with the address and its length.


class Caller:
    def __init__(self, request: Notification, read_link: Callable[[str], str | None]) -> None:
        self.call = calls.names()[request.nr]
        self.process = request.pid
        self._arguments = request.args
        self._read_link = read_link

    def number(self, position: int) -> int:
        return ctypes.c_int(self._arguments[position]).value

    def lookup(self) -> Operand | None:
        """Return the path argument of a call that only reads."""
        if self.call not in calls.OPENS:
            return calls.LOOKUPS.get(self.call)
        operand, position = calls.OPENS[self.call]
        flags = self._arguments[position]
        if flags & _WRITING:
            return None
        return Operand(Effect.READ, operand.name, operand.folder, follows=not flags & os.O_NOFOLLOW)

    def name(self, operand: Operand) -> str:
        """Return a path argument as the caller spelt it."""
        pointer = 0 if operand.name is None else self._arguments[operand.name]
        return os.fsdecode(self._read(pointer, _LONGEST_PATH).partition(b"\0")[0]) if pointer else ""

    def real_path(self, operand: Operand, name: str) -> str:
        folder = _AT_FDCWD if operand.folder is None else self.number(operand.folder)
        stays = operand.flags is not None and self.number(operand.flags) & _AT_SYMLINK_NOFOLLOW
        return self._resolve(name, folder, follow=not name or (operand.follows and not stays))

    def changes(self) -> list[Change]:
        if self.call in calls.MOVES:
            source, destination = map(self._change, calls.MOVES[self.call])
            return [source._replace(destination=destination.path)]
        if self.call not in calls.OPENS:
            return [self._change(operand) for operand in calls.CHANGES[self.call]]
        operand, position = calls.OPENS[self.call]
        flags = self.number(position)
        if flags & os.O_TMPFILE == os.O_TMPFILE:
            return [Change(f"{self._change(operand._replace(follows=True)).path}/(unnamed)", Effect.WRITE)]
        if flags & os.O_CREAT and flags & os.O_EXCL:
            return [self._change(operand._replace(effect=Effect.CREATE))]
        effect = Effect.WRITE if flags & os.O_CREAT else Effect.ALTER
        return [self._change(operand._replace(effect=effect, follows=not flags & os.O_NOFOLLOW))]

    def addresses(self) -> Iterator[Address]:
        if self.call in ("sendmsg", "sendmmsg"):
            count = min(self.number(2), _MOST_MESSAGES) if self.call == "sendmmsg" else 1
            headers = (self._read(self._arguments[1] + index * _MESSAGE_SIZE, 12) for index in range(count))
            places = [struct.unpack("PI", header) for header in headers]
        else:
            position = 4 if self.call == "sendto" else 1
            places = [(self._arguments[position], self.number(position + 1))]
        for pointer, length in places:
            if pointer and (address := self._address(self._read(pointer, min(length, _LONGEST_ADDRESS)))):
                yield address

    def _address(self, raw: bytes) -> Address | None:
        """None for what leads nowhere outside the kernel."""
        family, port = int.from_bytes(raw[:2], sys.byteorder), int.from_bytes(raw[2:4], "big")
        if family == socket.AF_INET:
            return socket.inet_ntop(family, raw[4:8]), port
        if family == socket.AF_INET6:
            return socket.inet_ntop(family, raw[8:24]), port
        if family != socket.AF_UNIX or len(raw) <= 2:
            return None
        if raw[2] == 0:
            return "@" + os.fsdecode(raw[3:].replace(b"\0", b""))
        return self._resolve(os.fsdecode(raw[2:].partition(b"\0")[0]), _AT_FDCWD, follow=True)

    def _change(self, operand: Operand) -> Change:
        return Change(self.real_path(operand, self.name(operand)), operand.effect)

    def _resolve(self, name: str, folder: int, *, follow: bool) -> str:
        if not name.startswith("/"):
            start = f"/proc/{self.process}/{'cwd' if folder == _AT_FDCWD else f'fd/{folder}'}"
            if (real := self._link(start)) and real.startswith("/"):
                return resolve(name, self._link, follow=follow, start=real)
            name = f"{start}/{name}"
        return resolve(name, self._link, follow=follow)

    def _link(self, path: str) -> str | None:
        if path in ("/proc/self", "/proc/thread-self"):
            return str(self.process)
        if path.startswith(f"/proc/{self.process}/"):
            with linux.acting_for(self.process):
                return self._read_link(path)
        return self._read_link(path)

    def _read(self, pointer: int, size: int) -> bytes:
        try:
            memory = os.open(f"/proc/{self.process}/mem", os.O_RDONLY)
        except PermissionError:
            with linux.acting_for(self.process):
                memory = os.open(f"/proc/{self.process}/mem", os.O_RDONLY)
        try:
            return os.pread(memory, size, pointer)
        finally:
            os.close(memory)
