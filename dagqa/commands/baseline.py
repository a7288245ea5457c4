"""Record today's findings. From then on they pass, and are counted; only new ones fail.

A finding is known by its rule, file and code, so it stays known when its line moves. Commit the file.
"""

from argparse import ArgumentParser, Namespace
from dataclasses import replace
from pathlib import Path

from msgspec import structs

from dagqa.commands import add_project_option
from dagqa.commands.check import results_of
from dagqa.discovery import discover
from dagqa.errors import InternalError, UsageError
from dagqa.judging.baseline import entries_for, read_baseline, render_baseline, without
from dagqa.judging.masking import Masker
from dagqa.options import Options
from dagqa.phrases import count
from dagqa.project import Project
from dagqa.results import KnownFinding, Mode, Results
from dagqa.writing import require_writable, write_atomically


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--prune", action="store_true", help="only remove what has been mended; accept nothing new")
    parser.add_argument("--lint", action="store_true", help="read the source only, where the DAGs cannot be loaded")
    add_project_option(parser)


def run(arguments: Namespace) -> int:
    project = discover(arguments.project, to_load=not arguments.lint)
    if not project.settings.baseline:
        raise UsageError(f'{project.settings_file} has `baseline = ""`, which turns the baseline off.')
    path = project.root / project.settings.baseline
    require_writable(path)
    # The hook runs the one and CI the other, and each sees things that the other does not.
    modes: list[Mode] = ["lint"] if arguments.lint else ["check", "lint"]
    if arguments.prune:
        if not path.exists():
            raise UsageError(f"There is no {path} to prune. `dagqa baseline` writes it.")
        entries = before = Masker(project).mask(read_baseline(path))  # As the mended ones are.
        for mode in modes:
            entries = without(entries, _results(project, mode).mended, mode)
        done = f"Removed {count(len(before) - len(entries), 'mended finding')}; {len(entries):,} remain in"
    else:
        entries = _record(project, path, modes)
        done = f"Recorded {count(len(entries), 'finding')} in"
    write_atomically(path, render_baseline(entries))
    print(f"{done} {project.settings.baseline}. Commit it: these now pass, and new ones fail.")
    return 0


def _record(project: Project, path: Path, modes: list[Mode]) -> list[KnownFinding]:
    afresh = replace(project, settings=structs.replace(project.settings, baseline=""))
    old = [] if "check" in modes else read_baseline(path)
    return entries_for({mode: _results(afresh, mode).findings for mode in modes}, without(old, old, "lint"))


def _results(project: Project, mode: Mode) -> Results:
    results = results_of(project, Options(every_fault=True), mode)
    if results.crashed:
        raise InternalError(f"The baseline was left as it is. {results.findings[0].message}")
    return results
