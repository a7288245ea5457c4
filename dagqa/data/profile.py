"""What each column holds. A contract's columns are counted in full, the others in the first records."""

from typing import Any

from dagqa.config.bounds import Bounds
from dagqa.data import feed
from dagqa.data.columns import flattened, is_null, scale_of
from dagqa.data.histogram import Bins
from dagqa.data.showing import TYPE_NAMES, encodable
from dagqa.facts.data import Column

SAMPLE_RECORDS = 5_000
_SAMPLE_CHARACTERS = 4 * 1024 * 1024
_MOST_NAMES = 2_000
_MOST_COLUMNS = 100


class Profile:
    def __init__(self) -> None:
        self.wants_more = True
        self._sampled = 0
        self._sample: dict[str, list[Any]] = {}
        self._counted: dict[str, tuple[int, int]] = {}
        self._ranges: dict[str, tuple[Bounds, Bins]] = {}

    @property
    def names(self) -> list[str]:
        return list(self._sample)

    def sample(self, records: list[Any], offset: int) -> None:
        for record in records[: SAMPLE_RECORDS - self._sampled]:
            self._sampled += 1
            for name, value in dict(flattened(record)).items() if type(record) is dict else [("(value)", record)]:
                if name in self._sample or len(self._sample) < _MOST_NAMES:
                    self._sample.setdefault(name, []).append(value)
        self.wants_more = self._sampled < SAMPLE_RECORDS and offset < _SAMPLE_CHARACTERS

    def count_nulls(self, name: str, nulls: int, records: int) -> None:
        self._counted[name] = records, nulls

    def count_in_range(self, name: str, scale: feed.Array, bounds: Bounds) -> None:
        first, bins = self._ranges.setdefault(name, (bounds, Bins(bounds.of_moments, feed.edges(bounds))))
        if first is bounds:  # A column with two ranges is drawn with its first.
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
        types = sorted({TYPE_NAMES[kind] for kind in set(map(type, values))})
        seen, nulls = self._counted.get(name, (self._sampled, self._sampled - len(values)))
        column = Column(encodable(name), seen, nulls, types)
        if name in self._ranges:
            column.histogram = self._ranges[name][1].histogram()
        elif scale := scale_of(values):
            bins = Bins(of_moments=scale == "moment")
            bins.add(feed.on_a_scale(values, of_moments=scale == "moment"))
            column.histogram = bins.histogram()
        return column
