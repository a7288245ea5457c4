"""Speaks the protocol of Snowflake's connector, and takes its owner's orders to seed, capture and restore."""

import gzip
import json
import logging
import os
import socket
import threading
import uuid
from base64 import b64encode
from collections import Counter
from decimal import Decimal
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, urlsplit

from fakesnow.arrow import to_ipc, to_sf
from fakesnow.converter import from_binding
from fakesnow.rowtype import describe_as_rowtype
from fakesnow.statement_type import DML
from sqlglot import exp

from dagqa.services.ledger import UNSUPPORTED, Ledger
from dagqa.services.snowflake import statements
from dagqa.services.snowflake.session import Session, Table
from dagqa.services.snowflake.stages import Upload
from dagqa.services.snowflake.storage import INTERNAL, Name, Storage
from dagqa.services.snowflake.syntax import SnowflakeError, Unsupported, bind, split

Fields = dict[str, Any]
_DML = ("INSERT", "UPDATE", "DELETE", "MERGE")
# Large batches then come as arrays, not through a stage.
_PARAMETERS = {"CLIENT_STAGE_ARRAY_BINDING_THRESHOLD": 0, "CLIENT_TELEMETRY_ENABLED": False, "TIMEZONE": "Etc/UTC"}


class Server:
    """Answers requests one at a time, and keeps the sessions."""

    def __init__(self, folder: Path) -> None:
        self._storage, self._ledger = Storage(folder), Ledger(folder)
        self._sessions: dict[str, tuple[Session, int]] = {}
        """By token, each with its client's process."""
        self._usual_schema: Name = ("DAGQA", "PUBLIC")
        self._last_schema: Name | None = None
        self._lock = threading.Lock()

    def answer(self, path: str, query: Fields, token: str, body: Fields) -> Fields:
        with self._lock:
            try:
                return {"success": True, "data": self._route(path, query, token, body)}
            except SnowflakeError as error:
                code, state, message = error.code, error.state, str(error)
            except Exception as error:  # fakesnow, sqlglot and DuckDB each have their own for what they lack.
                code, state, message = 2, "0A000", _described(error)
                self._ledger.note(message, UNSUPPORTED)
        return {"success": False, "code": f"{code:06}", "message": message, "data": {"sqlState": state}}

    def _route(self, path: str, query: Fields, token: str, body: Fields) -> Fields:
        match path.strip("/").split("/"):
            case ["dagqa", "seed"]:
                return self._seed(body["scripts"], self._schema_of(body["database"], body["schema"]))
            case ["dagqa", "run"]:
                return self._run_for_owner(body["sql"])
            case ["dagqa", order]:
                self._close(*self._sessions)
                if order == "restore":
                    self._storage.restore(body["number"])
                return self._storage.capture() if order == "capture" else {}
            case [_, _, "login-request"]:
                return self._log_in(query, body["data"]["SESSION_PARAMETERS"])
            case [_, _, "query-request"]:
                return self._query(self._sessions[token][0], body)
            case ["monitoring", *_]:
                return {"queries": [{"status": "SUCCESS"}]}
            case ["session"] if query.get("delete") and token in self._sessions:
                self._close(token)
        return {}

    def _seed(self, scripts: dict[str, str], schema: Name) -> Fields:
        session = Session(self._storage, self._ledger, schema)
        for name, script in scripts.items():
            statement: Any = ""
            try:
                for statement in split(script):
                    self._run_seed(session, statement)
            except Exception as error:
                return {"failure": f"{name}: {_described(error)} In: {str(statement)[:80]}"}
        session.end(commit=True)
        session.close()
        schemas = Counter(name[:2] for name in self._storage.objects() if name[1] != INTERNAL)
        self._usual_schema = max(schemas, key=schemas.__getitem__, default=schema)
        return self._storage.capture()

    def _run_for_owner(self, sql: str) -> Fields:
        """Run a statement that makes up input, where the last client was. Its errors are nobody's obstacle."""
        session = Session(self._storage, self._ledger, self._last_schema or self._usual_schema)
        try:
            result: Any = statements.run(session, bind(split(sql)[0], {}, {}))
            rows = result.rows if isinstance(result, Table) else result.fetchall()
        except Exception as error:
            return {"failure": _described(error)}
        finally:
            session.close()
        return {"rows": [[None if value is None else str(value) for value in row] for row in rows]}

    def _run_seed(self, session: Session, statement: Any) -> None:
        """A dump may define procedures, tasks and the like. Only a task that uses one needs it."""
        try:
            statements.run(session, bind(statement, {}, session.variables))
        except Exception:
            if statement[0].key != "CREATE" or "TABLE" in statement.keys[:6]:
                raise

    def _schema_of(self, database: str | None, schema: str | None) -> Name:
        database, schema = (each and split(each)[0].take_name()[-1] for each in (database, schema))
        usual = self._usual_schema
        return database or usual[0], schema or (usual[1] if database in (None, usual[0]) else "PUBLIC")

    def _log_in(self, query: Fields, parameters: Fields) -> Fields:
        # The transaction of a task that was killed would be in the way of its retry.
        self._close(*(token for token, (_, process) in self._sessions.items() if not _is_alive(process)))
        schema = self._last_schema = self._schema_of(query.get("databaseName"), query.get("schemaName"))
        autocommit = parameters.get("AUTOCOMMIT", True)
        session = Session(self._storage, self._ledger, schema, autocommit=autocommit)
        self._sessions[token := uuid.uuid4().hex] = session, parameters["DAGQA_PROCESS"]
        return {
            "token": token,
            "masterToken": token,
            "parameters": [{"name": n, "value": v} for n, v in {**_PARAMETERS, "AUTOCOMMIT": autocommit}.items()],
            "sessionInfo": {"databaseName": schema[0], "schemaName": schema[1]},
        }

    def _close(self, *tokens: str) -> None:
        for token in tokens:
            self._sessions.pop(token)[0].close()

    def _query(self, session: Session, body: Fields) -> Fields:
        script, expected = split(body["sqlText"]), (body.get("parameters") or {}).get("MULTI_STATEMENT_COUNT", 1)
        if script and script[0][0].key in ("BEGIN", "DECLARE") and script[-1][0].key == "END":
            raise Unsupported("a block of Snowflake Scripting")
        if not script:
            raise SnowflakeError(900, "42000", "SQL compilation error: Empty SQL statement.")
        if expected not in (0, len(script)):
            raise Unsupported("several statements in one call, which the account may not allow")
        if body.get("describeOnly"):
            raise Unsupported("describing a statement without running it")
        counts = []
        for values in _bindings(body.get("bindings") or {}):
            for statement in script:
                result = statements.run(session, bind(statement, values, session.variables))
            counts.append(result.rows[0] if statement[0].key in _DML else ())
        if isinstance(result, Upload):
            return result.fields
        place = {"finalDatabaseName": session.schema[0], "finalSchemaName": session.schema[1]}
        common = place | {"queryId": getattr(result, "sfqid", None) or str(uuid.uuid4())}
        if statement[0].key in _DML:
            totals = Table(result.columns, [[int(sum(each)) for each in zip(*counts, strict=True)]])
            return common | _as_json(totals) | {"statementTypeId": DML}
        return common | (_as_json(result) if isinstance(result, Table) else _as_arrow(result))


def _bindings(given: Fields) -> list[dict[str, str]]:
    """Return the literals of each row of a batch, by position."""

    def literal(binding: Fields, value: Any) -> str:
        if value is not None and binding["type"] == "FIXED":
            return str(Decimal(value))
        return "NULL" if value is None else str(exp.convert(from_binding(binding | {"value": value})).sql("snowflake"))

    columns = {
        name: [
            literal(each, value) for value in (each["value"] if isinstance(each["value"], list) else [each["value"]])
        ]
        for name, each in given.items()
    }
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)] or [{}]


def _as_json(table: Table) -> Fields:
    unset = dict.fromkeys(("length", "byteLength", "precision"))
    kinds = ["fixed" if isinstance(value, int) else "text" for value in next(iter(table.rows), table.columns)]
    return {
        "queryResultFormat": "json",
        "rowtype": [
            {"name": name, "type": kind, "scale": 0, "nullable": True, **unset}
            for name, kind in zip(table.columns, kinds, strict=True)
        ],
        "rowset": [[None if value is None else str(value) for value in row] for row in table.rows],
        "total": len(table.rows),
    }


def _as_arrow(cursor: Any) -> Fields:
    table, types = cursor._arrow_table, describe_as_rowtype(cursor._describe_last_sql())
    rows = b64encode(to_ipc(to_sf(table, types))).decode() if table else ""
    return {"queryResultFormat": "arrow", "rowtype": types, "rowsetBase64": rows, "total": table.num_rows}


def _described(error: Exception) -> str:
    first_line = str(error).strip().partition("\n")[0]
    return first_line if isinstance(error, Unsupported | SnowflakeError) else f"{type(error).__name__}: {first_line}"


def _is_alive(process: int) -> bool:
    try:
        os.kill(process, 0)
    except ProcessLookupError:
        return False
    return True


def main(listener: int, folder: str) -> None:
    logging.getLogger("sqlglot").disabled = True
    server = Server(Path(folder))

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            url, data = urlsplit(self.path), self.rfile.read(int(self.headers.get("Content-Length", 0)))
            data = gzip.decompress(data) if self.headers.get("Content-Encoding") == "gzip" else data
            token = self.headers.get("Authorization", "").rpartition("=")[2].strip('"')
            answer = json.dumps(server.answer(url.path, dict(parse_qsl(url.query)), token, json.loads(data or "{}")))
            self.send_response(200)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(answer.encode())

        do_GET = do_POST

        def log_message(self, *_: Any) -> None:
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler, bind_and_activate=False) as http:
        http.socket = socket.socket(fileno=listener)
        http.serve_forever()
