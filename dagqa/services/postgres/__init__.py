"""A throwaway PostgreSQL server."""

import os
import re
import subprocess
from pathlib import Path
from typing import Any

from dagqa.services import Service, ServiceContext, ServiceKind

_DBT = re.compile(r"""(?:^|[\s/;&|("'])dbt["']?\s+[a-z-]""")


def sqlstate(error: BaseException) -> str | None:
    """Return the code that Postgres gave an error, or None if no driver of Postgres raised it."""
    if not type(error).__module__.startswith(("psycopg", "asyncpg")):
        return None
    return getattr(error, "pgcode", None) or getattr(error, "sqlstate", None)


def _open(context: ServiceContext) -> Service:
    from dagqa.services.postgres.databases import Databases

    return Databases(context)


def _wants(*arguments: Any, **options: Any) -> bool:
    """Every connection, and of programs only dbt. A command may start it from a script."""
    if not (arguments and isinstance(arguments[0], subprocess.Popen)):
        return True
    command = options.get("args") or next(iter(arguments[1:]), "")
    text = " ".join(map(str, command if isinstance(command, list | tuple) else [command]))
    scripts = (Path(options.get("cwd") or "", word) for word in re.findall(r"[\w./-]+\.sh\b", text))
    return any(
        map(_DBT.search, [text, *(script.read_text(errors="replace") for script in scripts if os.path.isfile(script))])
    )


KIND = ServiceKind(
    _open,
    connection_types=("postgres", "postgresql"),
    connection_ids=("*postgres*",),
    clients=("psycopg2:_connect", "psycopg:connect", "subprocess:Popen.__init__"),
    wants=_wants,
)
