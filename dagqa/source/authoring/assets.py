"""Assets, and conditions on several of them."""

from itertools import islice, product
from typing import Any

from dagqa.source.python.machine import Machine
from dagqa.source.python.values import MAX_PARTS, MISSING, Call, Modelled, is_vague

_MAX_ALTERNATIVES = 256


class Assets(Modelled):
    """An Asset or a condition on several: it holds when all of any one inner tuple are updated."""

    def __init__(self, alternatives: tuple[tuple[str, ...], ...], names: tuple[str, ...] = ()) -> None:
        self.alternatives = alternatives
        self.names = names
        """For a single Asset, what it can be referred to by."""

    def operate(self, machine: Machine, operator: str, other: Any, reflected: bool) -> Any:
        combine = {"BitOr": any_of, "BitAnd": all_of}.get(operator)
        return (combine and combine([self, other])) or MISSING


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
    choices = islice(product(*(member.alternatives for member in members)), _MAX_ALTERNATIVES + 1)
    found = tuple(tuple(dict.fromkeys(name for each in choice for name in each)) for choice in choices)
    return Assets(found) if len(found) <= _MAX_ALTERNATIVES else None
