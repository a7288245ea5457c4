"""Splits Snowflake SQL into statements and tokens, and finds the syntax errors that are certain.

sqlglot takes some invalid SQL and fails on some valid SQL, so its errors never count against a DAG. These do.
"""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple, Self

from dagqa.records import tables

SQL, CHANGE = "sql", "change"
"""The kinds of note for a statement that ran, and for one that may have changed something."""
INVALID_IDENTIFIER, SYNTAX_ERROR, NOT_FOUND = 904, 1003, 2003
_MOST_CHARACTERS = 2**20
_TOKEN = re.compile(
    r"""(?P<place>file://[^\s;]+|@(?:"[^"]*"|[^\s,();'])+)|(?P<space>\s+|(?:--|//)[^\n]*|/\*.*?\*/)
    |(?P<text>'(?:\\.|''|[^'\\])*+'|\$\$.*?\$\$)|(?P<name>"(?:""|[^"])*+")|(?P<word>[\w$]+)
    |(?P<open>['"]|/\*)|(?P<sign>::|=>|\{[{%]|.)""",
    re.VERBOSE | re.DOTALL | re.IGNORECASE,
)
_QUERIES = {"(", "SELECT", "WITH", "INSERT", "UPDATE", "DELETE", "MERGE", "TRUNCATE", "COPY", "CREATE"}
_OTHER_COMMANDS = {
    "ALTER",
    "BEGIN",
    "CALL",
    "COMMENT",
    "COMMIT",
    "DECLARE",
    "DESC",
    "DESCRIBE",
    "DROP",
    "EXECUTE",
    "EXPLAIN",
    "GET",
    "GRANT",
    "LIST",
    "LS",
    "PUT",
    "REMOVE",
    "REVOKE",
    "RM",
    "ROLLBACK",
    "SET",
    "SHOW",
    "START",
    "UNDROP",
    "UNSET",
    "USE",
    "VALUES",
}
_CLAUSES = {"FROM", "WHERE", "GROUP", "HAVING", "QUALIFY", "ORDER", "UNION", ")", ""}
_NEED_MORE = {"AND", "OR", "WHERE", "ON", "FROM", "HAVING", "SELECT", "THEN", "ELSE", "="}
_ESCAPES = {"t": "\t", "n": "\n", "r": "\r"}


class SnowflakeError(Exception):
    """What Snowflake itself would answer."""

    def __init__(self, code: int, state: str, message: str) -> None:
        super().__init__(message)
        self.code, self.state = code, state


class Unsupported(Exception):
    """Snowflake may well run it, but the stand-in cannot."""


def not_found(kind: str, name: str, hint: str = "") -> SnowflakeError:
    return SnowflakeError(NOT_FOUND, "42S02", f"SQL compilation error: {kind} '{name}' does not exist. {hint}".strip())


def invalid_identifier(name: str, stored: str) -> SnowflakeError:
    problem = f"invalid identifier {quoted(name)}. The column is {quoted(stored)}, and a name in quotes keeps its case."
    return SnowflakeError(INVALID_IDENTIFIER, "42000", f"SQL compilation error: {problem}")


def already_exists(name: str) -> SnowflakeError:
    return SnowflakeError(2002, "42710", f"SQL compilation error: Object '{name}' already exists.")


class Token(NamedTuple):
    kind: str
    text: str
    space: str = " "
    """What comes before it."""

    @property
    def key(self) -> str:
        return self.text.upper() if self.kind in ("word", "sign") else self.kind

    @property
    def value(self) -> str:
        """A string's content, or a name as Snowflake stores it."""
        if self.kind == "name":
            return self.text[1:-1].replace('""', '"')
        if self.kind != "text":
            return self.text if self.kind == "place" else self.text.upper()
        if self.text.startswith("$$"):
            return self.text[2:-2]
        return re.sub(r"''|\\(.)", lambda found: _ESCAPES.get(found[1], found[1] or "'"), self.text[1:-1])


class Tokens(list[Token]):
    """One statement, or what is left of it to read."""

    def __str__(self) -> str:
        return "".join(token.space + token.text for token in self).strip()

    @property
    def keys(self) -> list[str]:
        return [token.key for token in self]

    def take(self, *words: str) -> bool:
        """Remove these words from the start, if they are there."""
        found = [token.key for token in self[: len(words)]] == list(words)
        del self[: len(words) * found]
        return found

    def take_name(self) -> list[str]:
        parts = [self.pop(0).value]
        while self.take("."):
            parts += ["PUBLIC"] * self.take(".") + [self.pop(0).value]
        return parts

    def take_brackets(self) -> Self:
        """Remove the rest of a pair of brackets whose first has been taken, and return what was inside."""
        depth, inside = 1, type(self)()
        while depth := depth + {"(": 1, ")": -1}.get(self[0].key, 0):
            inside.append(self.pop(0))
        del self[0]
        return inside

    def take_options(self) -> dict[str, Any]:
        """Read `NAME = value` to the end. A value in brackets is further options, or a list."""
        options: dict[str, Any] = {}
        while self:
            name = self.pop(0).value
            if not self.take("="):
                raise Unsupported(f"the option {name}")
            if self.take("("):
                inside = self.take_brackets()
                listed = [token.value for token in inside if token.key != ","]
                options[name] = inside.take_options() if "=" in inside.keys else listed
            else:
                value = ".".join(self.take_name())
                options[name] = {"TRUE": True, "FALSE": False}.get(value.upper(), value)
            self.take(",")
        return options


def split(script: str) -> list[Tokens]:
    """Return the statements, without comments."""
    statements, space = [Tokens()], ""
    for found in _TOKEN.finditer(script):
        if found.lastgroup == "open":
            raise _syntax_error(f"{found[0]} is never closed")
        if found[0] == ";":
            statements.append(Tokens())
        elif found.lastgroup != "space":
            statements[-1].append(Token(str(found.lastgroup), found[0], space))
        space = " " if found.lastgroup == "space" else ""
    return list(filter(None, statements))


def bind(statement: Tokens, values: Mapping[str, str], variables: Mapping[str, str]) -> Tokens:
    """Put literals in place of `?`, `:1` and `$NAME`, and names in place of `IDENTIFIER('...')`."""
    bound, count = Tokens(), 0
    for token in statement:
        if values and token.key == "?":
            count += 1
            bound += _spaced(values[str(count)])
        elif token.key in variables:
            bound += _spaced(variables[token.key])
        elif token.text in values and bound[-1].key == ":" and (bound[-1].space or bound[-2].kind == "sign"):
            bound[-1:] = _spaced(values[token.text])
        elif token.key == ")" and [each.key for each in bound[-3:]] == ["IDENTIFIER", "(", "text"]:
            bound[-3:] = _spaced(bound[-1].value)
        else:
            bound.append(token)
    return bound


def _spaced(text: str) -> list[Token]:
    first, *rest = split(text)[0]
    return [first._replace(space=" "), *rest]


def check(statement: Tokens) -> None:
    """Raise the error of a statement that Snowflake certainly refuses."""
    if len(str(statement)) > _MOST_CHARACTERS:
        raise Unsupported(f"a statement of over {_MOST_CHARACTERS:,} characters")
    # After a dot or a colon, a word is a name.
    keys = [
        "word" if before in (".", ":") and key.isalpha() else key
        for before, key in zip(["", *statement.keys], statement.keys, strict=False)
    ]
    if keys[0] not in _QUERIES | _OTHER_COMMANDS:
        raise _syntax_error(f"unexpected '{statement[0].text}'")
    if keys[0] not in _QUERIES or (keys[0] == "CREATE" and not {"TABLE", "VIEW"} & {*keys[:6]}):
        return
    depth = 0
    for before, key in zip(keys, [*keys[1:], ""], strict=True):
        depth += {"(": 1, ")": -1}.get(before, 0)
        is_cut_short = before in _NEED_MORE and key in {*_CLAUSES, "AND", "OR", ","}
        if depth < 0 or is_cut_short or key in ("{{", "{%") or before == key == ",":
            raise _syntax_error(f"unexpected '{before if depth < 0 else key or '<EOF>'}'")
    if depth:
        raise _syntax_error("a bracket is never closed")
    if keys.count("CASE") > keys.count("END"):
        raise _syntax_error("a CASE has no END")


def quoted(*parts: str) -> str:
    """Return a dotted name with each part in quotes."""
    return ".".join(map(tables.quoted, parts))


def _syntax_error(problem: str) -> SnowflakeError:
    return SnowflakeError(SYNTAX_ERROR, "42000", f"SQL compilation error: syntax error, {problem}.")
