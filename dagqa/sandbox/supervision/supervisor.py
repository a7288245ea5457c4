"""Answers each supervised call, and keeps a record of those that it refused."""

import contextlib
import errno
import json
import os
import select
import socket
import threading
from typing import Protocol

from seccompy.notify import FdFlag, Listener, Notification, RespFlag

from dagqa.sandbox.changes import Change, Effect
from dagqa.sandbox.journal import Journal
from dagqa.sandbox.refusals import Attempt, Refusal, Refused
from dagqa.sandbox.supervision import calls, network, signals
from dagqa.sandbox.supervision.caller import Caller


class Policy(Protocol):
    """What differs between the sandboxes. All of it is called in the keeper."""

    def read_link(self, path: str) -> str | None:
        """Where a link on the way to a changed path leads."""

    def admits(self, change: Change) -> bool: ...

    def may_reach_copy(self, name: str) -> bool:
        """Tell from a path as it was spelt whether `look_up` is needed."""

    def look_up(self, path: str, *, opens: bool) -> None: ...

    def shown(self, path: str) -> str: ...


class Supervisor:
    """Built in the keeper. After the fork, the worker calls `submit` and the keeper `start`."""

    def __init__(self, policy: Policy, *, shares_machine: bool, reads: bool = False) -> None:
        self._reads = reads
        self._refusals = Journal()
        self.segment_makers: set[int] = set()
        """The processes that asked for System V shared memory, which outlives them."""
        self._policy = policy
        self._shares_machine = shares_machine
        self._own_sockets: set[str] = set()
        self._keeper_end, self._worker_end = socket.socketpair()
        self._answering = threading.Lock()

    def refusals(self) -> list[Refusal]:
        return [Refusal(Attempt[kind], *rest) for kind, *rest in map(json.loads, self._refusals.unread())]

    def submit(self) -> None:
        listeners: list[int] = []
        loaded = threading.Event()

        def hand_over() -> None:
            loaded.wait()
            socket.send_fds(self._worker_end, [b"+"], listeners)

        # Sending is itself supervised, so it is left to a thread that is older than the filter.
        courier = threading.Thread(target=hand_over)
        courier.start()
        with self._keeper_end, self._worker_end, contextlib.ExitStack() as held:
            try:
                listener = calls.compiled_filter(reads=self._reads).load()
                assert listener
                listeners.append(held.enter_context(contextlib.closing(listener)).fileno())
            finally:
                loaded.set()
                courier.join()

    def start(self) -> None:
        self._worker_end.close()
        threading.Thread(target=self._serve, daemon=True).start()

    def stop(self) -> None:
        """Wait for the answer that is under way, and give no other."""
        self._answering.acquire()

    def _serve(self) -> None:
        for descriptor in socket.recv_fds(self._keeper_end, 1, 1)[1]:
            with Listener(descriptor) as listener:
                with contextlib.suppress(OSError):  # Only a matter of speed, since Linux 6.6.
                    listener.set_flags(FdFlag.SYNC_WAKE_UP)
                waiting = select.poll()
                waiting.register(descriptor, select.POLLIN)
                while not waiting.poll()[0][1] & select.POLLHUP:
                    with self._answering, contextlib.suppress(OSError):  # The caller may be killed at any time.
                        self._answer(listener, listener.recv())

    def _answer(self, listener: Listener, request: Notification) -> None:
        caller = Caller(request, self._policy.read_link)
        try:
            self._judge(caller)
        except Refused as refused:
            number, attempt = refused.error_number, refused.refusal
        except Exception as error:
            number = errno.EPERM
            attempt = Refusal(Attempt.SYSTEM_CALL, caller.call, f"in a way that could not be checked ({error})")
            if not listener.valid(request.id):
                return
        else:
            listener.respond(request.id, flags=RespFlag.CONTINUE)
            return
        if attempt:
            self._refusals.add(json.dumps([attempt.kind.name, self._policy.shown(attempt.target), attempt.remark]))
        listener.respond(request.id, error=number)

    def _judge(self, caller: Caller) -> None:
        if operand := caller.lookup():
            self._look_up(caller, operand)
        elif caller.call in calls.OPENS or caller.call in calls.MOVES or caller.call in calls.CHANGES:
            for change in caller.changes():
                self._change(change)
        elif caller.call in calls.SIGNALS:
            if self._shares_machine and not signals.stays_inside(caller):
                raise Refused(errno.EPERM, Refusal(Attempt.SIGNAL))
        elif caller.call == "shmget":
            self.segment_makers.add(caller.process)
        else:
            for address in caller.addresses():
                (self._bind if caller.call == "bind" else self._connect)(address)

    def _look_up(self, caller: Caller, operand: calls.Operand) -> None:
        try:
            name = caller.name(operand)
        except PermissionError:
            if caller.call == "execve":
                return  # Between a change of user and its exec, a process cannot be looked into.
            raise
        if name and self._policy.may_reach_copy(name):
            self._policy.look_up(caller.real_path(operand, name), opens=operand.effect is Effect.READ)

    def _change(self, change: Change) -> None:
        if not self._policy.admits(change):
            raise Refused(errno.EACCES, None if change.is_incidental() else change.refused(self._policy.shown))

    def _bind(self, address: network.Address) -> None:
        if isinstance(address, str):
            if not address.startswith("@"):
                self._change(Change(address, Effect.CREATE))
                if os.path.lexists(address):
                    return  # The call will fail, and the socket that is there is not thereby ours.
            self._own_sockets.add(address)
        elif self._shares_machine and not network.is_harmless_to_bind(*address):
            raise Refused(errno.EACCES, Refusal(Attempt.LISTEN, str(address[1])))

    def _connect(self, address: network.Address) -> None:
        if not (address in self._own_sockets if isinstance(address, str) else network.is_own_server(*address)):
            raise Refused(errno.ECONNREFUSED, network.attempt_at(address))
