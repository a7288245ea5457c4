"""The installed Airflow's version."""

import re

import airflow

VERSION = tuple(int(part) for part in re.findall(r"\d+", airflow.__version__)[:3])
AIRFLOW_3 = VERSION >= (3,)
