"""Resolves the names in a statement. Snowflake tells "id" from ID, where DuckDB takes them for the same."""

from collections.abc import Iterable
from typing import Any

from sqlglot import exp

from dagqa.services.snowflake.columns import stored_name
from dagqa.services.snowflake.session import Session
from dagqa.services.snowflake.storage import Name
from dagqa.services.snowflake.syntax import Unsupported, invalid_identifier, not_found, quoted


def qualify(session: Session, tree: Any) -> list[Name]:
    """Write out the names of a statement's tables, and return them with its target first."""
    own_names = {query.alias.upper() for query in tree.find_all(exp.CTE)}
    target = tree.this.find(exp.Table) if isinstance(tree.this, exp.Expression) else None
    names = []
    for table in sorted(tree.find_all(exp.Table), key=lambda table: table is not target):
        if all(isinstance(part, exp.Identifier) for part in table.parts) and table.parts:
            parts = [*map(stored_name, table.parts)]
            if len(parts) > 1 or parts[0].upper() not in own_names:
                names.append(session.in_full(parts))
                for slot, part in zip(("catalog", "db", "this"), names[-1], strict=True):
                    table.set(slot, exp.to_identifier(part, quoted=True))
    return names


def check_case(session: Session, tree: Any, tables: list[Name]) -> None:
    """Refuse the name of a table or a column that differs from the stored one only in its case."""
    storage = session.storage
    storage.has_lower_case |= any(
        each.quoted and each.name != each.name.upper() for each in tree.find_all(exp.Identifier)
    )
    if not storage.has_lower_case:
        return
    known = storage.objects()
    stored = {".".join(name) for name in known}
    for table in tables:
        if other := _in_another_case(".".join(table), stored):
            if table is tables[0] and isinstance(tree, exp.Create | exp.Drop):
                raise Unsupported(f"{quoted(*table)} beside {other}, which differs only in case")
            raise not_found("Table", ".".join(table), f"Its name is {other}, and one in quotes keeps its case.")
    if all(table in known for table in tables) and not tree.find(exp.TableFromRows, exp.Pivot):
        columns = {column for table in tables for column in storage.columns(table)}
        used, defined = [], set()
        for name in tree.find_all(exp.Identifier):
            is_inserted = isinstance(name.parent, exp.Schema) and isinstance(name.parent.parent, exp.Insert)
            if is_inserted or (isinstance(name.parent, exp.Column) and name.arg_key == "this"):
                used.append(stored_name(name))
            elif isinstance(name.parent, exp.Alias) or name.arg_key == "columns":
                defined.add(stored_name(name))
        check_columns((name for name in used if name not in defined), columns)


def check_columns(names: Iterable[str], columns: set[str]) -> None:
    """Refuse a name that is one of the columns only in another case."""
    for name in names:
        if other := _in_another_case(name, columns):
            raise invalid_identifier(name, other)


def _in_another_case(name: str, stored: set[str]) -> str | None:
    return None if name in stored else min((each for each in stored if each.upper() == name.upper()), default=None)
