"""Defines the interpreter's values, and turns them into text. A constant stands for itself."""

import re
from collections.abc import Iterable
from datetime import date, time, timedelta, tzinfo
from pathlib import PurePosixPath
from typing import Any, Literal

from msgspec import Struct

from dagqa.facts.source import UNKNOWN_PART, VARYING_PART, has_unknown_parts
from dagqa.findings import Place

SCALARS = (str, int, float, type(None), bytes, date, time, timedelta, tzinfo, PurePosixPath, range, slice)
CONTAINERS = (list, tuple, dict, set)
OPERATION_ERRORS = (ArithmeticError, LookupError, TypeError, ValueError, AttributeError, RecursionError)
"""What Python raises when it is given known values that do not suit an operation."""
MAX_LENGTH = 1_000_000
MAX_PARTS = 20_000
MAX_OPTIONS = 32
MISSING: Any = object()
VARIABLE_TEXT = "builtins.str(Variable)"
"""The name of a Variable's value that has not been decoded."""

Origin = Literal["clock", "random", "variable", "temporary", "run-date"]
_PERCENT = re.compile(r"(%(?:\((\w+)\))?[-+ #0]?\d{0,3}(?:\.\d{1,2})?[a-zA-Z%])")
_WIDE = re.compile(r"\d{4}")


class Taint(Struct, frozen=True, order=True):
    """Where a value, or a part of it, comes from."""

    kind: Origin
    place: Place
    names: tuple[str, ...]
    """The call; for a Variable, its key and the fields taken from it."""

    @property
    def varies(self) -> bool:
        return self.kind in ("clock", "random")


Taints = frozenset[Taint]
NO_TAINTS: Taints = frozenset()


class Unknown:
    """A value that the source does not tell. `name` says how it was reached, as in `requests.Session().get`."""

    __slots__ = ("name", "taints", "text")

    def __init__(self, name: str = "", taints: Taints = NO_TAINTS, text: str | None = None) -> None:
        self.name = name
        self.taints = taints
        self.text = text
        """For a string or a path, the known parts with unknown parts between them."""


class MaybeAbsent(Unknown):
    """The value of a key that a dict may lack, or of a parameter that may be left at None. Its name ends in the key."""

    __slots__ = ()


class OneOf(Unknown):
    """One of a few values, by the path that was taken. An option may itself be unknown."""

    __slots__ = ("options",)

    def __init__(self, options: list[Any]) -> None:
        super().__init__()
        self.options = options


class Mutable:
    region = 0
    """Where it was made. A change made from another region may not happen."""
    incomplete = False
    """It may hold more or less than is listed."""


class ListValue(list[Any], Mutable):
    """A list."""


class SetValue(set[Any], Mutable):
    """A set."""


class DictValue(dict[Any, Any], Mutable):
    """A dict, or the names of a scope or an object."""

    places: dict[Any, Place] | None = None


class Call:
    """The arguments of a call, and the line of each keyword."""

    __slots__ = ("args", "kwargs", "open", "places")

    def __init__(self, args: Iterable[Any] = (), kwargs: dict[str, Any] | None = None) -> None:
        self.args = list(args)
        self.kwargs = kwargs or {}
        self.places: dict[str, Place] = {}
        self.open = False
        """It may pass further arguments."""

    def get(self, position: int | None, *names: str, default: Any = None) -> Any:
        if position is not None and position < len(self.args):
            return self.args[position]
        for name in names:
            if name in self.kwargs:
                return self.kwargs[name]
        return Unknown() if self.open else default

    def values(self) -> list[Any]:
        return [*self.args, *self.kwargs.values()]

    def extended(self, later: "Call") -> "Call":
        call = Call(self.args + later.args, self.kwargs | later.kwargs)
        call.places = self.places | later.places
        call.open = self.open or later.open
        return call


class Object:
    """The base of every value with behaviour of its own. `Modelled` adds the operations that need the machine."""

    def truth(self) -> bool | None:
        return True

    def escape(self) -> None:
        """Called when it goes where it cannot be followed."""


def parts(value: Any) -> list[Any]:
    """Return the value and all that it holds. One that is too large, or holds itself, ends with an unknown."""
    found = [value]
    for part in found:
        if isinstance(part, CONTAINERS):
            if len(found) + len(part) > MAX_PARTS:
                return [*found, Unknown()]
            found += part
            if isinstance(part, dict):
                found += part.values()
    return found


def is_incomplete(value: Any) -> bool:
    return isinstance(value, Mutable) and value.incomplete


def is_enumerable(known: Any) -> bool:
    """Tell whether `elements` gave a sequence that is short enough to go through. A range can be too long for `len`."""
    return not isinstance(known, Unknown) and len(known[: MAX_PARTS + 1]) <= MAX_PARTS


def is_constant(value: Any) -> bool:
    """Tell whether it is known through and through, so that Python's own operations apply."""
    if not isinstance(value, CONTAINERS):
        return isinstance(value, SCALARS)
    return all(isinstance(part, SCALARS + CONTAINERS) and not is_incomplete(part) for part in parts(value))


def taints_of(value: Any) -> Taints:
    if isinstance(value, Unknown):
        return value.taints
    if not isinstance(value, CONTAINERS):
        return NO_TAINTS
    return NO_TAINTS.union(*[part.taints for part in parts(value) if isinstance(part, Unknown)])


def derived_taints(value: Any) -> Taints:
    """Return the taints that something computed from the value keeps. It no longer shows a Variable's text."""
    taints = taints_of(value)
    return frozenset(taint for taint in taints if taint.kind != "variable") if taints else taints


def without_dates(taints: Taints) -> Taints:
    """Return the taints of a date that was moved, and so is no longer one of the run's."""
    return frozenset(taint for taint in taints if taint.kind != "run-date") if taints else taints


def varying(value: Any) -> Taint | None:
    taints = taints_of(value)
    return min((taint for taint in taints if taint.varies), default=None) if taints else None


def escape(value: Any) -> None:
    """Tell the objects in a value that they go where they cannot be followed."""
    for part in parts(value):
        if isinstance(part, Object):
            part.escape()


def text_of(value: Any) -> str:
    """Return what `str` would give, with unknown parts for what is not known."""
    if isinstance(value, Unknown) and value.text is not None:
        return value.text
    if is_constant(value) and not isinstance(value, set):
        return str(value)
    return VARYING_PART if varying(value) else UNKNOWN_PART


def concatenate(pieces: list[Any]) -> Any:
    texts = [piece if type(piece) is str else text_of(piece) for piece in pieces]
    return from_text("".join(texts) if sum(map(len, texts)) <= MAX_LENGTH else UNKNOWN_PART, pieces)


def from_text(text: str, sources: Any) -> Any:
    return Unknown("", taints_of(sources), text) if has_unknown_parts(text) else text


def join(first: Any, second: Any) -> Any:
    """Return a value that may be either."""
    if first is second or (
        type(first) is type(second) and is_constant(first) and is_constant(second) and first == second
    ):
        return first
    if isinstance(first, Unknown) and isinstance(second, Unknown) and OneOf not in (type(first), type(second)):
        # The same name from two modules is how code supports two versions of a library.
        if first.name and first.name.rpartition(".")[2] == second.name.rpartition(".")[2]:
            return Unknown(first.name, first.taints & second.taints)
        return Unknown("", first.taints & second.taints, first.text if first.text == second.text else None)
    escape([first, second])
    options = [each for side in (first, second) for each in (side.options if type(side) is OneOf else [side])]
    options = list({id(each): each for each in options}.values())
    return OneOf(options) if len(options) <= MAX_OPTIONS else Unknown()


def truth(value: Any) -> bool | None:
    if isinstance(value, Unknown) or is_incomplete(value):
        return None
    return value.truth() if isinstance(value, Object) else bool(value)


def formatted(value: Any, spec: Any = "", quoted: bool = False) -> Any:
    """Format one field of an f-string, of `str.format` or of `%`."""
    if isinstance(value, Unknown) and not spec and not quoted:
        return value
    if is_constant(value) and isinstance(spec, str) and not isinstance(value, set):
        try:
            if "%" in spec or not _WIDE.search(spec):
                return format(repr(value) if quoted else value, spec)
        except OPERATION_ERRORS:
            pass
    return Unknown("", taints_of(value))


def percent(template: str, given: Any) -> Any:
    values = iter(given if isinstance(given, tuple) else [given])
    split = _PERCENT.split(template)
    pieces = split[:1]
    for field, key, after in zip(split[1::3], split[2::3], split[3::3], strict=True):
        if field == "%%":
            pieces += ["%", after]
            continue
        by_key = given if isinstance(given, dict) else {}
        value = by_key.get(key, Unknown()) if key else next(values, Unknown())
        try:
            pieces.append(field % ({key: value} if key else (value,)) if is_constant(value) else value)
        except OPERATION_ERRORS:
            pieces.append(Unknown())
        pieces.append(after)
    return concatenate(pieces)
