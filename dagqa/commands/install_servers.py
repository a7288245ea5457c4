"""Install what the servers for BigQuery, GCS and Snowflake need, in a folder of their own.

Airflow's constraints pin an older DuckDB than the servers need. Only they import from this folder, so the packages
that Airflow and your tasks see stay as they are. The folder is `dagqa-servers` in the Python environment, or else the
one that DAGQA_SERVERS names.
"""

import importlib.util
import shutil
import subprocess
import sys
import tempfile
from argparse import ArgumentParser, Namespace
from pathlib import Path

from dagqa.errors import UsageError
from dagqa.services import bigquery, gcs, snowflake
from dagqa.services.hosting import servers_folder

_PACKAGES = {
    "gcp": (*bigquery.REQUIREMENTS, *bigquery.OPTIONAL, *gcs.REQUIREMENTS),
    "snowflake": snowflake.REQUIREMENTS,
}
_MARKER = ".dagqa-servers"


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--only", choices=list(_PACKAGES), help="install for these stand-ins alone")


def run(arguments: Namespace) -> int:
    folder = servers_folder()
    if folder.exists() and not (folder / _MARKER).exists() and (folder.is_file() or any(folder.iterdir())):
        raise UsageError(f"{folder} holds other files, and would be replaced. Name an empty folder in DAGQA_SERVERS.")
    wanted = [each for name, packages in _PACKAGES.items() if arguments.only in (None, name) for each in packages]
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
            fresh = Path(scratch, "servers")
            if subprocess.run([*_installer(), "--target", str(fresh), *wanted]).returncode:
                raise UsageError("The packages could not be installed. The installer says why above.")
            (fresh / _MARKER).touch()
            shutil.rmtree(folder, ignore_errors=True)
            fresh.rename(folder)
    except OSError as error:
        raise UsageError(f"{folder} cannot be written ({error.strerror}). Name another in DAGQA_SERVERS.") from None
    print(f"The servers now take their packages from {folder}.")
    return 0


def _installer() -> list[str]:
    if uv := shutil.which("uv", path=str(Path(sys.executable).parent)) or shutil.which("uv"):
        return [uv, "pip", "install", "--compile-bytecode", "--python", sys.executable]
    if not importlib.util.find_spec("pip"):
        raise UsageError("This needs pip or uv. Run `python -m ensurepip` first.")
    return [sys.executable, "-m", "pip", "install", "--no-warn-conflicts"]
