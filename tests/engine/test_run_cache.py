"""Each DAG writes down what it read, so a stale run shows as the wrong text."""

import json
import os
import random
import shutil
import sqlite3
import time
from contextlib import closing, contextmanager
from pathlib import Path
from unittest.mock import Mock

import pytest

from dagqa.discovery import discover
from dagqa.engine import Engine, Pools
from dagqa.options import Options
from dagqa.pool import Pool
from dagqa.services.postgres.cluster import find_programs
from tests.support.projects import write_project

DAG = """
import json, os, sqlite3, subprocess
from datetime import datetime
from pathlib import Path
from airflow import DAG
from airflow.decorators import task
try:
    from airflow.sdk import Asset
except ImportError:
    from airflow.datasets import Dataset as Asset

def shell(command):
    return subprocess.run(command, shell=True, capture_output=True, text=True).stdout.strip()

with DAG("{name}", schedule="@daily", start_date=datetime(2025, 1, 1), catchup=False):
    @task(outlets={outlets})
    def read():
        Path("{name}.json").write_text(json.dumps({{"read": {expression}}}))
    read()
"""


def text(name):
    return lambda root, value: write_project(root, {name: value})


def database(root, value):
    with closing(sqlite3.connect(root / "shop/shop.db")) as shop:
        shop.executescript(f"DROP TABLE IF EXISTS t; CREATE TABLE t AS SELECT '{value}'")


def only_file_in(folder):
    def edit(root, value):
        shutil.rmtree(root / folder, ignore_errors=True)
        write_project(root, {f"{folder}/{value}": ""})

    return edit


def probed(root, value):
    for each in VALUES:
        (root / f"in/is_{each}").unlink(missing_ok=True)
    (root / f"in/is_{value}").touch()


def link(root, value):
    write_project(root, {f"in/targets/{value}/text": value} if not (root / f"in/targets/{value}").exists() else {})
    (root / "in/current").unlink(missing_ok=True)
    (root / "in/current").symlink_to(f"targets/{value}")


def same_size_and_time(root, value):
    write_project(root, {"in/sly.txt": value})
    os.utime(root / "in/sly.txt", (1e9, 1e9))


VALUES = ("one", "two", "six")
# What a task evaluates, and how to make that give a value.
READERS = {
    "by_shell": ('shell("cd shell && cat text")', text("shell/text")),
    "by_c": ('sqlite3.connect("shop/shop.db").execute("SELECT * FROM t").fetchone()[0]', database),
    "by_listing": ('shell("ls in/listed")', only_file_in("in/listed")),
    "by_probe": ('shell("for v in one two six; do test -e in/is_$v && echo $v; done")', probed),
    "by_link": ('shell("cat in/current/text")', link),
    "by_own_link": ('shell("ln -s $PWD/linked $TMPDIR/a; cat $TMPDIR/a/text")', text("linked/text")),
    "by_append": ('shell("echo >> log/text; mv log/text kept.txt; cat kept.txt")', text("log/text")),
    "by_container_path": ('shell("cat /opt/airflow/in/mounted.txt")', text("in/mounted.txt")),
    "by_outside": ('shell("cat $OUTSIDE")', text("../outside.txt")),
    "by_stealth": ('shell("cat in/sly.txt")', same_size_and_time),
    "by_import": ('__import__("late").TEXT', lambda root, value: text("dags/late.py")(root, f"TEXT = {value!r}")),
    "by_moved_folder": ('shell("mv in/batch taken; cat taken/text")', text("in/batch/text")),
}


def dag_file(name, expression, outlets="[]"):
    return DAG.format(name=name, expression=expression, outlets=outlets)


@contextmanager
def checking(root):
    """Gives a function that runs the DAGs as `--watch` does, and tells what each read and which were really run."""
    project = discover(root)
    with closing(Pool(project, tracks_reads=True)) as pool:

        def check(*only):
            time.sleep(0.03)  # What changed a moment ago is not trusted to the cache.
            with Engine(project, Options(select=("data",)), pools=Pools(pool, pool)) as engine:
                dags = engine.inspect().dags
                proofs = engine.prove([dag for dag in dags if dag.dag_id in only or not only], dags)
                assert [proof.reason for proof in proofs if not proof.outputs] == []
                copies = {proof.dag_id: Path(proof.outputs[0].copy) for proof in proofs}
                fresh = {name for name, copy in copies.items() if copy.parent == pool.interpreter.outbox}
                return {name: json.loads(copy.read_text())["read"] for name, copy in copies.items()}, fresh

        yield check


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("DAGQA_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr("dagqa.cache.inputs.today", lambda: "Monday")  # Midnight may pass during a test.


IN_A_COPY = ("by_c", "by_listing", "by_own_link", "by_container_path", "by_outside", "by_moved_folder")


@pytest.mark.parametrize(("sandbox", "names"), [("auto", list(READERS)), ("landlock", IN_A_COPY)])
def test_a_run_is_made_again_after_any_edit_of_its_input_and_only_then(tmp_path, monkeypatch, sandbox, names):
    monkeypatch.setenv("OUTSIDE", str(tmp_path / "outside.txt"))
    files = {f"dags/{name}.py": dag_file(name, READERS[name][0]) for name in names}
    root = write_project(
        tmp_path / "project", {**files, "dagqa.toml": f'sandbox = "{sandbox}"', "in/keep": "", "shop/keep": ""}
    )
    expected = dict.fromkeys(names, "one")
    for _, edit in READERS.values():
        edit(root, "one")
    chance = random.Random(sandbox)
    order = chance.sample(names, len(names))
    with checking(root) as check:
        assert check() == (expected, set(names))
        for edited in (order[::3], order[1::3], order[2::3]):
            for name in edited:
                expected[name] = chance.choice(VALUES[1:])
                READERS[name][1](root, expected[name])
            write_project(root, {f"dags/notes_{edited[0]}.txt": ""})
            read, fresh = check()
            assert read == expected
            # What `mv` takes from a folder is seen in one sandbox and not in the other.
            assert fresh - {"by_moved_folder"} == set(edited) - {"by_moved_folder"}


def test_a_run_depends_on_its_seeds_its_environment_and_the_dag_that_feeds_it(tmp_path, monkeypatch):
    if not find_programs():
        pytest.skip("PostgreSQL is not installed")
    pytest.importorskip("psycopg2")
    query = '__import__("airflow.providers.postgres.hooks.postgres", fromlist=["_"]).PostgresHook("shop")'
    query += '.get_first("SELECT * FROM t")[0]'
    asset = "[Asset('orders')]"
    fed = dag_file("fed", 'json.loads(shell("cat feeds.json"))["read"]').replace('"@daily"', asset)
    files = {
        "dags/seeded.py": dag_file("seeded", query),
        "dags/feeds.py": dag_file("feeds", '"one"', asset),
        "dags/fed.py": fed,
        "dags/timely.py": dag_file("timely", '"one"').replace("datetime(2025, 1, 1)", "datetime.now()"),
        "dagqa.toml": 'postgres.shop.seed = "seeds/*.sql"',
        "seeds/1.sql": "CREATE TABLE t AS SELECT 'one'",
    }
    with checking(root := write_project(tmp_path / "project", files)) as check:
        check()
        assert check() == (dict.fromkeys(("seeded", "feeds", "fed", "timely"), "one"), {"timely"})
        write_project(root, {"seeds/2.sql": "DROP TABLE t; CREATE TABLE t AS SELECT 'two'"})
        write_project(root, {"dags/feeds.py": dag_file("feeds", '"two"', asset)})
        assert check()[0] == {"seeded": "two", "feeds": "two", "fed": "two", "timely": "one"}
        monkeypatch.setenv("ANYTHING_ELSE", "1")
        assert check("feeds")[1] == {"feeds"}


@pytest.mark.parametrize(("ci", "follows"), [("true", False), ("false", True)])
def test_a_ci_job_does_not_pay_for_entries_that_no_later_job_can_use(tmp_path, monkeypatch, ci, follows):
    monkeypatch.setenv("CI", ci)
    monkeypatch.setattr("dagqa.pool.Pool", pool := Mock())
    with Engine(discover(write_project(tmp_path, {"dags/a.py": dag_file("a", "1")})), Options()) as engine:
        assert engine.pools.running is pool.return_value
    assert pool.call_args.kwargs == {"tracks_reads": follows}
