"""Write the settings and the pre-commit hook for this project, and print a CI job.

What is there already is left as it is, so it is safe to run again.
"""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from dagqa.commands.init.ci_jobs import ci_job
from dagqa.commands.init.config_files import add_hook, add_settings
from dagqa.config.loading import repository_top
from dagqa.discovery import discover
from dagqa.phrases import count, printable


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("paths", nargs="*", type=Path, help="the DAG folders, if dagqa does not find them itself")
    parser.add_argument("--ci", choices=("github", "gitlab"), help="which CI job to print (default: the one in use)")


def run(arguments: Namespace) -> int:
    project = discover(Path.cwd(), arguments.paths)
    top = repository_top(project.root)
    folder = project.root.relative_to(top).as_posix()
    folders = ", ".join(project.name_of(deployment.dags) for deployment in project.deployments)
    print(printable(f"Found {count(len(project.files), 'file')} that Airflow would open, in {folders}."))
    print(printable(add_settings(project)))
    print(add_hook(top, folder))
    host = arguments.ci or ("gitlab" if (top / ".gitlab-ci.yml").exists() else "github")
    print(f"\n{ci_job(host, project, top)}")
    print("Next:")
    print("  dagqa check          see what it finds")
    print("  dagqa baseline       accept today's findings, so that only new ones fail")
    print("  pre-commit install   turn the hook on (pip install pre-commit)")
    return 0
