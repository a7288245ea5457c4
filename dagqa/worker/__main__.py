"""The interpreter that imports Airflow once and forks a worker whenever the pool asks. It runs no checked code."""

import gc

gc.disable()  # Collecting while importing Airflow costs a third of the time and frees nothing.

import os  # noqa: E402
import sys  # noqa: E402
from pathlib import Path  # noqa: E402

from dagqa.sandbox.paths import remove_scratch  # noqa: E402
from dagqa.worker.forking import fork_workers  # noqa: E402

try:
    fork_workers(int(sys.argv[1]))
finally:
    remove_scratch(Path(sys.argv[2]))
os._exit(0)
