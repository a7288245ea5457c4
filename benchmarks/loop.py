"""The work that is repeated all day: a save, a check with nothing changed, a test of one DAG."""

import sys
from collections.abc import Iterator
from pathlib import Path

from benchmarks import projects
from benchmarks.comparisons import DAGQA, LOAD_TIME, PYTEST, WITHOUT_DAGQA, Comparison, Peer
from benchmarks.timing import Command

REPOSITORY = Path(__file__).parents[1]
_AS_MODULE = {"PYTHONPATH": str(REPOSITORY)}


def loop_comparisons(folder: Path) -> Iterator[Comparison]:
    def bare(root: Path, goal: float, status: int = 0, python: str | Path = sys.executable) -> list[Peer]:
        command = Command([python, *PYTEST[1:], *WITHOUT_DAGQA, "peer"], root, status=status, warm=True)
        return [Peer("a bare DagBag test", command, goal)]

    varied, shells = projects.varied(folder / "watched", 30), projects.with_bash(folder / "shells", 30)
    watch = Command([sys.executable, "-m", "benchmarks.watch", "dags/dag_6.py"], varied, _AS_MODULE, times_itself=True)
    yield Comparison("--watch, one of 30 files edited, every check", watch, bare(varied, 3), slow=True, memory=False)
    afresh = [Peer("the same with --no-cache", Command([*DAGQA, "check", "--no-cache"], shells), 8)]
    cached = Command([*DAGQA, "check"], shells, warm=True)
    yield Comparison("Every check, 30 DAGs with Bash, nothing changed", cached, afresh, slow=True, memory=False)

    checks = [*PYTEST[1:], "--dagqa", f"--dagqa-ignore={LOAD_TIME}"]
    frames = projects.with_pandas_and_failures(folder / "frames", 30)
    unchanged = Command([sys.executable, *checks], frames, status=1, warm=True)
    work = "Load-time checks, 30 files that import pandas or fail, nothing changed"
    yield Comparison(work, unchanged, bare(frames, 3, status=1), memory=False)

    if python := _python_of("providers"):
        clouds = projects.with_providers(folder / "clouds", 182, failing=156)
        cold = Command([python, *checks, "--dagqa-no-cache"], clouds, status=1)
        work = "Load-time checks, 182 files with the Google and Kubernetes providers, 156 failing"
        yield Comparison(work, cold, bare(clouds, 1, 1, python), slow=True, memory=False)

    if python := _python_of("2.11.2"):
        ours, theirs = (
            Command([python, "-m", "benchmarks.fixtures", call], shells, _AS_MODULE, times_itself=True)
            for call in ("run_dag", "dag.test")
        )
        yield Comparison(
            "run_dag on Airflow 2.11", ours, [Peer("a warm dag.test()", theirs, 4)], slow=True, memory=False
        )


def _python_of(environment: str) -> Path | None:
    python = REPOSITORY / f".venv-airflow-{environment}" / "bin" / "python"
    if not python.exists():
        print(f"A row is left out for want of {python.parents[1].name}, which `make bench` makes.", file=sys.stderr)
    return python if python.exists() else None
