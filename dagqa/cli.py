"""The `dagqa` command. It imports only the subcommand that was asked for."""

import argparse
import gc
import importlib
import io
import os
import sys
from collections.abc import Sequence
from typing import NoReturn

from dagqa.errors import InternalError, UsageError
from dagqa.phrases import printable

COMMANDS = {
    "check": "load, check and rerun the DAGs, and validate their data",
    "lint": "report what the source alone shows, without importing Airflow or the DAGs",
    "run": "run one DAG once in the sandbox, and show its logs and what it wrote",
    "diff": "show what this checkout changes in the DAGs, and in their data, against a git ref",
    "data": "validate files and tables that already exist",
    "init": "write the settings and the pre-commit hook, and print a CI job",
    "baseline": "accept today's findings, so that only new ones fail",
    "doctor": "show what dagqa finds here and which sandbox works",
    "explain": "list the rules, or explain one",
    "record": "record a DAG's HTTP requests, for checks to replay",
    "install-servers": "install what the BigQuery and Snowflake stand-ins need, apart from Airflow's packages",
}
EPILOG = """\
a first run:
  dagqa check              needs no settings, database or credentials
  dagqa run DAG_ID         one run with its logs, to see why a task fails
  dagqa diff origin/main   what this branch does to the DAGs
  dagqa init               adds the pre-commit hook
  dagqa baseline           lets old findings pass while you mend them

`pytest --dagqa` runs the same checks beside your own tests.

exit status: 0 passed, 1 findings, 2 bad usage or settings or nothing to check, 3 a fault of dagqa's own
"""


def console() -> NoReturn:
    """Run the command and exit. A run makes many objects and little garbage, so that is rarely collected."""
    gc.set_threshold(200_000)
    status = main()
    gc.freeze()
    sys.exit(status)


def main(argv: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        arguments = _parse(list(sys.argv[1:] if argv is None else argv))
        status: int = arguments.run(arguments)
        sys.stdout.flush()
    except (UsageError, InternalError) as error:
        print(f"dagqa: {printable(str(error))}", file=sys.stderr)
        return 2 if isinstance(error, UsageError) else 3
    except KeyboardInterrupt:
        print("dagqa: interrupted.", file=sys.stderr)
        return 130
    except BrokenPipeError:
        # The reader left, as `head` does. Python would complain again when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except Exception:
        import traceback

        traceback.print_exc()
        print("dagqa: this is a fault of dagqa's own. Please report it with the lines above.", file=sys.stderr)
        return 3
    return status


def _parse(argv: list[str]) -> argparse.Namespace:
    raw = argparse.RawDescriptionHelpFormatter
    description = "Find what will break in Apache Airflow DAGs, on which line, and how to mend it."
    parser = argparse.ArgumentParser("dagqa", description=description, epilog=EPILOG, formatter_class=raw)
    if argv[:1] == ["--version"]:
        from importlib.metadata import version

        print(f"dagqa {version('dagqa')}")
        parser.exit()
    parser.add_argument("--version", action="store_true", help="show the version and exit")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name, summary in COMMANDS.items():
        command = commands.add_parser(name, help=summary, formatter_class=raw)
        if argv[:1] == [name]:
            module = importlib.import_module(f"dagqa.commands.{name.replace('-', '_')}")
            command.description = module.__doc__
            command.set_defaults(run=module.run)
            module.add_arguments(command)
    if not argv:
        parser.exit(2, parser.format_help())
    return parser.parse_args(argv)
