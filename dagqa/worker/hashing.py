"""In production each process hashes text differently. dagqa's workers do not, so that is put back for the project.

It shows in two ways: in what `hash()` returns, and in the order of a set.
"""

import ast
import builtins
import itertools
import sys
from dataclasses import dataclass, field
from typing import Any

from dagqa.frames import project_paths
from dagqa.patching import Patch
from dagqa.project import Project

_hash = builtins.hash
_salts = itertools.count()


@dataclass
class Hashing:
    """Gives `hash()` of text another result in the project's code for each instance of this."""

    project: Project
    used: bool = False
    _salt: int = field(default_factory=lambda: next(_salts))

    def patch(self) -> Patch:
        paths = project_paths(self.project)

        def salted_hash(value: object, /) -> int:
            caller = sys._getframe(1)
            if paths.is_library(caller.f_globals) or not _holds_text(value):
                return _hash(value)
            if paths[caller.f_code.co_filename] and caller.f_code.co_name != "__hash__":
                self.used = True
                return _hash(value) + self._salt  # One more than last time, so any remainder differs too.
            return _hash(value)

        return builtins, "hash", salted_hash


def _holds_text(value: object) -> bool:
    return any(map(_holds_text, value)) if isinstance(value, tuple | frozenset) else isinstance(value, str | bytes)


_WALK = "__dagqa_walk__"
_FOLLOW_ORDER = {
    *("list", "tuple", "enumerate", "zip", "iter", "map", "filter", "join", "extend", "writelines", "fromkeys"),
    *("writerow", "sorted", "min", "max"),  # The last three, for ties.
}


@dataclass
class SetOrder:
    """Decides in which order code from `with_set_order` walks a set of text."""

    backwards: bool = False
    used: bool = False

    def patch(self) -> Patch:
        vars(builtins).setdefault(_WALK, lambda value: value)
        return builtins, _WALK, self._walk

    def _walk(self, value: Any) -> Any:
        if self.backwards and type(value) in (set, frozenset) and any(map(_holds_text, value)):
            self.used = True
            return list(value)[::-1]
        return value


def with_set_order(source: bytes, path: str) -> ast.Module | bytes:
    """Return a module to compile. During a run, whatever it walks goes through `SetOrder`, if it makes a set."""
    if not hasattr(builtins, _WALK):
        return source
    tree = ast.parse(source, path)
    nodes = list(ast.walk(tree))
    if any(isinstance(node, ast.Set | ast.SetComp) or _called(node) in ("set", "frozenset", "keys") for node in nodes):
        for node in nodes:
            if isinstance(node, ast.For | ast.comprehension):
                node.iter = _walked(node.iter)
            elif isinstance(node, ast.Starred) and isinstance(node.ctx, ast.Load):
                node.value = _walked(node.value)
            elif isinstance(node, ast.Call) and _called(node) in _FOLLOW_ORDER:
                wraps = len(node.args) == 1 or _called(node) in ("zip", "map", "filter", "enumerate")
                node.args = [
                    _walked(each) if wraps and not isinstance(each, ast.Starred) else each for each in node.args
                ]
    return tree


def _called(node: ast.AST) -> str | None:
    return getattr(node.func, "id", getattr(node.func, "attr", None)) if isinstance(node, ast.Call) else None


def _walked(node: ast.expr) -> ast.expr:
    return ast.copy_location(ast.Call(ast.copy_location(ast.Name(_WALK, ast.Load()), node), [node], []), node)
