"""Who is responsible for what is happening now."""

import sys
import threading
from types import FrameType

from dagqa.findings import Trace
from dagqa.project import Project
from dagqa.worker.parsing.frames import project_paths, project_trace


def libraries_between(project: Project, frame: FrameType | None) -> list[FrameType] | None:
    """The frames between this one and the project's code that led to it.

    None when no project code did, or when a library is being imported: that happens once a process, so to count it
    would blame whichever file came first.
    """
    paths = project_paths(project)
    between: list[FrameType] = []
    while frame:
        if paths[frame.f_code.co_filename]:
            return between
        if frame.f_code.co_name == "<module>" and not frame.f_code.co_filename.startswith("<"):
            return None
        between.append(frame)
        frame = frame.f_back
    return None


def responsible(project: Project, frame: FrameType | None) -> Trace:
    """The project's lines behind a call; empty when it is not the project's doing."""
    own = () if libraries_between(project, frame) is None else project_trace(project, frame)
    main = threading.main_thread()
    if threading.current_thread() is main:
        return own
    return (*responsible_in_main(project, main), *own)


def responsible_in_main(project: Project, main: threading.Thread) -> Trace:
    """A thread's work is charged to the line that the parse has reached, which mostly waits for it."""
    frame = sys._current_frames().get(main.ident or 0)
    return () if libraries_between(project, frame) is None else project_trace(project, frame)


def package_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__", "")).partition(".")[0]
