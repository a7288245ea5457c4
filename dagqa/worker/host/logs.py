"""Keeps what Airflow and tasks log in memory, in place of formatting it for no reader."""

import io
import logging
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from types import SimpleNamespace
from typing import Any, TextIO

from dagqa.worker.host.version import AIRFLOW_3

_KEPT = 10_000


class Log(logging.Handler):
    """Collects what is logged and printed. It takes over the process's logging for good, so it is for workers only."""

    def __init__(self) -> None:
        super().__init__()
        self._events: deque[Any] = deque(maxlen=_KEPT)
        self._printed = _Lines(self._add)
        self.stdout = _task_stdout(self._printed)
        """Stands for `sys.stdout`, which Airflow sends to the task's log too."""
        self.on_message: Callable[[str], object] | None = None
        """Told each message as it comes."""
        for logger in logging.root.manager.loggerDict.values():
            if isinstance(logger, logging.Logger) and logger.name.startswith("airflow"):
                logger.handlers.clear()
                logger.propagate = True
        logging.root.handlers[:] = [self]
        if AIRFLOW_3:
            import structlog

            # Loggers that are already in use hold this very list.
            structlog.get_config()["processors"][:] = [self._keep]

    def emit(self, record: logging.LogRecord) -> None:
        self._add(record)

    def take(self) -> list[str]:
        """Return the messages since the last call."""
        self._end_line()
        events = [self._events.popleft() for _ in range(len(self._events))]
        return [message for message in map(_message, events) if not message.startswith("::")]

    def clear(self) -> None:
        self._end_line()
        self._events.clear()

    def _end_line(self) -> None:
        with suppress(ValueError):  # A task may have detached it.
            self.stdout.flush()
        self._printed.write(b"\n")

    def _keep(self, logger: Any, method: str, event: dict[str, Any]) -> Any:
        import structlog

        self._add(event)
        raise structlog.DropEvent

    def _add(self, event: Any) -> None:
        self._events.append(event)
        if self.on_message and not _is_bookkeeping(event) and not (message := _message(event)).startswith("::"):
            self.on_message(message)


class _Lines(io.RawIOBase):
    """A binary stream that passes on each line that is not blank. It serves every task, so none can close it."""

    name = "<stdout>"

    def __init__(self, on_line: Callable[[str], object]) -> None:
        self._on_line = on_line
        self._unended = b""

    def write(self, data: Any) -> int:
        *lines, self._unended = (self._unended + data).split(b"\n")
        for line in filter(bytes.strip, lines):
            self._on_line(line.decode(errors="replace"))
        return len(data)

    def writable(self) -> bool:
        return True

    def fileno(self) -> int:
        return 1

    def close(self) -> None: ...


def _task_stdout(lines: _Lines) -> TextIO:
    """Return a stream that can do what a task's `sys.stdout` can on this Airflow."""
    text = io.TextIOWrapper(lines, "utf-8", "backslashreplace", write_through=True)
    if AIRFLOW_3:
        return text
    from airflow.utils.log.logging_mixin import StreamLogWriter

    writer: TextIO = StreamLogWriter(SimpleNamespace(log=lambda _, message: text.write(f"{message}\n")), logging.INFO)
    return writer


def _is_bookkeeping(event: Any) -> bool:
    """Airflow 2 logs each try's environment and change of state."""
    return isinstance(event, logging.LogRecord) and (event.module, event.levelno) == ("taskinstance", logging.INFO)


@contextmanager
def without_logs() -> Iterator[None]:
    """Drop what is logged within the block, and leave the logging of the process as it was."""
    level = logging.root.manager.disable
    with ExitStack() as stack:
        if AIRFLOW_3:
            from structlog.testing import capture_logs

            stack.enter_context(capture_logs())
        stack.callback(logging.disable, level)
        logging.disable()
        yield


def _message(event: Any) -> str:
    try:
        if isinstance(event, logging.LogRecord):
            return event.getMessage()
        if isinstance(event, dict):
            arguments = event.get("positional_args")
            return str(event["event"] % arguments if arguments else event.get("event"))
    except (TypeError, ValueError):  # Arguments that do not fit the format.
        return str(getattr(event, "msg", event))
    return str(event)
