"""Load every DAG with the installed Airflow, check it, run it again and again, and validate the JSON that it wrote.

All of it happens in a sandbox: no file is changed and no network is reached.
"""

import os
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from contextlib import closing
from functools import partial
from pathlib import Path

from dagqa import engine
from dagqa.commands import add_project_option, add_shared_options, options_from
from dagqa.commands.targets import find_hook_targets, find_targets, nothing_affected, require_dags_in
from dagqa.errors import UsageError
from dagqa.options import Options
from dagqa.project import Project
from dagqa.reports import check_writable, print_results, write_reports
from dagqa.reports.terminal import Progress
from dagqa.results import Mode, Results

Checker = Callable[[Project, Options, Mode], Results]

EXAMPLES = """\
examples:
  dagqa check                                     everything
  dagqa check --watch                             again at each change, while you write
  dagqa check dags/orders.py --select rerun       one check of one file
  dagqa check --ignore run,rerun,data             without running tasks
  dagqa check --changed-since origin/main         what this branch can have affected
  dagqa check --report out.html --report out.xml  a page to read, and JUnit for CI
"""


def add_arguments(parser: ArgumentParser) -> None:
    parser.epilog = EXAMPLES
    add_checking_arguments(parser, runs_tasks=True)
    parser.add_argument("--watch", action="store_true", help="check again at each change, until Ctrl-C")


def run(arguments: Namespace) -> int:
    if arguments.watch:
        from dagqa.commands.watch import Watcher

        with closing(Watcher(arguments)) as watcher:
            watcher.repeat(partial(run_checks, arguments, "check", watcher.results_of))
    return run_checks(arguments, "check")


def add_checking_arguments(parser: ArgumentParser, runs_tasks: bool) -> None:
    parser.add_argument("paths", nargs="*", type=Path, help="DAG files or folders, or files that DAGs depend on")
    add_shared_options(parser.add_argument, "--", runs_tasks)
    parser.add_argument("--changed", action="store_true", help="the paths are changed files, of any kind (for hooks)")
    add_project_option(parser)
    parser.add_argument("-v", "--verbose", action="store_true", help="show every finding in full, however many")


def results_of(project: Project, options: Options, mode: Mode) -> Results:
    if mode == "lint":
        return engine.lint(project, options)
    with Progress(sys.stderr) as progress:
        return engine.check(project, options, progress)


def run_checks(arguments: Namespace, mode: Mode, checker: Checker = results_of) -> int:
    """Check or lint, write the reports, print the results, and return the exit status."""
    if mode == "lint" and set(arguments.select) == {"data"}:
        raise UsageError("The source shows nothing about data. Use `dagqa check --select data`, or `dagqa data FILE`.")
    check_writable(arguments.report)
    results = _results(arguments, mode, checker)
    write_reports(results, arguments.report)
    print_results(results, arguments.verbose)
    return results.exit_status


def _results(arguments: Namespace, mode: Mode, checker: Checker) -> Results:
    paths = [Path(os.path.abspath(path)) for path in arguments.paths]
    if arguments.changed:
        project, files = find_hook_targets(arguments.project, paths, to_load=mode != "lint")
    else:
        project, files = find_targets(arguments.project, paths, arguments.changed_since, to_load=mode != "lint")
    if project is None or files == frozenset():
        return nothing_affected(mode)
    results = checker(project, options_from(vars(arguments), files), mode)
    if not (arguments.changed or arguments.changed_since):
        require_dags_in(arguments.paths, results)
    if results.findings and project.root != Path.cwd():
        results.notes.append(f"Paths are from `{os.path.relpath(project.root)}`.")
    return results
