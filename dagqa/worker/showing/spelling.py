"""Writes any value as text that is the same in every process, and notes the secrets and the project's code in it."""

import enum
import functools
import inspect
import re
import textwrap
from collections.abc import Callable, Iterable, Mapping
from datetime import date, timedelta
from pathlib import PurePath
from types import BuiltinFunctionType, FunctionType, MethodType, ModuleType
from typing import Any

from dagqa.frames import is_project_file
from dagqa.project import Project
from dagqa.secrets import secrets_in
from dagqa.worker.parsing.importing import is_project_module

_WIDTH = 100
_DEEPEST = 12
_ADDRESS = re.compile(r" at 0x[0-9a-f]+|unusual_prefix_[0-9a-f]{40}_")


class Speller:
    """Writes values as text, and collects the secrets and the code that it meets in them."""

    def __init__(self, project: Project, render: Callable[[str], str] = str) -> None:
        """`render` is applied to each string."""
        self._project, self._render = project, render
        self.secrets: set[str] = set()
        self.code: list[Any] = []
        """The functions, classes and modules that were met."""
        self._open: set[int] = set()

    def spell(self, value: Any, name: str = "") -> str:
        """A string stays as it is. A container that is too long for a line gets one for each item."""
        return self._text(value, name) if isinstance(value, str) else self._spell(value, name)

    def _text(self, value: str, name: str) -> str:
        text = _ADDRESS.sub("", self._render(str.__str__(value)))
        self.secrets |= secrets_in(text, name)
        return text

    def _spell(self, value: Any, name: str) -> str:
        if isinstance(value, enum.Enum):
            value = value.value
        if isinstance(value, str | PurePath):
            text = self._text(value if isinstance(value, str) else str(value), name)
            return f'"""{text}"""' if "\n" in text else repr(text)
        if isinstance(value, date | timedelta | int | float | None):
            return str(value)
        if id(value) in self._open or len(self._open) > _DEEPEST:
            return "…"
        self._open.add(id(value))
        try:
            return self._spell_parts(value, name)
        except Exception:  # The project's own `__repr__`, `__iter__` or the like.
            return type(value).__name__
        finally:
            self._open.discard(id(value))

    def _spell_parts(self, value: Any, name: str) -> str:
        if isinstance(value, Mapping):
            # Airflow's ParamsDict resolves a Param on `[]`, but not on `items()`.
            pairs = (f"{self._spell(key, '')}: {self._spell(item, str(key))}" for key, item in value.items())
            return _enclosed("{", sorted(pairs), "}")
        if isinstance(value, list | tuple):
            return _enclosed("[", [self._spell(item, name) for item in value], "]")
        if isinstance(value, set | frozenset):
            return _enclosed("{", sorted(self._spell(item, name) for item in value), "}")
        if isinstance(value, functools.partial):
            return _enclosed(
                "partial(", [self._spell(part, name) for part in (value.func, value.args, value.keywords)], ")"
            )
        if isinstance(value, MethodType):
            return f"{self._spell(value.__self__, name)}.{value.__name__}"
        if isinstance(value, FunctionType | BuiltinFunctionType | type | ModuleType):
            self.code.append(value)
            return _ADDRESS.sub("", value.__name__)
        return self._spell_object(value, name)

    def _spell_object(self, value: Any, name: str) -> str:
        kind: Any = type(value)
        if hasattr(kind, "iter_references"):  # The result of a task.
            return self._spell_result(value, name)
        if kind.__name__ == "Param":
            return (
                f"Param{self._spell([value.value, value.schema], name)}"
                if value.schema
                else self._spell(value.value, name)
            )
        if hasattr(kind, "set_upstream") or hasattr(kind, "add_task"):  # Compared by themselves.
            return str(kind.__name__)
        if wrapped := getattr(value, "__dict__", {}).get("__wrapped__"):
            return self._spell(wrapped, name)
        if is_own := is_project_code(self._project, kind):
            self.code.append(kind)
        if not is_own and kind.__repr__ is not object.__repr__ and not hasattr(kind, "__attrs_attrs__"):
            return self._text(repr(value), name)
        names = [each.name for each in getattr(kind, "__attrs_attrs__", ())] or getattr(value, "__dict__", [])
        fields = ((field, getattr(value, field, None)) for field in names)
        parts = [f"{field}={self._spell(part, field)}" for field, part in fields if part is not None]
        return _enclosed(f"{kind.__name__}(", parts, ")")

    def _spell_result(self, result: Any, name: str) -> str:
        sources = (
            task.task_id + ("" if key == "return_value" else f"[{key!r}]") for task, key in result.iter_references()
        )
        mappings = (f".map({self._spell(function, name)})" for function in getattr(result, "callables", ()))
        return f"<result of {', '.join(sources)}>{''.join(mappings)}"


def is_project_code(project: Project, code: Any) -> bool:
    """Whether a function, class or module is the project's."""
    if isinstance(code, FunctionType):
        return is_project_file(project, code.__code__.co_filename)
    return is_project_module(project, inspect.getmodule(code))


def _enclosed(opening: str, parts: Iterable[str], closing: str) -> str:
    line = ", ".join(parts := list(parts))
    if len(line) <= _WIDTH and "\n" not in line:
        return f"{opening}{line}{closing}"
    return "\n".join([opening, *(textwrap.indent(f"{part},", "  ") for part in parts), closing])
