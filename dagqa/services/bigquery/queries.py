"""Runs one GoogleSQL query: finds its tables, resolves its names and types, and has DuckDB work it out."""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime
from itertools import zip_longest
from typing import Any

import sqlglot
from sqlglot import exp
from sqlglot.errors import OptimizeError, SqlglotError
from sqlglot.optimizer.annotate_types import annotate_types
from sqlglot.optimizer.qualify import qualify
from sqlglot.schema import MappingSchema

from dagqa.phrases import is_misspelling
from dagqa.records.tables import quoted
from dagqa.services.bigquery import files, schemas
from dagqa.services.bigquery.catalog import ROUTINE, UNDECLARED, Table, TableId
from dagqa.services.bigquery.schemas import Field, declared_type, googlesql_type, has_type, new_field
from dagqa.services.bigquery.storage import INGESTED, ROW_NUMBER, Relation, Storage, text
from dagqa.services.bigquery.syntax import Invalid
from dagqa.services.bigquery.translation import check_functions, to_duckdb
from dagqa.services.bigquery.validation import Types, check_dialect, selected
from dagqa.services.gcs.rest import ApiError, Resource, Unsupported

_HIDDEN = "_dagqa"
_PSEUDO_COLUMNS = ("_partitiontime", "_partitiondate", "_table_suffix")
_MOST_NESTING = 16


def parse(sql: object) -> Any:
    """Return the tree of one statement, or raise `Unsupported`."""
    try:
        tree: Any = sqlglot.parse_one(str(sql), "bigquery")
    except (SqlglotError, RecursionError) as error:
        near = "".join(f" near `{each['highlight']}`" for each in getattr(error, "errors", ())[:1])
        raise Unsupported(f"this SQL, which sqlglot does not parse{near}") from None
    if isinstance(tree, exp.Command):
        raise Unsupported(f"the statement {' '.join(str(sql).split()[:5])} …")
    check_dialect(tree)
    for node in tree.find_all(exp.Func):  # sqlglot takes other dialects' names for a function too.
        if "start" in node.meta:
            node.meta["name"] = str(sql)[node.meta["start"] : node.meta["end"] + 1]
    return tree


def unknown_column(name: str, known: Iterable[str]) -> ApiError:
    """A seed may leave columns out, so only a misspelling of one that it has is certainly the DAG's fault."""
    if meant := next((each for each in sorted(known) if is_misspelling(name.lower(), each)), None):
        return Invalid(f"Unrecognized name: {name}; Did you mean {meant}?")
    return Unsupported(f"the column {name}, which none of the query's tables is declared with")


@dataclass
class Session:
    """What the statements of one job share."""

    storage: Storage
    project: str
    dataset: tuple[str, str] | None = None
    """The default one, with its project."""
    has_destination: bool = False
    defines_view: bool = False
    """Its query is run only for its columns, and need not have a table's required filter."""
    values: dict[str, str] = field(default_factory=dict)
    """Literals by name in lower case: of a variable, an `@parameter` or an `@@system.variable`."""
    tables: dict[str, Table] = field(default_factory=dict)
    """The temporary ones."""
    functions: dict[str, Resource] = field(default_factory=dict)
    now: datetime = field(default_factory=lambda: datetime.now(UTC))

    def locate(self, parts: list[str]) -> TableId:
        """Return the id that a name stands for. A temporary table has no dataset."""
        *path, name = ".".join(parts).replace(":", ".").split(".")
        if path in ([], ["_SESSION"]) and (name in self.tables or path):
            return TableId("", "", name)
        if path:
            return self.storage.locate(".".join(path[:-1]) or (self.dataset or [self.project])[0], path[-1], name)
        if not self.dataset:
            raise ApiError(f'Table "{name}" must be qualified with a dataset (e.g. dataset.table).')
        return self.storage.locate(*self.dataset, name)

    def id_of(self, node: Any) -> TableId:
        return self.locate([part.name for part in node.parts])

    def table(self, table_id: TableId) -> Table:
        if table_id.dataset:
            return self.storage.get(table_id, UNDECLARED)
        if table_id.name not in self.tables:
            raise ApiError(f"Not found: Table _SESSION.{table_id.name}", 404, "notFound")
        return self.tables[table_id.name]

    def routine(self, parts: list[str]) -> Resource | None:
        if len(parts) == 1 and "." not in parts[0]:
            return self.functions.get(parts[0].lower())
        return self.storage.resource(ROUTINE, self.locate(parts))

    def query(self, tree: Any, *, is_stored: bool = False) -> Relation:
        """Run a query. One whose result `is_stored` as a table or a view may not have two columns of one name."""
        query = Query(self, tree)
        result, names = query.run(), query.tree.named_selects
        if is_stored and (repeated := [name for name in names if names.count(name) > 1 and name != "*"]):
            raise Invalid(f"Duplicate column names in the result are not supported. Found duplicate(s): {repeated[0]}")
        return result

    def evaluate(self, expression: object) -> tuple[Any, Field]:
        """Return the value of an expression, and its type."""
        result = self.query(parse(f"SELECT ({expression}\n) AS value"))
        return self.storage.rows(result)[0]["value"], result.fields[0]


class Query:
    """One query on its way from GoogleSQL to a result in DuckDB."""

    def __init__(self, session: Session, tree: Any, target: Any = None) -> None:
        """`target` is the node for the table that the query is to change, which does not count as read."""
        self._session, self._storage = session, session.storage
        self._target = target and session.id_of(target)
        self._sources: dict[str, Relation] = {}
        """By the name that takes a table's place while the query is analysed."""
        self._tables: dict[str, Table] = {}
        self._spellings: dict[str, str] = {}
        self.tree: Any = tree.copy().unnest()

    def run(self, assigned: Iterable[Field] = ()) -> Relation:
        """Return its result. `assigned` are the fields of the target that its first columns are the values for."""
        self._expand(self.tree, 0)
        names = _output_names(self.tree)
        check_functions(self.tree)
        self._analyse()
        if self._tables:
            self._storage.note_query(self._resolved_text())
        types = Types(self.tree, self._tables)
        types.check()
        types.check_assignment(selected(self.tree), assigned)
        for member in self.tree.find_all(exp.PropertyEQ):
            member.this.set("this", self._spellings.get(member.name, member.name))
        ungrouped = next(_ungrouped_columns(self.tree), None)
        sql = to_duckdb(self.tree, {name: source.sql for name, source in self._sources.items()}, self._session.now)
        try:
            result = self._storage.materialize(
                sql, spell=lambda name: names.get(name) or self._spellings.get(name, name)
            )
        except Unsupported:
            if ungrouped:  # Both sqlglot and DuckDB find fault with it.
                raise Invalid(
                    f"SELECT list expression references column {ungrouped} which is neither grouped nor aggregated"
                ) from None
            raise
        return self._with_bigquery_names(result)

    def _expand(self, tree: Any, depth: int) -> None:
        """Put in what views and functions stand for, and find the tables."""
        if depth > _MOST_NESTING:
            raise Unsupported(f"views or functions nested over {_MOST_NESTING} deep")
        for table in tree.find_all(exp.Table):
            if (
                not isinstance(table.this, exp.Identifier | exp.Dot)
                or table.args.get("version")
                or table.args.get("sample")
            ):
                raise Unsupported(f"the source {table.sql('bigquery')[:60]}")
        for node in reversed([*tree.walk()]):
            if isinstance(node, exp.Table):
                self._find_table(node, depth)
            elif isinstance(node, exp.Array) and node.expressions and isinstance(node.expressions[0], exp.Struct):
                _name_members(node.expressions)
            elif isinstance(node, exp.Anonymous):
                self._inline_function(node, depth)
            elif isinstance(node, exp.Parameter) and not isinstance(node.parent, exp.Parameter):
                self._put_parameter(node)
            elif isinstance(node, exp.Identifier):
                self._spellings[node.name.lower()] = node.name
                if node.name.lower() in _PSEUDO_COLUMNS and node.arg_key != "alias":
                    node.set("this", _HIDDEN + node.name.lower())

    def _put_parameter(self, node: Any) -> None:
        while isinstance(node.parent, exp.Dot) and node.sql("bigquery").lower() not in self._session.values:
            node = node.parent
        if (name := node.sql("bigquery")).lower() not in self._session.values:
            raise (
                Unsupported(f"the variable {name}")
                if "@@" in name
                else Invalid(f"Query parameter '{name[1:]}' not found")
            )
        node.replace(parse(self._session.values[name.lower()]))

    def _inline_function(self, node: Any, depth: int) -> None:
        call = node.parent if isinstance(node.parent, exp.Dot) and node.arg_key == "expression" else node
        path = [part.name for part in call.this.find_all(exp.Identifier, bfs=False)] if call is not node else []
        if not (routine := self._session.routine([*path, node.name])):
            return
        names = [argument["name"].lower() for argument in routine["arguments"]]
        if len(names) != len(node.expressions):
            raise Invalid(f"Number of arguments does not match for function {node.name}")
        body = exp.paren(parse(f"SELECT ({routine['definitionBody']})").selects[0])
        self._expand(body, depth + 1)
        for column in [*body.find_all(exp.Column)]:
            if (first := column.parts[0].name.lower()) in names:
                position = names.index(first)
                value, kind = node.expressions[position].copy(), routine["arguments"][position]["type"]
                if kind:
                    value = exp.cast(value, kind, dialect="bigquery")
                elif value.key != "column":
                    value = exp.paren(value)
                column.replace(_in_place_of_first(column, value))
        call.replace(exp.cast(body, routine["returns"], dialect="bigquery") if routine["returns"] else body)

    def _find_table(self, node: Any, depth: int) -> None:
        parts = ".".join(part.name for part in node.parts).split(".")
        if len(parts) == 1 and parts[0].lower() in _common_tables(node):
            return
        alias = exp.to_identifier(node.alias or parts[-1], quoted=True)
        if len(parts) > 1 and not node.parts[0].quoted and parts[0].lower() in _range_variables(node):
            column, fields = exp.column(parts[1], parts[0]), [*map(exp.to_identifier, parts[2:])]
            array = exp.Dot.build([column, *fields]) if fields else column
            node.replace(exp.Unnest(expressions=[array], alias=exp.TableAlias(columns=[alias])))
            return
        name = f"{_HIDDEN}_source_{id(node)}"
        if "INFORMATION_SCHEMA" in parts or parts[-1] == "__TABLES__":
            self._sources[name] = self._metadata(parts)
        elif parts[-1].endswith("*"):
            self._sources[name] = self._shards(self._session.locate(parts))
        elif "view" in (table := self._read(self._session.locate(parts))).resource:
            inner = exp.Subquery(this=parse(table.resource["view"]["query"]), alias=exp.TableAlias(this=alias))
            inner.set("pivots", node.args.get("pivots"))
            self._expand(node.replace(inner).this, depth + 1)
            return
        else:
            self._sources[name], self._tables[name] = self._scan(table, node), table
        for key, value in {
            "this": exp.to_identifier(name),
            "db": None,
            "catalog": None,
            "alias": exp.TableAlias(this=alias),
        }.items():
            node.set(key, value)

    def _read(self, table_id: TableId) -> Table:
        if "$" in table_id.name:
            raise Invalid(f'Table "{table_id}" cannot include decorator')
        table = self._session.table(table_id)
        if table.resource.get("view", {}).get("useLegacySql"):
            raise Unsupported(f"the view {table_id}, which is in legacy SQL")
        if table_id != self._target:
            self._storage.note(table_id, "read")
        return table

    def _scan(self, table: Table, node: Any) -> Relation:
        if external := table.resource.get("externalDataConfiguration"):
            return read_external(self._storage, external, table.fields, table.id)
        if not table.file:
            raise Unsupported(f"a table without a schema ({table.id})")
        asked = " ".join(each.name.lower() for each in node.root().find_all(exp.Identifier))
        if not (self._session.defines_view or self._storage.quiet):
            _check_partition_filter(table, node.root(), None if table.id == self._target else asked)
        rows = self._storage.scan(table)
        # A hidden column is there only if it is asked for, since a row can be used as a value.
        hidden = {ROW_NUMBER["name"]: ROW_NUMBER} if table.id == self._target and ROW_NUMBER["name"] in asked else {}
        if table.has_ingestion_time and "_partition" in asked:
            hidden[INGESTED["name"]] = INGESTED
            hidden[f"{INGESTED['name']}::DATE"] = new_field(f"{_HIDDEN}_partitiondate", "DATE")
        columns = [
            *(quoted(each["name"]) for each in table.fields),
            *(f"{sql} AS {each['name']}" for sql, each in hidden.items()),
        ]
        return Relation(f"SELECT {', '.join(columns)} FROM ({rows.sql})", [*table.fields, *hidden.values()])

    def _shards(self, pattern: TableId) -> Relation:
        prefix, suffix = pattern.name[:-1], new_field(f"{_HIDDEN}_table_suffix", "STRING")
        found = [table for table in self._storage.tables(*pattern[:2]) if table.id.name.startswith(prefix)]
        found = found or [self._session.table(pattern)]
        scans = {table.id.name[len(prefix) :]: self._storage.scan(self._read(table.id)).sql for table in found}
        selects = [f"SELECT *, {text(name)} AS {suffix['name']} FROM ({rows})" for name, rows in scans.items()]
        return Relation(" UNION ALL BY NAME ".join(selects), [*found[-1].fields, suffix])

    def _metadata(self, parts: list[str]) -> Relation:
        path = [part for part in parts[:-1] if part != "INFORMATION_SCHEMA"]
        if parts[-1] not in _METADATA or (path and path[-1].startswith("region-")):
            raise Unsupported(".".join(parts))
        columns, rows_of = _METADATA[parts[-1]]
        fields = [new_field(*column.split()) for column in columns.split(", ")]
        tables = self._storage.tables(*self._session.locate([*path, "any"])[:2])
        rows = [(*table.id, *row) for table in tables for row in rows_of(self._storage, table)]
        return self._storage.relation_of((dict(zip(schemas.by_name(fields), row, strict=True)) for row in rows), fields)

    def _analyse(self) -> None:
        types = {
            name: {each["name"]: googlesql_type(each) for each in source.fields}
            for name, source in self._sources.items()
        }
        shown: dict[str, Any] = {
            name: {each.lower() for each in columns if not each.startswith(_HIDDEN)} for name, columns in types.items()
        }
        schema = MappingSchema(dict(types), shown, dialect="bigquery")
        declared = {name.lower(): name for source in self._sources.values() for name in _names_in(source.fields)}
        defined = {
            each.name.lower() for each in self.tree.find_all(exp.Identifier) if not isinstance(each.parent, exp.Column)
        }
        self._spellings = self._spellings | declared
        for column in [*self.tree.find_all(exp.Column)]:
            self._put_variable(column)
        self._check_filters()
        try:
            self.tree = qualify(self.tree, dialect="bigquery", schema=schema, validate_qualify_columns=False)
            annotate_types(self.tree, schema=schema, dialect="bigquery")
        except OptimizeError as error:
            self._check_names(declared.keys() | defined)
            raise Unsupported(f"this SQL, of which sqlglot says: {error}") from None
        self._check_names(declared.keys() | defined)
        _mend_stars(self.tree)

    def _put_variable(self, column: Any) -> None:
        """Put in the value of a variable, unless a column has the same name."""
        first = column.parts[0].name.lower()
        if first not in self._session.values or first in _columns_around(column, self._sources):
            return
        value = _in_place_of_first(column, parse(self._session.values[first]))
        is_selected = isinstance(column.parent, exp.Select) and column.arg_key == "expressions"
        column.replace(exp.alias_(value, column.name) if is_selected else value)

    def _check_filters(self) -> None:
        """Refuse a WHERE that uses an alias of its own SELECT, which sqlglot and DuckDB would resolve."""
        for select in self.tree.find_all(exp.Select):
            sources, where = _sources_of(select), select.args.get("where")
            if where and all(each.name in self._tables for each in sources) and not select.find_ancestor(exp.Where):
                aliases = {each.alias.lower() for each in select.selects} - {each.alias.lower() for each in sources}
                for column in (each for each in where.find_all(exp.Column) if each.parent_select is select):
                    name, known = column.name.lower(), _columns_around(column, self._sources)
                    if not column.table and name in aliases - known and name.upper() not in _DATE_PARTS:
                        raise Invalid(f"Unrecognized name: {column.name}; WHERE cannot use an alias of its SELECT")

    def _check_names(self, known: set[str]) -> None:
        """Refuse a column that no table of the query has, and that nothing in it defines."""
        if self._sources.keys() != self._tables.keys() or self.tree.find(exp.Pivot):
            return
        for column in self.tree.find_all(exp.Column):
            name = column.name.lower()
            is_in_path = column.find_ancestor(exp.Func) or len(column.parts) > 1
            if (
                name in known
                or column.is_star
                or re.fullmatch(r"_col_\d+|offset|_file_name", name)
                or name.startswith(_HIDDEN)
            ):
                continue
            has_json = any(each["type"] == "JSON" for source in self._sources.values() for each in source.fields)
            if not (
                is_in_path and (has_json or name.upper() in _DATE_PARTS or self.tree.find(exp.ParseJSON, exp.JSON))
            ):
                raise unknown_column(self._spellings.get(name, name), known)

    def _resolved_text(self) -> str:
        """Return the query with full names and with its variables filled in, from which input can be made up."""
        sql = self.tree.sql("bigquery")
        for name, table in self._tables.items():
            sql = sql.replace(f"`{name}`", table.id.sql)
        return str(sql)

    def _with_bigquery_names(self, result: Relation) -> Relation:
        """Number the columns that have no name, and unwrap a query that selects a value."""
        if self.tree.args.get("kind") in ("STRUCT", "VALUE") and result.fields[0]["type"] == "RECORD":
            inner = result.fields[0]["fields"]
            return Relation(f"SELECT unnest(#1) FROM ({result.sql})", inner)
        unnamed = iter(range(len(result.fields)))
        fields = [
            each | {"name": f"f{next(unnamed)}_"} if re.fullmatch(r"_col_\d+|unnest", each["name"]) else each
            for each in result.fields
        ]
        columns = (f"#{number} AS {quoted(each['name'])}" for number, each in enumerate(fields, 1))
        return Relation(f"SELECT {', '.join(columns)} FROM ({result.sql})", fields)


_DATE_PARTS = (
    "MICROSECOND", "MILLISECOND", "SECOND", "MINUTE", "HOUR", "DAY", "DAYOFWEEK", "DAYOFYEAR", "WEEK", "ISOWEEK",
    "MONTH", "QUARTER", "YEAR", "ISOYEAR", "SUNDAY", "MONDAY", "TUESDAY", "WEDNESDAY", "THURSDAY", "FRIDAY",
    "SATURDAY", "NFC", "NFKC", "NFD", "NFKD", "CURRENT_DATETIME",
)  # fmt: skip


def _in_place_of_first(column: Any, value: Any) -> Any:
    """Return `a.b.c` with a value in place of `a`."""
    return exp.Dot.build([exp.paren(value), *column.parts[1:]]) if column.parts[1:] else value


def _output_names(tree: Any) -> dict[str, str]:
    """Return how the query spells its columns, and keep sqlglot from naming those that have no name."""
    for select in tree.find_all(exp.Select):
        for number, each in enumerate(select.expressions):
            each.unalias().meta["is_written"] = True
            if not isinstance(each, exp.Alias | exp.Column | exp.Dot | exp.Star):
                each.replace(exp.alias_(each, f"_col_{number}"))
    return {name.lower(): name for name in tree.named_selects}


def _name_members(structs: list[Any]) -> None:
    """In an array, `(1, 2)` takes its names from the first struct."""
    names = [member.this for member in structs[0].expressions if isinstance(member, exp.PropertyEQ)]
    for each in [*structs]:
        if isinstance(each, exp.Tuple) and len(each.expressions) == len(names):
            members = zip(names, each.expressions, strict=True)
            each.replace(exp.Struct(expressions=[exp.PropertyEQ(this=a.copy(), expression=b) for a, b in members]))


def _mend_stars(tree: Any) -> None:
    """A star gives the fields of an array's structs and then their offset. sqlglot puts the struct itself first."""
    for unnest in tree.find_all(exp.Unnest):
        if unnest.arg_key == "this" and unnest.alias and has_type(unnest, "STRUCT"):
            select, offset = unnest.parent_select, unnest.args.get("offset")
            columns = [
                each.this for each in select.selects if isinstance(each, exp.Alias) and each.this.key == "column"
            ]
            own = [each for each in columns if each.table == unnest.alias and "is_written" not in each.meta]
            if any(each.name in unnest.alias_column_names for each in own):
                fields = [each.parent.copy() for each in own if each.name not in unnest.alias_column_names]
                fields.sort(key=lambda each: bool(offset) and each.alias == offset.name)
                for column, replacement in zip_longest(own, fields):
                    column.parent.replace(replacement)


def _ungrouped_columns(tree: Any) -> Iterator[str]:
    """Yield the bare columns that are selected beside aggregates without being grouped by."""
    for select in tree.find_all(exp.Select):
        group = select.args.get("group") or exp.Group()
        calls = (call for each in select.selects for call in each.find_all(exp.AggFunc))
        aggregates = group.expressions or any(call.find_ancestor(exp.Window, exp.Select) is select for call in calls)
        if aggregates and not group.args.get("all") and not any(each.is_number for each in group.expressions):
            grouped, own = (
                {each.name for each in group.find_all(exp.Column)},
                {each.alias for each in _sources_of(select)},
            )
            for each in select.selects:
                column = each.unalias()
                if column.key == "column" and column.table in own and not grouped & {column.name, each.alias}:
                    yield column.name


def _names_in(fields: list[Field]) -> Iterator[str]:
    for each in fields:
        yield each["name"]
        yield from _names_in(each.get("fields", []))


def _enclosing(node: Any) -> Iterator[Any]:
    while node := node.parent:
        yield node


def _sources_of(select: Any) -> list[Any]:
    return [each.this for each in select.iter_expressions() if isinstance(each, exp.From | exp.Join)]


def _common_tables(node: Any) -> dict[str, Any]:
    """Return the WITH queries that a node can see, by name."""
    found: dict[str, Any] = {}
    path = [*_enclosing(node)]
    for query in (each for each in path if isinstance(each, exp.Query)):
        for common in query.ctes:
            if any(common is each for each in path) and not common.parent.recursive:  # type: ignore[union-attr]
                break
            found.setdefault(common.alias.lower(), common.this)
    return found


def _range_variables(node: Any) -> set[str]:
    """Return the names of the outer queries' sources, whose arrays a subquery can select from."""
    selects = [each for each in _enclosing(node) if isinstance(each, exp.Select)]
    nested = (each for each in selects if isinstance(each.parent, exp.Subquery | exp.Exists | exp.Array))
    subquery: Any = next(nested, None)
    if not subquery or isinstance(subquery.parent.parent, exp.From | exp.Join):
        return set()
    sources = (source for each in _enclosing(subquery) if isinstance(each, exp.Select) for source in _sources_of(each))
    return {name.lower() for source in sources for name in (source.alias_or_name, *source.alias_column_names)}


def _columns_around(node: Any, sources: dict[str, Relation]) -> set[str]:
    """Return the names of the columns that are in scope where a node stands."""

    def given_by(source: Any, depth: int) -> set[str]:
        if isinstance(source, exp.Table) and source.name in sources:
            return set(schemas.by_name(sources[source.name].fields))
        query = _common_tables(source).get(source.name.lower()) if isinstance(source, exp.Table) else source.unnest()
        if not isinstance(query, exp.Query) or depth > _MOST_NESTING:
            return {name.lower() for name in source.alias_column_names}
        inner = _sources_of(query.find(exp.Select)) if query.is_star else []
        return {name.lower() for name in query.named_selects}.union(*(given_by(each, depth + 1) for each in inner))

    names: set[str] = set()
    for inner, outer in zip([node, *_enclosing(node)], _enclosing(node), strict=False):
        if isinstance(outer, exp.Select) and not isinstance(inner, exp.With | exp.From):
            names = names.union(*(given_by(source, 0) for source in _sources_of(outer)))
            if isinstance(inner, exp.Group | exp.Order | exp.Having | exp.Qualify):
                names |= {name.lower() for name in outer.named_selects}
    return names


def _check_partition_filter(table: Table, tree: Any, names: str | None) -> None:
    """Refuse a query without a filter that a table requires. `names` are all that it uses, if it is a whole one."""
    if not (table.resource.get("requirePartitionFilter") or table.partitioning.get("requirePartitionFilter")):
        return
    wanted = table.partitioning.get("field") or "_partition"
    joins = any(join.args.get("on") or join.args.get("using") for join in tree.find_all(exp.Join))
    if not (joins or tree.find(exp.Where)) or (names and wanted.lower() not in names):
        raise Invalid(f"Cannot query over table '{table.id}' without a filter over column(s) '{wanted}'")


def read_external(storage: Storage, external: Resource, fields: list[Field], table: TableId) -> Relation:
    """Return the rows of the files that an external table names."""
    options = external | external.get("csvOptions", {})
    return files.read(storage, files.fetch(storage, options, fields, table), options, fields)


_TABLE = "table_catalog STRING, table_schema STRING, table_name STRING"
_METADATA: dict[str, tuple[str, Callable[[Storage, Table], list[Any]]]] = {
    "TABLES": (
        f"{_TABLE}, table_type STRING",
        lambda _, table: [[table.resource["type"].replace("TABLE", "BASE TABLE")]],
    ),
    "COLUMNS": (
        f"{_TABLE}, column_name STRING, ordinal_position INTEGER, is_nullable STRING, data_type STRING",
        lambda _, table: [
            (each["name"], number, "YES" if each["mode"] == "NULLABLE" else "NO", declared_type(each).replace("`", ""))
            for number, each in enumerate(table.fields, 1)
        ],
    ),
    "PARTITIONS": (f"{_TABLE}, partition_id STRING, total_rows INTEGER", Storage.partitions),
    "__TABLES__": (
        "project_id STRING, dataset_id STRING, table_id STRING, row_count INTEGER",
        lambda _, table: [[table.resource.get("numRows", 0)]],
    ),
}
