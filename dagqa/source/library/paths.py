"""Models paths, and the project's own folders and files that its code lists and opens, as DAG factories do."""

import json
import os
import posixpath
from collections.abc import Callable
from functools import partial
from itertools import islice
from pathlib import Path, PurePosixPath
from typing import Any

from dagqa.source.files import parse_yaml, read_text
from dagqa.source.library import MODELS, models
from dagqa.source.python.functions import NativeFunction
from dagqa.source.python.machine import Machine, Modelled
from dagqa.source.python.values import (
    MAX_LENGTH,
    MAX_PARTS,
    MISSING,
    OPERATION_ERRORS,
    SCALARS,
    Call,
    Unknown,
    concatenate,
    is_constant,
)

_PURE_METHODS = {"joinpath", "with_name", "with_suffix", "with_stem", "as_posix", "relative_to"}
_READ_MODES = ("r", "rt", "rb")


def find_on_disk(machine: Machine, path: Any) -> str | None:
    """Return the project's file or folder that a known path stands for."""
    return machine.codebase.on_disk(str(path)) if isinstance(path, str | PurePosixPath) else None


def _joined(kind: type, machine: Machine, call: Call) -> Any:
    if call.open:
        return MISSING
    if all(isinstance(piece, str | PurePosixPath) for piece in call.args) and (call.args or kind is PurePosixPath):
        return kind(posixpath.join("", *call.args))
    return concatenate([piece for value in call.args for piece in ("/", value)][1:])


models("pathlib", "Path PurePath PosixPath PurePosixPath")(partial(_joined, PurePosixPath))
MODELS["os.path.join"] = partial(_joined, str)


def _on_path(function: Callable[[str], Any], machine: Machine, call: Call) -> Any:
    if not isinstance(path := call.get(0), str | PurePosixPath):
        return MISSING
    machine.note_text_operation(path, function.__name__, [], result := function(str(path)))
    return result


for _function in (posixpath.dirname, posixpath.basename, posixpath.splitext, posixpath.split, posixpath.normpath):
    MODELS[f"os.path.{_function.__name__}"] = partial(_on_path, _function)


@models("os.path", "abspath realpath")
def _absolute(machine: Machine, call: Call) -> Any:
    return _on_path(lambda path: posixpath.normpath(machine.codebase.deployment.home / path), machine, call)


@models("os", "getenv environ.get")
def _environment(machine: Machine, call: Call) -> Any:
    return str(machine.codebase.deployment.home) if call.get(0) == "AIRFLOW_HOME" else Unknown()


@models("airflow.configuration", "conf.get")
def _setting(machine: Machine, call: Call) -> Any:
    return str(machine.codebase.deployment.dags) if str(call.get(1)).lower() == "dags_folder" else Unknown()


def _test_path(test: Callable[[str], bool], machine: Machine, call: Call) -> Any:
    """Test a path that exists. What is absent here may be there when the project is deployed."""
    file = None if machine.task else find_on_disk(machine, call.get(0))
    return test(file) if file and os.path.exists(file) else Unknown()


_TESTS = {"exists": os.path.exists, "is_file": os.path.isfile, "is_dir": os.path.isdir}
MODELS.update({f"os.path.{name.replace('_', '')}": partial(_test_path, test) for name, test in _TESTS.items()})


def _search(top: str, pattern: str) -> list[str] | None:
    try:
        found = [str(path) for path in islice(Path(top).glob(pattern), MAX_PARTS + 1)]
    except (ValueError, NotImplementedError, OSError):
        return None
    return sorted(found) if len(found) <= MAX_PARTS else None


def _matches(machine: Machine, folder: Any, pattern: Any, make: Callable[[str], Any]) -> Any:
    top = None if machine.task else find_on_disk(machine, folder)
    if top is None or not isinstance(pattern, str) or ".." in pattern or not os.path.isdir(top):
        return Unknown()
    found = machine.codebase.once(_search, top, pattern)
    if not found:
        return Unknown()
    machine.imports.named.update(found)
    return machine.own([make(os.path.relpath(path, top)) for path in found])


@models("os", "listdir")
def _list(machine: Machine, call: Call) -> Any:
    return _matches(machine, call.get(0), "*", str)


@models("glob", "glob iglob")
def _glob(machine: Machine, call: Call) -> Any:
    pattern = call.get(0)
    if not isinstance(pattern, str) or "*" not in pattern or not call.kwargs.keys() <= {"recursive"}:
        return Unknown()
    pattern = pattern if call.kwargs.get("recursive") else pattern.replace("**", "*")
    folder = posixpath.dirname(pattern.partition("*")[0])
    return _matches(machine, folder, pattern[len(folder) :].lstrip("/"), partial(posixpath.join, folder))


@models("sys", "path.append path.insert")
def _extend_path(machine: Machine, call: Call) -> None:
    if call.args and (folder := find_on_disk(machine, call.args[-1])):
        search = machine.imports.search
        search.insert(0 if len(call.args) > 1 else len(search), folder)


def method(machine: Machine, path: PurePosixPath, name: str, call: Call) -> Any:
    if name in ("read_text", "open"):
        return _read_method(machine, path, name, call)
    if name in _PURE_METHODS:
        try:
            if is_constant(call.args):
                return getattr(path, name)(*call.args)
        except OPERATION_ERRORS:
            return Unknown()
        return _joined(PurePosixPath, machine, Call([path, *call.args])) if name == "joinpath" else MISSING
    if name in ("resolve", "absolute"):
        return PurePosixPath(_absolute(machine, Call([path])))
    if name in ("glob", "rglob", "iterdir"):
        pattern = call.get(0, default="*")
        return _matches(machine, path, f"**/{pattern}" if name == "rglob" else pattern, path.joinpath)
    if machine.task is None and name in _TESTS:
        return _test_path(_TESTS[name], machine, Call([path]))
    return MISSING


class OpenFile(Modelled):
    def __init__(self, text: str) -> None:
        self.text = text

    def attribute(self, machine: Machine, name: str) -> Any:
        if name == "readlines":
            return NativeFunction(lambda machine, call: self.elements(machine))
        return (
            NativeFunction(lambda machine, call: Unknown() if call.args else self.text) if name == "read" else Unknown()
        )

    def elements(self, machine: Machine) -> Any:
        return machine.own(self.text.splitlines(keepends=True))


def _read(machine: Machine, path: Any) -> str | None:
    """Read a project file. In a task only SQL is read, since an earlier task may have changed any other file."""
    file = find_on_disk(machine, path)
    if file is None or not os.path.isfile(file):
        return None
    machine.imports.named.add(file)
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
        return Unknown("", given.taints)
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


def _read_method(machine: Machine, path: PurePosixPath, name: str, call: Call) -> Any:
    if name == "open" and call.get(0, "mode", default="r") not in _READ_MODES:
        return MISSING
    text = _read(machine, path)
    return MISSING if text is None else OpenFile(text) if name == "open" else text
