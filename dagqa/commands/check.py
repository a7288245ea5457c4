"""Load every DAG with the installed Airflow, check it, run it again and again, and validate the JSON that it wrote.

All of it happens in a sandbox: no file is changed and no network is reached.
"""

from argparse import ArgumentParser, Namespace

from dagqa.commands import checking

EXAMPLES = """\
examples:
  dagqa check                                     everything
  dagqa check dags/orders.py --select rerun       one check of one file
  dagqa check --ignore rerun,data                 without running tasks
  dagqa check --changed-since origin/main         what this branch can have affected
  dagqa check --report out.html --report out.xml  a page to read, and JUnit for CI
"""


def add_arguments(parser: ArgumentParser) -> None:
    parser.epilog = EXAMPLES
    checking.add_arguments(parser, runs_tasks=True)


def run(arguments: Namespace) -> int:
    return checking.run(arguments, "check")
