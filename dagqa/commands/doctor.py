"""Show what dagqa finds here: settings, DAG folders, Airflow, and which sandbox works and why another does not."""

import platform
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from importlib.metadata import PackageNotFoundError, version

from dagqa.commands import add_project_option
from dagqa.discovery import discover
from dagqa.errors import UsageError
from dagqa.judging import selected_rules
from dagqa.judging.baseline import read_baseline
from dagqa.options import Options
from dagqa.phrases import count, one_line
from dagqa.project import Deployment, Project

Row = tuple[str, str]


def add_arguments(parser: ArgumentParser) -> None:
    parser.epilog = "It prints no Variable's or Connection's value, so its output can go into a bug report."
    add_project_option(parser)


def run(arguments: Namespace) -> int:
    _show("This machine", _machine())
    _show("Sandboxes", _sandboxes())
    project = discover(arguments.project, to_load=True)
    _show("Project", _project(project))
    for deployment in project.deployments:
        _show(f"DAG folder {project.name_of(deployment.dags)}", _deployment(project, deployment))
    return 0


def _show(title: str, rows: Iterator[Row]) -> None:
    print(one_line(title), *(one_line(f"  {label:<20}{text}") for label, text in rows), "", sep="\n", flush=True)


def _installed(package: str) -> str | None:
    try:
        return version(package)
    except PackageNotFoundError:
        return None


def _machine() -> Iterator[Row]:
    yield "Python", f"{platform.python_version()} on {platform.system()}, {sys.executable}"
    for package in ("dagqa", "apache-airflow", "great-expectations", "pytest", "ruff"):
        yield package, _installed(package) or "not installed"


def _sandboxes() -> Iterator[Row]:
    from dagqa.pool import probe_sandboxes

    problems = probe_sandboxes()
    for name, problem in problems.items():
        yield name, f"does not work: {problem}" if problem else "works"
    if all(problems.values()):
        yield "so", "DAGs are loaded and checked, but tasks do not run. On Linux 5.13 or later they would."


def _project(project: Project) -> Iterator[Row]:
    settings = project.settings
    yield "root", str(project.root)
    yield "settings", project.settings_file or "none; `dagqa init` writes them"
    yield "sandbox", settings.sandbox
    yield "rules", f"{len(selected_rules(project, Options()))} selected, failing on {settings.fail_on}s"
    yield "data contracts", str(len(settings.data))
    yield "baseline", _baseline(project)


def _baseline(project: Project) -> str:
    path = project.root / project.settings.baseline
    if not path.is_file():
        return "none"
    try:
        return f"{project.settings.baseline}, {count(len(read_baseline(path)), 'finding')}"
    except UsageError as error:
        return str(error)


def _deployment(project: Project, deployment: Deployment) -> Iterator[Row]:
    opened = sum(owner is deployment for owner in project.files.values())
    skipped = sum(owner is deployment for owner in project.skipped.values())
    yield "files", f"{opened:,} that Airflow opens, {skipped:,} that its safe mode skips"
    yield "Airflow", _airflow(deployment)
    yield "home", project.name_of(deployment.home)
    yield "import paths", ", ".join(map(project.name_of, deployment.import_paths))
    for at, path in deployment.mounts.items():
        yield "container path", f"{at} is {project.name_of(path)}"
    listed_in = f", all in {deployment.variables_file}" if deployment.variables_file else ""
    yield "Variables", f"{len(deployment.variables)}{listed_in}"
    yield "Connections", str(len(deployment.connections))
    yield "environment", count(len(deployment.env), "variable")


def _airflow(deployment: Deployment) -> str:
    if not deployment.airflow_version:
        return "the project's files name no version; set `airflow-version` for `dagqa lint`"
    wanted = ".".join(map(str, deployment.airflow_version))
    installed = _installed("apache-airflow")
    if installed and installed.partition(".")[0] != wanted.partition(".")[0]:
        return f"{wanted}, but {installed} is installed: `dagqa check` will judge the DAGs by the wrong Airflow"
    return wanted
