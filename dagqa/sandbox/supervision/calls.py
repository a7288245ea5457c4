"""The system calls that are supervised, and where each keeps its arguments."""

import contextlib
import errno
import functools
import os
import socket
from typing import NamedTuple

import seccompy
from seccompy import ArgCmp, CmpOp, Filter, FilterFlag
from seccompy.syscalls import syscall_nr

from dagqa.sandbox.changes import Effect


class Operand(NamedTuple):
    """A path that a call changes. The numbers are positions among its arguments."""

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
WRITING_FLAGS = (os.O_WRONLY, os.O_RDWR, os.O_CREAT, os.O_TRUNC)
SIGNALS = {"kill": 1, "tkill": 1, "tgkill": 2, "rt_sigqueueinfo": 1, "rt_tgsigqueueinfo": 2, "pidfd_send_signal": 1}
"""Where the signal's number is. The target always comes first."""

_OTHERS = ("connect", "bind", "sendmsg", "sendmmsg", "shmget")
# Newer ways to do the same things. Told that the kernel lacks them, programs use the older ones.
_WITHHELD = ("openat2", "io_uring_setup", "setxattrat", "removexattrat", "file_setattr", "getxattrat", "listxattrat")
_FAMILIES = (socket.AF_UNIX, socket.AF_INET, socket.AF_INET6, socket.AF_NETLINK)
_SET_FILE_ATTRIBUTES = (0x40086602, 0x401C5820)  # The two ioctls of chattr.
_AT_EMPTY_PATH = 0x1000
_PATIENT_LISTENER = FilterFlag.NEW_LISTENER | FilterFlag.WAIT_KILLABLE_RECV


@functools.cache
def names() -> dict[int, str]:
    """The supervised calls by number. Newer processors lack the calls that have an `at` form."""
    found = {}
    for name in (*OPENS, *MOVES, *CHANGES, *LOOKUPS, *SIGNALS, *_OTHERS, "sendto"):
        with contextlib.suppress(ValueError):
            found[syscall_nr(name)] = name
    return found


@functools.cache
def compiled_filter(*, reads: bool = False) -> Filter:
    """With `reads`, the calls that only read a path are reported too."""
    # Without this flag of Linux 5.19, a signal makes calls fail with EINTR that never do so otherwise.
    patient = FilterFlag.WAIT_KILLABLE_RECV if seccompy.flag_supported(_PATIENT_LISTENER) else FilterFlag.NONE
    rules = Filter(flags=FilterFlag.NEW_LISTENER | FilterFlag.SPEC_ALLOW | patient)
    for name in names().values():
        if name in OPENS and not reads:
            for flag in WRITING_FLAGS:
                rules.notify(name, args=[ArgCmp(OPENS[name][1], CmpOp.MASKED_EQ, flag, flag)])
        elif name in ("newfstatat", "statx") and reads:  # The C library's `fstat` is these, with no path.
            rules.notify(name, args=[ArgCmp(LOOKUPS[name].flags or 0, CmpOp.MASKED_EQ, 0, _AT_EMPTY_PATH)])
        elif reads or name not in LOOKUPS:
            rules.notify(name, args=[ArgCmp(4, CmpOp.NE, 0)] if name == "sendto" else None)
    for name in _WITHHELD:
        rules.errno(name, errno.ENOSYS)
    for family in _FAMILIES:
        rules.allow("socket", args={0: family})
    rules.errno("socket", errno.EAFNOSUPPORT)
    for request in _SET_FILE_ATTRIBUTES:
        rules.errno("ioctl", errno.EOPNOTSUPP, args={1: request})
    _ = rules.program  # Compiles it now, before any fork.
    return rules
