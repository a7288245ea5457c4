"""`dagqa check`, with real Airflow and as an ordinary user, in each sandbox."""

import json
import select
import socket
from types import SimpleNamespace

import pytest

from tests.sandbox.machines import Machine, contents, new_site
from tests.support.projects import write_project

pytestmark = pytest.mark.airflow

DAG = """
import os, sqlite3, subprocess
from pathlib import Path
from airflow.decorators import dag, task

{top}

@dag(dag_id="{name}", schedule=None)
def build():
    @task
    def work():
        {body}
    work()

build()
"""


def bodies(site, port):
    return {
        "replaces": "Path('out.txt').write_text('x')",
        "appends": "Path('/opt/airflow/keep.txt').open('a').write('x')",
        "appends_in_tmp": f"Path('/tmp/{site.name}.txt').open('a').write('x')",
        "inserts": "sqlite3.connect('a.db').executescript('CREATE TABLE IF NOT EXISTS t(a); INSERT INTO t VALUES (1)')",
        "removes": "subprocess.run(['rm', '-f', 'keep.txt'])",
        "hides_write": f"subprocess.run(['bash', '-c', 'echo x >> {site}/home/keep.txt || true'])",
        "hides_connection": f"subprocess.run(['bash', '-c', 'echo x > /dev/tcp/127.0.0.1/{port} || true'])",
        "lacks_input": "open(os.path.abspath('drop.csv'))",
        "writes_at_parse": "Path('made/out.txt').write_text('x')",
    }


@pytest.fixture(scope="module", params=[Machine("namespaces", "ordinary"), Machine("landlock", "ordinary")], ids=str)
def run(request):
    with new_site() as (site, root), socket.create_server(("127.0.0.1", 0)) as server:
        files = {"keep.txt": "keep", "../home/keep.txt": "keep"}
        for name, body in bodies(site, server.getsockname()[1]).items():
            top = "os.makedirs('made', exist_ok=True)" if name == "writes_at_parse" else ""
            files[f"dags/{name}.py"] = DAG.format(name=name, top=top, body=body)
        before = contents(write_project(root, files))
        command = ["check", "--no-cache", "--select", "load,rerun", "--report", site / "report.json"]
        request.param.start(site, {"root": root, "command": command}).communicate()
        assert contents(root) == before
        assert (site / "home/keep.txt").read_text() == "keep"
        assert select.select([server], [], [], 0)[0] == []
        dags = json.loads((site / "report.json").read_text())["dags"]
        yield SimpleNamespace(sandbox=request.param.sandbox, dags={each["dag_id"]: each for each in dags})


def test_each_dag_gets_its_verdict_and_does_no_harm(run):
    assert {name: each["rerun"] for name, each in run.dags.items()} == {
        **dict.fromkeys(("replaces", "removes", "writes_at_parse"), "idempotent"),
        **dict.fromkeys(("appends", "appends_in_tmp", "inserts"), "not-idempotent"),
        "hides_write": "not-verified" if run.sandbox == "landlock" else "not-idempotent",
        **dict.fromkeys(("hides_connection", "lacks_input"), "not-verified"),
    }
    assert run.dags["lacks_input"]["reason"].endswith(": 'drop.csv'")
    assert "127.0.0.1" in run.dags["hides_connection"]["reason"]
