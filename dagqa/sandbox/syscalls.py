"""The system calls that are monitored, the seccomp filter that holds them up, and the reading of their arguments."""

import contextlib
import ctypes
import errno
import functools
import os
import socket
import struct
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import seccompy
from seccompy import ArgCmp, CmpOp, Filter, FilterFlag
from seccompy.notify import Notification
from seccompy.syscalls import syscall_nr

from dagqa.sandbox import linux
from dagqa.sandbox.addresses import Address
from dagqa.sandbox.changes import Change, Effect
from dagqa.sandbox.paths import UNWATCHED, resolve

AT_FDCWD = -100
_AT_SYMLINK_NOFOLLOW = 0x100
_LONGEST_PATH = 4096
_LONGEST_ADDRESS = 128
_MOST_MESSAGES = 1024
_MESSAGE_SIZE = 64  # Of struct mmsghdr, which starts with the address and its length.


class Operand(NamedTuple):
    """A path that a call names. The numbers are positions among its arguments."""

    effect: Effect
    name: int | None
    folder: int | None = None
    """The descriptor that the name is relative to, or the file itself when there is no name."""
    follows: bool = False
    flags: int | None = None
    """May hold AT_SYMLINK_NOFOLLOW."""


_CREATE, _WRITE, _ALTER, _REMOVE, _MOVE = Effect.CREATE, Effect.WRITE, Effect.ALTER, Effect.REMOVE, Effect.MOVE

OPENS = {"open": (Operand(_WRITE, 0), 1), "openat": (Operand(_WRITE, 1, 0), 2)}
MOVES = {
    "rename": (Operand(_MOVE, 0), Operand(_WRITE, 1)),
    **dict.fromkeys(("renameat", "renameat2"), (Operand(_MOVE, 1, 0), Operand(_WRITE, 3, 2))),
}
CHANGES: dict[str, tuple[Operand, ...]] = {
    "creat": (Operand(_WRITE, 0, follows=True),),
    **dict.fromkeys(("mkdir", "mknod"), (Operand(_CREATE, 0),)),
    **dict.fromkeys(("mkdirat", "mknodat"), (Operand(_CREATE, 1, 0),)),
    "symlink": (Operand(_CREATE, 1),),
    "symlinkat": (Operand(_CREATE, 2, 1),),
    # A write through the new name will change the old one.
    "link": (Operand(_ALTER, 0), Operand(_CREATE, 1)),
    "linkat": (Operand(_ALTER, 1, 0, follows=True), Operand(_CREATE, 3, 2)),
    **dict.fromkeys(("unlink", "rmdir"), (Operand(_REMOVE, 0),)),
    "unlinkat": (Operand(_REMOVE, 1, 0),),
    **dict.fromkeys(
        ("truncate", "chmod", "chown", "utime", "utimes", "setxattr", "removexattr"),
        (Operand(_ALTER, 0, follows=True),),
    ),
    **dict.fromkeys(("lchown", "lsetxattr", "lremovexattr"), (Operand(_ALTER, 0),)),
    **dict.fromkeys(("fchmod", "fchown", "fsetxattr", "fremovexattr"), (Operand(_ALTER, None, 0, follows=True),)),
    **dict.fromkeys(("fchmodat", "futimesat"), (Operand(_ALTER, 1, 0, follows=True),)),
    **dict.fromkeys(("fchmodat2", "utimensat"), (Operand(_ALTER, 1, 0, follows=True, flags=3),)),
    "fchownat": (Operand(_ALTER, 1, 0, follows=True, flags=4),),
}
_LOOK = Effect.LOOK
LOOKUPS: dict[str, Operand] = {
    **dict.fromkeys(("stat", "access", "chdir", "statfs", "getxattr", "listxattr"), Operand(_LOOK, 0, follows=True)),
    **dict.fromkeys(("lstat", "readlink", "lgetxattr", "llistxattr"), Operand(_LOOK, 0)),
    **dict.fromkeys(("newfstatat", "faccessat2"), Operand(_LOOK, 1, 0, follows=True, flags=3)),
    "statx": Operand(_LOOK, 1, 0, follows=True, flags=2),
    "faccessat": Operand(_LOOK, 1, 0, follows=True),
    "readlinkat": Operand(_LOOK, 1, 0),
    "inotify_add_watch": Operand(_LOOK, 1, follows=True),
    "execve": Operand(Effect.READ, 0, follows=True),
    "execveat": Operand(Effect.READ, 1, 0, follows=True, flags=4),
}
_WRITING_FLAGS = (os.O_WRONLY, os.O_RDWR, os.O_CREAT, os.O_TRUNC)
SIGNALS = {"kill": 1, "tkill": 1, "tgkill": 2, "rt_sigqueueinfo": 1, "rt_tgsigqueueinfo": 2, "pidfd_send_signal": 1}
"""Where the signal's number is. The target always comes first."""

_WITH_ADDRESS = ("connect", "bind", "sendmsg", "sendmmsg", "sendto")
# Newer ways to do the same things. Told that the kernel lacks them, programs use the older ones.
_WITHHELD = ("openat2", "io_uring_setup", "setxattrat", "removexattrat", "file_setattr", "getxattrat", "listxattrat")
_FAMILIES = (socket.AF_UNIX, socket.AF_INET, socket.AF_INET6, socket.AF_NETLINK)
_SET_FILE_ATTRIBUTES = (0x40086602, 0x401C5820)  # The two ioctls of chattr.
_AT_EMPTY_PATH = 0x1000
_PATIENT_LISTENER = FilterFlag.NEW_LISTENER | FilterFlag.WAIT_KILLABLE_RECV


@functools.cache
def names() -> dict[int, str]:
    """Return the monitored calls by number. Newer processors lack the calls that have an `at` form."""
    found = {}
    for name in (*OPENS, *MOVES, *CHANGES, *LOOKUPS, *SIGNALS, *_WITH_ADDRESS, "shmget"):
        with contextlib.suppress(ValueError):
            found[syscall_nr(name)] = name
    return found


@functools.cache
def compiled_filter(*, reads: bool = False) -> Filter:
    """Build the seccomp filter. With `reads`, the calls that only read a path are reported too."""
    # Without this flag of Linux 5.19, a signal makes calls fail with EINTR that never do so otherwise.
    patient = FilterFlag.WAIT_KILLABLE_RECV if seccompy.flag_supported(_PATIENT_LISTENER) else FilterFlag.NONE
    rules = Filter(flags=FilterFlag.NEW_LISTENER | FilterFlag.SPEC_ALLOW | patient)
    for name in names().values():
        for conditions in _when_reported(name, reads):
            rules.notify(name, args=conditions or None)
    for name in _WITHHELD:
        rules.errno(name, errno.ENOSYS)
    for family in _FAMILIES:
        rules.allow("socket", args={0: family})
    rules.errno("socket", errno.EAFNOSUPPORT)
    for request in _SET_FILE_ATTRIBUTES:
        rules.errno("ioctl", errno.EOPNOTSUPP, args={1: request})
    _ = rules.program  # Compiles it now, before any fork.
    return rules


def _when_reported(name: str, reads: bool) -> Iterator[list[ArgCmp]]:
    """Each set of conditions on a call's arguments that is enough."""
    if name in OPENS:
        yield from ([ArgCmp(OPENS[name][1], CmpOp.MASKED_EQ, flag, flag)] for flag in _WRITING_FLAGS)
    elif name not in LOOKUPS:
        yield [ArgCmp(4, CmpOp.NE, 0)] if name == "sendto" else []
    if reads and (operand := OPENS[name][0] if name in OPENS else LOOKUPS.get(name)):
        conditions = [] if operand.folder is None else [ArgCmp(operand.folder, CmpOp.NE, UNWATCHED)]
        if name in ("newfstatat", "statx"):  # The C library's `fstat` is these, with no path.
            conditions.append(ArgCmp(operand.flags or 0, CmpOp.MASKED_EQ, 0, _AT_EMPTY_PATH))
        yield conditions


class Caller:
    """Reads the arguments of a system call from the process that is waiting in it."""

    def __init__(
        self,
        request: Notification,
        read_link: Callable[[str], str | None],
        open_memory: Callable[[int], int] = linux.open_memory,
    ) -> None:
        self.call = names()[request.nr]
        self.process = request.pid
        self._arguments = request.args
        self._read_link = read_link
        self._open_memory = open_memory

    def number(self, position: int) -> int:
        return ctypes.c_int(self._arguments[position]).value

    def lookup(self) -> Operand | None:
        """Return the path argument of a call that only reads."""
        if self.call not in OPENS:
            return LOOKUPS.get(self.call)
        operand, position = OPENS[self.call]
        flags = self._arguments[position]
        if flags & sum(_WRITING_FLAGS):
            return None
        return Operand(Effect.READ, operand.name, operand.folder, follows=not flags & os.O_NOFOLLOW)

    def operands(self) -> Sequence[Operand]:
        """Return every path argument, whatever the call does with it."""
        if self.call in OPENS:
            operand, position = OPENS[self.call]
            return [Operand(Effect.READ, operand.name, operand.folder, not self._arguments[position] & os.O_NOFOLLOW)]
        return [LOOKUPS[self.call]] if self.call in LOOKUPS else MOVES.get(self.call) or CHANGES.get(self.call, ())

    def name(self, operand: Operand) -> str:
        """Return a path argument as the caller spelt it."""
        pointer = 0 if operand.name is None else self._arguments[operand.name]
        return os.fsdecode(self._read(pointer, _LONGEST_PATH).partition(b"\0")[0]) if pointer else ""

    def real_path(self, operand: Operand, name: str) -> str:
        folder = AT_FDCWD if operand.folder is None else self.number(operand.folder)
        stays = operand.flags is not None and self.number(operand.flags) & _AT_SYMLINK_NOFOLLOW
        return self._resolve(name, folder, follow=not name or (operand.follows and not stays))

    def changes(self) -> list[Change]:
        """Return what the call would do to paths, if anything. It must not be one that only reads."""
        if self.call in MOVES:
            source, destination = map(self._change, MOVES[self.call])
            return [source._replace(destination=destination.path)]
        if self.call not in OPENS:
            return [self._change(operand) for operand in CHANGES.get(self.call, ())]
        operand, position = OPENS[self.call]
        flags = self.number(position)
        if flags & os.O_TMPFILE == os.O_TMPFILE:
            return [Change(f"{self._change(operand._replace(follows=True)).path}/(unnamed)", Effect.WRITE)]
        if flags & os.O_CREAT and flags & os.O_EXCL:
            return [self._change(operand._replace(effect=Effect.CREATE))]
        effect = Effect.WRITE if flags & os.O_CREAT else Effect.ALTER
        return [self._change(operand._replace(effect=effect, follows=not flags & os.O_NOFOLLOW))]

    def signalled(self) -> int:
        """Return the process that the call would signal, as `kill` numbers it. 0 is its own group, or nobody."""
        if self.call not in SIGNALS or self.number(SIGNALS[self.call]) == 0:
            return 0
        if self.call != "pidfd_send_signal":
            return self.number(0)
        with open(f"/proc/{self.process}/fdinfo/{self.number(0)}") as fields:
            return max(0, next(int(line.split()[1]) for line in fields if line.startswith("Pid:")))

    def addresses(self) -> Iterator[Address]:
        """Yield what the call would bind, connect or send to, if anything."""
        if self.call not in _WITH_ADDRESS:
            return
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
        return self._resolve(os.fsdecode(raw[2:].partition(b"\0")[0]), AT_FDCWD, follow=True)

    def _change(self, operand: Operand) -> Change:
        return Change(self.real_path(operand, self.name(operand)), operand.effect)

    def _resolve(self, name: str, folder: int, *, follow: bool) -> str:
        if not name.startswith("/"):
            start = f"/proc/{self.process}/{'cwd' if folder == AT_FDCWD else f'fd/{folder}'}"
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
        memory = self._open_memory(self.process)
        try:
            return os.pread(memory, size, pointer)
        finally:
            os.close(memory)
