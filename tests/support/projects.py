"""Small projects for tests: write one from a dict of files, then lint or check it."""

import os
import pkgutil
import subprocess
import sys
from pathlib import Path
from textwrap import dedent

from dagqa import engine
from dagqa.discovery import discover
from dagqa.options import Options


def write_project(root, files):
    """Text is dedented and loses its leading newline, so its first line is line 1. Bytes are written as they are."""
    root = Path(root)
    (root / ".git").mkdir(parents=True, exist_ok=True)  # Stops the search for settings here.
    for name, content in files.items():
        path = root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else dedent(content).lstrip("\n").encode())
    return root


def lint(root, files=None, **options):
    """The `Results` of `dagqa lint`. `options` are the fields of `Options`."""
    return engine.lint(discover(write_project(root, files or {})), Options(**{"cache": False, **options}))


def check(root, files=None, **options):
    """The `Results` of `dagqa check`."""
    return engine.check(
        discover(write_project(root, files or {}), to_load=True), Options(**{"cache": False, **options})
    )


def findings_in(results, path):
    """The findings that lie in the file or are reached from it."""
    return [finding for finding in results.findings if path in finding.paths]


def rules_in(results, path):
    return sorted(finding.rule for finding in findings_in(results, path))


def run_module(root, module, *arguments, env=None):
    """`python -m dagqa ...` or `python -m pytest ...`, as a user would run it."""
    command = [sys.executable, "-m", module, *map(str, arguments)]
    return subprocess.run(command, cwd=root, env={**os.environ, **(env or {})}, capture_output=True, text=True)


def call_named(name, *arguments):
    """Lets a worker call a function whose module this process must not import."""
    return pkgutil.resolve_name(name)(*arguments)
