"""Times whole processes, in turn, and finds the peak memory of each with all that it starts."""

import contextlib
import os
import statistics
import subprocess
import tempfile
import time
from dataclasses import dataclass, field
from pathlib import Path

import psutil

_SAMPLE_SECONDS = 0.05


@dataclass(frozen=True)
class Command:
    arguments: list[str | Path]
    folder: Path
    env: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Figures:
    seconds: float
    megabytes: float

    def __str__(self) -> str:
        return f"{self.seconds:.2f} s, {self.megabytes:.0f} MB"


def side_by_side(commands: list[Command], repeats: int) -> list[Figures]:
    """Memory is sampled in a round of its own, since that would disturb the timed ones."""
    rounds = [[run(command).seconds for command in commands] for _ in range(repeats)]
    peaks = [run(command, sample=True).megabytes for command in commands]
    return [
        Figures(statistics.median(times), peak) for times, peak in zip(zip(*rounds, strict=True), peaks, strict=True)
    ]


def run(command: Command, *, sample: bool = False) -> Figures:
    with tempfile.TemporaryDirectory() as home, tempfile.TemporaryFile() as output:
        environment = {
            **{name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"},
            "AIRFLOW_HOME": home,
            "AIRFLOW__CORE__LOAD_EXAMPLES": "False",
            "AIRFLOW__CORE__DAGS_FOLDER": str(command.folder / "dags"),
            "DAGQA_CACHE_DIR": str(command.folder.parent / "cache"),
            **command.env,
        }
        began, peak = time.perf_counter(), 0
        process = subprocess.Popen(command.arguments, cwd=command.folder, env=environment, stdout=output, stderr=output)
        while sample and process.poll() is None:
            peak = max(peak, _shared_out_memory(process.pid))
            time.sleep(_SAMPLE_SECONDS)
        status, seconds = process.wait(), time.perf_counter() - began
        if status:
            output.seek(0)
            raise RuntimeError(f"{command.arguments} ended with {status}:\n{output.read().decode()[-3000:]}")
    return Figures(seconds, peak / 2**20)


def _shared_out_memory(pid: int) -> int:
    """Proportional set size: a page that forks share counts once."""
    total = 0
    with contextlib.suppress(psutil.Error):
        for process in [psutil.Process(pid), *psutil.Process(pid).children(recursive=True)]:
            with contextlib.suppress(psutil.Error):
                memory = process.memory_full_info()
                total += getattr(memory, "pss", memory.rss)
    return total
