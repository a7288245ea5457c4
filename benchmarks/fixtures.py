"""Times a warm `run_dag`, `run_task` or `dag.test()` on a DAG of ten Python tasks.

python -m benchmarks.fixtures run_dag
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

DAG = """
from datetime import datetime
try:
    from airflow.sdk import DAG, task
except ImportError:
    from airflow.decorators import task
    from airflow.models import DAG

@task
def step(number):
    return number + 1

with DAG("chain", schedule="@daily", start_date=datetime(2025, 1, 1), catchup=False) as dag:
    number = 0
    for index in range(10):
        number = step.override(task_id=f"step{index}")(number)
"""
TIMING = f"""
import sys
sys.path += [{str(Path(__file__).parents[1])!r}, "dags"]
from benchmarks.timing import time_steps

def report(call, times):
    with open("figures", "w") as figures:
        figures.write(time_steps(lambda: call() and None, times))
"""
OURS = """
def test_run_dag(run_dag):
    assert run_dag("chain").xcom("step9") == 10
    report(lambda: run_dag("chain"), 30)

def test_run_task(run_task):
    report(lambda: run_task("chain", "step1", xcoms={"step0": 1}), 100)
"""
AIRFLOWS = """
from chain import dag
assert dag.test().state == "success"
report(dag.test, 5)
"""
COMMANDS = {
    "run_dag": [["-m", "pytest", "test_speed.py::test_run_dag"]],
    "run_task": [["-m", "pytest", "test_speed.py::test_run_task"]],
    "dag.test": [["-m", "airflow", "db", "migrate"], ["theirs.py"]],
}


def main(call: str) -> None:
    with tempfile.TemporaryDirectory() as folder:
        root = Path(folder)
        (root / "dags").mkdir()
        for name, text in {
            "dags/chain.py": DAG,
            "test_speed.py": TIMING + OURS,
            "theirs.py": TIMING + AIRFLOWS,
        }.items():
            (root / name).write_text(text)
        env = os.environ | {"AIRFLOW_HOME": folder, "AIRFLOW__CORE__LOAD_EXAMPLES": "False"}
        env |= {
            "AIRFLOW__DATABASE__SQL_ALCHEMY_CONN": f"sqlite:///{folder}/airflow.db",
            "AIRFLOW__CORE__FERNET_KEY": "",
            "AIRFLOW__CORE__DAGS_FOLDER": f"{folder}/dags",
        }
        for command in COMMANDS[call]:
            done = subprocess.run([sys.executable, *command], cwd=root, env=env, capture_output=True, text=True)
            if done.returncode:
                sys.exit(done.stdout[-2000:] + done.stderr[-2000:])
        print((root / "figures").read_text())


if __name__ == "__main__":
    main(sys.argv[1])
