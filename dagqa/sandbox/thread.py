"""Confines one function call in a process that is not dagqa's own, such as pytest's.

A seccomp filter cannot be taken off, so it goes on a kernel thread that ends with the call. It is inherited by every
thread and program that the call starts. Each write, connection and signal then waits for the answer of a monitor,
which is another process, since a C library may make such a call while it holds the GIL.

The call shares its memory with the rest of the process, so this stops accidents, not an attacker.
"""

import contextlib
import ctypes
import errno
import glob
import os
import pickle
import signal
import socket
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from io import FileIO
from typing import IO, Protocol, TypeVar

from seccompy.notify import Listener
from seccompy.syscalls import syscall_nr

from dagqa.sandbox import linux, syscalls
from dagqa.sandbox.addresses import Address, is_local
from dagqa.sandbox.changes import Change, Effect
from dagqa.sandbox.monitor import answer_calls, descends_from, refused_change, refused_connection, sockets_on
from dagqa.sandbox.paths import link_target
from dagqa.sandbox.refusals import Attempt, Refusal, Refused
from dagqa.sandbox.syscalls import Caller

T = TypeVar("T")

# CLONE_VM, _FS, _FILES, _SIGHAND, _VFORK, _THREAD and _SYSVSEM
_THREAD_THAT_WE_WAIT_FOR = 0x100 | 0x200 | 0x400 | 0x800 | 0x4000 | 0x10000 | 0x40000
_STACK_GAP = 2**16
_LONGEST_MESSAGE = 2**17
_PATIENCE_SECONDS = 10

_libc = ctypes.CDLL(None, use_errno=True)


class Policy(Protocol):
    """What a call may do. It is pickled, and asked in the monitor."""

    def may_change(self, change: Change) -> bool: ...

    def may_reach(self, address: Address) -> bool: ...


class ThreadSandbox:
    """Calls functions under a policy. Making one raises OSError where the kernel cannot enforce that."""

    def __init__(self) -> None:
        _call_on_new_thread(lambda: _new_listener().close())
        self._requests, requests = socket.socketpair(type=socket.SOCK_SEQPACKET)
        self._memory, memory = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with requests, memory, FileIO("/proc/self/mem") as own_memory:
            descriptors = [requests.fileno(), memory.fileno(), own_memory.fileno()]
            command = [sys.executable, "-BP", "-m", __name__, *map(str, descriptors)]
            quiet = subprocess.DEVNULL
            self._monitor = subprocess.Popen(
                command, stdin=quiet, stdout=quiet, pass_fds=descriptors, start_new_session=True
            )
        # Sending is itself monitored, so it is left to threads that are older than any filter.
        self._unconfined = ThreadPoolExecutor(1)
        self._unconfined.submit(int).result()
        threading.Thread(target=self._open_memory_on_request, daemon=True).start()

    def call(self, function: Callable[[], T], policy: Policy, log: IO[bytes]) -> T:
        """Call the function under the policy. Each refusal is written to `log` before the refused call returns."""

        def hand_over(listener: Listener) -> None:
            socket.send_fds(self._requests, [pickle.dumps(policy)], [listener.fileno(), log.fileno()])

        def confined() -> T:
            linux.drop_privileges()
            with _new_listener() as listener:
                self._unconfined.submit(hand_over, listener).result()
            return function()

        result = _call_on_new_thread(confined)
        if self._monitor.poll() is not None:
            raise RuntimeError("dagqa's monitor has ended, so what the call was refused is not known.")
        return result

    def close(self) -> None:
        """What a call left running can neither write nor connect from now on."""
        self._unconfined.shutdown()
        self._monitor.kill()
        self._monitor.wait()
        self._requests.close()

    def _open_memory_on_request(self) -> None:
        """Under Yama, as on Ubuntu, only an ancestor may open a program's memory, and the monitor is none."""
        with self._memory, contextlib.suppress(ConnectionError):
            while process := self._memory.recv(_LONGEST_MESSAGE):
                try:
                    with FileIO(linux.open_memory(int(process))) as memory:
                        socket.send_fds(self._memory, [process], [memory.fileno()])
                except OSError:
                    self._memory.send(process)


def _new_listener() -> Listener:
    listener = syscalls.compiled_filter.__wrapped__().load()  # A `Filter` can be loaded only once.
    assert listener
    return listener


def _call_on_new_thread(function: Callable[[], T]) -> T:
    """Call it on a new kernel thread that Python takes for the calling one.

    As in `posix_spawn`, the new thread uses the caller's stack and thread-local storage while the caller is suspended.
    A `threading.Thread` would lose what only the main thread has: signal handlers, and so Airflow's timeouts and
    Ctrl-C, the debugger's trace function, and SQLite connections that the test has made.
    """
    returned: list[T] = []
    raised: list[BaseException] = []
    thread_id = ctypes.c_int()

    def run(_: object) -> int:
        try:
            thread_id.value = _libc.syscall(syscall_nr("gettid"))
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
            returned.append(function())
        except BaseException as error:
            raised.append(error)
        return 0

    entry = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p)(run)
    with FileIO("/proc/thread-self/syscall") as registers:  # Not `open`, which a test may have mocked.
        stack = (int(registers.read().split()[-2], 16) - _STACK_GAP) & ~0xF
    with contextlib.ExitStack() as restoring:
        if threading.current_thread() is threading.main_thread():
            restoring.enter_context(_interrupting_on_signals(thread_id))
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())  # They would wait for its return.
        restoring.callback(signal.pthread_sigmask, signal.SIG_SETMASK, mask)
        if _libc.clone(entry, ctypes.c_void_p(stack), _THREAD_THAT_WE_WAIT_FOR, None) == -1:
            raise OSError(ctypes.get_errno(), "clone failed")
    if not returned:
        raise raised.pop() if raised else KeyboardInterrupt  # Only a signal's handler can raise before `try`.
    return returned[0]


@contextlib.contextmanager
def _interrupting_on_signals(thread_id: ctypes.c_int) -> Iterator[None]:
    """Wake that thread to run Python's handler when the kernel has given a signal to another thread.

    It is woken with SIGTSTP, which must do nothing anyway: a suspended thread cannot stop, so after Ctrl-Z the shell
    would never get the terminal back.
    """
    reader, writer = os.pipe()
    os.set_blocking(writer, False)

    def relay() -> None:
        while 0 not in (numbers := os.read(reader, 1)):
            if numbers[0] != signal.SIGTSTP:
                _libc.syscall(syscall_nr("tgkill"), os.getpid(), thread_id, signal.SIGTSTP)
                if earlier != -1:  # An event loop waits for them too.
                    os.write(earlier, numbers)

    on_suspend, earlier = signal.signal(signal.SIGTSTP, lambda *_: None), signal.set_wakeup_fd(writer)
    relaying = threading.Thread(target=relay, daemon=True)
    relaying.start()
    try:
        yield
    finally:
        signal.set_wakeup_fd(earlier)
        signal.signal(signal.SIGTSTP, on_suspend or signal.SIG_DFL)
        os.write(writer, b"\0")
        relaying.join()
        os.close(reader)
        os.close(writer)


class _Monitor:
    """Answers the system calls of confined code. It runs in a child of the process that makes the calls."""

    def __init__(self, parent_socket: socket.socket, parent_memory: int) -> None:
        self._parent = os.getppid()
        self._parent_memory = parent_memory
        self._parent_socket = parent_socket
        self._parent_socket.settimeout(_PATIENCE_SECONDS)
        self._asking_parent = threading.Lock()
        self._bound: set[str | None] = set()
        """The sockets that confined code has bound: Unix ones by name, the others as /proc shows them."""

    def serve(self, requests: socket.socket) -> None:
        """Serve each call's threads and programs for as long as they live, under that call's policy."""
        while (request := socket.recv_fds(requests, _LONGEST_MESSAGE, 2))[0]:
            threading.Thread(target=self._serve_call, args=(pickle.loads(request[0]), *request[1]), daemon=True).start()

    def _serve_call(self, policy: Policy, descriptor: int, log_descriptor: int) -> None:
        with open(log_descriptor, "wb", buffering=0) as log:
            answer_calls(
                descriptor,
                lambda _, request: self._judge(policy, Caller(request, link_target, self._open_memory)),
                lambda refusal: log.write(pickle.dumps(refusal)),
                contextlib.nullcontext(),
            )

    def _open_memory(self, process: int) -> int:
        if os.path.exists(f"/proc/{self._parent}/task/{process}"):
            return os.dup(self._parent_memory)
        with contextlib.suppress(PermissionError):
            return linux.open_memory(process)
        with self._asking_parent:
            self._parent_socket.send(asked := str(process).encode())
            while (answer := socket.recv_fds(self._parent_socket, _LONGEST_MESSAGE, 1))[0] not in (asked, b""):
                for late in answer[1]:
                    os.close(late)
        if not answer[1]:
            raise PermissionError("its memory cannot be read")
        return answer[1][0]

    def _judge(self, policy: Policy, caller: Caller) -> None:
        for change in caller.changes():
            _judge_change(policy, change)
        for address in caller.addresses():
            if caller.call == "bind":
                self._judge_binding(policy, caller, address)
            elif not (policy.may_reach(address) or self._is_own_server(address)):
                raise refused_connection(address)
        if (target := caller.signalled()) not in (0, self._parent) and not descends_from(self._parent, target):
            raise Refused(errno.EPERM, Refusal(Attempt.SIGNAL))

    def _judge_binding(self, policy: Policy, caller: Caller, address: Address) -> None:
        if isinstance(address, tuple):
            self._bound.add(link_target(f"/proc/{caller.process}/fd/{caller.number(0)}"))
        elif address.startswith("@"):
            self._bound.add(address)
        else:  # Wherever it may be made, it may be reached.
            _judge_change(policy, Change(address, Effect.CREATE))

    def _is_own_server(self, address: Address) -> bool:
        """Whether confined code started it, or it runs within the parent, as a mock server does."""
        if isinstance(address, str):
            return address in self._bound
        servers = set(sockets_on(address[1])) if is_local(address[0]) else set()
        return bool(servers) and servers <= {*self._bound, *map(link_target, glob.iglob(f"/proc/{self._parent}/fd/*"))}


def _judge_change(policy: Policy, change: Change) -> None:
    if not policy.may_change(change):
        raise refused_change(change, str)
    if change.destination:
        _judge_change(policy, Change(change.destination, Effect.WRITE))


if __name__ == "__main__":
    _requests, _parent_socket, _parent_memory = map(int, sys.argv[1:])
    _Monitor(socket.socket(fileno=_parent_socket), _parent_memory).serve(socket.socket(fileno=_requests))
