import signal
import subprocess
import sys
import threading

import psutil

from tests.support.projects import write_project

DAG = """
from datetime import datetime
from airflow import DAG
from airflow.operators.bash import BashOperator
with DAG("export", schedule="@daily", start_date=datetime(2025, 1, 1), catchup=False):
    BashOperator(task_id="write", bash_command="cd $AIRFLOW_HOME && . ./tools/write.sh ")
"""


def test_each_change_gets_a_round_and_nothing_is_left_behind(tmp_path):
    root = write_project(tmp_path / "project", {"dags/keep.txt": "", "tools/write.sh": "echo 1 >> out.csv"})
    (tmp_path / "tmp").mkdir()
    command = [
        "env",
        f"TMPDIR={tmp_path / 'tmp'}",
        sys.executable,
        "-m",
        "dagqa",
        "check",
        "--watch",
        "--report=r.json",
    ]
    with subprocess.Popen(command, cwd=root, stdout=subprocess.PIPE, text=True) as process:
        (patience := threading.Timer(300, process.kill)).start()

        def round_after(files):
            for name, text in files.items():  # In one step each, so that no round sees a file half written.
                (tmp_path / "draft").write_text(text)
                (tmp_path / "draft").replace(root / name)
            lines = []
            for line in process.stdout:
                lines.append(line)
                if line.startswith(("Passed", "Failed")):
                    break
            return "".join(lines)

        try:
            assert "No DAG files found" in round_after({})
            assert "rerun-changes-output" in round_after({"dags/export.py": DAG})
            mended = round_after({"tools/write.sh": "echo 1 > out.csv", "dags/.export.py.swp": ""})
            assert ", tools/write.sh ──" in mended and "1 idempotent.\nPassed" in mended
            assert "dagqa.toml" in round_after({"dagqa.toml": "no such = "})
            assert "Passed" in round_after({"dagqa.toml": 'select = ["load"]'})
            assert "dags/second.py:1" in round_after({"dags/second.py": f"import no_such_package{DAG}"})
            family = psutil.Process(process.pid).children(recursive=True)
            process.send_signal(signal.SIGINT)
            assert process.stdout.read() == "" and process.wait() == 130
        finally:
            patience.cancel()
            process.kill()
    assert family and not any(each.is_running() for each in family)
    assert not any((tmp_path / "tmp").iterdir())
