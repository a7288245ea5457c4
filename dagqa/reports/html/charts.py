"""The geometry of a histogram, and numbers as people read them."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import partial
from itertools import zip_longest

from dagqa.facts.data import Histogram

WIDTH = 280
HEIGHT = 40
_PADDING = 0.04
_THINNEST = 3
_LETTER = 6.4
_GAP = 10


@dataclass
class Plot:
    inside: str
    """The SVG path of the bars of the values that are allowed."""
    outside: str
    band: tuple[float, float] | None
    """The left edge and the width of the allowed range."""
    limits: list[float]
    bounds: list[tuple[float, str]]
    """Where the label of each bound starts, and its text."""
    strays: list[float]
    """Where the least and the greatest value lie, when they are not allowed."""
    ends: list[str]
    """The labels of the axis. There is one if all lies on one point."""
    summary: str


def plot(histogram: Histogram) -> Plot:
    """Lay out a histogram as SVG coordinates and labels."""
    low, high = histogram.allowed
    least, most = histogram.least, histogram.most
    # A bound far from the data would squeeze the bars into a sliver, so the band then runs off the edge.
    reach = (most - least) or max(abs(most), 1)
    near = [bound for bound in (low, high) if bound is not None and least - reach <= bound <= most + reach]
    first, last = min([least, *near]), max([most, *near])
    margin = (last - first) * _PADDING or reach

    def x(value: float) -> float:
        return round(min(max((value - first + margin) / (last - first + 2 * margin), 0), 1) * WIDTH, 1)

    band = (0 if low is None else x(low), WIDTH if high is None else x(high))
    inside, outside = _bars(histogram, x, band)
    points = [first, last, least, most, *(bound for bound in (low, high) if bound is not None)]
    label = _moment_labels(points) if histogram.of_moments else _number_labels(points)
    exact = label if histogram.of_moments else _exact
    bounds = [
        (x(bound), f"{'← ' * (bound < first)}{name} {exact(bound)}{' →' * (bound > last)}")
        for name, bound in (("min", low), ("max", high))
        if bound is not None
    ]
    return Plot(
        inside=inside,
        outside=outside,
        band=None if low is None and high is None else (band[0], round(band[1] - band[0], 1)),
        limits=[x(bound) for bound in near],
        bounds=_side_by_side(bounds),
        strays=[x(value) for value, strays in ((least, histogram.below), (most, histogram.above)) if any(strays)],
        ends=list(dict.fromkeys([label(first), label(last)])),
        summary=f"Values from {label(least)} to {label(most)}",
    )


def _bars(histogram: Histogram, x: Callable[[float], float], band: tuple[float, float]) -> tuple[str, str]:
    """A bin that a bound runs through is split there."""

    def bar(count: int, left: float, right: float, edges: tuple[float, float]) -> str:
        # By the square root, so that a few strays show beside thousands of good values.
        height = max(round(math.sqrt(count / max(histogram.counts)) * (HEIGHT - 2)), 2)
        width = max(min(right, edges[1]) - max(left, edges[0]) - 1, _THINNEST)
        left = min(max(left, edges[0]), edges[1] - width)
        return f"M{left:.1f} {HEIGHT}v-{height}h{width:.1f}v{height}z" if count else ""

    inside = outside = ""
    for number, (count, below, above) in enumerate(
        zip_longest(histogram.counts, histogram.below, histogram.above, fillvalue=0)
    ):
        left = x(max(histogram.start + number * histogram.width, histogram.least))
        right = x(min(histogram.start + (number + 1) * histogram.width, histogram.most))
        inside += bar(count - below - above, left, right, band)
        outside += bar(below, left, right, (0, band[0])) + bar(above, left, right, (band[1], WIDTH))
    return inside, outside


def _side_by_side(labels: list[tuple[float, str]]) -> list[tuple[float, str]]:
    """Centre each label on its place, as far as the edges and the other label allow."""
    widths = [len(text) * _LETTER for _, text in labels]
    placed, free = [], 0.0
    for number, (place, text) in enumerate(labels):
        needed = sum(widths[number:]) + _GAP * len(widths[number + 1 :])
        start = max(min(place - widths[number] / 2, WIDTH - needed), free)
        placed.append((round(start, 1), text))
        free = start + widths[number] + _GAP
    return placed


def share(part: int, whole: int) -> str:
    """Never 0% for some, nor 100% for not all."""
    if part in (0, whole):
        return "100%" if part else "0%"
    percent = part / whole * 100
    return "<0.1%" if percent < 0.1 else ">99.9%" if percent > 99.9 else f"{round(percent, 1):g}%"


def duration(seconds: float) -> str:
    return f"{seconds:.2f} s" if seconds >= 1 else f"{seconds * 1000:.0f} ms" if seconds >= 0.001 else "<1 ms"


def _number_labels(points: list[float]) -> Callable[[float], str]:
    def with_digits(digits: int, number: float) -> str:
        is_large = 1000 <= abs(number) < 1e13
        return f"{number:,.{digits - 4}f}" if is_large else f"{number:.{digits}g}"

    return _shortest([partial(with_digits, digits) for digits in range(4, 18)], points)


def _moment_labels(points: list[float]) -> Callable[[float], str]:
    """Times that differ by less than a second lose their day, for want of room."""

    def cut(part: slice, seconds: float) -> str:
        try:
            return (datetime(1970, 1, 1) + timedelta(seconds=seconds)).isoformat(" ", "microseconds")[part]
        except OverflowError:
            return ("9999-12-31 23:59:59.999999" if seconds > 0 else "0001-01-01 00:00:00.000000")[part]

    parts = [slice(10), slice(16), slice(19), slice(11, 26)]
    return _shortest([partial(cut, part) for part in parts], points[:2])


def _shortest(ways: Sequence[Callable[[float], str]], points: list[float]) -> Callable[[float], str]:
    """The first way to write them in which different points read differently."""
    return next((way for way in ways if len(set(map(way, points))) == len(set(points))), ways[-1])


def _exact(number: float) -> str:
    return f"{number:,.15g}"
