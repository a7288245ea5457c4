import os
import random
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from dagqa.cache import Cache
from dagqa.discovery import discover
from tests.support.projects import check, write_project

pytestmark = pytest.mark.airflow

LOAD_TIME = {"ignore": ("run", "rerun", "data")}
DAG = """
import json, os
from datetime import datetime
from pathlib import Path
from airflow import DAG
from airflow.operators.bash import BashOperator
{imports}
HERE = Path(__file__).parent
with DAG("{name}", schedule="@daily", start_date=datetime(2025, 1, 1), catchup=False):
    BashOperator(task_id="work", bash_command={command})
"""
GOOD, BAD = "echo {{ ds }}", "echo {{ no_such_name }}"
READ_IN_C = 'pyarrow.OSFile("dags/texts/in_c.txt").read().decode()'


def dag(name, command, imports=""):
    return DAG.format(name=name, command=command, imports=imports)


FILES = {
    "dags/by_helper.py": dag("by_helper", "commands.TEXT", "from shared import commands"),
    "dags/by_helper_too.py": dag("by_helper_too", "commands.TEXT", "from shared import commands"),
    "dags/by_data.py": dag("by_data", '(HERE / "texts" / "command.txt").read_text()'),
    "dags/by_script.py": dag("by_script", '"texts/script.sh"'),
    "dags/by_listing.py": dag("by_listing", f'{BAD!r} if len(os.listdir(HERE / "flags")) > 1 else "echo"'),
    "dags/by_probe.py": dag("by_probe", f'{BAD!r} if (HERE / "texts" / "probed.txt").exists() else "echo"'),
    "dags/by_env.py": dag("by_env", 'os.environ.get("DAGQA_TEST_COMMAND", "echo")'),
    "dags/by_dotenv.py": dag("by_dotenv", "dotenv.dotenv_values(HERE / 'texts/env')['TEXT']", "import dotenv"),
    "dags/by_itself.py": dag("by_itself", repr(GOOD)),
    "dags/shared/__init__.py": "",
    "dags/shared/commands.py": f"TEXT = {GOOD!r}",
    "dags/texts/command.txt": GOOD,
    "dags/texts/script.sh": GOOD,
    "dags/texts/env": "TEXT=${DAGQA_TEST_COMMAND:-echo}",
    "dags/flags/kept.txt": "",
}
# None removes the file.
EDITS = {
    "dags/shared/commands.py": [f"TEXT = {GOOD!r}", f"TEXT = {BAD!r}"],
    "dags/texts/command.txt": [GOOD, BAD],
    "dags/texts/script.sh": [GOOD, BAD, None],
    "dags/texts/probed.txt": [None, ""],
    "dags/flags/extra.txt": [None, ""],
    "dags/by_itself.py": [dag("by_itself", repr(GOOD)), dag("by_itself", repr(BAD)), dag("by_env", repr(GOOD))],
}


@pytest.fixture
def root(tmp_path, monkeypatch):
    monkeypatch.setenv("DAGQA_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr("dagqa.cache.inputs.today", lambda: "Monday")  # Midnight may pass during a test.
    return settled(write_project(tmp_path / "project", FILES))


def settled(root):
    time.sleep(0.05)  # What changed a moment ago is not trusted to the cache.
    return root


def cached(root):
    return set(Cache(discover(root)).loads())


def test_cached_findings_equal_fresh_ones_after_any_edits(root, monkeypatch):
    check(root, cache=True, **LOAD_TIME)
    seen, chance = set(), random.Random(1)
    for command in (GOOD, BAD, BAD, GOOD, BAD):
        for name, contents in EDITS.items():
            content = chance.choice(contents)
            if content is None:
                (root / name).unlink(missing_ok=True)
            elif chance.random() < 0.8:
                write_project(root, {name: content})
        monkeypatch.setenv("DAGQA_TEST_COMMAND", command)
        with ThreadPoolExecutor(2) as threads:
            kept, fresh = threads.map(lambda cache: check(settled(root), cache=cache, **LOAD_TIME), (True, False))
        assert kept.findings == fresh.findings
        seen.update(path for finding in fresh.findings for path in finding.paths)
    assert len(seen) >= 5


def test_only_what_depends_on_a_change_is_loaded_again(root, monkeypatch):
    untrackable = {
        "dags/clock.py": dag("clock", '"echo" if datetime.now().year else ""'),
        "dags/program.py": dag("program", 'os.popen("date").read()'),
    }
    trackable = {
        "dags/by_requests.py": dag("by_requests", '"echo"', "import requests"),
        "dags/machine_code.py": dag("machine_code", READ_IN_C, "import pyarrow"),
        "dags/missing.py": dag("missing", '"echo"', "from shared import later"),
        "dags/raises.py": dag("raises", 'json.loads((HERE / "texts" / "broken.json").read_text())'),
    }
    write_project(root, {**untrackable, **trackable, "dags/texts/in_c.txt": "echo", "dags/texts/broken.json": "{"})
    check(settled(root), cache=True, **LOAD_TIME)
    everything = cached(root)
    assert {*trackable, *(path for path in FILES if "by_" in path)} <= everything
    assert everything.isdisjoint(untrackable)
    write_project(root, {"dags/texts/in_c.txt": BAD, "dags/texts/broken.json": '"echo"'})
    assert everything - cached(root) == {"dags/machine_code.py", "dags/raises.py"}
    everything = cached(root)
    write_project(root, {"dags/shared/commands.py": "TEXT = 'echo'"})
    assert everything - cached(root) == {"dags/by_helper.py", "dags/by_helper_too.py"}
    unchanged = cached(root)
    monkeypatch.setenv("DAGQA_TEST_COMMAND", "echo")
    assert unchanged - cached(root) == {"dags/by_env.py", "dags/by_dotenv.py"}
    write_project(root, {"dags/shared/later.py": ""})
    assert "dags/missing.py" in unchanged - cached(root)
    monkeypatch.setenv("AIRFLOW_VAR_ANYTHING", "1")
    assert cached(root) == set()


def test_a_damaged_or_unwritable_cache_does_no_harm(root, tmp_path, monkeypatch):
    write_project(root, {"dags/texts/command.txt": BAD})
    with ThreadPoolExecutor(2) as threads:
        first, second = threads.map(lambda _: check(settled(root), cache=True, **LOAD_TIME), range(2))
    assert first.findings == second.findings != []
    [file] = (tmp_path / "cache" / "loads").iterdir()
    assert cached(root)
    file.write_bytes(file.read_bytes().replace(b"no_such_name", b"no_such_nam3"))
    assert cached(root) == set()
    monkeypatch.setenv("DAGQA_CACHE_DIR", os.devnull)
    assert check(root, cache=True, **LOAD_TIME).findings == first.findings
