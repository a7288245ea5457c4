"""The installed Airflow's version, and what is decided before it is imported. This does not import Airflow."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import version

from packaging.version import Version

VERSION = Version(version("apache-airflow")).release
AIRFLOW_3 = VERSION >= (3,)

TESTED = ((2, 9), (2, 10), (2, 11), (3, 0), (3, 1), (3, 4))
"""The releases that CI runs."""
SHORTCUTS = VERSION[:2] in TESTED and not os.environ.get("DAGQA_NO_SHORTCUTS")
"""Whether Airflow is patched for the sake of speed."""


def untested_note() -> str | None:
    if VERSION[:2] in TESTED:
        return None
    tested = ", ".join(f"{major}.{minor}" for major, minor in TESTED)
    return f"dagqa has not been tested with Airflow {VERSION[0]}.{VERSION[1]}, only with {tested}."


@contextmanager
def without_local_settings() -> Iterator[None]:
    """Keep Airflow's import from running the user's `airflow_local_settings.py`, since there is no sandbox yet."""
    sys.modules["airflow_local_settings"] = None  # type: ignore[assignment]
    try:
        yield
    finally:
        del sys.modules["airflow_local_settings"]
