"""Walks folders for Python files, and stays quick beside data and virtual environments."""

import os
from collections.abc import Callable
from pathlib import Path

from dagqa.discovery.contents import TEST_FOLDERS

_NEVER = {"__pycache__", "node_modules", "site-packages", ".git", ".hg", ".ipynb_checkpoints"}
_NOT_SOURCE = {"build", "dist", "logs", "docs", "htmlcov", "dbt_packages", *TEST_FOLDERS}
_ENVIRONMENT_MARKS = {"pyvenv.cfg", "conda-meta"}
_LIKELY = ("dag", "airflow", "src")
# A search gives up on a folder after this many entries with no Python among them. One subfolder counts for a part.
_BARREN = 2000
_BARREN_SUBFOLDER = 400
_MAX_DEPTH = 40

Filter = Callable[[str, bool], bool]
"""Says whether a path, which is a folder or not, is left out."""


def python_files(top: Path, left_out: Filter, *, searching: bool) -> list[str]:
    """The .py and .zip files under `top`. While `searching`, folders that do not look like source are skipped."""
    found: list[str] = []
    seen = {os.path.realpath(top)}

    def enters(entry: os.DirEntry[str]) -> bool:
        if entry.name in _NEVER or entry.name.startswith(".."):
            return False
        if searching and (entry.name.startswith(".") or entry.name in _NOT_SOURCE):
            return False
        if entry.is_symlink():
            target = os.path.realpath(entry.path)
            if any(Path(target).is_relative_to(other) or Path(other).is_relative_to(target) for other in seen):
                return False
            seen.add(target)
        return not left_out(entry.path, True)

    def visit(folder: str, depth: int) -> int:
        """Returns how many entries it saw in vain: none, if it found any Python."""
        files, folders, barren = _listing(folder, limited=searching and depth > 0)
        before = len(found)
        found.extend(path for path in files if not left_out(path, False))
        for entry in sorted(folders, key=lambda entry: (not any(word in entry.name for word in _LIKELY), entry.name)):
            if searching and depth > 0 and barren > _BARREN and len(found) == before:
                break
            if depth < _MAX_DEPTH and enters(entry):
                barren += min(visit(entry.path, depth + 1) + 10, _BARREN_SUBFOLDER)
        return barren if len(found) == before else 0

    visit(str(top), 0)
    return sorted(found)


def _listing(folder: str, limited: bool) -> tuple[list[str], list[os.DirEntry[str]], int]:
    """The Python files, the subfolders and the number of other entries. A virtual environment has none."""
    files: list[str] = []
    folders: list[os.DirEntry[str]] = []
    others = 0
    try:
        with os.scandir(folder) as entries:
            for entry in entries:
                if entry.name in _ENVIRONMENT_MARKS:
                    return [], [], 0
                if entry.is_dir():
                    folders.append(entry)
                elif entry.name.endswith(".py" if limited else (".py", ".zip")) and entry.is_file():
                    files.append(entry.path)
                else:
                    others += 1
                if limited and not files and others + len(folders) > _BARREN:
                    break
    except OSError:
        pass  # As with os.walk, which Airflow uses.
    return files, folders, others
