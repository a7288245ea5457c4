"""What `dagqa check` and `dagqa lint` have in common."""

import sys
from argparse import ArgumentParser, Namespace
from pathlib import Path

from dagqa import engine
from dagqa.commands.arguments import add_shared_options, options_from
from dagqa.commands.targets import choose
from dagqa.options import Options
from dagqa.project import Project
from dagqa.reports import check_writable, write_reports
from dagqa.reports.progress import Progress
from dagqa.reports.terminal import print_results
from dagqa.results import Mode, Results


def add_arguments(parser: ArgumentParser, runs_tasks: bool) -> None:
    parser.add_argument("paths", nargs="*", type=Path, help="DAG files or folders, or files that DAGs depend on")
    add_shared_options(parser.add_argument, "--", runs_tasks)
    parser.add_argument("--changed", action="store_true", help="the paths are changed files, of any kind (for hooks)")
    parser.add_argument("-v", "--verbose", action="store_true", help="show every finding in full, however many")


def run(arguments: Namespace, mode: Mode) -> int:
    check_writable(arguments.report)
    project, files = choose(Path.cwd(), arguments.paths, arguments.changed, arguments.changed_since)
    if files is not None and not files:
        results = Results(passed=True, mode=mode, notes=["The changes affect no DAG, so none was checked."])
    else:
        results = results_of(project, options_from(vars(arguments), files), mode)
    write_reports(results, arguments.report)
    print_results(results, arguments.verbose)
    return results.exit_status


def results_of(project: Project, options: Options, mode: Mode) -> Results:
    if mode == "lint":
        return engine.lint(project, options)
    progress = Progress(sys.stderr)
    try:
        return engine.check(project, options, progress)
    finally:
        progress.clear()
