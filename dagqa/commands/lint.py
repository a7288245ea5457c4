"""Report what the source alone shows. Imports neither Airflow nor the checked code, so it suits a pre-commit hook."""

from argparse import ArgumentParser, Namespace

from dagqa.commands.check import add_checking_arguments, run_checks

EXAMPLES = """\
examples:
  dagqa lint                               every DAG file
  dagqa lint dags/common/db.py             the DAG files that use this helper
  dagqa lint --select top-level,catchup    two checks
"""


def add_arguments(parser: ArgumentParser) -> None:
    parser.epilog = EXAMPLES
    add_checking_arguments(parser, runs_tasks=False)


def run(arguments: Namespace) -> int:
    return run_checks(arguments, "lint")
