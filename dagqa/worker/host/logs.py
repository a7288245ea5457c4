"""Keeps what Airflow and tasks log in memory, in place of formatting it for no reader."""

import logging
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from dagqa.worker.host.version import AIRFLOW_3

_KEPT = 10_000


class Log(logging.Handler):
    """Takes over the process's logging for good, so it is for workers only."""

    def __init__(self) -> None:
        super().__init__()
        self._events: deque[Any] = deque(maxlen=_KEPT)
        self._unended = ""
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

    def write(self, text: str) -> int:
        """Lets it stand for `sys.stdout`, which Airflow sends to the task's log too."""
        *lines, self._unended = (self._unended + text).split("\n")
        for line in filter(str.strip, lines):
            self._add(line)
        return len(text)

    def take(self) -> list[str]:
        """The messages since the last call."""
        self.write("\n")
        events = [self._events.popleft() for _ in range(len(self._events))]
        return [message for message in map(_message, events) if not message.startswith("::")]

    def clear(self) -> None:
        self._events.clear()
        self._unended = ""

    def _keep(self, logger: Any, method: str, event: dict[str, Any]) -> Any:
        import structlog

        self._add(event)
        raise structlog.DropEvent

    def _add(self, event: Any) -> None:
        self._events.append(event)
        if self.on_message and not _is_bookkeeping(event) and not (message := _message(event)).startswith("::"):
            self.on_message(message)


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
