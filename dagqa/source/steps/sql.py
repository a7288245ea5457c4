"""Works out what SQL does to tables. sqlglot is imported only for a statement that may matter."""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

from msgspec.structs import replace

from dagqa.facts.source import ANY_TABLE, UNKNOWN_PART, VARYING_PART, Step
from dagqa.sql import parse_sql

_MAX_LENGTH = 100_000
_CLOCK = r"current_date|current_timestamp|now\(\)|getdate\(\)|curdate\(\)|sysdate|'now'"
MAY_BE_AT_FAULT = re.compile(rf"(?i)\binsert\s+into\b|\bcreate\s+table\s+(?!if\b)|{VARYING_PART}|{_CLOCK}")
_CLEARS = re.compile(r"(?i)\b(?:delete|truncate|drop|replace|overwrite|rename|swap|call|exec|execute|temp|temporary)\s")
_READS = re.compile(r"(?i)(?<!delete )\b(?:from|join)\s+([\w.`\"$-]+)")
_PROSE = re.compile(r"'[^']*'|--[^\n]*|/\*(?:(?!/\*).)*?\*/", re.DOTALL)
_PARAMETER = re.compile(r"%\(\w+\)s|%s")
_PROCEDURAL = re.compile(r"(?i)\bdo\s+\$|\bdeclare\s|\bif\s+(?:not\s+)?exists\s*\(|\bif\s+object_id|\bend\s+if\b")
_DIALECTS = ("postgres", "bigquery", "snowflake", "sqlite", "tsql")


@lru_cache(maxsize=256)
def sql_steps(text: str, parameter_varies: bool = False, repeated: bool = False) -> tuple[Step, ...]:
    """List the steps. `repeated` says that the text is run for each of many rows."""
    text = _PROSE.sub(_without_words, _PARAMETER.sub("?", text))
    if not text.replace(UNKNOWN_PART, "").strip(" \n;") or len(text) > _MAX_LENGTH or _PROCEDURAL.search(text):
        return (ANY_TABLE,)
    steps = [Step("read", name, on_table=True) for name in _READS.findall(text) if name != UNKNOWN_PART]
    line = 0
    for statement in text.split(";"):
        first = line + statement[: len(statement) - len(statement.lstrip())].count("\n")
        if MAY_BE_AT_FAULT.search(statement) or _CLEARS.search(statement) or parameter_varies:
            steps += [replace(step, line=first) for step in _of_statement(statement, parameter_varies, repeated)]
        elif statement.strip().startswith(UNKNOWN_PART):
            steps.append(ANY_TABLE)
        line += statement.count("\n")
    return tuple(steps)


def _without_words(prose: re.Match[str]) -> str:
    """Drop a comment, and join a string into one word, so that nothing in either is taken for SQL."""
    return (re.sub(r"[\s;]", "_", prose[0]) if prose[0][0] == "'" else "") + "\n" * prose[0].count("\n")


def _parse(statement: str) -> Any:
    dialects = _DIALECTS[1:] if "`" in statement else _DIALECTS
    return next((tree for dialect in dialects for tree in parse_sql(statement, dialect)), None)


def _of_statement(statement: str, parameter_varies: bool, repeated: bool) -> Iterator[Step]:
    tree = _parse(statement)
    if tree is None or tree.key not in ("insert", "create", "delete", "drop", "truncatetable", "select", "union"):
        yield from [ANY_TABLE] if _CLEARS.search(statement) else []
        return
    from sqlglot import exp

    subject = tree.this if isinstance(tree.this, exp.Expression) else tree
    tables = [table.name or UNKNOWN_PART for table in subject.find_all(exp.Table)] or [UNKNOWN_PART]
    if tree.key in ("delete", "drop", "truncatetable"):
        whole = tree.key != "delete" or not tree.args.get("where")
        yield from (Step("remove", table, on_table=True, whole=whole) for table in tables)
    elif tree.key == "insert" and (repeated or not _records_the_try(tree, parameter_varies)):
        yield from _of_insert(tree, tables[0], statement)
    elif tree.key == "create" and str(tree.args.get("kind")).upper() == "TABLE" and not tree.args.get("exists"):
        fresh = tree.args.get("replace") or tree.find(exp.TemporaryProperty) or "#" in statement.partition("(")[0]
        yield Step("replace" if fresh else "create", tables[0], on_table=True)
    if tree.key in ("insert", "select", "union") or (tree.key == "create" and tree.args.get("kind") == "TABLE"):
        yield from _selected_by_clock(tree, parameter_varies)


def _records_the_try(insert: Any, parameter_varies: bool) -> bool:
    """Tell whether it adds one row with the present time, as to an audit table. Each try is meant to add its own."""
    source = insert.expression
    if source is None or source.key != "values" or len(source.expressions) > 1:
        return False
    return parameter_varies or bool(re.search(f"{_CLOCK}|{VARYING_PART}", source.sql(), re.IGNORECASE))


def _of_insert(tree: Any, table: str, statement: str) -> Iterator[Step]:
    if tree.args.get("overwrite"):
        yield Step("replace", table, on_table=True)
    elif not any(map(tree.args.get, ("conflict", "alternative", "ignore"))) and not statement.strip().endswith(
        UNKNOWN_PART
    ):
        yield Step("append", table, on_table=True)


def _selected_by_clock(tree: Any, parameter_varies: bool) -> Iterator[Step]:
    """Find a filter on today, or on a window that ends now. `expires < now()` is about the present, and is fine."""
    from sqlglot import exp

    for where in tree.find_all(exp.Where):
        for test in where.find_all(exp.EQ, exp.GTE, exp.GT, exp.Between):
            bound = (test.args.get("low") or test.expression).sql()
            clock = re.search(_CLOCK, bound, re.IGNORECASE)
            is_window = test.key in ("eq", "between") or "-" in bound or "SUB" in bound.upper()
            if VARYING_PART in bound or (parameter_varies and bound == "?") or (clock and is_window):
                yield Step("varying", UNKNOWN_PART, on_table=True, cause=clock[0].upper() if clock else None)
                return
