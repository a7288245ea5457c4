"""What a task's child processes are given: the moved clock, a `sleep` that returns, and a way to be killed partway."""

import multiprocessing
import os
import subprocess
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from dagqa.worker.clock import Clock
from dagqa.worker.patching import Patch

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
_VISITS = 2


class Shells:
    def __init__(self, folder: Path, clock: Clock) -> None:
        folder.mkdir()
        self._clock = clock
        self._programs = folder / "bin"
        self._programs.mkdir()
        (self._programs / "sleep").write_text("#!/bin/sh\n")
        (self._programs / "sleep").chmod(0o755)
        self._script = folder / "before.sh"
        self._script.write_text(_BEFORE_SCRIPTS)
        self._commands = folder / "commands"
        self._commands.touch()
        self._stepping: dict[str, str] = {}
        self.started = False
        self.processes: list[subprocess.Popen[Any]] = []
        """Those that the current try has started."""

    def patches(self) -> Iterator[Patch]:
        start: Any = subprocess.Popen.__init__

        def start_with_environment(process: Any, *arguments: Any, env: Any = None, **options: Any) -> None:
            self.started = True
            start(process, *arguments, env=self._environment(env), **options)
            self.processes.append(process)

        yield subprocess.Popen, "__init__", start_with_environment

    def running(self) -> list[int]:
        """Return the ids of the current try's child processes that have not ended."""
        self.processes = [process for process in self.processes if process.poll() is None]
        return [child.pid for child in (*self.processes, *multiprocessing.active_children()) if child.pid]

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
        defaults = {"TMPDIR": os.environ["TMPDIR"], **self._stepping}
        return defaults | environment | self._clock.environment() | {"PATH": path}
