"""What the user asked of one run, on the command line or through pytest."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Options:
    files: frozenset[str] | None = None
    """The DAG files to report on, from the project root. None means all."""
    select: tuple[str, ...] = ()
    ignore: tuple[str, ...] = ()
    cache: bool = True
    explore: int = 0
    under_pytest: bool = False
    """A finding then gives a pytest command to reproduce it."""
    every_fault: bool = False
    """Report all that the scenarios show of a DAG, as a baseline needs, and not only the first fault."""
