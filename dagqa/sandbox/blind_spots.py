"""Where a task in the copy of the project would silently find less than it does in the project itself."""

import contextlib
import functools
import os
import re
from pathlib import Path
from typing import Any

from dagqa.sandbox.aliases import Aliases
from dagqa.sandbox.mirror import Mirror
from dagqa.sandbox.refusals import Attempt, Refusal

_FIND = re.compile(r"""\bfind\s+["']?([\w./][^\s"';]*)""")
_SCRIPT = re.compile(r"[\w./-]+\.(?:sh|bash|py)\b")


class BlindSpots:
    """`hear` is an audit hook. What it notes counts as refused, so that no verdict rests on input that went unseen."""

    def __init__(self, mirror: Mirror, aliases: Aliases) -> None:
        self._lent_folder_below = functools.cache(mirror.lent_folder_below)
        self._aliases = aliases
        self._met: dict[Refusal, None] = {}

    def take(self) -> list[Refusal]:
        met, self._met = self._met, {}
        return list(met)

    def hear(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event in ("os.walk", "os.fwalk", "pathlib.Path.rglob"):
            self._note_walk(os.fsdecode(arguments[0]))
        elif event == "pathlib.Path.glob" and "**" in str(arguments[1]):
            self._note_walk(os.path.join(arguments[0], str(arguments[1]).partition("*")[0]))
        elif event == "subprocess.Popen":
            self._note_command(" ".join(map(os.fsdecode, arguments[1])), os.fsdecode(arguments[2] or "."))
        elif event == "os.system":
            self._note_command(os.fsdecode(arguments[0]), ".")

    def _note_walk(self, top: str) -> None:
        with contextlib.suppress(OSError):
            if folder := self._lent_folder_below(self._aliases.actual(os.path.abspath(top))):
                self._met[Refusal(Attempt.READ, folder, "a folder too large to copy")] = None

    def _note_command(self, command: str, folder: str) -> None:
        for top in _FIND.findall(command):
            self._note_walk(os.path.join(folder, top))
        for script in _SCRIPT.findall(command):
            with contextlib.suppress(OSError):
                text = Path(folder, script).read_text(errors="replace")
                for alias in self._aliases.mounts:
                    if re.search(rf"^[^#\n]*(?<![\w./-]){re.escape(alias)}(?![\w.-])", text, re.MULTILINE):
                        remark = f"a script that names {alias}, which takes the namespace sandbox"
                        self._met[Refusal(Attempt.SCRIPT, os.path.basename(script), remark)] = None
