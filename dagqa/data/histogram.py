"""A histogram that is built as the values stream past, in constant memory."""

import math
from collections import Counter

import numpy

from dagqa.data.feed import MICROSECONDS, Array
from dagqa.facts.data import Histogram

_MOST_BINS = 40
_LARGEST = 1e300
_FINEST = 2.0**-40


class Bins:
    """The width is a power of two. It doubles, merging neighbours, whenever the values outgrow the bins."""

    def __init__(self, of_moments: bool, allowed: tuple[float | None, float | None] = (None, None)) -> None:
        self._of_moments = of_moments
        self._allowed = allowed
        self._counts: Counter[int] = Counter()
        self._width = _FINEST
        self._least, self._most = math.inf, -math.inf

    def add(self, scale: Array) -> None:
        values = scale[numpy.abs(scale) < _LARGEST]
        if not values.size:
            return
        self._least, self._most = min(self._least, float(values.min())), max(self._most, float(values.max()))
        needed = max((self._most - self._least) / _MOST_BINS, max(-self._least, self._most) * _FINEST)
        if needed > self._width:
            doublings = math.ceil(math.log2(needed) - math.log2(self._width))
            self._width = math.ldexp(self._width, doublings)
            merged: Counter[int] = Counter()
            for number, count in self._counts.items():
                merged[number >> doublings] += count
            self._counts = merged
        numbers = (values // self._width).astype(numpy.int64)
        first = int(numbers.min())
        self._counts.update(dict(enumerate(numpy.bincount(numbers - first).tolist(), first)))

    def histogram(self) -> Histogram | None:
        if not self._counts:
            return None
        unit = MICROSECONDS if self._of_moments else 1
        first, last = min(self._counts), max(self._counts)
        low, high = (None if edge is None or math.isinf(edge) else edge / unit for edge in self._allowed)
        return Histogram(
            start=first * self._width / unit,
            width=self._width / unit,
            counts=[self._counts[number] for number in range(first, last + 1)],
            least=self._least / unit,
            most=self._most / unit,
            of_moments=self._of_moments,
            allowed=(low, high),
        )
