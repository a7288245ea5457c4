"""Parses SQL, and tells which tables a statement reads and writes."""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import Any, NamedTuple

from dagqa.facts.runs import AccessKind, table_name

_MOST_PARSED = 100_000
_MOST_TRACED = 20_000
"""Longer statements are nearly always lists of rows, and a run may send many."""
_ON_TABLES = re.compile(r"\b(select|insert|replace|update|delete|merge|copy|truncate|create|drop|alter)\b", re.I)
_ON_CATALOG = re.compile(r"\b(pg_catalog|information_schema|sqlite_(temp_)?master)\b")
# For what sqlglot cannot parse, or is too long to be worth it.
_WRITE = re.compile(
    r'\b(insert|replace|merge|(?<!do )update|delete)\s+(?:or\s+\w+\s+)?(?:into\s+|from\s+)?([\w."]+)', re.I
)
_BY_VERB: dict[str, AccessKind] = {"insert": "append", "delete": "remove"}


class TableUse(NamedTuple):
    kind: AccessKind
    table: str
    """As `table_name` gives it."""
    has_rows: bool = False
    """The statement lists its rows, so it surely has some."""


@lru_cache(1024)
def table_uses(sql: str, dialect: str | None = None) -> tuple[TableUse, ...]:
    """Return what the statements do, in order. Within one, the reads come first."""
    if not _ON_TABLES.search(sql) or _ON_CATALOG.search(sql):
        return ()
    if len(sql) <= _MOST_TRACED and (trees := parse_sql(sql, dialect)):
        return tuple(use for tree in trees for use in _uses(tree))
    has_rows = bool(re.search(r"\bvalues\s*\(", sql, re.I))
    written = _WRITE.findall(sql[:_MOST_TRACED])
    return tuple(TableUse(_BY_VERB.get(verb.lower(), "update"), table_name(name), has_rows) for verb, name in written)


def parse_sql(sql: str, dialect: str | None) -> list[Any]:
    """Return the trees of the statements, or none if sqlglot cannot read them."""
    import logging

    import sqlglot

    logger = logging.getLogger("sqlglot")
    disabled, logger.disabled = logger.disabled, True
    try:
        trees = list(filter(None, sqlglot.parse(sql, read=dialect))) if len(sql) <= _MOST_PARSED else []
    except Exception:  # Odd input also gets RecursionError, IndexError and others out of it.
        return []
    finally:
        logger.disabled = disabled
    return [] if all(tree.key == "command" for tree in trees) else trees


def _uses(tree: Any) -> Iterator[TableUse]:
    from sqlglot import exp

    writes = [(kind, node, target) for node in tree.find_all(exp.Expression) for kind, target in _writes(node)]
    no_reads = {id(target) for _, _, target in writes}
    own_names = {query.alias.lower() for query in tree.find_all(exp.CTE)}
    if tree.key != "create" or writes:
        for table in tree.find_all(exp.Table):
            if table.name and id(table) not in no_reads and _name(table) not in own_names:
                yield TableUse("read", _name(table))
    for kind, node, target in writes:
        yield TableUse(kind, _name(target), has_rows=isinstance(node.args.get("expression"), exp.Values))


def _writes(node: Any) -> Iterator[tuple[AccessKind, Any]]:
    from sqlglot import exp

    given = node.args
    kind: AccessKind | None = None
    is_table = str(given.get("kind")).upper() == "TABLE"
    match node.key:
        case "insert" if given.get("overwrite"):
            kind = "replace"
        case "insert":
            kind = "update" if given.get("conflict") or given.get("alternative") else "append"
        case "copy" if given.get("kind"):
            kind = "append"
        case "update" | "merge":
            kind = "update"
        case "delete":
            kind = "remove" if given.get("where") or given.get("using") else "replace"
        case "create" if is_table and not given.get("exists"):
            kind = "replace"
        case "truncatetable" | "renametable" | "alterrename":
            yield from (("replace", table) for table in node.find_all(exp.Table))
        case "drop" if is_table:
            yield from (("replace", table) for table in node.find_all(exp.Table))
    if kind and isinstance(node.this, exp.Expression) and (target := node.this.find(exp.Table)):
        yield kind, target


def _name(table: Any) -> str:
    return table_name(".".join(filter(None, (table.catalog, table.db, table.name))))
