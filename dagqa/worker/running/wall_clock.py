"""Tells a value that holds the time of a run from one that holds data."""

from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any

_ZONE_STEP = 15 * 60
_WIDEST_ZONE = 14 * 3600


def holds_wall_clock(value: Any, periods: Sequence[tuple[float, float]]) -> bool:
    """A date alone does not count: it names data."""
    for moment, grain in _readings(value):
        for start, end in periods:
            since = moment - start + grain
            if abs(since) <= _WIDEST_ZONE + end - start + grain and since % _ZONE_STEP <= end - start + grain + 1:
                return True
    return False


def _readings(value: Any) -> list[tuple[float, float]]:
    """Each moment that it may mean, with how much it may have been rounded down."""
    try:
        return [(float(value) / unit, 1) for unit in (1, 1e3, 1e6, 1e9)]
    except (TypeError, ValueError, OverflowError):
        pass
    try:
        moment = datetime.fromisoformat(str(value).removesuffix(" UTC"))
    except ValueError:
        return []
    has_time = len(str(value)) > len("2025-03-01")
    return [(moment.replace(tzinfo=moment.tzinfo or UTC).timestamp(), 1 if moment.second else 60)] if has_time else []
