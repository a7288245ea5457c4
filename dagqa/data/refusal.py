"""Why a dataset cannot be judged at all."""

from dagqa.facts.data import Refusal


class Refused(Exception):
    """The message continues a sentence that starts with the dataset's name."""

    def __init__(self, kind: Refusal, message: str, line: int | None = None) -> None:
        super().__init__(message)
        self.kind = kind
        self.line = line
