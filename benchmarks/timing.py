"""Times whole processes, in turn, and finds the peak memory of each with all that it starts."""

import contextlib
import os
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import psutil

_SAMPLE_SECONDS = 0.05


@dataclass(frozen=True)
class Command:
    arguments: list[str | Path]
    folder: Path
    env: dict[str, str] = field(default_factory=dict)
    status: int = 0
    """The exit status that is expected."""
    warm: bool = False
    """It is run once before it is timed, to fill the cache."""
    times_itself: bool = False
    """Its last line gives the seconds and the processor seconds of one step, as `time_steps` prints them."""


@dataclass(frozen=True)
class Figures:
    seconds: float
    processor_seconds: float
    megabytes: float = 0

    def __str__(self) -> str:
        memory = f", {self.megabytes:.0f} MB" if self.megabytes else ""
        return f"{self.seconds:.{2 if self.seconds >= 0.5 else 3}f} s{memory}"


def side_by_side(commands: list[Command], repeats: int, memory: bool = True) -> list[Figures]:
    """Memory is sampled in a round of its own, since that would disturb the timed ones."""
    for command in commands:
        if command.warm:
            run(command)
    rounds = [[run(command) for command in commands] for _ in range(repeats)]
    return [
        Figures(
            statistics.median(figures.seconds for figures in own),
            statistics.median(figures.processor_seconds for figures in own),
            run(command, sample=True).megabytes if memory else 0,
        )
        for command, own in zip(commands, zip(*rounds, strict=True), strict=True)
    ]


def time_steps(step: Callable[[], float | None], times: int) -> str:
    """The median seconds of a warm step, and its mean processor seconds in this process and all that it started.

    A step that also waits returns the seconds that count.
    """
    step(), step()
    taken, worked = [], _processor_seconds()
    for _ in range(times):
        began = time.perf_counter()
        taken.append(step() or time.perf_counter() - began)
    return f"{statistics.median(taken)} {(_processor_seconds() - worked) / times}"


def _processor_seconds() -> float:
    total = 0.0
    for process in [psutil.Process(), *psutil.Process().children(recursive=True)]:
        with contextlib.suppress(psutil.Error):
            total += sum(process.cpu_times()[:4])
    return total


def run(command: Command, *, sample: bool = False) -> Figures:
    with tempfile.TemporaryDirectory() as home, tempfile.TemporaryFile() as output:
        environment = {
            **{name: value for name, value in os.environ.items() if name not in ("PYTHONDONTWRITEBYTECODE", "CI")},
            "AIRFLOW_HOME": home,
            "AIRFLOW__CORE__LOAD_EXAMPLES": "False",
            "AIRFLOW__CORE__DAGS_FOLDER": str(command.folder / "dags"),
            "DAGQA_CACHE_DIR": str(command.folder.parent / "cache"),
            **command.env,
        }
        began, worked, peak = time.perf_counter(), _processor_seconds(), 0
        process = subprocess.Popen(command.arguments, cwd=command.folder, env=environment, stdout=output, stderr=output)
        while sample and process.poll() is None:
            peak = max(peak, _shared_out_memory(process.pid))
            time.sleep(_SAMPLE_SECONDS)
        status, seconds = process.wait(), time.perf_counter() - began
        output.seek(0)
        if status != command.status:
            raise RuntimeError(f"{command.arguments} ended with {status}:\n{output.read().decode()[-3000:]}")
        if command.times_itself:
            return Figures(*map(float, output.read().splitlines()[-1].split()))
    return Figures(seconds, _processor_seconds() - worked, peak / 2**20)


def _shared_out_memory(pid: int) -> int:
    """Proportional set size: a page that forks share counts once."""
    total = 0
    with contextlib.suppress(psutil.Error):
        for process in [psutil.Process(pid), *psutil.Process(pid).children(recursive=True)]:
            with contextlib.suppress(psutil.Error):
                memory = process.memory_full_info()
                total += getattr(memory, "pss", memory.rss)
    return total
