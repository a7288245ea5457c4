"""`python -m dagqa`."""

from dagqa.cli import console

console()
