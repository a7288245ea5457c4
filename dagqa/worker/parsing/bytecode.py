"""What the compiled code of a task's function or operator shows without being run."""

import functools
from types import CodeType, FunctionType
from typing import Any

_FILLING = {"replace", "format", "sub", "render"}


def names_in(function: Any) -> frozenset[str]:
    """The global and attribute names that a function, or one nested in it, uses."""
    return _names_in_code(getattr(function, "__code__", None))


def names_in_helpers(function: Any) -> frozenset[str]:
    """The names in the functions that this one calls by a global name."""
    scope = getattr(function, "__globals__", {})
    helpers = (scope.get(name) for name in names_in(function))
    return frozenset().union(*(names_in(each) for each in helpers if isinstance(each, FunctionType)))


@functools.lru_cache(maxsize=256)
def names_in_methods(kind: type) -> frozenset[str]:
    """The names in the methods of an operator's class, leaving out Airflow's own."""
    own = (base for base in kind.__mro__ if not base.__module__.startswith("airflow."))
    methods = (getattr(value, "__wrapped__", value) for base in own for value in vars(base).values())
    return frozenset().union(*map(names_in, methods))


def finished_texts(function: Any) -> list[str]:
    """The string literals of a function, unless it fills in text itself."""
    code = getattr(function, "__code__", None)
    if not isinstance(code, CodeType) or not _FILLING.isdisjoint(code.co_names):
        return []
    return [each for each in code.co_consts if isinstance(each, str) and each != function.__doc__]


def _names_in_code(code: object) -> frozenset[str]:
    if not isinstance(code, CodeType):
        return frozenset()
    nested = (_names_in_code(each) for each in code.co_consts if isinstance(each, CodeType))
    return frozenset(code.co_names).union(*nested)
