"""The project's own files that its code opens, as DAG factories do with their configuration."""

import json
import os
from collections.abc import Callable
from functools import partial
from pathlib import PurePosixPath
from typing import Any

from dagqa.source.files import parse_yaml, read_text
from dagqa.source.library.paths import find_on_disk
from dagqa.source.library.registry import models
from dagqa.source.python.machine import Machine
from dagqa.source.python.values import (
    MAX_LENGTH,
    MISSING,
    SCALARS,
    Call,
    Modelled,
    Native,
    Unknown,
)

_READ_MODES = ("r", "rt", "rb")


class OpenFile(Modelled):
    def __init__(self, text: str) -> None:
        self.text = text

    def attribute(self, machine: Machine, name: str) -> Any:
        if name == "readlines":
            return Native(lambda machine, call: self.elements(machine))
        return Native(lambda machine, call: Unknown() if call.args else self.text) if name == "read" else Unknown()

    def elements(self, machine: Machine) -> Any:
        return machine.own(self.text.splitlines(keepends=True))


def _read(machine: Machine, path: Any) -> str | None:
    """In a task only SQL is read, since an earlier task may have changed any other file."""
    file = find_on_disk(machine, path)
    if file is None or not os.path.isfile(file):
        return None
    machine.importer.named.add(file)
    if (machine.task and not file.endswith(".sql")) or os.path.getsize(file) > MAX_LENGTH:
        return None
    machine.spend(50)
    return machine.codebase.once(read_text, file)


@models("io", "open")
@models("builtins", "open")
def _open(machine: Machine, call: Call) -> Any:
    text = _read(machine, call.get(0, "file")) if call.get(1, "mode", default="r") in _READ_MODES else None
    return Unknown("builtins.open()") if text is None else OpenFile(text)


def _parse(parser: Callable[[str], Any], machine: Machine, call: Call) -> Any:
    given = call.get(0, "stream", "fp")
    text = given.text if isinstance(given, OpenFile) else given
    if isinstance(given, Unknown):
        return Unknown("", given.marks)
    if not isinstance(text, str) or not call.kwargs.keys() <= {"Loader", "stream", "fp"}:
        return MISSING
    return _adopt(machine, machine.codebase.once(_parsed, parser, text))


def _parsed(parser: Callable[[str], Any], text: str) -> Any:
    try:
        return parser(text)
    except (ValueError, RecursionError):
        return Unknown()


def _adopt(machine: Machine, value: Any) -> Any:
    machine.spend(1)
    if isinstance(value, dict):
        return machine.own({key: _adopt(machine, each) for key, each in value.items()})
    if isinstance(value, list):
        return machine.own([_adopt(machine, each) for each in value])
    return value if isinstance(value, SCALARS) else Unknown()


def _parse_toml(text: str) -> Any:
    import tomllib

    return tomllib.loads(text)


for _module, _names, _parser in (
    ("json", "load loads", json.loads),
    ("yaml", "load safe_load full_load", parse_yaml),
    ("tomllib", "load loads", _parse_toml),
):
    models(_module, _names)(partial(_parse, _parser))


def method(machine: Machine, path: PurePosixPath, name: str, call: Call) -> Any:
    """`read_text` and `open`."""
    if name == "open" and call.get(0, "mode", default="r") not in _READ_MODES:
        return MISSING
    text = _read(machine, path)
    return MISSING if text is None else OpenFile(text) if name == "open" else text
