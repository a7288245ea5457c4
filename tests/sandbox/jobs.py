"""Jobs that the tests run in sandboxes. They import no Airflow."""

import os
import traceback


def run(job, code):
    """Run Python in the project's folder, and say what the sandbox made of it."""
    workspace = job.workspace
    os.chdir(job.project.root)
    before = set(workspace.changed())
    names = {"workspace": workspace, "job": job, "result": None}
    error = None
    try:
        exec(compile(PRELUDE + code, str(job.project.root / "task.py"), "exec"), names)
    except Exception:
        error = traceback.format_exc()
    refusals = workspace.refusals()
    return {
        "result": names["result"],
        "error": error,
        "changed": sorted({workspace.shown(path) for path in set(workspace.changed()) - before}),
        "refusals": list(map(str, refusals)),
        "refused_kinds": [each.kind.name for each in refusals],
    }


PRELUDE = (
    "import ctypes, os, shutil, signal, socket, sqlite3, subprocess, sys, time; from pathlib import Path; "
    "libc = ctypes.CDLL(None); "
    "sh = lambda script: subprocess.run(['bash', '-c', script], capture_output=True, text=True).stdout; "
    "attempt = __import__('contextlib').suppress(OSError, sqlite3.Error)\n"
)
