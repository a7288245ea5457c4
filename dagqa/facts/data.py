"""What validating data showed.

Everything that comes from the data is held as `str` in lists, dicts and structs, so that masking reaches it.
"""

from typing import Any, Literal

from msgspec import Struct

from dagqa.findings import Trace

Refusal = Literal["malformed", "empty", "ambiguous", "too-large", "unreadable", "contract"]
Format = Literal["json", "csv", "parquet", "table"]
Kind = Literal["null", "range", "duplicate", "choice", "pattern", "type", "count", "column", "other", "crash", "nan"]


class Offender(Struct):
    record: int
    """Counted from 1."""
    value: str
    """As JSON."""
    cause: str | None = None
    """Set when it is not even of the kind that the range is of."""


class ExpectationResult(Struct):
    """What Great Expectations said of one expectation."""

    expectation: str
    kind: Kind
    success: bool
    asks: str
    """The expectation in words: `between 1 and 10`."""
    column: str | None = None
    unexpected: int | None = None
    """None when the expectation is about the records as a whole."""
    considered: int | None = None
    mostly: float | None = None
    offenders: list[Offender] = []
    observed: str | None = None
    """The observed value, or the cause when the expectation could not be judged."""
    warns: bool = False
    """The suite gives it a severity below critical."""


class Histogram(Struct):
    start: float
    width: float
    counts: list[int]
    """Of bins of that width, from `start` on."""
    least: float
    most: float
    of_moments: bool = False
    """The numbers are seconds since 1970."""
    allowed: tuple[float | None, float | None] = (None, None)
    below: list[int] = []
    """How many of each bin's values are too low. A bound may lie within a bin."""
    above: list[int] = []


class Column(Struct):
    name: str
    seen: int
    """The records that were profiled: all of them, or the first ones for a column that no contract names."""
    nulls: int
    types: list[str] = []
    histogram: Histogram | None = None


class NonFinite(Struct):
    """The first bare `NaN` or `Infinity` of a JSON file."""

    token: str
    line: int


class Dataset(Struct):
    path: str
    records: int = 0
    violations: dict[str, int] = {}
    """Offending records for each column, including those that `mostly` tolerates."""
    error: str | None = None
    refusal: Refusal | None = None
    error_line: int | None = None
    suite: str | None = None
    """Set when the fault lies in this suite and not in the data."""
    contract: str | None = None
    """None when it was only checked for being well-formed."""
    verdicts: list[ExpectationResult] = []
    columns: list[Column] = []
    dag_id: str | None = None
    task_id: str | None = None
    trace: Trace = ()
    """The line that wrote it. Empty for a file that existed already."""
    great_expectations: dict[str, Any] | None = None
    """Great Expectations' own validation result."""
    format: Format = "json"
    title: list[str] = []
    """The lines above a CSV file's header, which are no records."""
    non_finite: NonFinite | None = None
    file: str | None = None
    """The database of a table that existed already."""

    @property
    def passed(self) -> bool:
        if self.error is not None:
            # Beyond dagqa's limits is no fault of a file that nobody asked to validate.
            return self.refusal == "too-large" and self.contract is None
        return not self.non_finite and all(verdict.success or verdict.warns for verdict in self.verdicts)
