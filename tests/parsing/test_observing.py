"""What a watched parse records, and what it refuses when there is no kernel sandbox."""

import socket
from importlib.util import find_spec

import pytest

from dagqa.discovery import discover
from dagqa.engine import Engine
from dagqa.options import Options
from tests.support.projects import write_project

pytestmark = pytest.mark.airflow

HARMS = {
    "write": ("open('data/keep.txt', 'w')", "file-write"),
    "append": ("os.open('data/keep.txt', os.O_WRONLY | os.O_APPEND)", "file-write"),
    "remove": ("os.remove('data/keep.txt')", "file-write"),
    "descriptor": ("os.remove('keep.txt', dir_fd=os.open('data', os.O_RDONLY))", "file-write"),
    "rename": ("os.rename('data/keep.txt', 'data/moved.txt')", "file-write"),
    "tree": ("shutil.rmtree('data')", "file-write"),
    "copy": ("shutil.copy('data/keep.txt', 'data/copy.txt')", "file-write"),
    "folder": ("os.makedirs('data/more/deeper')", "file-write"),
    "shell": ("os.system('rm data/keep.txt')", "subprocess"),
    "process": ("subprocess.run('TOKEN=hunter22 rm data/keep.txt', shell=True)", "subprocess"),
    "sqlite": ("sqlite3.connect('data/new.db').execute('CREATE TABLE t (a)')", "database"),
    "socket": ("socket.socket().connect(('127.0.0.1', PORT))", "network"),
}
if find_spec("duckdb"):
    HARMS["duckdb"] = ("__import__('duckdb').connect('data/new.duckdb')", "database")
if find_spec("psycopg2"):
    HARMS["postgres"] = ("__import__('psycopg2').connect(host='127.0.0.1', port=PORT, connect_timeout=1)", "database")

READER = """
import json, os, sys
from pathlib import Path
from airflow import DAG
import helper
sys.path.append("vendored")
names = json.loads(Path("data/names.json").read_text())
optional = os.path.exists("data/override.json"), os.listdir("data"), os.getenv("STAGE")
dag = DAG("reader", schedule=None)
"""


@pytest.fixture(scope="module")
def listener():
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.setblocking(False)
        yield server


@pytest.fixture(scope="module")
def facts(tmp_path_factory, listener):
    lead = f"import os, shutil, socket, sqlite3, subprocess  # An Airflow DAG.\nPORT = {listener.getsockname()[1]}\n"
    files = {f"dags/{name}.py": lead + code for name, (code, _) in HARMS.items()} | {
        "dagqa.toml": 'sandbox = "off"',
        "data/keep.txt": "kept",
        "data/names.json": "[]",
        "dags/helper.py": "",
        "dags/reader.py": READER,
        "dags/clock.py": "import time\nfrom airflow import DAG\ntime.time()\ndag = DAG('clock', schedule=None)",
    }
    root = write_project(tmp_path_factory.mktemp("unconfined"), files)
    with Engine(discover(root), Options(cache=False)) as engine:
        return engine.inspect()


@pytest.mark.parametrize("name", HARMS)
def test_harm_is_recorded_and_refused(facts, name):
    file = facts.files[f"dags/{name}.py"]
    assert (HARMS[name][1], 3) in [(effect.kind, effect.trace[-1].line) for effect in file.effects]
    assert [failure.cause.kind for failure in file.failures] == ["effect"]


def test_a_process_is_named_by_its_program_alone(facts):
    assert [effect.subject for effect in facts.files["dags/process.py"].effects] == ["rm"]


def test_nothing_was_changed_or_reached(facts, listener):
    data = facts.project.root / "data"
    assert {file.name: file.read_text() for file in data.iterdir()} == {"keep.txt": "kept", "names.json": "[]"}
    with pytest.raises(BlockingIOError):
        listener.accept()


def test_inputs_name_all_that_the_parse_looked_at(facts):
    inputs = facts.files["dags/reader.py"].inputs
    assert {"dags/reader.py", "dags/helper.py", "data/names.json", "data/override.json"} <= set(inputs.files)
    assert (inputs.folders, inputs.searched) == (["data"], ["vendored"])
    assert "STAGE" in inputs.env
    assert (inputs.clock, inputs.untracked) == (False, False)
    assert facts.files["dags/clock.py"].inputs.clock
    assert facts.files["dags/shell.py"].inputs.untracked
