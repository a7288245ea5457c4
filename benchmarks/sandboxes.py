"""What each sandbox costs: `python -m benchmarks.sandboxes`."""

import contextlib
import statistics
import tempfile
import time
from pathlib import Path

from dagqa.pool import Pool
from dagqa.pool.loading import import_airflow
from tests.sandbox.driver import project_at, run

INSIDE = """
import statistics, timeit
for number in range(10):
    Path(f"out{number}").touch()
actions = {"open": lambda: open("out0", "w").close(), "stat": lambda: os.stat("out0")}
actions["changed"] = lambda: list(workspace.changed())
result = {name: statistics.median(timeit.repeat(action, number=1, repeat=50)) for name, action in actions.items()}
began = time.perf_counter()
read = [path.read_bytes() for path in Path("src").rglob("*.txt")]
result["first read"] = (time.perf_counter() - began) / len(read)
"""


def make_project(root: Path, files: int) -> Path:
    (root / "dags").mkdir(parents=True)
    (root / "dags/a.py").touch()
    for number in range(files):
        file = root / f"src/{number // 50}/{number}.txt"
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text("x" * 4000)
    with open(root / "large.bin", "wb") as large:
        large.truncate(10 * 2**30)
    return root


def measure(root: Path, sandbox: str) -> dict[str, float]:
    with contextlib.closing(Pool(project_at(root, sandbox))) as pool:
        import_airflow(pool)
        run(pool, "job.retire()", reads_only=True)
        starts = []
        for _ in range(21):
            time.sleep(0.1)  # For the last worker to have ended.
            began = time.perf_counter()
            run(pool, "job.retire()")
            starts.append(time.perf_counter() - began)
        return {"start": statistics.median(starts), **run(pool, INSIDE)["result"]}


if __name__ == "__main__":
    for files in (100, 20_000):
        with tempfile.TemporaryDirectory() as folder:
            root = make_project(Path(folder, "project"), files)
            for sandbox in ("namespaces", "landlock", "off"):
                figures = (f"{name} {seconds * 1000:.3g} ms" for name, seconds in measure(root, sandbox).items())
                print(f"{files} files, {sandbox}:", ", ".join(figures))
