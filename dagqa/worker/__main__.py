"""The interpreter that imports Airflow once and forks a worker whenever the pool asks. It runs no checked code."""

import gc

gc.disable()  # Collecting while importing Airflow costs a third of the time and frees nothing.

import contextlib  # noqa: E402
import os  # noqa: E402
import shutil  # noqa: E402
import sys  # noqa: E402

from dagqa.worker.forking import fork_workers  # noqa: E402

try:
    fork_workers(int(sys.argv[1]))
except (EOFError, ConnectionError):
    pass  # The pool is closed, or its process was killed.
finally:
    with contextlib.suppress(ChildProcessError):
        while True:
            os.wait()
    shutil.rmtree(sys.argv[2], ignore_errors=True)
os._exit(0)
