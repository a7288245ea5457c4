"""The installed Airflow's version. Asking does not import Airflow."""

from importlib.metadata import version

from packaging.version import Version

VERSION = Version(version("apache-airflow")).release
AIRFLOW_3 = VERSION >= (3,)
