"""The Linux system calls that the standard library of Python 3.11 lacks."""

import contextlib
import ctypes
import fcntl
import os
import socket
import struct
from collections.abc import Iterator

CLONE_NEWNS = 0x00020000
CLONE_NEWUTS = 0x04000000
CLONE_NEWIPC = 0x08000000
CLONE_NEWUSER = 0x10000000
CLONE_NEWPID = 0x20000000
CLONE_NEWNET = 0x40000000

MS_RDONLY = 0x1
MS_NOSUID = 0x2
MS_NODEV = 0x4
MS_NOEXEC = 0x8
MS_BIND = 0x1000
MS_REC = 0x4000
MS_PRIVATE = 0x40000

PR_SET_PDEATHSIG = 1
PR_CAPBSET_DROP = 24
PR_SET_CHILD_SUBREAPER = 36
PR_SET_NO_NEW_PRIVS = 38

# chown, dac_override, fowner, fsetid, kill, setgid, setuid: what root needs to use files and start servers.
_ROOT_KEEPS = 0b11111011
_CAPABILITY_VERSION_3 = 0x20080522
_SYS_MOUNT_SETATTR = 442  # The same on every architecture.
_AT_FDCWD = -100
_AT_RECURSIVE = 0x8000
_SIOCSIFFLAGS = 0x8914
_IFF_UP = 0x1
_IPC_RMID = 0
_MFD_CLOEXEC = 0x1

_libc = ctypes.CDLL(None, use_errno=True)


def _call(function: str, *arguments: int | bytes | None, subject: str | None = None) -> int:
    words = [ctypes.c_long(argument) if isinstance(argument, int) else argument for argument in arguments]
    result: int = getattr(_libc, function)(*words)
    if result == -1:
        number = ctypes.get_errno()
        raise OSError(number, f"{function}: {os.strerror(number)}", subject)
    return result


def memory_file(name: str) -> int:
    """conda's builds of Python, and others made for an old C library, have no `os.memfd_create`."""
    return _call("memfd_create", name.encode(), _MFD_CLOEXEC)


def unshare(flags: int) -> None:
    _call("unshare", flags)


def prctl(option: int, value: int) -> None:
    _call("prctl", option, value, 0, 0, 0)


def mount(source: str, target: str, kind: str = "", flags: int = 0, options: str = "") -> None:
    _call("mount", *map(os.fsencode, (source, target, kind)), flags, os.fsencode(options), subject=target)


def make_tree_read_only(path: str) -> None:
    attributes = struct.pack("4Q", MS_RDONLY, 0, 0, 0)
    _call("syscall", _SYS_MOUNT_SETATTR, _AT_FDCWD, os.fsencode(path), _AT_RECURSIVE, attributes, len(attributes))


def raise_loopback() -> None:
    with socket.socket() as handle:
        fcntl.ioctl(handle, _SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", _IFF_UP))


@contextlib.contextmanager
def acting_for(process: int) -> Iterator[None]:
    """Let this thread look into a process that changed its user, as root in a container cannot otherwise."""
    owner = os.stat(f"/proc/{process}") if os.geteuid() == 0 else None
    if owner is None or owner.st_uid == 0:
        yield
        return
    _libc.setfsgid(owner.st_gid)
    _libc.setfsuid(owner.st_uid)
    try:
        yield
    finally:
        _libc.setfsuid(0)
        _libc.setfsgid(os.getegid())


def open_memory(process: int) -> int:
    """Return a descriptor from which a process's memory can be read."""
    try:
        return os.open(f"/proc/{process}/mem", os.O_RDONLY)
    except PermissionError:
        with acting_for(process):
            return os.open(f"/proc/{process}/mem", os.O_RDONLY)


def remove_segments(makers: set[int]) -> None:
    """Remove the System V shared memory that these processes made."""
    with contextlib.suppress(FileNotFoundError), open("/proc/sysvipc/shm") as table:
        for _, segment, _, _, maker, *_ in map(str.split, list(table)[1:]):
            if int(maker) in makers:
                _libc.shmctl(int(segment), _IPC_RMID, None)


def drop_privileges() -> None:
    """Leave no way to mount, set the clock, make devices or gain privileges through `sudo`."""
    kept = _ROOT_KEEPS if os.geteuid() == 0 else 0
    for capability in range(64):
        if not kept >> capability & 1:
            # Fails for numbers that this kernel lacks, and where there was nothing to give up.
            _libc.prctl(PR_CAPBSET_DROP, ctypes.c_long(capability), 0, 0, 0)
    header = struct.pack("Ii", _CAPABILITY_VERSION_3, 0)
    held = ctypes.create_string_buffer(24)
    _libc.capget(header, held)
    kept &= struct.unpack("6I", held.raw)[1]
    _call("capset", header, struct.pack("6I", kept, kept, 0, 0, 0, 0))
    prctl(PR_SET_NO_NEW_PRIVS, 1)
