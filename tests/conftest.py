import atexit
import os
import shutil
import signal
import tempfile

from hypothesis import settings

settings.register_profile("dagqa", derandomize=True, deadline=None, database=None)
settings.load_profile("dagqa")

# These would change what the dagqa under test prints and caches, and put its findings into the real job's summary.
for name in ("CI", "GITHUB_ACTIONS", "GITHUB_STEP_SUMMARY", "FORCE_COLOR", "NO_COLOR"):
    os.environ.pop(name, None)

# A shell's background job ignores Ctrl-C, and so would every process that a test interrupts.
signal.signal(signal.SIGINT, signal.default_int_handler)

scratch = tempfile.mkdtemp(prefix="dagqa-tests-")
atexit.register(shutil.rmtree, scratch, ignore_errors=True)
os.environ["AIRFLOW_HOME"] = os.path.join(scratch, "airflow")  # Some tests import Airflow into this process.
os.environ["DAGQA_CACHE_DIR"] = os.path.join(scratch, "cache")
