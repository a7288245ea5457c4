"""Runs one statement: through fakesnow, after mending where DuckDB would answer otherwise than Snowflake."""

from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import duckdb
import sqlglot
from sqlglot import exp

from dagqa.services.snowflake import stages
from dagqa.services.snowflake.columns import keeping_columns, refusal_of
from dagqa.services.snowflake.names import check_case, qualify
from dagqa.services.snowflake.session import Session, Table
from dagqa.services.snowflake.storage import Name
from dagqa.services.snowflake.syntax import (
    CHANGE,
    SQL,
    SnowflakeError,
    Tokens,
    Unsupported,
    already_exists,
    check,
    not_found,
    quoted,
)

_READS = {"(", "SELECT", "WITH", "SHOW", "DESC", "DESCRIBE", "USE", "SET", "LIST", "LS", "BEGIN", "START"}
_WITHOUT_DATA = ("WAREHOUSE", "ROLE", "USER", "SECONDARY", "STORAGE", "RESOURCE")
_HARMLESS_PARAMETERS = ("QUERY_TAG", "STATEMENT_TIMEOUT_IN_SECONDS", "USE_CACHED_RESULT", "MULTI_STATEMENT_COUNT")
_OWN_KINDS = (("DATABASE",), ("SCHEMA",), ("STAGE",), ("FILE", "FORMAT"))
_NOT_ENFORCED = (
    exp.PrimaryKey,
    exp.PrimaryKeyColumnConstraint,
    exp.UniqueColumnConstraint,
    exp.ForeignKey,
    exp.Reference,
)


def run(session: Session, statement: Tokens) -> Any:
    """Return a `Table`, an `Upload` or one of fakesnow's cursors."""
    session.finish_uploads()
    check(statement)
    verb = statement[0].key
    if verb in ("CALL", "DECLARE", "EXECUTE", "GET", "UNDROP"):
        raise Unsupported(verb)
    changes = session.in_transaction if verb in ("COMMIT", "ROLLBACK") else verb not in _READS
    try:
        own = _OWN.get(verb)
        result = own(session, Tokens(statement[1:])) if own else None
        return _through_fakesnow(session, str(statement)) if result is None else result
    finally:
        if changes and statement.keys[:2] != ["ALTER", "SESSION"]:
            session.ledger.note("", CHANGE)


def _use(session: Session, statement: Tokens) -> Table:
    if statement.take("SCHEMA") or "." in statement.keys:
        session.use(session.in_full(statement.take_name(), 2))
    elif statement[0].key not in _WITHOUT_DATA:
        statement.take("DATABASE")
        session.use((*statement.take_name(), "PUBLIC"))
    return Table()


def _set(session: Session, statement: Tokens) -> Table:
    name = statement.pop(0).value
    if not statement.take("="):
        raise Unsupported("setting several variables at once")
    (value,) = _through_fakesnow(session, f"SELECT {statement}").fetchone()
    session.variables[f"${name}"] = exp.convert(value).sql("snowflake")
    return Table()


def _begin(session: Session, statement: Tokens) -> Table:
    if statement and statement[0].key not in ("TRANSACTION", "WORK", "NAME"):
        raise Unsupported("a block of Snowflake Scripting")
    session.begin()
    return Table()


def _end(session: Session, *, commit: bool) -> Table:
    session.end(commit=commit)
    return Table()


def _alter(session: Session, statement: Tokens) -> Table | None:
    if statement.take("SESSION", "SET"):
        for name, value in statement.take_options().items():
            if name == "AUTOCOMMIT":
                session.end(commit=True)
                session.connection._autocommit = value
            elif name not in _HARMLESS_PARAMETERS and (name, value) != ("TIMEZONE", "UTC"):
                raise Unsupported(f"the session parameter {name}")
        return Table()
    if statement.take("TABLE") and "SWAP" in statement.keys:
        if_exists = statement.take("IF", "EXISTS")
        one = session.in_full(statement.take_name())
        if if_exists and one not in session.storage.objects():
            return Table()
        other = session.in_full(statement.take_name()) if statement.take("SWAP", "WITH") else ()
        aside = (*one[:2], "DAGQA_SWAPPED")
        for old, new in ((one, aside), (other, one), (aside, other)):
            _through_fakesnow(session, f"ALTER TABLE {quoted(*old)} RENAME TO {quoted(*new)}")
        return Table()
    return Table() if statement[0].key in _WITHOUT_DATA else None


def _create(session: Session, statement: Tokens) -> Table | None:
    replaces = statement.take("OR", "REPLACE")
    while statement[0].key in ("SCOPED", "TEMP", "TEMPORARY", "TRANSIENT"):
        del statement[0]
    kind = next((" ".join(words) for words in _OWN_KINDS if statement.take(*words)), None)
    if not kind:
        return Table() if statement[0].key in _WITHOUT_DATA else None
    if "CLONE" in statement.keys:
        raise Unsupported(f"a clone of a {kind.lower()}")
    if_absent = statement.take("IF", "NOT", "EXISTS")
    name, catalog = _name_of(session, kind, statement), session.storage.catalog
    session.end(commit=True)
    exists = name in catalog.declared if len(name) < 3 else (kind, name) in catalog.options
    if exists and not (replaces or if_absent):
        raise already_exists(".".join(name))
    if replaces:
        _forget(session, kind, name)
    if len(name) < 3:
        catalog.declared.add(name)
        session.use((*name, "PUBLIC")[:2])
    else:
        catalog.options.setdefault((kind, name), statement.take_options())
    return Table()


def _drop(session: Session, statement: Tokens) -> Table | None:
    if kind := next((" ".join(words) for words in _OWN_KINDS if statement.take(*words)), None):
        statement.take("IF", "EXISTS")
        session.end(commit=True)
        _forget(session, kind, _name_of(session, kind, statement))
    return Table() if kind else None


def _name_of(session: Session, kind: str, statement: Tokens) -> Name:
    return session.in_full(statement.take_name(), {"DATABASE": 1, "SCHEMA": 2}.get(kind, 3))


def _forget(session: Session, kind: str, name: Name) -> None:
    catalog = session.storage.catalog
    catalog.options.pop((kind, name), None)
    if kind == "STAGE":
        catalog.staged.pop(name, None)
    elif len(name) < 3:
        session.storage.empty(name)
        catalog.declared = {other for other in catalog.declared if other[: len(name)] != name}


_OWN: dict[str, Callable[[Session, Tokens], Any]] = {
    "USE": _use,
    "SET": _set,
    "ALTER": _alter,
    "CREATE": _create,
    "DROP": _drop,
    "PUT": stages.put,
    "COPY": lambda session, rest: stages.Copy(session, Tokens(rest[1:])).run(),
    "SELECT": lambda session, rest: stages.infer_schema(session, rest) if "INFER_SCHEMA" in rest.keys else None,
    "COMMIT": lambda session, _: _end(session, commit=True),
    "ROLLBACK": lambda session, _: _end(session, commit=False),
    **dict.fromkeys(("BEGIN", "START"), _begin),
    **dict.fromkeys(("LIST", "LS"), stages.list_files),
    **dict.fromkeys(("REMOVE", "RM"), stages.remove),
    **dict.fromkeys(("GRANT", "REVOKE", "COMMENT"), lambda *_: Table()),
}


def _through_fakesnow(session: Session, text: str) -> Any:
    tree: Any = sqlglot.parse_one(text, read="snowflake")
    kind = str(tree.args.get("kind")).upper()
    if isinstance(tree, exp.Command) or (isinstance(tree, exp.Create) and kind not in ("TABLE", "VIEW", "SEQUENCE")):
        raise Unsupported(" ".join(text.split()[:4]))
    for node in tree.find_all(exp.Returning, exp.OnConflict, exp.Filter, exp.Distinct):
        if not isinstance(node, exp.Distinct) or node.args.get("on"):
            raise Unsupported(f"{node.sql()}, which is not Snowflake's SQL")
    in_full = tree.copy()
    names = qualify(session, in_full)
    check_case(session, tree, names)
    if isinstance(tree, exp.TruncateTable) and tree.args.get("exists") and names[0] not in session.storage.objects():
        return Table()
    with ExitStack() as stack:
        if isinstance(tree, exp.Create | exp.Drop | exp.Alter):
            # fakesnow puts the sequence of a numbered column in the current schema.
            stack.enter_context(session.defining(names[0][:2] if len(names) == 1 else session.schema))
            session.storage.ensure_schema(*names[0][:2])
            text = _mended(session, tree, names) or text
            stack.enter_context(keeping_columns(session, tree, names))
        elif isinstance(tree, exp.Insert | exp.Update | exp.Delete | exp.Merge | exp.TruncateTable):
            session.before_writing(names[0])
        session.ledger.note(in_full.sql("snowflake"), SQL)
        cursor = _execute(session, tree, names, text)
    # A table that is emptied or made anew forgets which files it has loaded.
    if isinstance(tree, exp.TruncateTable | exp.Drop) or tree.args.get("replace") or tree.args.get("overwrite"):
        loads, target = session.loads(names[0])
        session.duck.execute(f"DELETE FROM {loads} WHERE target = ?", [target])
    return cursor


def _execute(session: Session, tree: Any, names: list[Name], text: str) -> Any:
    try:
        if isinstance(tree, exp.Merge):
            return _merge(session, tree)
        if tree.args.get("overwrite") and names[0] in names[1:]:
            text = _from_a_copy(session, tree)
        if isinstance(tree, exp.TruncateTable):
            text = f"TRUNCATE TABLE {quoted(*names[0])}"
        cursor = session.connection.cursor().execute(text)
        is_counted = isinstance(tree, exp.Insert | exp.Update | exp.Delete)
        return Table(cursor._arrow_table.column_names, cursor.fetchall()) if is_counted else cursor
    except SnowflakeError:
        raise
    except Exception as error:
        raise _explained(session, tree, names, error) from error


def _mended(session: Session, tree: Any, names: list[Name]) -> str | None:
    """Return a definition that DuckDB takes as Snowflake takes this one, if it needs changing."""
    if isinstance(tree, exp.Alter) and tree.find(exp.AlterRename) and names[0][:2] != names[-1][:2]:
        raise Unsupported("moving a table to another schema")
    keys = list(tree.find_all(*_NOT_ENFORCED))
    if keys and isinstance(tree, exp.Alter):
        return "SELECT 'Statement executed successfully.' AS status"
    for key in keys:
        (key.parent if isinstance(key.parent, exp.ColumnConstraint | exp.Constraint) else key).pop()
    # DuckDB's temporary tables are in a database of their own.
    if temporary := tree.find(exp.TemporaryProperty):
        if names[0] in session.storage.objects() and names[0] not in session.temporary:
            raise Unsupported("a temporary table that hides another")
        session.temporary.add(names[0])
        temporary.pop()
    return str(tree.sql("snowflake")) if keys or temporary else None


def _from_a_copy(session: Session, insert: Any) -> str:
    """For an INSERT OVERWRITE that reads its own table, which fakesnow would empty first."""
    session.duck.execute(f"CREATE OR REPLACE TEMP TABLE DAGQA_ROWS AS {session.translated(insert.expression.copy())}")
    insert.set("expression", exp.select("*").from_("DAGQA_ROWS"))
    return str(insert.sql("snowflake"))


def _merge(session: Session, merge: Any) -> Table:
    """By DuckDB's own MERGE. fakesnow takes it apart, and loses columns that only an expression names."""
    _check_merge(session, merge)
    for action in (when.args["then"] for when in merge.find_all(exp.When)):
        assigned = [each.this for each in action.expressions] if isinstance(action, exp.Update) else []
        for column in [
            *assigned,
            *(action.this.find_all(exp.Column) if isinstance(action, exp.Insert) and action.this else ()),
        ]:
            column.replace(exp.Column(this=column.this))
    words = {"INSERT": "inserted", "UPDATE": "updated", "DELETE": "deleted"}
    clauses = {when.args["then"].sql().split()[0] for when in merge.find_all(exp.When)}
    done = Counter(session.duck.execute(f"{session.translated(merge)} RETURNING merge_action").fetchall())
    actions = [action for action in words if action in clauses]
    return Table([f"number of rows {words[action]}" for action in actions], [[done[(action,)] for action in actions]])


def _check_merge(session: Session, merge: Any) -> None:
    """Snowflake refuses to update a row from several rows of the source."""
    updates = [when for when in merge.find_all(exp.When) if isinstance(when.args["then"], exp.Update)]
    if len(updates) != 1 or sum(bool(when.args["matched"]) for when in merge.find_all(exp.When)) != 1:
        return
    target = merge.this
    row = exp.column("rowid", (target.args.get("alias") or target).this.copy())
    matches = exp.select("1").from_(target.copy()).join(merge.args["using"].copy(), on=merge.args["on"].copy())
    twice = matches.where(updates[0].args.get("condition")).group_by(row).having("count(*) > 1")
    if session.connection.cursor().execute(twice.sql("snowflake")).fetchone():
        raise SnowflakeError(100090, "42P18", "Duplicate row detected during DML action")


def _explained(session: Session, tree: Any, names: list[Name], error: Exception) -> Exception:
    """Return what Snowflake would answer, where that is known."""
    if isinstance(error, duckdb.ConstraintException):
        return refusal_of(error)
    known, is_creation = session.storage.objects(), isinstance(tree, exp.Create)
    if is_creation and names[0] in known and not (tree.args.get("replace") or tree.args.get("exists")):
        return already_exists(".".join(names[0]))
    needed = names[:1] if isinstance(tree, exp.Alter) else names[is_creation:]
    missing = [name for name in needed if name not in known and name[1] != "INFORMATION_SCHEMA"]
    return not_found("Table", ".".join(missing[0])) if missing else Unsupported(str(error).strip().partition("\n")[0])
