"""The geometry of a histogram, and numbers as people read them."""

import math
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from dagqa.facts.data import Histogram

WIDTH = 280
HEIGHT = 40
_PADDING = 0.04


@dataclass
class Plot:
    inside: str
    """The SVG path of the bars that reach into the allowed range."""
    outside: str
    band: tuple[float, float] | None
    """The left edge and the width of the allowed range."""
    limits: list[float]
    strays: list[float]
    """Where the least and the greatest value lie, when they are not allowed."""
    left: str
    right: str
    summary: str


def plot(histogram: Histogram) -> Plot:
    low, high = histogram.allowed
    least, most = histogram.least, histogram.most
    # A bound far from the data would squeeze the bars into a sliver, so the band then runs off the edge.
    reach = (most - least) or max(abs(most), 1)
    near = [bound for bound in (low, high) if bound is not None and least - reach <= bound <= most + reach]
    first, last = min([least, *near]), max([most, *near])
    margin = (last - first) * _PADDING or reach

    def x(value: float) -> float:
        return round(min(max((value - first + margin) / (last - first + 2 * margin), 0), 1) * WIDTH, 1)

    def is_outside(start: float, end: float) -> bool:
        return (low is not None and end < low) or (high is not None and start > high)

    bars = {False: "", True: ""}
    for number, count in enumerate(histogram.counts):
        start = max(histogram.start + number * histogram.width, least)
        end = min(math.nextafter(histogram.start + (number + 1) * histogram.width, -math.inf), most)
        # By the square root, so that a few strays show beside thousands of good values.
        height = max(round(math.sqrt(count / max(histogram.counts)) * (HEIGHT - 2)), 2)
        width = round(max(x(end) - x(start) - 1, 3), 1)
        bars[is_outside(start, end)] += f"M{x(start)} {HEIGHT}v-{height}h{width}v{height}z" if count else ""
    band_start, band_end = 0 if low is None else x(low), WIDTH if high is None else x(high)
    label = _day if histogram.of_moments else _short
    return Plot(
        inside=bars[False],
        outside=bars[True],
        band=None if low is None and high is None else (band_start, round(band_end - band_start, 1)),
        limits=[x(bound) for bound in near],
        strays=[x(value) for value in {least, most} if is_outside(value, value)],
        left=label(first),
        right=label(last),
        summary=f"Values from {label(least)} to {label(most)}",
    )


def share(part: int, whole: int) -> str:
    """Never 0% for some, nor 100% for not all."""
    if part in (0, whole):
        return "100%" if part else "0%"
    percent = part / whole * 100
    return "<0.1%" if percent < 0.1 else ">99.9%" if percent > 99.9 else f"{round(percent, 1):g}%"


def duration(seconds: float) -> str:
    return f"{seconds:.2f} s" if seconds >= 1 else f"{seconds * 1000:.0f} ms" if seconds >= 0.001 else "<1 ms"


def _short(number: float) -> str:
    return f"{number:,.0f}" if 1000 <= abs(number) < 1e13 else f"{number:.4g}"


def _day(seconds: float) -> str:
    try:
        return (datetime(1970, 1, 1, tzinfo=UTC) + timedelta(seconds=seconds)).date().isoformat()
    except OverflowError:
        return "9999-12-31" if seconds > 0 else "0001-01-01"
