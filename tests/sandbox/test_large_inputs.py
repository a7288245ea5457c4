"""Both sandboxes give the same verdicts, however large the inputs and whatever lies beside them."""

import contextlib
import json
import sqlite3

import pytest

from tests.sandbox.machines import BOTH, new_site
from tests.sandbox.test_real_runs import DAG
from tests.support.projects import write_project

pytestmark = pytest.mark.airflow

SHELL = "subprocess.run(['bash', '-c', {!r}], check=True)".format
WALK = "[name for _, _, names in os.walk('many') for name in names]"
EXECUTE = "sqlite3.connect('large/shop.db', isolation_level=None).execute({!r})".format
APPENDING = {
    "find_large": SHELL("find large -type f -name '*.csv' -exec head -n 1 {} + >> all.csv"),
    "find_many": SHELL("find many -type f -name 9999.csv -exec cat {} + >> all.csv"),
    "grep_large": SHELL("grep -r needle large >> hits.csv || true"),
    "grep_many": SHELL("grep -r --include='99*' needle . >> hits.csv || true"),
    "walk": f"print(*{WALK}[9999:], end='', file=open('names.txt', 'a'))",
    "insert": EXECUTE("INSERT INTO totals SELECT count(*) FROM blobs"),
}
REPLACING = {
    "count_many": SHELL("find many -type f | wc -l > count; test $(cat count) = 10000"),
    "replace_row": EXECUTE("REPLACE INTO totals(rowid, n) SELECT 1, count(*) FROM blobs"),
    "beside_tools": SHELL(".venv/bin/tool < .git/HEAD > out; test $(cat out) = ref"),
}


@pytest.fixture(scope="module")
def project():
    with new_site() as (site, root):
        files = {f"many/{number % 7}/{number}.csv": "hay\n" for number in range(10_000)}
        files |= {f"many/{9999 % 7}/9999.csv": "needle\n", "large/orders.csv": "needle\n" + "hay\n" * 5 * 2**18}
        files |= {".git/HEAD": "ref", ".venv/pyvenv.cfg": "", ".venv/bin/tool": "#!/bin/sh\ncat"}
        for name, body in (APPENDING | REPLACING).items():
            files[f"dags/{name}.py"] = DAG.format(name=name, top="", body=body)
        write_project(root, files)
        (root / ".venv/bin/tool").chmod(0o755)
        with open(root / "unrelated.bin", "wb") as huge:
            huge.truncate(10 * 2**30)
        with contextlib.closing(sqlite3.connect(root / "large/shop.db")) as database:
            database.executescript("CREATE TABLE totals(n); CREATE TABLE blobs AS SELECT zeroblob(5 << 20) AS b")
        yield site, root


@pytest.mark.parametrize("machine", BOTH, ids=str)
def test_tasks_meet_real_files(project, machine):
    site, root = project
    command = ["check", "--no-cache", "--select", "load,rerun", "--report", site / f"{machine}.json"]
    machine.start(site, {"root": root, "command": command}).communicate()
    dags = json.loads((site / f"{machine}.json").read_text())["dags"]
    expected = dict.fromkeys(APPENDING, "not-idempotent") | dict.fromkeys(REPLACING, "idempotent")
    assert {each["dag_id"]: each["rerun"] for each in dags} == expected, [each["reason"] for each in dags]
