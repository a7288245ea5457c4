"""Turns an analysed GoogleSQL query into DuckDB's SQL. sqlglot does most of it; this mends where the two differ."""

import re
from collections.abc import Callable, Mapping
from datetime import datetime
from functools import cache
from typing import Any

from sqlglot import exp
from sqlglot.errors import ErrorLevel, UnsupportedError

from dagqa.records.tables import quoted
from dagqa.services.bigquery.schemas import NUMBERS, duckdb_type, field_from_sql, has_type, new_field
from dagqa.services.bigquery.storage import REFUSAL, text
from dagqa.services.gcs.rest import ApiError, Unsupported

# Each is held to BigQuery's reference by a test. DuckDB has others by the same names, which may differ.
FUNCTIONS = frozenset(
    """
    ABS ACOS ANY_VALUE APPROX_COUNT_DISTINCT APPROX_QUANTILES ARRAY ARRAY_AGG ARRAY_CONCAT ARRAY_CONCAT_AGG
    ARRAY_FIRST ARRAY_LAST ARRAY_LENGTH ARRAY_REVERSE ARRAY_TO_STRING ASCII ASIN ATAN ATAN2 AVG BIT_COUNT BYTE_LENGTH
    CEIL CEILING CHARACTER_LENGTH CHAR_LENGTH CHR COALESCE CONCAT CONTAINS_SUBSTR CORR COS COUNT COUNTIF COVAR_POP
    COVAR_SAMP CUME_DIST CURRENT_DATE CURRENT_DATETIME CURRENT_TIME CURRENT_TIMESTAMP DATE DATETIME DATETIME_ADD
    DATETIME_DIFF DATETIME_SUB DATETIME_TRUNC DATE_ADD DATE_DIFF DATE_FROM_UNIX_DATE DATE_SUB DATE_TRUNC DENSE_RANK
    DIV EDIT_DISTANCE ENDS_WITH ERROR EXP FARM_FINGERPRINT FIRST_VALUE FLOAT64 FLOOR FORMAT FORMAT_DATE
    FORMAT_DATETIME FORMAT_TIME FORMAT_TIMESTAMP FROM_BASE64 FROM_HEX GENERATE_ARRAY GENERATE_DATE_ARRAY
    GENERATE_TIMESTAMP_ARRAY GENERATE_UUID GREATEST GROUPING IEEE_DIVIDE IF IFNULL INITCAP INSTR INT64 IS_INF IS_NAN
    JSON_EXTRACT JSON_EXTRACT_ARRAY JSON_EXTRACT_SCALAR JSON_EXTRACT_STRING_ARRAY JSON_OBJECT JSON_QUERY
    JSON_QUERY_ARRAY JSON_VALUE JSON_VALUE_ARRAY LAG LAST_DAY LAST_VALUE LEAD LEAST LEFT LENGTH LN LOG LOG10
    LOGICAL_AND LOGICAL_OR LOWER LPAD LTRIM MAX MAX_BY MD5 MIN MIN_BY MOD NTH_VALUE NTILE NULLIF OCTET_LENGTH
    PARSE_DATE PARSE_DATETIME PARSE_JSON PARSE_TIME PARSE_TIMESTAMP PERCENTILE_CONT PERCENTILE_DISC PERCENT_RANK POW
    POWER RAND RANGE_BUCKET RANK REGEXP_CONTAINS REGEXP_EXTRACT REGEXP_EXTRACT_ALL REGEXP_REPLACE REGEXP_SUBSTR REPEAT
    REPLACE REVERSE RIGHT ROUND ROW_NUMBER RPAD RTRIM SAFE_ADD SAFE_DIVIDE SAFE_MULTIPLY SAFE_NEGATE SAFE_SUBTRACT
    SHA1 SHA256 SIGN SIN SPLIT SQRT STARTS_WITH STDDEV STDDEV_POP STDDEV_SAMP STRING STRPOS STRUCT SUBSTR SUBSTRING
    SUM TAN TIME TIMESTAMP TIMESTAMP_ADD TIMESTAMP_DIFF TIMESTAMP_MICROS TIMESTAMP_MILLIS TIMESTAMP_SECONDS
    TIMESTAMP_SUB TIMESTAMP_TRUNC TIME_ADD TIME_DIFF TIME_SUB TIME_TRUNC TO_BASE64 TO_HEX TO_JSON TO_JSON_STRING
    TRANSLATE TRIM TRUNC UNICODE UNIX_DATE UNIX_MICROS UNIX_MILLIS UNIX_SECONDS UPPER VARIANCE VAR_POP VAR_SAMP WEEK
    """.split()  # noqa: SIM905
)
_DECIMALS = ("NUMERIC", "BIGNUMERIC")
DATE_PATTERN = r"\d{1,4}-\d\d?-\d\d?"
_CASTABLE = {"INTEGER": r"\s*[-+]?(\d+|0[xX][0-9a-fA-F]+)\s*", "BOOLEAN": "(?i)true|false", "DATE": DATE_PATTERN}
_WHITESPACE = text(" \t\n\r\f\v\x85\xa0")


def check_functions(tree: Any) -> None:
    """Refuse a function that is not known to give here what it gives in BigQuery."""
    for node in tree.walk():
        name = node.name if isinstance(node, exp.Anonymous) else isinstance(node, exp.Func) and node.meta.get("name")
        if isinstance(node.parent, exp.Dot) and name and node.arg_key == "expression":
            name = f"{node.parent.this.sql('bigquery')}.{name}"
        if name and name.upper() not in FUNCTIONS:
            raise Unsupported(f"the function {name}")
        if isinstance(node, exp.SessionUser | exp.Collate):
            raise Unsupported(node.sql()[:60])


def type_of(node: Any) -> str | None:
    """Return the type that sqlglot has found for a value that is no array, as a field would have it."""
    return _field_type(node.type.this) if node is not None and node.type and not has_type(node, "ARRAY") else None


@cache
def _field_type(kind: Any) -> str | None:
    try:
        return str(field_from_sql("", exp.DataType(this=kind))["type"])
    except ApiError:
        return None


def to_duckdb(tree: Any, sources: Mapping[str, str], now: datetime) -> str:
    """Return a query in DuckDB's SQL, changing its tree. `sources` has DuckDB's query for each table."""
    for node in reversed([*tree.dfs()]):
        rewritten = None
        if isinstance(node, exp.Table) and node.name in sources:
            node.set("this", exp.Var(this=f"({sources[node.name]})"))
        elif node.key in _CURRENT:
            zone = _sql(node.this) if isinstance(node.this, exp.Expression) else "'UTC'"
            rewritten = _CURRENT[node.key].format(f"TIMESTAMPTZ '{now}'", zone)
        elif rule := _RULES.get(node.key):
            rewritten = rule(node) if callable(rule) else _fill(rule, node)
        if rewritten:
            replacement = exp.Var(this=rewritten if node.key == "unnest" else f"({rewritten})")
            replacement.type = node.type
            node.replace(replacement)
    return _sql(tree)


def _sql(node: Any) -> str:
    try:
        return str(node.sql("duckdb", unsupported_level=ErrorLevel.RAISE))
    except UnsupportedError as error:
        raise Unsupported(f"this SQL, of which sqlglot says: {error}") from None


def _fill(template: str, node: Any) -> str:
    """Put a node's arguments in place of `{this}` and the like, and sqlglot's own translation in place of `{all}`."""
    return re.sub(r"\{([a-z_]+)}", lambda name: f"({_sql(node if name[1] == 'all' else node.args[name[1]])})", template)


def _refusal(message: str) -> str:
    return f"error({text(REFUSAL)} || {message})"


def _duckdb_type(kind: str) -> str:
    return duckdb_type(new_field("", kind))


def _number(node: Any) -> str | None:
    """DuckDB takes 1 for 32 bits and 1.5 for a decimal. Beside a NUMERIC, so does BigQuery."""
    if node.is_string or (not isinstance(node.parent, exp.Add | exp.Sub | exp.Mul) and node.is_int):
        return None
    if node.is_int:
        return f"{node.name}::BIGINT" if node.parent.this.is_int else None
    beside = [type_of(each) for each in node.parent.iter_expressions()]
    is_exact = (
        {*beside} & {*_DECIMALS}
        or node.parent.key.startswith("percentile")
        or (node.parent.key == "cast" and type_of(node.parent) in _DECIMALS)
    )
    return None if is_exact else f"{node.name}::DOUBLE"


def _exact(sql: str, node: Any) -> str:
    """Keep NUMERIC where DuckDB gives a float, or a decimal with ever more places."""
    kinds = {type_of(each) for each in node.iter_expressions() if not each.is_number}
    is_exact = kinds & {*_DECIMALS} and not kinds - {*_DECIMALS, "INTEGER"}
    return f"CAST({sql} AS {_duckdb_type('BIGNUMERIC' if 'BIGNUMERIC' in kinds else 'NUMERIC')})" if is_exact else sql


def _divided(operator: str) -> Callable[[Any], str]:
    refusal = _refusal(text("division by zero"))
    divisor = f"CASE WHEN {{expression}} = 0 AND {{this}} IS NOT NULL THEN {refusal} ELSE {{expression}} END"
    checked = f"{{this}} {operator} {divisor}"
    return lambda node: _exact(_fill(checked, node), node)


def _average(node: Any) -> str | None:
    return None if isinstance(node.parent, exp.Window) else _exact(_sql(node), node)


def _data_type(node: Any) -> None:
    if has_type(node, "DECIMAL", "BIGDECIMAL") and not node.expressions:
        node.replace(exp.DataType.build(_duckdb_type("NUMERIC" if has_type(node, "DECIMAL") else "BIGNUMERIC")))


def _cast(node: Any) -> str | None:
    given, wanted = type_of(node.this), type_of(node)
    if node.args.get("format"):
        raise Unsupported("CAST with FORMAT")
    if wanted == "STRING" and given in NUMBERS[1:]:
        return _fill(r"regexp_replace(CAST({this} AS VARCHAR), '(\.\d*[1-9])0+$|\.0+$', '\1')", node)
    if (given, wanted) in (("STRING", "BYTES"), ("BYTES", "STRING")):
        return _fill("encode({this})" if wanted == "BYTES" else "decode({this})", node)
    if wanted == "INTEGER" and given in (None, "FLOAT"):  # DuckDB rounds a float's half to the even number.
        rounded = "round(TRY_CAST({this} AS DOUBLE))"
        return _fill(f"CASE WHEN typeof({{this}}) = 'DOUBLE' THEN TRY_CAST({rounded} AS BIGINT) ELSE {{all}} END", node)
    if given != "STRING" or wanted not in _CASTABLE:
        return None
    if node.this.is_string and re.fullmatch(_CASTABLE[wanted], node.this.name):
        return None
    value = _sql(node.this)
    otherwise = (
        "NULL" if isinstance(node, exp.TryCast) else _refusal(f"'Bad {node.to.sql('bigquery')} value: ' || {value}")
    )
    return f"CASE WHEN NOT regexp_full_match({value}, {text(_CASTABLE[wanted])}) THEN {otherwise} ELSE {_sql(node)} END"


def _typed(node: Any, kind: str) -> None:
    """Give a string literal the type that its function expects."""
    for key in ("this", "start", "end"):
        if isinstance(value := node.args.get(key), exp.Expression) and (value.is_string or isinstance(value, exp.Null)):
            node.set(key, exp.cast(value, _duckdb_type(kind), dialect="duckdb"))


def _keeps_type(kind: str) -> Callable[[Any], str]:
    """For a function whose result has the type of its first argument, but for a date that is widened first."""

    def rule(node: Any) -> str:
        _typed(node, kind)
        if kind != "DATE" and type_of(node.this) == "DATE" and not node.key.endswith("trunc"):
            node.set("this", exp.cast(node.this, _duckdb_type("DATETIME"), dialect="duckdb"))
        return _fill("cast_to_type({all}, {this})", node)

    return rule


def _generate_timestamps(node: Any) -> str:
    return _fill("generate_series({start}::TIMESTAMPTZ, {end}::TIMESTAMPTZ, {step})", node)


def _extract(node: Any) -> str:
    unit, moment = (
        node.this,
        f"CAST({_sql(node.expression)} AS {'TIME' if type_of(node.expression) == 'TIME' else 'TIMESTAMP'})",
    )
    name = unit.this.name.upper() if isinstance(unit, exp.WeekStart | exp.Week) else unit.name.upper()
    special = {
        **dict.fromkeys(("WEEK", "SUNDAY"), "strftime({}, '%U')::BIGINT"),
        "MONDAY": "strftime({}, '%W')::BIGINT",
        "ISOWEEK": "week({})",
        "DAYOFWEEK": "dayofweek({}) + 1",
        "MILLISECOND": "millisecond({}) % 1000",
        "MICROSECOND": "microsecond({}) % 1000000",
        "DATE": "{}::DATE",
        "TIME": "{}::TIME",
        "DATETIME": "{}",
    }
    return special.get(name, f"date_part('{name}', {{}})").format(moment)


def _format_time(node: Any) -> str:
    moment = _sql(node.this.this if node.this.key.startswith("tsordsto") else node.this)
    if node.args.get("zone"):
        moment = f"timezone({_sql(node.args['zone'])}, CAST({moment} AS TIMESTAMPTZ))"
    elif node.this.key == "tsordstotime":
        moment = f"DATE '1970-01-01' + CAST({moment} AS TIME)"
    node.set("zone", None)
    node.set("this", exp.Var(this=f"CAST({moment} AS TIMESTAMP)"))
    return _sql(node)


def _parse_timestamp(node: Any) -> str:
    zone = node.args.pop("zone", None)
    return f"timezone({_sql(zone)}, {_sql(node)})" if zone else f"CAST({_sql(node)} AS TIMESTAMPTZ)"


def _substring(node: Any) -> str:
    start = "CASE WHEN {start} = 0 OR {start} < -length({this}) THEN 1 ELSE {start} END"
    return _fill(f"substring({{this}}, {start}{', {length}' if node.args.get('length') else ''})", node)


def _trim(node: Any) -> None:
    if not node.expression:
        node.set("expression", exp.Var(this=_WHITESPACE))


def _like(node: Any) -> str | None:
    return f"{_sql(node)} ESCAPE '\\'" if "\\" in node.expression.name else None


def _format(node: Any) -> str:
    if not node.this.is_string or re.search(r"%[-+ #0-9.]*[^-+ #0-9.dfsxXeEt%]", node.this.name.replace("%%", "")):
        raise Unsupported(f"the pattern of {node.sql('bigquery')[:60]}")
    kinds = re.findall(r"%[-+ #0-9.]*(.)", node.this.name.replace("%%", ""))
    casts = {"t": "VARCHAR", "f": "DOUBLE", "e": "DOUBLE"}
    values = (
        f"({_sql(each)})::{casts[kind]}" if kind in casts else _sql(each)
        for kind, each in zip(kinds, node.expressions, strict=True)
    )
    return f"printf({', '.join([text(node.this.name.replace('%t', '%s')), *values])})"


def _subscript(node: Any) -> str | None:
    index = node.expressions[0]
    if not (has_type(node.this, "ARRAY") or node.args.get("offset") is not None) or index.is_string:
        return None
    array, position = f"({_sql(node.this)})", f"(({_sql(index)}) + {1 - int(node.args.get('offset') or 0)})"
    outside = "NULL" if node.args.get("safe") else _refusal(text("Array index is out of bounds"))
    return f"CASE WHEN {position} NOT BETWEEN 1 AND len({array}) THEN {outside} ELSE {array}[{position}] END"


def _from_json(node: Any) -> str:
    """A string that is no JSON gives null, and JSON that is taken from a string stays a string."""
    is_text = type_of(node.this) == "STRING"
    node.set("this", exp.Var(this=f"TRY_CAST({_sql(node.this)} AS JSON)"))
    if is_text and node.key in ("jsonextract", "jsonextractarray"):
        return f"CAST({_sql(node)} AS VARCHAR{'[]' * (node.key == 'jsonextractarray')})"
    return _sql(node)


def _aggregate(node: Any) -> str | None:
    """ARRAY_AGG or STRING_AGG, whose modifiers sqlglot nests in any order."""
    outer = node.parent if isinstance(node.parent, exp.IgnoreNulls | exp.RespectNulls) else node
    value, modifiers = node.this, {outer.key: outer}
    while value.key in ("limit", "order", "distinct", "ignorenulls", "respectnulls"):
        modifiers[value.key], value = value, value.expressions[0] if value.key == "distinct" else value.this
    order = f" ORDER BY {', '.join(map(_sql, modifiers['order'].expressions))}" if "order" in modifiers else ""
    sql = f"list({'DISTINCT ' * ('distinct' in modifiers)}{_sql(value)}{order})"
    if isinstance(outer.parent, exp.Window):
        return None
    if "ignorenulls" in modifiers or node.key == "groupconcat":
        sql += f" FILTER (WHERE ({_sql(value)}) IS NOT NULL)"
    if "limit" in modifiers:
        sql = f"({sql})[:{_sql(modifiers['limit'].expression)}]"
    if node.key == "groupconcat":
        sql = f"array_to_string({sql}, {_sql(node.args.get('separator') or exp.Literal.string(','))})"
    replacement = exp.Var(this=f"({sql})")
    replacement.type = node.type
    outer.replace(replacement)
    return None


def _anonymous(node: Any) -> str:
    template = {"ERROR": _refusal("{}"), "IEEE_DIVIDE": "({}) / ({})"}.get(node.name.upper(), "")
    return template.format(*map(_sql, node.expressions))


def _tuple(node: Any) -> str | None:
    """A table of DuckDB's may not hold a struct without names."""
    members = (f"_field_{number} := {_sql(each)}" for number, each in enumerate(node.expressions, 1))
    return f"struct_pack({', '.join(members)})" if isinstance(node.parent, exp.Array | exp.Alias) else None


def _timestamp_diff(node: Any) -> str:
    """BigQuery counts whole units here, where DATE_DIFF counts boundaries."""
    return _fill(f"date_sub({text(node.text('unit'))}, {{expression}}::TIMESTAMPTZ, {{this}}::TIMESTAMPTZ)", node)


def _quantiles(node: Any) -> str:
    count = int(node.expression.name)
    return f"quantile_disc({_sql(node.this)}, {[step / count for step in range(count + 1)]})"


def _unnest(node: Any) -> str | None:
    """As a source, it gives the element, the element's fields and its offset."""
    if not isinstance(node.parent, exp.From | exp.Join):
        return None
    element, offset = next(iter(node.alias_column_names), "unnest"), node.args.get("offset")
    fields = [each.name for each in node.type.expressions] if node.type and has_type(node, "STRUCT") else []
    is_named = element != "unnest" or not fields
    columns = [f"_element AS {quoted(element)}"] * is_named
    columns += [f"_element.{quoted(name)}" for name in fields if name != element]
    columns += [f"_ordinal - 1 AS {quoted(offset.name)}"] if offset else []
    if isinstance(node.parent, exp.Join) and node.parent.side and not node.parent.args.get("on"):
        node.parent.set("on", exp.true())
    elements = f"UNNEST({_sql(node.expressions[0])}) WITH ORDINALITY AS _unnested(_element, _ordinal)"
    return f"(SELECT {', '.join(columns)} FROM {elements}) AS {quoted(node.alias or '_unnested')}"


_CURRENT = {
    "currenttimestamp": "{}",
    "currentdatetime": "timezone({1}, {0})",
    "currentdate": "timezone({1}, {0})::DATE",
    "currenttime": "timezone({1}, {0})::TIME",
}
_RULES: dict[str, str | Callable[[Any], str | None]] = {
    "literal": _number,
    "datatype": _data_type,
    "cast": _cast,
    "trycast": _cast,
    "div": _divided("/"),
    "intdiv": _divided("//"),
    "mod": _divided("%"),
    "mul": lambda node: _exact(_sql(node), node),
    "avg": _average,
    "safedivide": lambda node: _exact(_sql(node), node),
    "safeadd": "TRY({this} + {expression})",
    "safesubtract": "TRY({this} - {expression})",
    "safemultiply": "TRY({this} * {expression})",
    "safenegate": "TRY(-{this})",
    "safefunc": "TRY({this})",
    "rangebucket": "len(list_filter({expression}, lambda bound: bound <= {this}))",
    **{
        f"{kind}{verb}": _keeps_type(kind.upper())
        for kind in ("date", "datetime", "timestamp")
        for verb in ("add", "sub", "trunc")
    },
    "timetrunc": lambda node: f"date_trunc({text(node.text('unit'))}, DATE '1970-01-01' + {_sql(node.this)})::TIME",
    "datefromunixdate": "{all}::DATE",
    "generatetimestamparray": _generate_timestamps,
    "extract": _extract,
    "timetostr": _format_time,
    "strtotime": _parse_timestamp,
    "unixseconds": "floor(epoch({this}::TIMESTAMPTZ))::BIGINT",
    "substring": _substring,
    "trim": _trim,
    "like": _like,
    "format": _format,
    "farmfingerprint": lambda node: (
        f"farm_fingerprint({'' if type_of(node.expressions[0]) == 'BYTES' else 'encode'}({_sql(node.expressions[0])}))"
    ),
    "bracket": _subscript,
    "arrayfirst": "{this}[1]",
    "arraylast": "{this}[-1]",
    **dict.fromkeys(("jsonextract", "jsonextractscalar", "jsonextractarray", "jsonvaluearray"), _from_json),
    "float64": "{this}::DOUBLE",
    "string": lambda node: _fill("{this} ->> '$'", node) if type_of(node.this) == "JSON" else None,
    "countif": lambda node: (
        node.replace(exp.Count(this=exp.Var(this=f"CASE WHEN {_sql(node.this)} THEN 1 END"))) and None
    ),
    "arrayagg": _aggregate,
    "groupconcat": _aggregate,
    "approxquantiles": _quantiles,
    "unnest": _unnest,
    "ieeedivide": "{this} / {expression}",
    "anonymous": _anonymous,
    "tuple": _tuple,
    "regexpextract": "CASE WHEN regexp_matches({this}, {expression}) THEN {all} END",
    "timestampdiff": _timestamp_diff,
}
