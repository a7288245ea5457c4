"""Profiles each column: types, nulls and a histogram. Those that no contract names, from the first records only."""

import math
from collections import Counter
from collections.abc import Callable
from typing import Any

import numpy

from dagqa.config.contracts import Bounds
from dagqa.data import arrays
from dagqa.data.arrays import MICROSECONDS, Array, scale_of
from dagqa.data.columns import read_cells
from dagqa.facts.data import Column, Histogram
from dagqa.phrases import encodable
from dagqa.records import TYPE_NAMES, Batch, flattened, is_null

SAMPLE_RECORDS = 5_000
_SAMPLE_CHARACTERS = 4 * 1024 * 1024
_MOST_NAMES = 2_000
_MOST_COLUMNS = 100

_MOST_BINS = 40
_LARGEST = 1e300
_FINEST = 2.0**-40


class Profile:
    """Samples the first records, and takes the evaluator's counts for the columns that it judges in full."""

    def __init__(self, is_text: Callable[[str], bool], decimal: str) -> None:
        self._is_text = is_text
        self._decimal = decimal
        self.wants_more = True
        self._sampled = 0
        self._sample: dict[str, list[Any]] = {}
        self._counted: dict[str, tuple[int, int]] = {}
        self._ranges: dict[str, tuple[Bounds, HistogramBuilder]] = {}

    @property
    def names(self) -> list[str]:
        return list(self._sample)

    def sample(self, batch: Batch, offset: int) -> None:
        for record in batch.records(SAMPLE_RECORDS - self._sampled):
            self._sampled += 1
            for name, value in dict(flattened(record)).items() if type(record) is dict else [("(value)", record)]:
                if name in self._sample or len(self._sample) < _MOST_NAMES:
                    self._sample.setdefault(name, []).append(value)
        self.wants_more = self._sampled < SAMPLE_RECORDS and offset < _SAMPLE_CHARACTERS

    def count_nulls(self, name: str, nulls: int, records: int) -> None:
        self._counted[name] = records, nulls

    def count_in_range(self, name: str, scales: list[Array], bounds: Bounds) -> None:
        builder = HistogramBuilder(bounds.of_moments, arrays.edges(bounds), (bounds.strict_low, bounds.strict_high))
        first, bins = self._ranges.setdefault(name, (bounds, builder))
        for scale in scales if first is bounds else ():  # A column with two ranges is drawn with its first.
            bins.add(scale)

    def columns(self) -> list[Column]:
        parents = {name[:dot] for name in self._sample for dot, mark in enumerate(name) if mark == "."}
        # An object that is sometimes null is shown through its fields.
        others = [
            name for name in self._sample if name not in self._counted and not (name in parents and self._is_bare(name))
        ]
        return [self._column(name) for name in [*self._counted, *others[:_MOST_COLUMNS]]]

    def _is_bare(self, name: str) -> bool:
        return all(value is None or value == {} for value in self._sample[name])

    def _column(self, name: str) -> Column:
        values = [value for value in self._sample.get(name, ()) if not is_null(value)]
        values = read_cells(values, self._decimal) if self._is_text(name) else values
        types = sorted({TYPE_NAMES[kind] for kind in set(map(type, values))})
        seen, nulls = self._counted.get(name, (self._sampled, self._sampled - len(values)))
        column = Column(encodable(name), seen, nulls, types)
        if name in self._ranges:
            column.histogram = self._ranges[name][1].histogram()
        elif scale := scale_of(values):
            bins = HistogramBuilder(of_moments=scale == "moment")
            bins.add(arrays.as_floats(values, of_moments=scale == "moment"))
            column.histogram = bins.histogram()
        return column


class HistogramBuilder:
    """Counts values as they stream past. When they outgrow the bins, the width doubles and neighbours merge."""

    def __init__(
        self,
        of_moments: bool,
        allowed: tuple[float | None, float | None] = (None, None),
        strict: tuple[bool, bool] = (False, False),
    ) -> None:
        self._strict = strict
        self._of_moments = of_moments
        self._allowed = allowed
        self._counts: Counter[int] = Counter()
        self._below: Counter[int] = Counter()
        self._above: Counter[int] = Counter()
        self._width = _FINEST
        self._least, self._most = math.inf, -math.inf

    def add(self, scale: Array) -> None:
        drawable = numpy.abs(scale) < _LARGEST
        values = scale if drawable.all() else scale[drawable]
        if not values.size:
            return
        least, most = float(values.min()), float(values.max())
        self._least, self._most = min(self._least, least), max(self._most, most)
        needed = max((self._most - self._least) / _MOST_BINS, max(-self._least, self._most) * _FINEST)
        if needed > self._width:
            # By the exponents, since a rounded logarithm would let the width depend on the steps taken to it.
            doublings = math.frexp(math.nextafter(needed, 0))[1] - math.frexp(self._width)[1] + 1
            self._width = math.ldexp(self._width, doublings)
            for counts in self._counts, self._below, self._above:
                finer = counts.copy()
                counts.clear()
                for number, count in finer.items():
                    counts[number >> doublings] += count
        self._count(self._counts, values)
        (low, high), (strict_low, strict_high) = self._allowed, self._strict
        if low is not None and least <= low:
            self._count(self._below, values[values <= low if strict_low else values < low])
        if high is not None and most >= high:
            self._count(self._above, values[values >= high if strict_high else values > high])

    def _count(self, counts: Counter[int], values: Array) -> None:
        if values.size:
            numbers = numpy.floor(values / self._width)
            if self._width > 1 and self._least < 0:  # The quotient of a tiny negative value may round to zero.
                numbers[(values < 0) & (numbers == 0)] = -1
            numbers -= (first := int(numbers.min()))
            counts.update(dict(enumerate(numpy.bincount(numbers.astype(numpy.intp)).tolist(), first)))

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
            below=[self._below[number] for number in range(first, last + 1)],
            above=[self._above[number] for number in range(first, last + 1)],
        )
