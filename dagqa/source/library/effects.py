"""Records the calls at parse time that reach a service, start a process or write a file."""

import re
from functools import cache
from pathlib import PurePosixPath
from typing import Any

from dagqa.facts.parsing import EffectKind
from dagqa.phrases import program_of
from dagqa.source.python.machine import Machine
from dagqa.source.python.values import Call, text_of

_VERBS = r"(?:get|post|put|patch|delete|head|options|request|send|stream)"
_HOOK = r"[\w.]*Hook\(\)"
_SESSION = r"airflow\.[\w.]*(?:Session\(\)|create_session\(\)|NEW_SESSION|Session)"
_CALLS: dict[EffectKind, str] = {
    "connection": rf"""
        [\w.]*Hook(?:\(\))?\.(?:get_connections?|get_hook) | {_HOOK}\.(?:get_conn|get_uri|get_sqlalchemy_engine)
        | airflow\.[\w.]*Connection\.(?:get|get_connection_from_secrets)
        | airflow\.providers\.google\.cloud\.hooks\.\w+\.(?:GCS|BigQuery)Hook""",
    "database": rf"""
        (?:psycopg2?|pymysql|MySQLdb|mysql\.connector|pymssql|pyodbc|cx_Oracle|oracledb|sqlite3|duckdb
            |snowflake\.connector|redshift_connector|vertica_python)\.connect
        | sqlalchemy\.(?:engine\.)?create_engine\(\)\.(?:connect|execute|begin|raw_connection)
        | pandas\.read_(?:sql|sql_query|sql_table|gbq) | {_SESSION}\.(?:query|execute|scalars?|add|merge)
        | airflow\.[\w.]*(?:DagRun\.find|DagModel\.get_\w+|Pool\.get_pools?|XCom\.get_\w+)
        | {_HOOK}\.(?:get_records|get_first|get_pandas_df|get_df|insert_rows)
        | [\w.]*(?:Postgres|Sql|Sqlite|Snowflake|Oracle|Trino|SQL)Hook\(\)\.run
        | pymongo\.MongoClient\(\).*\.(?:find|find_one|distinct|aggregate|list_\w+_names)
        | redis\.(?:Strict)?Redis\(\)\.(?:get|set|keys|hgetall|smembers|lrange|ping)""",
    "network": rf"""
        (?:requests|httpx)\.(?:(?:[Ss]ession|Client)\(\)\.)?{_VERBS} | urllib\.request\.url(?:open|retrieve)
        | urllib3\.(?:PoolManager\(\)\.)?request | http\.client\.HTTPS?Connection\(\)\.request
        | socket\.(?:create_connection|socket\(\)\.connect) | paramiko\.SSHClient\(\)\.connect
        | smtplib\.SMTP(?:_SSL)? | ftplib\.FTP\(\)\.login
        | boto3\.(?:[\w.]+\(\)\.)?client\(\)\.(?!get_paginator|get_waiter|generate_|can_|close)[a-z_0-9]+
        | boto3\..*\.(?:paginate|download_file|upload_file|Object\(\)\.get|objects\.(?:all|filter))
        | google\.cloud\.[\w.]*Client\(\)\.(?:query|access_secret_version|(?:get|list|create|delete)_\w+)
        | google\.cloud\..*\.(?:download_as_\w+|download_to_\w+|upload_from_\w+|bucket\(\)\.list_blobs)
        | azure\.keyvault\..*\.get_secret | slack(?:_sdk)?\.WebClient\(\)\.chat_\w+
        | {_HOOK}\.(?:run|list|download|upload|send|exists|(?:list|read|check_for|load|download)_\w+|get_key)""",
    "subprocess": r"subprocess\.(?:run|call|check_call|check_output|Popen|get(?:status)?output) | os\.(?:system|popen)",
    "sleep": r"time\.sleep",
    "file-write": r"""
        os\.(?:remove|unlink|rename|replace|mkdir|makedirs) | shutil\.(?:copy\w*|move|rmtree)
        | .*\.(?:write_text|write_bytes|to_csv|to_parquet|to_excel|to_pickle)
        | (?:pathlib\.Path\(\))?\.(?:touch|mkdir|unlink)""",
}
_OPENS = re.compile(r"(?:builtins|io|gzip|bz2|lzma|codecs)\.open")
_HOST = re.compile(r"(?:https?|s3|gs|ftp)://(?:[^/@\s]*@)?([\w.:-]+)(?:[/?]|$)")


@cache
def _kind_of(name: str) -> EffectKind | None:
    return next((kind for kind, pattern in _CALLS.items() if re.fullmatch(pattern, name, re.VERBOSE)), None)


def opened(name: str, call: Call, receiver: Any) -> tuple[Any, Any] | None:
    """Return the path and the mode, when the call opens a file."""
    if _OPENS.fullmatch(name):
        return call.get(0, "file", "filename"), call.get(1, "mode", default="r")
    if name in ("pathlib.Path().open", ".open"):
        return receiver, call.get(0, "mode", default="r")
    return None


def note_effect(machine: Machine, name: str, call: Call, receiver: Any) -> None:
    # A file that makes only these common calls is spared the compiling of the patterns.
    if name.startswith(("datetime.", "pendulum.", "airflow.sdk.DAG", "airflow.DAG")) or name.endswith("Operator"):
        return
    if file := opened(name, call, receiver):
        if isinstance(file[1], str) and set(file[1]) & set("wax+"):
            machine.effect("file-write", _path(machine, file[0]) or "open")
        return
    first = call.get(0, "url", "conn_id", "args", "database")
    if name.startswith("pandas.read_") and (host := _HOST.match(text_of(first))):
        machine.effect("network", host[1])
    kind = _kind_of(name)
    in_memory = name in ("sqlite3.connect", "duckdb.connect") and first in (None, ":memory:")
    if kind and not in_memory and not (".to_" in name and not call.args):
        shown = ".".join(name.replace("()", "").strip(".").split(".")[-2:])
        machine.effect(
            kind, _subject(machine, kind, name, first, receiver) or shown, minor=name.endswith(("mkdir", "makedirs"))
        )


def _subject(machine: Machine, kind: EffectKind, name: str, first: Any, receiver: Any) -> str | None:
    if kind == "file-write":
        return _path(machine, first if name.startswith(("os.", "shutil.")) or ".to_" in name else receiver)
    if kind == "subprocess":
        program = first[0] if isinstance(first, list | tuple) and first else first
        return program_of(program) if isinstance(program, str) else None
    if kind == "network":
        host = _HOST.match(text_of(first))
        return host[1] if host and "__" not in host[1] else None
    return first if kind == "connection" and isinstance(first, str) else None


def _path(machine: Machine, path: Any) -> str | None:
    return str(path).removeprefix(f"{machine.codebase.root}/") if isinstance(path, str | PurePosixPath) else None
