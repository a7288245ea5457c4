"""`[[tool.dagqa.data]]`: what produced JSON must look like."""

from typing import Annotated, Any

from msgspec import Meta

from dagqa.config.patterns import matches_glob
from dagqa.config.table import Table

XCOM = "xcom://"

Share = Annotated[float, Meta(gt=0, le=1)]
Size = Annotated[int, Meta(ge=0)]


class Tolerance(Table):
    mostly: Share | None = None
    """The share of records that must comply."""


class Range(Tolerance):
    min: Any = None
    """A number, a TOML date or date-time, or an ISO string."""
    max: Any = None
    strict_min: bool = False
    strict_max: bool = False

    def __post_init__(self) -> None:
        from dagqa.config.bounds import Bounds

        Bounds.of(self.min, self.max, self.strict_min, self.strict_max)


class RecordCount(Table):
    min: Size | None = None
    max: Size | None = None

    def __post_init__(self) -> None:
        if self.min is None and self.max is None:
            raise ValueError("give min, max or both")
        if self.min is not None and self.max is not None and self.min > self.max:
            raise ValueError(f"min ({self.min}) is above max ({self.max})")


class Terms(Table):
    """What is asked of the records, wherever they come from."""

    suite: str | None = None
    """A Great Expectations suite, from the project root."""
    not_null: list[str] | dict[str, Tolerance] = []
    between: dict[str, Range] = {}
    unique: list[str | Annotated[list[str], Meta(min_length=2)]] = []
    """Columns, or lists of columns that are unique together."""
    one_of: dict[str, Annotated[list[str | int | float | bool], Meta(min_length=1)]] = {}
    count: Size | RecordCount | None = None
    mostly: Share | None = None
    """For every inline term that does not set its own."""
    records: str | None = None
    """The dotted name of the list of records in an envelope, or "." for the object itself."""
    allow_empty: bool = False

    @property
    def name(self) -> str:
        return self.suite or "inline terms"

    @property
    def asks_nothing(self) -> bool:
        return not (self.suite or self.not_null or self.between or self.unique or self.one_of) and self.count is None


class Contract(Terms):
    files: str | list[str] | None = None
    """Globs from the project root, or absolute."""
    xcom: str | None = None
    """The id of the task whose returned value is validated."""
    dag: str | None = None
    """The DAG that produces it. Without it, any DAG may."""

    def __post_init__(self) -> None:
        if bool(self.files) == bool(self.xcom):
            raise ValueError("a data contract needs either files or xcom")

    @property
    def globs(self) -> tuple[str, ...]:
        return (self.files,) if isinstance(self.files, str) else tuple(self.files or ())

    @property
    def name(self) -> str:
        return f"the XCom of {self.xcom}" if self.xcom else ", ".join(self.globs)

    def covers(self, dag_id: str | None, path: str) -> bool:
        """Whether it applies to a file or an `xcom://DAG/TASK`. `dag_id` is None for a file that exists already."""
        if self.dag and dag_id and self.dag != dag_id:
            return False
        if path.startswith(XCOM):
            return path.removeprefix(XCOM).partition("/")[2] == self.xcom
        return any(matches_glob(glob, path) for glob in self.globs)
