"""Runs a statement that changes tables. DML is turned into queries for the rows that it adds and removes."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

from sqlglot import exp

from dagqa.facts.runs import AccessKind
from dagqa.records.tables import quoted
from dagqa.services.bigquery import files, schemas
from dagqa.services.bigquery.catalog import DATASET, ROUTINE, Table, TableId, entry_of
from dagqa.services.bigquery.queries import Query, Session, parse, read_external, unknown_column
from dagqa.services.bigquery.schemas import NUMBERS, Field, by_name, duckdb_type, googlesql_type, has_type
from dagqa.services.bigquery.storage import INGESTED, ROW_NUMBER, Relation, Storage, stored_fields
from dagqa.services.bigquery.syntax import Invalid
from dagqa.services.bigquery.translation import type_of
from dagqa.services.bigquery.validation import Types
from dagqa.services.gcs.rest import GONE, ApiError, Resource, Unsupported

_ROW = ROW_NUMBER["name"]


@dataclass
class Outcome:
    """What a statement came to."""

    statement_type: str
    result: Relation | None = None
    counts: dict[str, int] = field(default_factory=dict)
    """Of the rows that DML inserted, updated and deleted."""


def run_statement(session: Session, tree: Any) -> Outcome:
    """Run a query, DML or DDL."""
    if isinstance(tree, exp.Query):
        return Outcome("SELECT", session.query(tree, is_stored=session.has_destination))
    kind = f"{tree.key} {tree.args.get('kind') or ''}".strip().upper().replace(" ", "_")
    if kind not in _STATEMENTS:
        raise Unsupported(f"the statement {kind.replace('_', ' ')}")
    if (
        session.storage.transaction is not None
        and tree.key in ("create", "drop", "alter")
        and not _is_temporary(session, tree)
    ):
        raise Unsupported("DDL for a lasting table inside a transaction")
    return Outcome(kind, counts=_STATEMENTS[kind](session, tree) or {})


def _is_temporary(session: Session, tree: Any) -> bool:
    return bool(tree.find(exp.TemporaryProperty)) or tree.find(exp.Table).name in session.tables


def _save(session: Session, table: Table, *kinds: AccessKind) -> None:
    if table.id.dataset:
        session.storage.save(table, *kinds)
    else:
        session.tables[table.id.name] = table


class _Change:
    """The rows that one DML statement adds to its target and removes from it."""

    def __init__(self, session: Session, node: Any) -> None:
        self._session, self._storage = session, session.storage
        self.node = node.copy()
        self.node.set(
            "alias", exp.TableAlias(this=exp.to_identifier(node.alias or node.name.rpartition(".")[2], quoted=True))
        )
        if "$" in node.name:
            raise Invalid(f'Table "{node.name}" cannot include decorator')
        self.table = session.table(session.id_of(node))
        if not self.table.file:
            raise Invalid(f"DML is not allowed over {self.table.id}, which is no table with a schema")
        self._added: list[Relation] = []
        self._removed: list[str] = []
        self._counts = dict.fromkeys(("inserted", "updated", "deleted"), 0)

    def delete(self, rows: Any) -> None:
        found = self._run(rows.select(exp.column(_ROW, self.node.alias, quoted=True))).sql
        self._removed.append(f"SELECT #1 FROM ({found})")
        self._counts["deleted"] += self._storage.count(f"SELECT DISTINCT * FROM ({found})")

    def update(self, rows: Any, assignments: list[Any]) -> None:
        paths = [[part.name for part in each.this.parts] for each in assignments]
        paths = [path[1:] if path[1:] and path[0].lower() == self.node.alias.lower() else path for path in paths]
        fields = [self._field(*path) for path in paths]
        values = [each.expression for each in assignments]
        found = self._assigned(
            rows.select(*self._with_defaults(values, fields), exp.column(_ROW, self.node.alias, quoted=True)), fields
        )
        columns = {each["name"].lower(): f"old.{quoted(each['name'])}" for each in stored_fields(self.table)}
        for number, (column, *inner) in enumerate(paths):
            if len(inner) > 1:
                raise Unsupported("an UPDATE of a field that is nested more than once")
            name, value = self._field(column)["name"].lower(), f"new.value_{number}"
            columns[name] = f"struct_update({columns[name]}, {quoted(inner[0])} := {value})" if inner else value
        selected = ", ".join(f"{value} AS {quoted(name)}" for name, value in columns.items())
        joined = f"({self._storage.scan(self.table).sql}) old JOIN ({found}) new USING ({_ROW})"
        self._added.append(Relation(f"SELECT {selected} FROM {joined}", stored_fields(self.table)))
        self._removed.append(f"SELECT {_ROW} FROM ({found})")
        self._counts["updated"] += self._storage.count(found)

    def insert(self, queries: Callable[[list[Field]], list[Any]], names: list[str]) -> None:
        """`queries` gives the queries for the rows, once it is known which fields they fill."""
        fields = [self._field(name) for name in names] or self.table.fields
        defaults = [each for each in self.table.fields if each not in fields and "defaultValueExpression" in each]
        for query in queries(fields):
            found = self._assigned(query, fields)
            values = [f"value_{number}" for number in range(len(fields))]
            values += [f"({self._default_of(each)})" for each in defaults]
            columns = (
                f"{value} AS {quoted(each['name'])}" for value, each in zip(values, [*fields, *defaults], strict=True)
            )
            self._added.append(Relation(f"SELECT {', '.join(columns)} FROM ({found})", [*fields, *defaults]))
            self._counts["inserted"] += self._storage.count(found)

    def selecting(self, rows: Any, values: list[Any], fields: list[Field]) -> Any:
        if len(values) != len(fields):
            raise Invalid(f"Inserted row has wrong column count; Has {len(values)}, expected {len(fields)}")
        return rows.select(*self._with_defaults(values, fields))

    def apply(self, kind: AccessKind) -> dict[str, int]:
        rows = self._storage.scan(self.table)
        if self._removed:
            removed = " UNION ALL ".join(self._removed)
            if self._counts["updated"] and self._storage.count(
                f"SELECT 1 FROM ({removed}) r(n) GROUP BY n HAVING count(*) > 1"
            ):
                raise ApiError(
                    "UPDATE/MERGE must match at most one source row for each target row", reason="invalidQuery"
                )
            rows = Relation(f"FROM ({rows.sql}) WHERE {_ROW} NOT IN ({removed})", rows.fields)
        now = f"TIMESTAMPTZ '{self._session.now}'"
        _save(self._session, self._storage.filled(self.table, [rows, *self._added], now), kind)
        return self._counts

    def _run(self, tree: Any) -> Relation:
        return Query(self._session, tree, self.node).run()

    def _field(self, name: str, *inner: str) -> Field:
        found = by_name(stored_fields(self.table)).get(
            INGESTED["name"] if name.upper() == "_PARTITIONTIME" else name.lower()
        )
        for each in inner:
            found = by_name((found or {}).get("fields", ())).get(each.lower())
        if not found:
            raise unknown_column(".".join([name, *inner]), by_name(self.table.fields))
        return found

    def _with_defaults(self, values: list[Any], fields: list[Field]) -> list[Any]:
        def value(node: Any, field: Field) -> Any:
            is_default = isinstance(node, exp.Var | exp.Column) and node.sql().upper() == "DEFAULT"
            return parse(field.get("defaultValueExpression", "NULL")) if is_default else node.copy()

        return [
            exp.alias_(value(*pair), f"_col_{number}") for number, pair in enumerate(zip(values, fields, strict=True))
        ]

    def _default_of(self, field: Field) -> str:
        if "GENERATE_UUID" in field["defaultValueExpression"].upper():
            return "uuid()"
        return self._session.query(parse(f"SELECT {field['defaultValueExpression']}")).sql

    def _assigned(self, tree: Any, fields: list[Field]) -> str:
        """Run a query whose first columns are the values for these fields. They are called `value_0` and so on."""
        query = Query(self._session, tree, self.node)
        found = query.run([] if self._storage.quiet else fields)
        given = [each for each in found.fields if each["name"] != _ROW]
        if len(given) != len(fields):
            raise Invalid(f"Inserted row has wrong column count; Has {len(given)}, expected {len(fields)}")
        if not self._storage.quiet and isinstance(query.tree, exp.Select):
            for node, actual, wanted in zip(query.tree.selects, given, fields, strict=False):
                _check_assignment(node.unalias(), actual, wanted)
        columns = [
            f"{_coerced(f'#{n + 1}', *pair)} AS value_{n}" for n, pair in enumerate(zip(given, fields, strict=True))
        ]
        return f"SELECT {', '.join([*columns, *[_ROW] * (given != found.fields)])} FROM ({found.sql})"


def _check_assignment(node: Any, actual: Field, wanted: Field) -> None:
    """It counts only if sqlglot and DuckDB agree on the value's type, and no literal could be coerced."""
    given, kinds = actual["type"], (actual["type"], wanted["type"])
    if (
        given != type_of(node)
        or given == wanted["type"]
        or not (isinstance(node, exp.Column | exp.Cast) or not node.find(exp.Literal, exp.Null))
    ):
        return
    if kinds in (("DATE", "DATETIME"), ("STRING", "GEOGRAPHY")) or (
        given == "INTEGER" and isinstance(node, exp.Column)
    ):
        return
    problem = f"Value has type {googlesql_type(actual)} which cannot be inserted into column {wanted['name']}"
    if {*kinds} - {*NUMBERS}:
        raise Invalid(f"{problem}, which has type {googlesql_type(wanted)}")
    if wanted["type"] == "INTEGER":
        raise Unsupported(f"a value that seems to be {googlesql_type(actual)} for the INT64 column {wanted['name']}")


def _coerced(value: str, actual: Field, wanted: Field, depth: int = 0) -> str:
    """DuckDB casts structs by the names of their fields, and BigQuery by their positions."""
    if actual["type"] == wanted["type"] == "RECORD" and actual["mode"] == "REPEATED":
        inner = _coerced(f"each_{depth}", schemas.element(actual), schemas.element(wanted), depth + 1)
        return f"list_transform({value}, lambda each_{depth}: {inner})"
    if actual["type"] == wanted["type"] == "RECORD":
        members = (
            f"{quoted(new['name'])} := {_coerced(f'struct_extract_at({value}, {number})', old, new, depth + 1)}"
            for number, (old, new) in enumerate(zip(actual["fields"], wanted["fields"], strict=True), 1)
        )
        return f"CASE WHEN {value} IS NOT NULL THEN struct_pack({', '.join(members)}) END"
    return f"CAST({value} AS {duckdb_type(wanted)})"


def _insert(session: Session, tree: Any) -> dict[str, int]:
    target, source = tree.this, tree.expression
    change = _Change(session, target.this if isinstance(target, exp.Schema) else target)

    def queries(fields: list[Field]) -> list[Any]:
        if not isinstance(source, exp.Values):
            return [source]
        rows = [change.selecting(exp.Select(), row.expressions, fields) for row in source.expressions]
        if len(rows) == 1 or any(each["type"] == "RECORD" or each["mode"] == "REPEATED" for each in fields):
            return rows
        for row in [] if session.storage.quiet else rows:
            Types(row).check_assignment(row.expressions, fields)
        structs = [_as_struct(row.expressions, fields) for row in rows]
        return [exp.select("*").from_(exp.Unnest(expressions=[exp.Array(expressions=structs)]))]

    change.insert(queries, [each.name for each in target.expressions])
    return change.apply("append")


def _as_struct(values: list[Any], fields: list[Field]) -> Any:
    """Give the values of a row the types of their columns, so that many rows make one array and one query."""
    members = (
        exp.PropertyEQ(
            this=value.args["alias"], expression=exp.cast(value.this, googlesql_type(each), dialect="bigquery")
        )
        for value, each in zip(values, fields, strict=True)
    )
    return exp.Struct(expressions=[*members])


def _delete(session: Session, tree: Any) -> dict[str, int]:
    change = _Change(session, tree.this or tree.args["tables"][0])
    condition = tree.args["where"].this
    change.delete(exp.Select().from_(change.node).where(condition))
    return change.apply("replace" if condition.sql() in ("TRUE", "1 = 1") else "remove")


def _truncate(session: Session, tree: Any) -> None:
    _save(session, session.storage.filled(session.table(session.id_of(tree.expressions[0])), []), "replace")


def _update(session: Session, tree: Any) -> dict[str, int]:
    change = _Change(session, tree.this)
    rows = exp.Select().from_(change.node).where(tree.args["where"].this)
    if source := tree.args.get("from_"):
        further = source.this.args.pop("joins", None) or []
        rows.set("joins", [exp.Join(this=source.this, kind="CROSS"), *further])
    change.update(rows, tree.expressions)
    return change.apply("update")


def _merge(session: Session, tree: Any) -> dict[str, int]:
    change = _Change(session, tree.this)
    source, on = tree.args["using"], tree.args["on"]

    def unmatched(own: Any, other: Any) -> Any:
        return (
            exp.Select()
            .from_(own.copy())
            .where(exp.not_(exp.Exists(this=exp.select("1").from_(other.copy()).where(on))))
        )

    left = {
        (True, False): exp.Select().from_(change.node.copy()).join(exp.Join(this=source.copy(), on=on.copy())),
        (False, False): unmatched(source, change.node),
        (False, True): unmatched(change.node, source),
    }
    for when in tree.args["whens"].expressions:
        side, action = (bool(when.args["matched"]), bool(when.args["source"])), when.args["then"]
        condition = when.args.get("condition") or exp.true()
        rows, left[side] = (
            left[side].where(condition),
            left[side].where(exp.not_(exp.func("COALESCE", condition, exp.false()))),
        )
        if isinstance(action, exp.Update):
            change.update(rows, action.expressions)
        elif not isinstance(action, exp.Insert):
            change.delete(rows)
        else:
            _merge_insert(change, rows, action)
    return change.apply("update")


def _merge_insert(change: _Change, rows: Any, action: Any) -> None:
    columns, values = action.this, action.expression
    if columns and (call := columns.find(exp.Anonymous)):  # sqlglot takes `VALUES (...)` alone for a call.
        columns, values = None, call
    names = [each.name for each in columns.expressions] if columns else []
    if values:
        change.insert(lambda fields: [change.selecting(rows, values.expressions, fields)], names)
    else:
        change.insert(lambda _: [rows.select("*")], names)


def _options(session: Session, properties: Any) -> Resource:
    """Return the values in OPTIONS, by name in lower case."""
    found = {}
    for each in properties.expressions if properties else ():
        if type(each) is exp.Property or isinstance(each, exp.FileFormatProperty):
            name, value = (
                (each.name.lower(), each.args["value"]) if type(each) is exp.Property else ("format", each.this)
            )
            found[name] = (
                value.name
                if value.is_string or isinstance(value, exp.Var)
                else session.evaluate(value.sql("bigquery"))[0]
            )
    return found


def _as_configuration(options: Resource) -> Resource:
    """Return options under the names that a job's configuration has for them."""
    renamed = {"uris": "source_uris", "format": "source_format", "uri": "destination_uri", "header": "print_header"}
    words = ((renamed.get(name, name).split("_"), value) for name, value in options.items())
    return {first + "".join(map(str.title, rest)): value for (first, *rest), value in words}


def _layout(session: Session, tree: Any) -> Resource:
    """Return the partitioning that a CREATE TABLE asks for."""
    partitioned = tree.find(exp.PartitionedByProperty)
    if not partitioned:
        return {}
    by = partitioned.this
    column = by.find(exp.Column, exp.Identifier).name
    if isinstance(by, exp.RangeBucket):
        bounds = (by.expression.args[key].sql() for key in ("start", "end", "step"))
        return {
            "rangePartitioning": {
                "field": column,
                "range": dict(zip(("start", "end", "interval"), bounds, strict=True)),
            }
        }
    named = {} if column.upper() in ("_PARTITIONDATE", "_PARTITIONTIME") else {"field": column}
    required = _options(session, partitioned.parent).get("require_partition_filter")
    return {
        "timePartitioning": {"type": by.text("unit").upper() or "DAY", **named},
        "requirePartitionFilter": bool(required),
    }


def declared_fields(target: Any) -> list[Field]:
    columns = (each for each in target.expressions if isinstance(each, exp.ColumnDef))
    return schemas.normalized(schemas.field_from_sql(each.name, each.kind, each.constraints) for each in columns)


def _is_to_be_made(tree: Any, exists: object, what: str) -> bool:
    if exists and not (tree.args.get("replace") or tree.args.get("exists")):
        raise ApiError(f"Already Exists: {what}", 409, "duplicate")
    return not (exists and tree.args.get("exists"))


def _create_table(session: Session, tree: Any) -> None:
    storage, node = session.storage, tree.this.find(exp.Table)
    table_id = TableId("", "", node.name) if tree.find(exp.TemporaryProperty) else session.id_of(node)
    old = storage.find(table_id) if table_id.dataset else session.tables.get(table_id.name)
    if not _is_to_be_made(tree, old, f"Table {table_id.project}:{table_id.dataset}.{table_id.name}"):
        return
    resource, rows = _definition(session, tree)
    table = Table(table_id, resource)
    if old and old.partitioning and _layout_key(old) != _layout_key(table):
        raise ApiError(
            "Cannot replace a table with a different partitioning spec. Instead, DROP the table, and then recreate it."
        )
    is_stored = resource.get("type", "TABLE") == "TABLE"
    kinds: list[AccessKind] = [] if tree.args.get("exists") and not rows else ["replace"]
    _save(session, storage.filled(table, rows) if is_stored else table, *kinds)


def _layout_key(table: Table) -> tuple[str, Any]:
    return str(table.partitioning.get("field")).lower(), table.partitioning.get("type")


def _definition(session: Session, tree: Any) -> tuple[Resource, list[Relation]]:
    """Return the resource of a new table or view, and its rows."""
    storage = session.storage
    if tree.kind == "VIEW":
        if tree.this.expressions:
            raise Unsupported("a view with a list of column names")
        return view_resource(session, tree.expression.sql("bigquery")), []
    fields, rows = declared_fields(tree.this), []
    if tree.find(exp.ExternalProperty):
        external = _as_configuration(_options(session, tree.args["properties"])) | {"autodetect": not fields}
        fields = fields or read_external(storage, external, [], session.id_of(tree.this.find(exp.Table))).fields
        return {"type": "EXTERNAL", "externalDataConfiguration": external, "schema": {"fields": fields}}, []
    if copied := tree.args.get("clone") or tree.find(exp.LikeProperty):
        if copied.this.args.get("version"):
            raise Unsupported("FOR SYSTEM_TIME AS OF")
        original = session.table(session.id_of(copied.this))
        if tree.args.get("clone"):
            storage.note(original.id, "read")
            return original.resource, [storage.scan(original)]
        fields, layout = original.fields, original.resource | _layout(session, tree)
    else:
        layout = _layout(session, tree)
    if tree.expression:
        found = session.query(tree.expression, is_stored=not fields)
        fields = fields or _named(tree.expression, found.fields)
        pairs = enumerate(zip(found.fields, fields, strict=True), 1)
        columns = (f"{_coerced(f'#{number}', old, new)} AS {quoted(new['name'])}" for number, (old, new) in pairs)
        rows = [Relation(f"SELECT {', '.join(columns)} FROM ({found.sql})", fields)]
    return layout | {"schema": {"fields": fields}}, rows


def _named(query: Any, fields: list[Field]) -> list[Field]:
    selected = query.unnest().selects
    if not query.unnest().args.get("kind") and any(
        not isinstance(each.unnest(), exp.Alias | exp.Column | exp.Dot | exp.Star | exp.Parameter | exp.Bracket)
        for each in selected
    ):
        raise Invalid("CREATE TABLE columns must be named, but one has no name")
    return fields


def view_resource(session: Session, sql: str) -> Resource:
    """Return the resource of a view, with the columns that its query gives."""
    fields = replace(session, defines_view=True).query(parse(sql), is_stored=True).fields
    return {"type": "VIEW", "view": {"query": sql}, "schema": {"fields": fields}}


def _drop_table(session: Session, tree: Any) -> None:
    table_id = session.id_of(tree.find(exp.Table))
    if not table_id.dataset:
        del session.tables[session.table(table_id).id.name]
    elif not tree.args.get("exists") or session.storage.find(table_id):
        session.storage.drop(session.table(table_id).id)
    else:
        session.storage.drop(table_id)


def _alter_table(session: Session, tree: Any) -> None:
    storage, table_id = session.storage, session.id_of(tree.this)
    if tree.args.get("exists") and table_id.dataset and not storage.find(table_id):
        return
    table = session.table(table_id)
    fields, new_id = by_name(table.fields), table_id
    for action in tree.args["actions"]:
        if isinstance(action, exp.AlterRename):
            new_id = table_id._replace(name=action.this.name)
        elif not isinstance(action, exp.AlterSet):
            _alter_column(fields, action)
    if new_id != table_id:
        _is_to_be_made(exp.Create(), storage.find(new_id), f"Table {new_id}")
        storage.note(table_id, "read")
        storage.drop(table_id)
        _save(session, replace(table, id=new_id), "replace")
    elif [*fields.values()] != table.fields:
        changed = Table(table_id, table.resource | {"schema": {"fields": [*fields.values()]}})
        _save(session, storage.filled(changed, [storage.scan(table)]))


def _alter_column(fields: dict[str, Field], action: Any) -> None:
    if isinstance(action, exp.ColumnDef):
        if action.name.lower() in fields and not action.args.get("exists"):
            raise ApiError(f"Column already exists: {action.name}", reason="invalidQuery")
        fields.setdefault(action.name.lower(), schemas.field_from_sql(action.name, action.kind, action.constraints))
    elif isinstance(action, exp.Drop) and action.kind == "COLUMN":
        name = action.find(exp.Column).name  # type: ignore[union-attr]
        if not fields.pop(name.lower(), None) and not action.args.get("exists"):
            raise ApiError(f"Column not found: {name}", reason="invalidQuery")
    else:
        raise Unsupported(f"ALTER TABLE … {action.sql('bigquery')[:60]}")


def _dataset_of(session: Session, tree: Any) -> TableId:
    return session.locate([*(part.name for part in tree.find(exp.Table).parts), ""])


def _create_schema(session: Session, tree: Any) -> None:
    name = str(_dataset_of(session, tree))[:-1]
    if _is_to_be_made(tree, session.storage.resource(DATASET, name) is not None, f"Dataset {name}"):
        session.storage.put(DATASET, name, entry_of({}))


def _drop_schema(session: Session, tree: Any) -> None:
    dataset = _dataset_of(session, tree)
    if not (tree.args.get("exists") and session.storage.was_removed(DATASET, str(dataset)[:-1])):
        drop_dataset(session.storage, *dataset[:2], with_tables=bool(tree.args.get("cascade")))


def drop_dataset(storage: Storage, project: str, dataset: str, *, with_tables: bool) -> None:
    if storage.was_removed(DATASET, f"{project}.{dataset}"):
        raise ApiError(f"Not found: Dataset {project}:{dataset}", 404, "notFound")
    if (tables := storage.tables(project, dataset)) and not with_tables:
        raise ApiError(f"Dataset {project}:{dataset} is still in use", reason="resourceInUse")
    for table in tables:
        storage.drop(table.id)
    storage.put(DATASET, f"{project}.{dataset}", GONE)


def _create_function(session: Session, tree: Any) -> None:
    if tree.find(exp.LanguageProperty) or not tree.expression or isinstance(tree.expression, exp.Select):
        raise Unsupported("a function that is not an expression in SQL")
    returns = tree.find(exp.ReturnsProperty)
    arguments = [
        {"name": each.name, "type": "" if has_type(each.kind, "VARIANT") else each.kind.sql("bigquery")}
        for each in tree.this.expressions
    ]
    routine = {
        "arguments": arguments,
        "definitionBody": tree.expression.sql("bigquery"),
        "returns": returns and returns.this.sql("bigquery"),
    }
    if tree.find(exp.TemporaryProperty):
        session.functions[tree.this.this.name.lower()] = routine
    elif _is_to_be_made(
        tree, session.storage.resource(ROUTINE, name := session.id_of(tree.this.this)), f"Function {name}"
    ):
        session.storage.put(ROUTINE, name, entry_of(routine))


def _export(session: Session, tree: Any) -> None:
    options: Resource = {"printHeader": False} | _as_configuration(_options(session, tree.args["options"]))
    prefix, star, suffix = options["destinationUri"].partition("*")
    if not star:
        raise Invalid(f"Invalid uri specification. Option 'uri' value must be a wild card URI: {prefix}")
    rows = session.query(tree.this)
    if not options.get("overwrite") and any(name.endswith(suffix) for name in session.storage.objects.names(prefix)):
        raise ApiError("The destination is not empty. Please either delete it or set the overwrite option.")
    files.export(session.storage, rows, options | {"destinationFormat": options.get("sourceFormat")})


def _load(session: Session, tree: Any) -> None:
    storage, table_id = session.storage, session.id_of(tree.this.find(exp.Table))
    options = _as_configuration(_options(session, tree.args["files"]))
    old = storage.find(table_id)
    fields = declared_fields(tree.this) or (old.fields if old else [])
    rows = read_external(storage, options | {"autodetect": not fields}, fields, table_id)
    storage.write(table_id, rows, {}, "WRITE_TRUNCATE" if tree.args.get("overwrite") else "WRITE_APPEND")


_STATEMENTS: dict[str, Callable[[Session, Any], dict[str, int] | None]] = {
    "INSERT": _insert,
    "UPDATE": _update,
    "DELETE": _delete,
    "MERGE": _merge,
    "TRUNCATETABLE": _truncate,
    "CREATE_TABLE": _create_table,
    "CREATE_VIEW": _create_table,
    "CREATE_SCHEMA": _create_schema,
    "CREATE_FUNCTION": _create_function,
    "DROP_TABLE": _drop_table,
    "DROP_VIEW": _drop_table,
    "DROP_SCHEMA": _drop_schema,
    "ALTER_TABLE": _alter_table,
    "EXPORT": _export,
    "LOADDATA": _load,
}
