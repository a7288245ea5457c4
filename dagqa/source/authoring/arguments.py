"""Turns the interpreter's values into the arguments of facts, and models Assets and Params."""

from datetime import datetime, timedelta
from itertools import product
from pathlib import PurePosixPath
from typing import Any

from dagqa.facts.parsing import Argument
from dagqa.findings import Place
from dagqa.source.python.machine import Machine
from dagqa.source.python.values import MAX_PARTS, MISSING, Call, Thing, is_vague, varying

_JSON = (str, int, float, type(None), datetime, timedelta)
_MAX_NESTING = 20
_MAX_ALTERNATIVES = 256


class Assets(Thing):
    """An Asset or a condition on several: it holds when all of any one inner tuple are updated."""

    def __init__(self, alternatives: tuple[tuple[str, ...], ...], names: tuple[str, ...] = ()) -> None:
        self.alternatives = alternatives
        self.names = names
        """For a single Asset, what it can be referred to by."""

    def operate(self, machine: Machine, operator: str, other: Any, reflected: bool) -> Any:
        combined = {"BitOr": any_of, "BitAnd": all_of}[operator]([self, other]) if "Bit" in operator else None
        return combined or MISSING


def make_asset(call: Call) -> Any:
    names = tuple(dict.fromkeys(name for name in (call.get(1, "uri"), call.get(0, "name")) if name is not None))
    return Assets((names[:1],), names) if names and all(isinstance(name, str) for name in names) else MISSING


def _all_known(members: Any) -> bool:
    listed = isinstance(members, list | tuple) and not is_vague(members)
    return listed and bool(members) and all(isinstance(member, Assets) for member in members)


def any_of(members: Any) -> Assets | None:
    if not _all_known(members) or sum(len(member.alternatives) for member in members) > MAX_PARTS:
        return None
    return Assets(tuple(each for member in members for each in member.alternatives))


def all_of(members: Any) -> Assets | None:
    if not _all_known(members):
        return None
    choices = zip(product(*(member.alternatives for member in members)), range(_MAX_ALTERNATIVES + 1), strict=False)
    found = tuple(tuple(dict.fromkeys(name for each in choice for name in each)) for choice, _ in choices)
    return Assets(found) if len(found) <= _MAX_ALTERNATIVES else None


def argument(value: Any, place: Place | None) -> Argument:
    if isinstance(value, _JSON):
        return Argument(value, place=place)
    known, budget = True, MAX_PARTS

    def convert(part: Any, depth: int) -> Any:
        nonlocal known, budget
        budget -= 1
        if isinstance(part, _JSON):
            return part
        if isinstance(part, PurePosixPath):
            return str(part)
        if isinstance(part, list | tuple | set | dict) and depth < _MAX_NESTING and budget > 0:
            known &= not is_vague(part)
            if not isinstance(part, dict):
                return [convert(each, depth + 1) for each in (sorted(part, key=str) if isinstance(part, set) else part)]
            return {str(key): convert(each, depth + 1) for key, each in part.items() if isinstance(key, _JSON)}
        known = False
        return None

    converted = convert(value, 0)
    # Keys or elements that are listed count as all there are, so a container that may hold more is not listed.
    converted = None if is_vague(value) else converted
    mark = None if known else varying(value)
    if mark:
        return Argument(converted, False, place, "clock" if mark.kind == "clock" else "random", mark.place)
    return Argument(converted, known, place)
