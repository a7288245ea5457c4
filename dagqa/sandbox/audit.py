"""What Python's audit events say is about to be written."""

import os
from collections.abc import Iterator
from typing import Any
from urllib.parse import unquote

from dagqa.sandbox.changes import Effect

_WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC | os.O_APPEND
# For each path of an event: its position, that of its folder's descriptor, and what happens to it.
FILE_EVENTS: dict[str, tuple[tuple[int, int | None, Effect], ...]] = {
    "os.mkdir": ((0, 2, Effect.CREATE),),
    "os.symlink": ((1, 2, Effect.CREATE),),
    "os.link": ((0, 2, Effect.ALTER), (1, 3, Effect.CREATE)),
    "os.rename": ((0, 2, Effect.ALTER), (1, 3, Effect.WRITE)),
    **dict.fromkeys(("os.remove", "os.rmdir", "shutil.rmtree"), ((0, 1, Effect.REMOVE),)),
    **dict.fromkeys(("os.truncate", "os.chmod", "os.chown", "os.utime"), ((0, None, Effect.ALTER),)),
    **dict.fromkeys(("os.setxattr", "os.removexattr"), ((0, None, Effect.ALTER),)),
}
PROGRAM_EVENTS = ("subprocess.Popen", "os.system", "os.exec", "os.posix_spawn")


def written_paths(event: str, arguments: tuple[Any, ...]) -> Iterator[tuple[str, Effect]]:
    """As the caller spelt them. A name below a descriptor comes from `rmtree`, whose own event has named the folder."""
    operands = ((0, None, Effect.WRITE),) if event == "open" and arguments[2] & _WRITING else FILE_EVENTS.get(event, ())
    for path, folder, effect in operands:
        if not isinstance(arguments[path], int) and (folder is None or arguments[folder] in (None, -1)):
            yield os.fsdecode(arguments[path]), effect


def database_file(database: Any) -> str | None:
    """The file behind an argument of `sqlite3.connect`, unless the database is in memory."""
    name = os.fsdecode(database)
    if not name or ":memory:" in name or "mode=memory" in name:
        return None
    return unquote(name.removeprefix("file:").partition("?")[0]) if name.startswith("file:") else name
