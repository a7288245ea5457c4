"""top-level: a process is started every time that the file is parsed."""

import subprocess

from airflow.providers.standard.operators.bash import BashOperator
from airflow.sdk import DAG

SYSTEM = subprocess.run(["uname"], capture_output=True, text=True, check=True).stdout.strip()

with DAG("busy_parse", schedule=None):
    BashOperator(task_id="announce", bash_command=f"echo 'Running on {SYSTEM}'")
