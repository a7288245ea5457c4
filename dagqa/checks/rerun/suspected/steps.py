"""Defines a step: one thing that a task does to a table or a file, in SQL, a shell or Python."""

from typing import Literal

from msgspec import Struct

from dagqa.facts.source import UNKNOWN_PART, VARYING_PART
from dagqa.findings import Place, Trace

Kind = Literal["append", "replace", "remove", "create", "read", "varying"]


class Step(Struct, frozen=True):
    kind: Kind
    target: str
    on_table: bool = False
    certain: bool = True
    whole: bool = False
    """It empties the whole table."""
    cause: str | None = None
    """The call that makes the target, or the rows that are selected, vary."""
    line: int = 0
    """Within the SQL or the script, counted from 0."""
    origin: Place | None = None
    task_id: str = ""
    trace: Trace = ()

    @property
    def name(self) -> str:
        """The target with its unknown parts alike. A table goes without its schema, which may be left to a default."""
        name = self.target.replace(VARYING_PART, UNKNOWN_PART)
        if self.on_table:
            return name.partition("$")[0].replace(":", ".").rpartition(".")[2].strip('`"[] ').lower()
        return name.removeprefix("./")

    @property
    def is_named(self) -> bool:
        return bool(self.name.replace(UNKNOWN_PART, "").strip("/._"))

    @property
    def is_log_file(self) -> bool:
        """Whether it is a `.log` file. Only a real run can tell whether one holds records, so none is suspected."""
        return not self.on_table and self.target.endswith(".log")

    @property
    def known_start(self) -> str:
        return self.name.partition(UNKNOWN_PART)[0]

    @property
    def shown(self) -> str:
        if not self.is_named:
            return "a table" if self.on_table else "a file"
        return (self.name if self.on_table else self.target).replace(UNKNOWN_PART, "…").replace(VARYING_PART, "…")

    @property
    def decides(self) -> str:
        if self.target == "the request":
            return "what is requested"
        if VARYING_PART in self.target:
            return f"the name of {'a table' if self.on_table else 'a file'}"
        return "which rows are selected"

    def may_touch(self, other: "Step") -> bool:
        """Tell whether the two could be about the same thing, whatever fills their unknown parts."""
        if self.on_table != other.on_table:
            return False
        mine, theirs = self.name.split(UNKNOWN_PART), other.name.split(UNKNOWN_PART)
        if self.kind == "remove" and not self.on_table:
            mine.append("")  # It may be a folder above.
        if len(mine) == len(theirs) == 1:
            return mine == theirs
        starts = mine[0].startswith(theirs[0]) or theirs[0].startswith(mine[0])
        return starts and (mine[-1].endswith(theirs[-1]) or theirs[-1].endswith(mine[-1]))


ANY_TABLE = Step("remove", UNKNOWN_PART, on_table=True, certain=False)
"""Stands for something that could not be read, and so may be the delete that makes a load safe."""
ANY_FILE = Step("remove", UNKNOWN_PART, certain=False)
