"""Times a warm `run_dag` and `run_task` beside a warm `dag.test()`, on a DAG of ten Python tasks.

python benchmarks/fixtures.py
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
TIMING = """
import statistics, sys, time

def report(label, call, times):
    call(), call()
    taken = []
    for _ in range(times):
        start = time.perf_counter()
        call()
        taken.append(time.perf_counter() - start)
    with open("figures", "a") as figures:
        print(f"{label:12} {statistics.median(taken) * 1000:7.1f} ms, best {min(taken) * 1000:7.1f}", file=figures)
"""
OURS = """
def test_speed(run_dag, run_task):
    assert run_dag("chain").xcom("step9") == 10
    report("run_dag", lambda: run_dag("chain"), 30)
    report("run_task", lambda: run_task("chain", "step1", xcoms={"step0": 1}), 100)
"""
AIRFLOWS = """
sys.path.insert(0, "dags")
from chain import dag
assert dag.test().state == "success"
report("dag.test()", dag.test, 5)
"""


def main() -> None:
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
        }
        for command in (["-m", "pytest", "test_speed.py"], ["-m", "airflow", "db", "migrate"], ["theirs.py"]):
            done = subprocess.run([sys.executable, *command], cwd=root, env=env, capture_output=True, text=True)
            if done.returncode:
                sys.exit(done.stdout[-2000:] + done.stderr[-2000:])
        print((root / "figures").read_text(), end="")


if __name__ == "__main__":
    main()
