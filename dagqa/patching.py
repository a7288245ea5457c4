"""Replacing attributes for the length of a block."""

import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial, reduce, wraps
from types import FunctionType
from typing import Any

Patch = tuple[Any, str, Any]
"""A module or class, the name of its attribute, and the replacement."""

_INHERITED = object()


@contextmanager
def patched(patches: Iterable[Patch]) -> Iterator[None]:
    """Replace each attribute, which must exist. Like `mock.patch.object`, but cheap enough for dozens a file."""
    originals = []
    try:
        for owner, name, replacement in patches:
            if not hasattr(owner, name):
                raise AttributeError(f"dagqa replaces {name} of {owner!r}, which this release does not have.")
            originals.append((owner, name, vars(owner).get(name, _INHERITED)))
            _assign(owner, name, replacement)
        yield
    finally:
        for owner, name, original in reversed(originals):
            if original is not _INHERITED:
                _assign(owner, name, original)
            elif name in vars(owner):  # A class of the project's is put back after each try.
                delattr(owner, name)


def _assign(owner: Any, name: str, value: Any) -> None:
    """Set it past a metaclass in Python: SQLAlchemy's forgets all that it knows of a model at each assignment."""
    is_hooked = isinstance(owner, type) and isinstance(type(owner).__setattr__, FunctionType)
    (type.__setattr__ if is_hooked else setattr)(owner, name, value)


Interceptor = Callable[..., Any]
"""Takes the original function, and then the arguments of a call to it."""

_interceptors: dict[str, list[Interceptor]] = {}
_wrapped: set[str] = set()


@contextmanager
def intercepting(interceptors: Mapping[str, Interceptor]) -> Iterator[None]:
    """Divert the calls to each `module:name` or `module:Class.name`, without importing its module.

    The wrappers stay and do nothing outside the block: others may have wrapped them in turn, or imported them by name.
    """
    with ExitStack() as stack:
        for target, interceptor in interceptors.items():
            module = target.partition(":")[0]
            if module in sys.modules:
                _wrap(target, sys.modules[module])
            elif target not in _interceptors:
                from wrapt import register_post_import_hook

                register_post_import_hook(partial(_wrap, target), module)
            _interceptors.setdefault(target, []).append(interceptor)
            stack.callback(_interceptors[target].pop)
        yield


def _wrap(target: str, module: Any) -> None:
    """What this release lacks, or a test has mocked, is left alone."""
    *owners, name = target.partition(":")[2].split(".")
    owner = reduce(lambda found, each: getattr(found, each, None), owners, module)
    original = getattr(owner, name, None)
    if original is None or target in _wrapped or hasattr(original, "mock_calls"):
        return

    @wraps(original)
    def call(*arguments: Any, **options: Any) -> Any:
        if active := _interceptors.get(target):
            return active[-1](original, *arguments, **options)
        return original(*arguments, **options)

    _wrapped.add(target)
    setattr(owner, name, call)
