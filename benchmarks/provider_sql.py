"""Runs the BigQuery statements of the Google provider's examples on the stand-in, and counts how each ends.

    python -m benchmarks.provider_sql FOLDER

FOLDER is the provider's unpacked source distribution, whose documentation quotes these examples. They are read, not
imported. Each file's tables are made as its operators declare them, and then its statements run in order.
"""

import ast
import json
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator
from datetime import datetime
from email.message import Message
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import jinja2

from dagqa.services.bigquery.catalog import UNDECLARED
from dagqa.services.bigquery.server import Server
from dagqa.services.gcs.rest import DEFAULT_PROJECT, Request
from dagqa.services.ledger import UNSUPPORTED, Ledger


def operators(file: Path) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yield the name and the arguments of each call, as far as constants tell them."""
    names: dict[str, Any] = {"__builtins__": {}, "os": SimpleNamespace(environ={}), "datetime": datetime}

    def value(node: ast.expr) -> Any:
        try:
            return eval(compile(ast.Expression(node), file.name, "eval"), names)
        except Exception:
            return "example"

    nodes = (node for node in ast.walk(ast.parse(file.read_text())) if isinstance(node, ast.Assign | ast.Call))
    for node in sorted(nodes, key=lambda node: node.lineno):
        if isinstance(node, ast.Assign):
            names[ast.unparse(node.targets[0])] = value(node.value)
        else:
            yield ast.unparse(node.func), {str(each.arg): value(each.value) for each in node.keywords}


def outcomes(file: Path) -> Iterator[tuple[str, str, str]]:
    """Yield each statement, how it ended, and why."""
    macros = {"ds": "2025-01-02"}
    templates = jinja2.Environment(loader=jinja2.FileSystemLoader(file.parent))
    with tempfile.TemporaryDirectory() as folder:
        server, ledger = Server(Path(folder), DEFAULT_PROJECT, {}, None), Ledger(Path(folder))

        def post(path: str, body: object) -> Any:
            request = Request(
                "POST", f"/bigquery/v2/projects/{DEFAULT_PROJECT}/{path}", {}, Message(), json.dumps(body).encode()
            )
            return json.loads(server.answer(request).body)

        for name, given in operators(file):
            macros |= given.get("user_defined_macros", {})
            path, table, configuration = "jobs", given.get("table_resource"), given.get("configuration")
            if name == "BigQueryCreateTableOperator" and isinstance(table, dict):
                view = table.get("view") or table.get("materializedView")
                # An external table's file is not at hand, so it stands in as a table with the same schema.
                resource = {key: table[key] for key in ("schema", "timePartitioning") if key in table}
                if not view:
                    post(
                        f"datasets/{given['dataset_id']}/tables",
                        resource | {"tableReference": {"tableId": given["table_id"]}},
                    )
                    continue
                job = {"query": view["query"], "useLegacySql": False}
            elif name.startswith("BigQuery") and "sql" in given:
                job = {"query": given["sql"], "useLegacySql": given.get("use_legacy_sql", True)}
            elif name.startswith("BigQuery") and isinstance(configuration, dict) and "query" in configuration:
                job = configuration["query"]
            elif name == "BigQueryCreateRoutineOperator":
                path, job = f"datasets/{given['dataset_id']}/routines", {"query": given.get("definition_body", "")}
            else:
                continue
            sql = templates.from_string(job["query"]).render(macros) if isinstance(job["query"], str) else job["query"]
            ledger.take_notes()
            answer = post(path, {"configuration": {"query": job | {"query": sql}}})
            error = answer.get("error") or answer["status"].get("errorResult")
            is_obstacle = {UNSUPPORTED, UNDECLARED} & {note.kind for note in ledger.take_notes()}
            ending = "not verified" if is_obstacle else "refused" if error else "runs"
            yield " ".join(str(sql).split()), ending, error["message"] if error else ""


def main(folder: str) -> int:
    counts: Counter[str] = Counter()
    for file in sorted(Path(folder, "tests/system").rglob("example_*.py")):
        for sql, ending, why in outcomes(file) if "BigQuery" in file.read_text() else ():
            counts[ending] += 1
            if why:
                print(f"{file.name}: {ending}: {why}\n    {sql[:160]}")
    print(", ".join(f"{ending}: {count}" for ending, count in counts.most_common()))
    return int(bool(counts["refused"]) or not counts)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]))
