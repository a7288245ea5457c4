"""Looks through a project for the declaration of a table that no seed has: DDL, a schema file, or `schema_fields`."""

import ast
import json
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from dagqa.services.bigquery.catalog import TableId
from dagqa.services.bigquery.schemas import googlesql_type, normalized
from dagqa.services.bigquery.syntax import tokenize
from dagqa.services.gcs.rest import ApiError

_MOST_FILES, _MOST_BYTES = 20_000, 2**20
_TEMPLATED = re.compile(r"\{\{.*?}}|\{\w*}")
_CREATE = re.compile(r"CREATE\s+(?:OR\s+REPLACE\s+)?TABLE\s+(?:IF\s+NOT\s+EXISTS\s+)?([\w`.*-]+)\s*(\(.*)", re.I | re.S)
_SCHEMA_ARGUMENTS = ("schema_fields", "table_resource")


def find_declaration(root: Path, table: TableId) -> str | None:
    """Return a CREATE TABLE for it, if the project declares its columns in just one way."""
    found = set()
    stem = table.name.rstrip("0123456789_*")  # A table for one date is declared with a template.
    for path, text in _files(root):
        if stem and (stem in text or stem in path.stem):
            with suppress(ValueError, SyntaxError, ApiError, LookupError, AttributeError, TypeError, RecursionError):
                found |= {
                    (len(name.split(".")) > 1, columns)
                    for name, columns in _declarations(path, text)
                    if _names(name, table)
                }
    best = [columns for has_dataset, columns in found if has_dataset] or [columns for _, columns in found]
    return f"CREATE TABLE `{table}` {best[0]}" if len(best) == 1 else None


def _files(root: Path) -> Iterator[tuple[Path, str]]:
    seen = 0
    for folder, folders, names in os.walk(root):
        folders[:] = [name for name in folders if name[0] != "." and "pyvenv.cfg" not in names and seen < _MOST_FILES]
        seen += len(names)
        for path in (Path(folder, name) for name in names if name.endswith((".sql", ".json", ".py"))):
            if path.is_file() and path.stat().st_size <= _MOST_BYTES:
                yield path, path.read_text("utf-8-sig", "replace")


def _names(written: str, table: TableId) -> bool:
    """Tell whether a name is this table's. A `*` in it stands for a template, and the project is not compared."""
    *path, name = re.split("[.:]", written.replace("`", "").partition("$")[0])
    return (
        bool(name.strip("*_")) and fnmatchcase(table.name, name) and (not path or fnmatchcase(table.dataset, path[-1]))
    )


def _declarations(path: Path, text: str) -> Iterator[tuple[str, str]]:
    """Yield the name of each table that a file declares, and its columns as DDL."""
    if path.suffix == ".sql":
        yield from _in_sql(text)
    elif path.suffix == ".json":
        yield re.sub(r"[._-]schema$", "", path.stem), _columns(json.loads(text))
    else:
        tree = ast.parse(text)
        assigned = (node for node in ast.walk(tree) if isinstance(node, ast.Assign))
        constants = {ast.unparse(node.targets[0]): node.value for node in assigned}
        for node in ast.walk(tree):
            if isinstance(node, ast.Call):
                with suppress(ValueError, LookupError):
                    yield from _in_call(
                        {each.arg: constants.get(ast.unparse(each.value), each.value) for each in node.keywords}
                    )
            elif isinstance(node, ast.JoinedStr | ast.Constant):
                yield from _in_sql(_text_of(node))


def _in_call(arguments: dict[str | None, ast.expr]) -> Iterator[tuple[str, str]]:
    parts = [
        arguments[key] for key in ("dataset_id", "table_id", "destination_project_dataset_table") if key in arguments
    ]
    for key in filter(arguments.get, _SCHEMA_ARGUMENTS) if parts else ():
        yield _TEMPLATED.sub("*", ".".join(map(_text_of, parts))), _columns(ast.literal_eval(arguments[key]))


def _text_of(node: ast.expr) -> str:
    if isinstance(node, ast.JoinedStr):
        return "".join(map(_text_of, node.values))
    return node.value if isinstance(node, ast.Constant) and isinstance(node.value, str) else "*"


def _in_sql(text: str) -> Iterator[tuple[str, str]]:
    plain = _TEMPLATED.sub("*", text)
    for start in re.finditer(r"\bCREATE\b", plain, re.I):
        if found := _CREATE.match(plain, start.start()):
            definition = tokenize(found[2]).partition(";")[0]
            yield found[1], str(definition.partition("OPTIONS")[0].partition("AS")[0])


def _columns(schema: Any) -> str:
    if isinstance(schema, dict):
        return _columns(schema.get("schema") or schema["fields"])
    fields = normalized(schema)
    columns = (
        f"`{each['name']}` {googlesql_type(each)}{' NOT NULL' * (each['mode'] == 'REQUIRED')}" for each in fields
    )
    return f"({', '.join(columns)})"
