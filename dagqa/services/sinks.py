"""What the stand-ins that only accept messages have in common. They answer within the task's process."""

from collections.abc import Hashable

from dagqa.facts.runs import Item, Message
from dagqa.rerun.state import Versions
from dagqa.services import Service, ServiceContext

Capture = tuple[Message, ...]


class Sink(Service):
    """Keeps messages. They are rolled back but not compared: one that a rerun sends again counts as a POST does."""

    def __init__(self, context: ServiceContext) -> None:
        self._context = context
        self._messages: Capture = ()

    def accept(self, message: Message) -> None:
        self._messages += (message,)
        self._context.note_message(message)

    def messages(self, captured: Capture) -> Capture:
        return captured

    def stamps(self) -> dict[Item, Hashable]:
        return {}

    def capture(self) -> Capture:
        return self._messages

    def restore(self, captured: Capture) -> None:
        self._messages = captured

    def versions(self, captured: Capture) -> Versions:
        return {}

    def close(self) -> None:
        self._messages = ()
