"""Airflow Variables, and its other stores of keys and values, as state."""

import json
import os
from collections.abc import Iterator, Mapping, MutableMapping
from functools import partial
from pathlib import Path

from dagqa.facts.runs import VARIABLE
from dagqa.sandbox.state.formats import read_text_value
from dagqa.sandbox.state.holders import Holder, Version, Versions


class Variables(MutableMapping[str, str], Holder):
    """Kept in a file, so that what a killed process set is still there."""

    __hash__ = object.__hash__

    def __init__(self, file: Path, supplied: Mapping[str, str], prefix: str = VARIABLE, *, counts: bool = True) -> None:
        """Without `counts`, it is rolled back and watched, but not compared."""
        self._prefix = prefix
        self._counts = counts
        self._file = file
        self._supplied = supplied

    def __getitem__(self, key: str) -> str:
        value = self.capture().get(key, self._supplied.get(key))
        if value is None:
            raise KeyError(key)
        return value

    def __setitem__(self, key: str, value: str) -> None:
        self.restore(self.capture() | {key: value})

    def __delitem__(self, key: str) -> None:
        self.restore(self.capture() | {key: None})

    def __iter__(self) -> Iterator[str]:
        return (key for key, value in {**self._supplied, **self.capture()}.items() if value is not None)

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def stamps(self) -> dict[str, str | None]:
        return {self._prefix + key: value for key, value in self.capture().items()}

    def capture(self) -> dict[str, str | None]:
        """Only what tasks set or deleted."""
        changed: dict[str, str | None] = json.loads(self._file.read_bytes()) if os.access(self._file, os.F_OK) else {}
        return changed

    def restore(self, captured: dict[str, str | None]) -> None:
        if captured:
            self._file.write_text(json.dumps(captured))
        else:
            self._file.unlink(missing_ok=True)

    def versions(self, captured: dict[str, str | None]) -> Versions:
        return {self._prefix + key: _version(value) for key, value in captured.items() if self._counts}

    def initial(self, name: str) -> Version | None:
        return _version(self._supplied.get(name.removeprefix(self._prefix)))


def _version(value: str | None) -> Version | None:
    return None if value is None else Version(value, partial(read_text_value, value))
