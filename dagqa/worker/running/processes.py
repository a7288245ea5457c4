"""Skips a task's sleeps, and gives its child processes the moved clock and a way to be killed partway."""

import asyncio
import contextlib
import multiprocessing
import os
import re
import signal
import subprocess
import sys
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import psutil

from dagqa.clock import Clock
from dagqa.patching import Patch
from dagqa.rerun.obstacles import Blocked

# Bash reads this before a script. The trap runs before each command; its argument keeps `$_` as it was.
_BEFORE_SCRIPTS = r"""
__dagqa_step() {
    if [[ -n ${DAGQA_COMMANDS:-} ]]; then
        (( ++__dagqa_seen > 200 )) || printf '%s\0' "$BASH_COMMAND" >> "$DAGQA_COMMANDS"
    elif [[ $BASH_COMMAND == "$DAGQA_KILL_BEFORE" ]] && (( ++__dagqa_seen == DAGQA_KILL_VISIT )); then
        kill -9 "$DAGQA_KILL_PROCESS" 0
    fi
    return 0
}
__dagqa_seen=0
trap '__dagqa_step "$_"' DEBUG
"""
_VISITS = 8
_SHELLS_NOT_FOUND = 127
_SECONDS_IN = {"": 1, "s": 1, "m": 60, "h": 3600, "d": 86400}


def let_forks_end() -> None:
    """The Task SDK's handler ignores SIGTERM in a task's forks, so that a process pool may never end."""

    def in_child() -> None:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        release()

    # The signal is held back meanwhile, since it may come before the child has run at all.
    hold, release = (
        partial(signal.pthread_sigmask, how, [signal.SIGTERM]) for how in (signal.SIG_BLOCK, signal.SIG_UNBLOCK)
    )
    os.register_at_fork(before=hold, after_in_parent=release, after_in_child=in_child)


class ChildProcesses:
    """Starts a task's child processes with the moved clock, and follows or kills Bash between its commands."""

    def __init__(self, folder: Path, clock: Clock) -> None:
        folder.mkdir()
        self._clock = clock
        self._programs = folder / "bin"
        self._programs.mkdir()
        (self._programs / "sleep").write_text('#!/bin/sh\n[ -z "$DAGQA_SLEEPS" ] || echo "$@" >> "$DAGQA_SLEEPS"\n')
        self._sleeps = folder / "sleeps"
        (self._programs / "sleep").chmod(0o755)
        self._script = folder / "before.sh"
        self._script.write_text(_BEFORE_SCRIPTS)
        self._commands = folder / "commands"
        self._commands.touch()
        self._stepping: dict[str, str] = {}
        self.started = self._not_found = False
        self.processes: list[subprocess.Popen[Any]] = []
        """Those that the current try has started."""

    def patches(self, on_sleep: Callable[[float], object]) -> Iterator[Patch]:
        """`on_sleep` is told the longest sleep that a child skipped under a time limit. Several may have overlapped."""
        start: Any = subprocess.Popen.__init__
        wait: Any = subprocess.Popen.wait

        def count_sleeps() -> None:
            if os.access(self._sleeps, os.F_OK):
                spans = re.findall(r"(\d+(?:\.\d+)?)([smhd]?)", self._sleeps.read_text())
                self._sleeps.unlink()
                on_sleep(max((float(number) * _SECONDS_IN[unit] for number, unit in spans), default=0))

        def wait_and_count(process: Any, *arguments: Any, **options: Any) -> Any:
            count_sleeps()  # An operator that times out signals its child, which must still be there.
            status = wait(process, *arguments, **options)
            count_sleeps()
            return status

        def start_with_environment(process: Any, *arguments: Any, env: Any = None, **options: Any) -> None:
            self.started = True
            try:
                start(process, *arguments, env=self._environment(env), **options)
            except FileNotFoundError:
                self._not_found = True
                raise
            self.processes.append(process)

        yield subprocess.Popen, "__init__", start_with_environment
        yield subprocess.Popen, "wait", wait_and_count

    def running(self) -> list[int]:
        """Return the ids of the current try's child processes that have not ended."""
        self.processes = [process for process in self.processes if process.poll() is None]
        return [child.pid for child in self.processes] + [child.pid or 0 for child in multiprocessing.active_children()]

    def lacked_program(self) -> bool:
        """Tell whether a program that the current try asked for is not installed."""
        not_found, self._not_found = self._not_found, False
        return not_found or any(process.returncode == _SHELLS_NOT_FOUND for process in self.processes)

    def note_commands(self) -> None:
        self._stepping = {"BASH_ENV": str(self._script), "DAGQA_COMMANDS": str(self._commands)}

    def take_commands(self) -> list[tuple[str, int]]:
        """Each command that Bash ran since `note_commands`, with which visit to it that was. Loops are cut short."""
        self._stepping = {}
        texts = os.fsdecode(self._commands.read_bytes()).split("\0")[:-1]
        if texts:
            self._commands.write_bytes(b"")
        visits: Counter[str] = Counter()
        commands = []
        for text in texts:
            visits[text] += 1
            if visits[text] <= _VISITS:
                commands.append((text, visits[text]))
        return commands

    def kill_before(self, command: str, visit: int) -> None:
        """Have Bash kill this process and itself."""
        self._stepping = {
            "BASH_ENV": str(self._script),
            "DAGQA_KILL_BEFORE": command,
            "DAGQA_KILL_VISIT": str(visit),
            "DAGQA_KILL_PROCESS": str(os.getpid()),
        }

    def _environment(self, given: Any) -> dict[Any, Any]:
        environment = dict(os.environ if given is None else given)
        path = f"{self._programs}{os.pathsep}{environment.get('PATH', os.defpath)}"
        defaults = {"TMPDIR": os.environ["TMPDIR"], "DO_NOT_TRACK": "1", **self._stepping}
        if signal.getitimer(signal.ITIMER_REAL)[0]:
            defaults["DAGQA_SLEEPS"] = str(self._sleeps)
        return defaults | environment | self._clock.environment() | {"PATH": path}


NEVER_COMES = "waits for something that does not come in the sandbox"
_PATIENCE = 40 * 24 * 3600
_MOST_SLEEPS = 100_000
# Libraries poll at this pace for a thread or a process, which does need real time.
_POLLING = 0.05
# A child that uses no processor for this long is taken for a server, which the task is not waiting for.
_IDLE_SECONDS = 5
_CHILD_POLLING = 0.005


class Sleeps:
    """Moves the clock in place of sleeping."""

    def __init__(self, clock: Clock, children: Callable[[], list[int]] = list) -> None:
        """`children` gives the running processes that the current task has started."""
        self._clock = clock
        self._children = children
        self._sleep, self._async_sleep, self._monotonic = time.sleep, asyncio.sleep, time.monotonic
        self._skipped = 0.0
        self.begin(polls=False)

    def begin(self, *, polls: bool) -> None:
        """A sensor `polls`: its waits grow, so that a week of them passes in a few dozen pokes."""
        self._polls = polls
        self._sleeps = 0
        self.waited = 0.0
        self._idle = self._work = 0.0

    def skip(self, seconds: float) -> None:
        seconds = max(seconds, self.waited / 2 if self._polls else 0)
        self.waited += seconds
        self._skipped += seconds
        self._sleeps += 1
        if self.waited > _PATIENCE or self._sleeps > _MOST_SLEEPS:
            raise Blocked(NEVER_COMES)
        self._clock.advance(seconds)

    def patches(self) -> Iterator[Patch]:
        def sleep(seconds: float) -> None:
            if seconds <= _POLLING or threading.active_count() > 1:
                self._sleep(min(seconds, _POLLING))
            if seconds > _POLLING:
                self.run_down_alarm(self._wait_for_children(seconds))

        async def async_sleep(delay: float, result: Any = None) -> Any:
            if delay > _POLLING:
                self.skip(self._wait_for_children(delay))
            return await self._async_sleep(0 if delay > _POLLING else delay, result)

        yield asyncio, "sleep", async_sleep
        yield time, "monotonic", lambda: self._monotonic() + self._skipped
        for module in list(sys.modules.values()):
            if getattr(module, "__dict__", {}).get("sleep") is self._sleep:
                yield module, "sleep", sleep

    def run_down_alarm(self, seconds: float) -> None:
        """Skip a sleep, which counts towards `execution_timeout`. Those of threads overlap, and a sensor's grow."""
        is_alone = threading.current_thread() is threading.main_thread() and not self._polls
        left, interval = signal.getitimer(signal.ITIMER_REAL) if is_alone else (0, 0)
        if left > seconds:
            signal.setitimer(signal.ITIMER_REAL, left - seconds, interval)
        elif left:
            signal.setitimer(signal.ITIMER_REAL, interval, interval)
            self.skip(left)
            seconds -= left
            signal.raise_signal(signal.SIGALRM)
        self.skip(seconds)

    def _wait_for_children(self, seconds: float) -> float:
        """Really wait while a child is at work, since the task may give it a deadline. Return what is left to skip."""
        while seconds > 0 and self._idle < _IDLE_SECONDS and (children := self._children()):
            self._sleep(_CHILD_POLLING)
            seconds -= _CHILD_POLLING
            before, self._work = self._work, _processor_seconds(children)
            self._idle = self._idle + _CHILD_POLLING if before == self._work else 0
        return max(seconds, 0)


def _processor_seconds(children: list[int]) -> float:
    total = 0.0
    for child in children:
        with contextlib.suppress(psutil.Error):
            family = psutil.Process(child)
            total += sum(sum(member.cpu_times()) for member in (family, *family.children(recursive=True)))
    return total
