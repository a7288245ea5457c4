"""Finds the project's lines behind the call that is under way."""

import sys
import threading
from types import FrameType

from dagqa.findings import Trace
from dagqa.frames import project_paths, project_trace
from dagqa.project import Project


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


def responsible_lines(project: Project, frame: FrameType | None) -> Trace:
    """The project's lines behind a call; empty when it is not the project's doing."""
    main = threading.main_thread()
    # A thread's work is charged to the line that the parse has reached, which mostly waits for it.
    frames = [frame] if threading.current_thread() is main else [sys._current_frames().get(main.ident or 0), frame]
    own = (each for each in frames if libraries_between(project, each) is not None)
    return tuple(place for each in own for place in project_trace(project, each))


def package_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__", "")).partition(".")[0]
