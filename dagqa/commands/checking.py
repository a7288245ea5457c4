"""What `dagqa check` and `dagqa lint` have in common."""

import os
import sys
from argparse import ArgumentParser, Namespace
from pathlib import Path

from dagqa import engine
from dagqa.commands.arguments import add_project_option, add_shared_options, options_from
from dagqa.commands.targets import choose, choose_for_hook, nothing_affected, require_dags_in
from dagqa.errors import UsageError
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
    add_project_option(parser)
    parser.add_argument("-v", "--verbose", action="store_true", help="show every finding in full, however many")


def run(arguments: Namespace, mode: Mode) -> int:
    if mode == "lint" and set(arguments.select) == {"data"}:
        raise UsageError("The source shows nothing about data. Use `dagqa check --select data`, or `dagqa data FILE`.")
    check_writable(arguments.report)
    results = _results(arguments, mode)
    write_reports(results, arguments.report)
    print_results(results, arguments.verbose)
    return results.exit_status


def _results(arguments: Namespace, mode: Mode) -> Results:
    paths = [Path(os.path.abspath(path)) for path in arguments.paths]
    if arguments.changed:
        project, files = choose_for_hook(arguments.project, paths)
    else:
        project, files = choose(arguments.project, paths, arguments.changed_since)
    if project is None or files == frozenset():
        return nothing_affected(mode)
    results = results_of(project, options_from(vars(arguments), files), mode)
    if not (arguments.changed or arguments.changed_since):
        require_dags_in(arguments.paths, results)
    if results.findings and project.root != Path.cwd():
        results.notes.append(f"Paths are from `{os.path.relpath(project.root)}`.")
    return results


def results_of(project: Project, options: Options, mode: Mode) -> Results:
    if mode == "lint":
        return engine.lint(project, options)
    with Progress(sys.stderr) as progress:
        return engine.check(project, options, progress)
