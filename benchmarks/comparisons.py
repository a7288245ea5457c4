"""dagqa against the best peer for each kind of work."""

import subprocess
import sys
import sysconfig
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from benchmarks import projects, records
from benchmarks.timing import Command

PEERS = Path(__file__).with_name("peers")
PYTEST = [sys.executable, "-m", "pytest", "-q"]
DAGQA = [sys.executable, "-m", "dagqa"]
WITHOUT_DAGQA = ["-p", "no:dagqa", "-p", "no:dagqa-fixtures"]
LOAD_TIME = "run,rerun,data"
IN_A_BOX = ["pytest-airflow-in-a-box==0.13.1", "pytest-timeout"]


class Peer(NamedTuple):
    name: str
    command: Command
    goal: float | None
    """How many times faster dagqa must be. None for a row that is only there to compare."""


class Comparison(NamedTuple):
    work: str
    ours: Command
    peers: list[Peer]
    slow: bool = False
    memory: bool = True


def comparisons(folder: Path) -> Iterator[Comparison]:
    small, large = projects.varied(folder / "small", 10), projects.varied(folder / "large", 300)
    box = _in_a_box(folder / "box")
    checks = [*PYTEST, "--dagqa", f"--dagqa-ignore={LOAD_TIME}"]

    def bare(root: Path, goal: float | None) -> Peer:
        return Peer("a bare DagBag test", Command([*PYTEST, *WITHOUT_DAGQA, "peer"], root), goal)

    for count, root in (10, small), (300, large):
        smoke = Command([*PYTEST, *WITHOUT_DAGQA, "--dag-folder=dags", "--airflow-smoke"], root, box)
        least = Command([*PYTEST, *WITHOUT_DAGQA, "-c", "pytest.ini", PEERS / "serializer_alone.py"], root)
        peers = [bare(root, None), Peer("pytest-airflow-in-a-box", smoke, 2), Peer("the serializer alone", least, None)]
        yield Comparison(f"Load-time checks, {count} files", Command([*checks, "--dagqa-no-cache"], root), peers)
    yield Comparison("300 files, nothing changed", Command(checks, large), [bare(large, 3)])
    yield Comparison("Lint of one file of 300", Command([*DAGQA, "lint", "dags/dag_7.py"], large), [bare(large, 12)])
    twice = Peer("migration and dag.test() twice", Command([sys.executable, PEERS / "dag_test.py"], small), 5)
    yield Comparison("Every check, 10 DAGs", Command([*PYTEST, "--dagqa", "--dagqa-no-cache"], small), [twice], True)
    every = [*DAGQA, "check", "--no-cache"]
    files = Peer("10 DAGs that write files", Command(every, small), 1 / 3)
    warehouse = Command(every, projects.with_bigquery(folder / "warehouse", 10))
    yield Comparison("Every check, 10 DAGs on GCS and BigQuery", warehouse, [files])
    plain = projects.write(folder / "plain", {"tests/test_nothing.py": "def test_sum():\n    assert 1 + 1 == 2"})
    alone = Peer("pytest without the plugin", Command([*PYTEST, *WITHOUT_DAGQA, "tests"], plain), 1 / 1.03)
    yield Comparison("pytest without --dagqa", Command([*PYTEST, "tests"], plain), [alone])
    data, suite = plain / "records.json", plain / "suite.json"
    validate = Command([*DAGQA, "data", data, "--suite", suite], plain)
    asset = Command([sys.executable, PEERS / "gx_asset.py", data, suite], plain)
    yield Comparison("A million JSON records", validate, [Peer("Great Expectations' JSON asset", asset, 6)], True)
    for name in "CSV", "Parquet":
        data = plain / f"records.{name.lower()}"
        validate = Command([*DAGQA, "data", data, "--suite", suite], plain)
        asset = Command([sys.executable, PEERS / "gx_asset.py", data, suite], plain)
        peer = Peer(f"Great Expectations' {name} asset", asset, 3)
        yield Comparison(f"Ten million {name} records", validate, [peer], True)


def write_data(folder: Path, work: str) -> None:
    data = folder / "plain" / f"records.{work.split()[-2].lower()}"
    if data.suffix == ".json":
        records.write_records(data, 1_000_000)
    else:
        records.write_table(data, 10_000_000)
    records.write_suite(folder / "plain" / "suite.json")


def _in_a_box(target: Path) -> dict[str, str]:
    """Installed aside, so that it shares this Airflow but is no plugin of the other runs."""
    uv = Path(sysconfig.get_path("scripts"), "uv")
    installer = [uv, "pip"] if uv.exists() else [sys.executable, "-m", "pip"]
    compiled = ["--compile-bytecode", "--python", sys.executable] if uv.exists() else []
    subprocess.run([*installer, "install", "-q", "--no-deps", *compiled, "--target", target, *IN_A_BOX], check=True)
    return {"PYTHONPATH": f"{target}:dags"}
