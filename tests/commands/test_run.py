import shlex
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

from dagqa.commands.run import _below, _parts_of
from tests.support.projects import check, run_module, write_project

ORDERS = """
    import sqlite3, subprocess, sys
    from datetime import datetime
    from pathlib import Path
    from airflow import DAG
    from airflow.decorators import task
    from airflow.models import Variable
    from airflow.operators.bash import BashOperator

    def price(row):
        return row["price"]

    params = {"version": "1", "rows": 1, "fail": False}
    with DAG("orders", schedule="@daily", start_date=datetime(2025, 1, 1), catchup=False, params=params):
        @task
        def extract(ds=None, params=None):
            print("given", params["version"], params["rows"] + 1, Variable.get("api_token"), "\\x1bc")
            print("to stderr", file=sys.stderr)
            subprocess.run("echo from a child", shell=True)
            Path("out").mkdir(exist_ok=True)
            Path(f"out/{ds}.csv").write_text("id\\n1\\n2\\n")
            Path("stale.txt").unlink()
            with sqlite3.connect("out/shop.db") as shop:
                shop.execute("CREATE TABLE sold AS SELECT 1 AS id")

        @task(retries=1)
        def total(params=None):
            return params["fail"] and price({})

        report = BashOperator(task_id="report", bash_command="report.sh", env={"DB_PASSWORD": "in-the-dag-file"})
        first = extract()
        first >> total() >> report
        first >> BashOperator(task_id="aside", bash_command="exit {{ params.fail | int }}")

    with DAG("stuck", schedule="@monthly", start_date=datetime(2025, 1, 1)):
        @task
        def wait(ds=None):
            print("before the wait", ds)
            while True:
                pass
        wait()
"""
FILES = {
    "dags/orders.py": ORDERS,
    "dags/report.sh": "echo day {{ ds }}\necho $DB_PASSWORD\n",
    "dagqa.toml": 'variables = { api_token = "of-the-project" }',
    "stale.txt": "",
}


@pytest.mark.airflow
def test_a_run_shows_its_tasks_and_keeps_what_it_wrote_without_overwriting(tmp_path):
    root = write_project(tmp_path / "project", FILES)
    arguments = "run", "orders", "--date", "2025-03-01", "--param", "version=1.10", "--param", "rows=2"
    done = run_module(root, "dagqa", *arguments, "--keep", tmp_path / "kept")
    assert done.returncode == 0, done.stdout + done.stderr
    for line in (
        "extract\n",
        "  │ given 1.10 3 *** \\x1bc\n  │ to stderr\n  │ from a child\n",
        "  bash_command:\n    echo day 2025-03-01\n",
        "  out/2025-03-01.csv: new, 2 rows\n  table sold of out/shop.db: 1 row\n  stale.txt: removed\n",
        "Succeeded: orders for 2025-03-01 (4 succeeded).\n",
    ):
        assert line in done.stdout
    assert "in-the-dag-file" not in done.stdout
    assert (root / "stale.txt").exists() and not (root / "out").exists()
    assert (tmp_path / "kept/out/2025-03-01.csv").read_text() == "id\n1\n2\n"

    (tmp_path / "kept/out/2025-03-01.csv").unlink()
    (tmp_path / "kept/out/shop.db").write_text("mine")
    failing = run_module(root, "dagqa", *arguments, "--param=fail=true", "--task=report", "--keep", tmp_path / "kept")
    assert 'File "dags/orders.py", line 10, in price' in failing.stdout
    assert "KeyError: 'price'\n  up for retry in" in failing.stdout and "total, try 2\n" in failing.stdout
    assert "Upstream failed: report.\n" in failing.stdout and "aside" not in failing.stdout
    assert "Failed: orders for 2025-03-01 (" in failing.stdout
    assert failing.returncode == 2 and "would overwrite" in failing.stderr
    assert [(file.name, file.read_text()) for file in (tmp_path / "kept/out").iterdir()] == [("shop.db", "mine")]


def test_the_log_comes_although_the_task_never_ends_and_a_time_limit_is_a_failure(tmp_path):
    root = write_project(
        tmp_path, {**FILES, "dagqa.toml": "limits.task-seconds = 1\ndag.stuck.logical-date = 2025-03-04"}
    )
    command = [sys.executable, "-m", "dagqa", "run", "stuck"]
    with subprocess.Popen(command, cwd=root, stdout=subprocess.PIPE, text=True) as process:
        assert [process.stdout.readline(), process.stdout.readline()] == ["wait\n", "  │ before the wait 2025-04-01\n"]
        assert "Not finished: Task wait (dags/orders.py:" in process.stdout.read()
    assert process.returncode == 1


@pytest.mark.parametrize(
    ("name", "kept"),
    [("out/a.csv", "out/a.csv"), ("/tmp/a", "_root/tmp/a"), ("s3://bucket/../../../a", "_s3/bucket/__/__/__/a")],
)
def test_nothing_is_kept_outside_the_folder(tmp_path, name, kept):
    assert _below(tmp_path, _parts_of(name)) == tmp_path / kept


FAULTY = """
    import sqlite3
    from contextlib import closing
    from datetime import datetime
    from pathlib import Path
    from airflow import DAG
    from airflow.decorators import task
    from airflow.models import Variable
    from airflow.sdk import Asset

    with DAG("maker", schedule="@daily", start_date=datetime(2025, 1, 1), catchup=False):
        task(lambda ds: Path("day.txt").write_text(ds), task_id="make", outlets=[Asset("days")])()

    with DAG("closing", schedule=Asset("days"), start_date=datetime(2025, 1, 1)):
        @task
        def blocked():
            return Variable.get("not_given")

        @task
        def close():
            with closing(sqlite3.connect("shop.db")) as shop:
                rows = shop.execute("SELECT id FROM orders").fetchall()
            if rows and Path("day.txt").read_text() == "2025-01-03":
                return count_of(rows)

        blocked() >> close()
"""


def test_a_finding_gives_the_command_that_shows_its_failure(tmp_path):
    """It takes made-up rows, another date than the usual, the DAG before it, and going past a blocked task."""
    with closing(sqlite3.connect(tmp_path / "shop.db")) as shop:
        shop.execute("CREATE TABLE orders (id INTEGER)")
    [finding] = check(tmp_path, {"dags/closing.py": FAULTY}, select=("task-fails",)).findings
    done = run_module(tmp_path, *shlex.split(finding.debug.partition(" --project")[0]))
    assert done.returncode == 1 and "NameError: name 'count_of'" in done.stdout
    assert "It started from what these left: maker.\nWith made-up rows in orders.\n" in done.stdout
    assert "Not finished: blocked (" in done.stdout and "\nFailed: closing for 2025-01-03" in done.stdout
