"""The pool's handle on one sandboxed worker."""

import contextlib
import re
import signal
import socket
import traceback
from pathlib import Path
from typing import Any, Literal, NamedTuple, cast

from dagqa.errors import InternalError
from dagqa.findings import Place, Trace
from dagqa.pool.interpreter import Interpreter
from dagqa.project import Deployment
from dagqa.sandbox.kinds import OUT_OF_DISK, OUT_OF_MEMORY
from dagqa.sandbox.time_limit import TimeLimit
from dagqa.worker.job import Broken, Call, Done, Result, Step

_FRAME = re.compile(r'File "(.+)", line (\d+) in ')
_PATIENCE_SECONDS = 5


class SandboxRefused(InternalError):
    """This machine does not allow the sandbox."""


class Lost(NamedTuple):
    """Stands for the result of a job whose worker did not finish it."""

    kind: Literal["exit", "crash", "timeout"]
    what: str
    """The end of a sentence: "exited with status 3"."""
    step: str
    trace: Trace
    traceback: str | None = None
    """Of an error in dagqa's own code."""


def failed(step: Step, error: str) -> Lost:
    """Checked code shares its worker with dagqa's own and can break that, which must cost only its own job."""
    return Lost("crash", f"made dagqa fail ({error.splitlines()[-1]})", step.label, (), error)


class Worker:
    """Sends jobs to one worker, holds it to their time limits, and tells how it was lost."""

    def __init__(self, interpreter: Interpreter, kind: str, deployment: Deployment) -> None:
        self.kind = kind
        self.deployment = deployment
        self.reusable = True
        self._limits = interpreter.project.settings.limits
        self._channel, self._control = interpreter.fork(kind, deployment)
        try:
            greeting = self._channel.recv()
        except (EOFError, OSError):
            greeting = Broken("its process ended while it was being built", "")
        if isinstance(greeting, Broken):
            self.close()
            raise SandboxRefused(greeting.message)
        self._root: Path = greeting[0]
        self._process: int = greeting[1]

    def call(self, call: Call[Any, Result], step: Step) -> Result | Lost:
        self.reusable = False
        try:
            self._channel.send(call)
            while TimeLimit(step.seconds, self._process).wait_to_read(self._channel.fileno()):
                message = self._channel.recv()
                if isinstance(message, Done):
                    self.reusable = message.reusable
                    return cast(Result, message.result)
                if isinstance(message, Broken):
                    return failed(step, message.traceback)
                step = message
        except (EOFError, OSError):
            return self._lost(step, timed_out=False)
        except Exception:  # An answer that this process cannot read.
            return failed(step, traceback.format_exc())
        return self._lost(step, timed_out=True)

    def stop(self) -> None:
        """Have the watchdog end the worker and all that it started. Any thread may ask."""
        with contextlib.suppress(OSError):
            self._control.shutdown(socket.SHUT_WR)

    def close(self) -> None:
        self._control.close()
        self._channel.close()

    def _lost(self, step: Step, *, timed_out: bool) -> Lost:
        if timed_out:
            with contextlib.suppress(OSError):
                self._control.sendall(b"?")
        stack, _, ending = self._watchdog_report().rpartition("\n")
        trace = self._trace(stack)
        if ending == OUT_OF_MEMORY:
            return Lost("crash", f"used more than {self._limits.memory_mb} MB (limits.memory-mb)", step.label, trace)
        if ending == OUT_OF_DISK:
            what = f"filled its scratch space, which holds at most {self._limits.disk_mb} MB (limits.disk-mb)"
            return Lost("crash", what, step.label, trace)
        if timed_out:
            return Lost("timeout", f"did not finish within {step.seconds:g} s", step.label, trace)
        status = int(ending) if ending.lstrip("-").isdigit() else -signal.SIGKILL
        if status < 0:
            return Lost("crash", f"was ended by a signal ({signal.strsignal(-status)})", step.label, trace)
        return Lost("exit", f"ended its process with status {status}", step.label, trace)

    def _watchdog_report(self) -> str:
        """Read the worker's stack, then a line from its watchdog, unless that was killed too."""
        said, limit = b"", TimeLimit(_PATIENCE_SECONDS, self._process)
        with contextlib.suppress(OSError):
            while limit.wait_to_read(self._control.fileno()) and (part := self._control.recv(2**16)):
                said += part
        return said.decode(errors="replace")

    def _trace(self, stack: str) -> Trace:
        # faulthandler writes the innermost frame first, and escapes what is not ASCII.
        frames = [(Path(file.encode().decode("unicode_escape")), int(line)) for file, line in _FRAME.findall(stack)]
        return tuple(
            Place(file.relative_to(self._root).as_posix(), line)
            for file, line in reversed(frames)
            if file.is_relative_to(self._root)
            and not {"site-packages", "dagqa"} & {*file.relative_to(self._root).parts}
        )
