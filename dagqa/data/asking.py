"""What an expectation asks, in words."""

from typing import Any

from dagqa.config.bounds import as_moment, as_number
from dagqa.data import suite
from dagqa.data.showing import encodable, shown
from dagqa.data.suite import Expectation

_NOT_WORDED = ("column", "column_A", "column_B", "mostly", "condition_parser", "row_condition")


def in_words(expectation: Expectation) -> str:
    return encodable(_demand_in_words(expectation) + _condition_in_words(expectation))


def why_off_the_scale(expectation: Expectation, value: Any) -> str | None:
    """For a value that is not even of the kind that a range is of."""
    if expectation.type != suite.BETWEEN:
        return None
    if expectation.bounds.of_moments:
        return None if as_moment(value) else "not an ISO date, such as 2025-03-01"
    return "not a number" if as_number(value) is None else None


def _demand_in_words(expectation: Expectation) -> str:
    kwargs = expectation.kwargs
    match expectation.type:
        case suite.NOT_NULL:
            return "not null"
        case suite.UNIQUE | suite.UNIQUE_TOGETHER:
            return "unique"
        case suite.ONE_OF:
            return f"one of {shown(kwargs.get('value_set'))}"
        case suite.COUNT:
            return f"exactly {kwargs['value']}"
        case suite.BETWEEN | suite.COUNT_BETWEEN:
            return _range_in_words(kwargs)
    unsaid = _NOT_WORDED if expectation.is_about_layout else (*_NOT_WORDED, "column_list")
    arguments = ", ".join(f"{key}={shown(value)}" for key, value in kwargs.items() if key not in unsaid)
    return f"{expectation.type}({arguments})" if arguments else expectation.type


def _condition_in_words(expectation: Expectation) -> str:
    condition = expectation.kwargs.get("row_condition")
    if not condition:
        return ""
    return f" where {condition}" if isinstance(condition, str) else " under its row condition"


def _range_in_words(kwargs: dict[str, Any]) -> str:
    low, high = kwargs.get("min_value"), kwargs.get("max_value")
    parts = []
    if low is not None:
        parts.append(f"{'above' if kwargs.get('strict_min') else 'at least'} {low}")
    if high is not None:
        parts.append(f"{'below' if kwargs.get('strict_max') else 'at most'} {high}")
    is_closed = len(parts) == 2 and not kwargs.get("strict_min") and not kwargs.get("strict_max")
    return f"between {low} and {high}" if is_closed else " and ".join(parts)
