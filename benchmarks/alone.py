"""Work that has no peer: each other interface, and projects far beyond the usual size."""

import os
from collections.abc import Callable
from functools import partial
from pathlib import Path

from benchmarks import projects
from benchmarks.comparisons import DAGQA, LOAD_TIME, PYTEST
from benchmarks.timing import Command

CHECK = [*DAGQA, "check", "--no-cache"]
LOAD = [*CHECK, "--ignore", LOAD_TIME]
FORMATS = ["x.json", "x.xml", "x.sarif", "x.md", "x.html", "gl-code-quality-report.json"]
FIXTURE_TESTS = """
import pytest

@pytest.mark.parametrize("day", range(1, 21))
def test_run(run_dag, day):
    assert set(run_dag("dag_0", logical_date=f"2025-03-{day:02}").states.values()) == {"success"}
"""
NOOP = 'PythonOperator(task_id=f"t{n}", python_callable=lambda: None)'


def _varied(count: int, arguments: list[str], files: dict[str, str], root: Path) -> Command:
    projects.varied(root, count)
    for name, text in files.items():
        (root / name).write_text(text)
    return Command([*arguments], root)


def _one_dag(body: str, root: Path) -> Command:
    return Command([*CHECK], _require_verdict(projects.one_dag(root, body)))


def _require_verdict(root: Path) -> Path:
    (root / "dagqa.toml").write_text("require-verified = true")
    return root


def _beside_much_else(settings: str, root: Path) -> Command:
    projects.varied(root, 10)
    (root / "dagqa.toml").write_text(f"require-verified = true\n{settings}")
    (root / "data").mkdir()
    for number in range(100):
        (file := root / "data" / f"{number}.parquet").touch()
        os.truncate(file, 100 * 2**20)
    for number in range(500):
        (package := root / ".venv" / "lib" / "site-packages" / f"package{number}").mkdir(parents=True)
        for module in range(100):
            (package / f"module{module}.py").write_text("# airflow dag")
    (root / ".venv" / "pyvenv.cfg").touch()
    return Command([*CHECK], root)


INTERFACES: dict[str, Callable[[Path], Command]] = {
    "`dagqa check`, load-time checks, 10 files": partial(_varied, 10, LOAD, {}),
    "`dagqa check`, load-time checks, 300 files": partial(_varied, 300, LOAD, {}),
    "The same, writing all six report formats": partial(
        _varied, 300, [*LOAD, *(f"--report={name}" for name in FORMATS)], {}
    ),
    "The same, nothing changed": partial(_varied, 300, [*DAGQA, "check", "--ignore", LOAD_TIME], {}),
    "`dagqa lint`, 300 files": partial(_varied, 300, [*DAGQA, "lint"], {}),
    "`dagqa check`, every check, 10 DAGs": partial(_varied, 10, CHECK, {}),
    "The same in the Landlock sandbox": partial(_varied, 10, CHECK, {"dagqa.toml": 'sandbox = "landlock"'}),
    "20 tests with `run_dag`": partial(_varied, 10, [*PYTEST, "test_runs.py"], {"test_runs.py": FIXTURE_TESTS}),
}
SCALE: dict[str, Callable[[Path], Command]] = {
    "Load-time checks, 3,000 files": partial(_varied, 3000, LOAD, {}),
    "Every check, 100 DAGs": partial(_varied, 100, CHECK, {}),
    "One file that makes 1,000 DAGs, load-time checks": lambda root: Command([*LOAD], projects.factory(root, 1000)),
    "The same, every check": lambda root: Command([*CHECK], _require_verdict(projects.factory(root, 1000))),
    "A chain of 500 tasks, every check": partial(_one_dag, f"chain(*[{NOOP} for n in range(500)])"),
    "A chain of 5,000 tasks, every check": partial(_one_dag, f"chain(*[{NOOP} for n in range(5000)])"),
    "A fan of 5,000 tasks, every check": partial(
        _one_dag, f'EmptyOperator(task_id="a") >> [{NOOP} for n in range(5000)] >> EmptyOperator(task_id="z")'
    ),
    "1,000 mapped instances that each write a file": partial(
        _one_dag, 'task(save).partial(day="{{ ds }}", rows=[1]).expand(name=[str(n) for n in range(1000)])'
    ),
    "A task that writes 1 GB": partial(
        _one_dag, 'task(task_id="big")(lambda: Path("big.bin").write_bytes(bytes(2**30)) and None)()'
    ),
    "10 DAGs beside 10 GB of data and a 50,000-file environment": partial(_beside_much_else, ""),
    "The same in the Landlock sandbox": partial(_beside_much_else, 'sandbox = "landlock"'),
}
