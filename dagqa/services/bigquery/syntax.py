"""Splits a GoogleSQL script into statements and blocks, and finds the syntax errors that are certain.

sqlglot takes some invalid SQL and fails on some valid SQL, so its errors never count against a DAG. These do.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple, NoReturn

from dagqa.services.gcs.rest import ApiError, Unsupported

MOST_CHARACTERS = 2**20
_MOST_DEPTH = 60
_TOKEN = re.compile(
    r"""(?P<space>\s+|(?:--|\#)[^\n]*|/\*.*?\*/)
    |(?P<text>(?:[rb]{1,2})?(?:'''(?:\\.|[^\\])*?'''|\"""(?:\\.|[^\\])*?\"""
        |'(?:\\.|[^'\\\n])*'|"(?:\\.|[^"\\\n])*")|`(?:\\.|[^`\\])*`|@@?\w+)
    |(?P<word>\w+)|(?P<open>['"`]|/\*)|(?P<sign>::|\|>|\{[{%]|.)""",
    re.VERBOSE | re.DOTALL | re.IGNORECASE,
)
_FIRST_WORDS = (
    "(", "@", "SELECT", "WITH", "FROM", "TABLE", "GRAPH", "INSERT", "UPDATE", "DELETE", "MERGE", "TRUNCATE", "CREATE",
    "ALTER", "DROP", "UNDROP", "RENAME", "DECLARE", "SET", "EXECUTE", "BEGIN", "START", "COMMIT", "ROLLBACK", "RAISE",
    "RETURN", "CALL", "ASSERT", "BREAK", "LEAVE", "CONTINUE", "ITERATE", "EXPORT", "LOAD", "GRANT", "REVOKE",
)  # fmt: skip
_CLAUSES = ("FROM", "WHERE", "GROUP", "HAVING", "QUALIFY", "ORDER", "LIMIT")
_ENDS = {*_CLAUSES, "UNION", "INTERSECT", "EXCEPT", ")", ""}
_NEED_MORE = {"AND", "OR", "WHERE", "ON", "FROM", "JOIN", "BY", "HAVING", "SELECT", "WHEN", "THEN", "ELSE", "=", "+"}
_CLOSERS = {"(": ")", "[": "]", "CASE": "END"}


class Invalid(ApiError):
    """SQL that BigQuery certainly refuses, whatever rows its tables hold."""

    def __init__(self, message: str) -> None:
        super().__init__(message, reason="invalidQuery")


class Token(NamedTuple):
    key: str
    """A word in upper case, a sign, or "?" for a literal, a quoted name or a field."""
    start: int
    end: int


@dataclass(frozen=True)
class Text:
    """A run of tokens: a statement, or a part of one."""

    script: str
    tokens: list[Token]

    def __str__(self) -> str:
        return self.script[self.tokens[0].start : self.tokens[-1].end] if self.tokens else ""

    def __bool__(self) -> bool:
        return bool(self.tokens)

    def __getitem__(self, part: slice) -> "Text":
        return Text(self.script, self.tokens[part])

    @property
    def keys(self) -> list[str]:
        return [token.key for token in self.tokens]

    def split(self, key: str) -> list["Text"]:
        """Split at each token with this key that is in no brackets or CASE."""
        depth, cuts = 0, [-1]
        for position, each in enumerate(self.keys):
            cuts += [position] if each == key and not depth else []
            depth += (each in _CLOSERS) - (each in _CLOSERS.values())
        return [self[start + 1 : end] for start, end in zip(cuts, [*cuts[1:], None], strict=True)]

    def partition(self, key: str) -> tuple["Text", "Text"]:
        first = self.split(key)[0]
        return first, self[len(first.tokens) + 1 :]

    def fail(self, problem: str, position: int) -> NoReturn:
        raise _syntax_error(problem, self.script, self.tokens[min(position, len(self.tokens) - 1)].start)


@dataclass
class Block:
    """BEGIN, IF, a loop or a procedure."""

    kind: str
    label: str = ""
    branches: list[tuple[Text, list["Text | Block"]]] = field(default_factory=list)
    """Each has its condition or heading, and its statements. The second branch of BEGIN handles errors."""


def parse_script(script: str) -> list[Text | Block]:
    """Return a script's statements and blocks. Raises `Invalid` for a syntax error that is certain."""
    if len(script) > MOST_CHARACTERS:
        raise Unsupported(f"SQL of over {MOST_CHARACTERS:,} characters")
    return _Parser(tokenize(script)).statements()


def tokenize(script: str) -> Text:
    tokens: list[Token] = []
    for found in _TOKEN.finditer(script):
        if found.lastgroup == "open":
            raise _syntax_error(f"Unclosed {'comment' if found[0] == '/*' else 'quote'}", script, found.start())
        is_field = (
            found.lastgroup == "word" and tokens and tokens[-1][::2] in ((".", found.start()), ("-", found.start()))
        )
        # After a dot or a hyphen in a name, a reserved word is a name. `1.` is a number, and `a-CASE` a difference.
        is_field = is_field and not (found[0].upper() == "CASE" and tokens[-1].key == "-")
        if found.lastgroup != "space":
            tokens.append(Token("?" if found.lastgroup == "text" or is_field else found[0].upper(), *found.span()))
    return Text(script, tokens)


def _syntax_error(problem: str, script: str, offset: int) -> Invalid:
    line, column = script.count("\n", 0, offset) + 1, offset - script.rfind("\n", 0, offset)
    return Invalid(f"Syntax error: {problem} at [{line}:{column}]")


class _Parser:
    def __init__(self, text: Text) -> None:
        self._text, self._keys = text, [*text.keys, "", "", ""]
        self._at = self._depth = 0

    def statements(self, *until: str) -> list[Text | Block]:
        found = []
        self._depth += 1
        if self._depth > _MOST_DEPTH:
            raise Unsupported(f"blocks nested over {_MOST_DEPTH} deep")
        while (key := self._keys[self._at]) not in (until or ("",)):
            if not key:
                self._text.fail("Expected keyword END but got end of script", self._at)
            if key == ";":
                self._at += 1
            else:
                found.append(self._statement())
        self._depth -= 1
        return found

    def _statement(self) -> Text | Block:
        label = ""
        if self._keys[self._at + 1] == ":":
            label, self._at = self._keys[self._at], self._at + 2
        key, following = self._keys[self._at : self._at + 2]
        if key == "CREATE" and "PROCEDURE" in (following, *self._keys[self._at + 3 : self._at + 4]):
            heading, start = self._until("BEGIN"), self._at
            self._statement()
            return Block("PROCEDURE", branches=[(heading, [self._text[start : self._at]])])
        if key in ("IF", "CASE", "WHILE", "FOR", "LOOP", "REPEAT") or (
            key == "BEGIN" and following not in (";", "", "TRANSACTION")
        ):
            self._at += 1
            block = Block(key, label, list(self._branches(key)))
            self._until(";", "")
            return block
        start, self._at = self._at, min([*self._keys, ";"].index(";", self._at), len(self._keys) - 3)
        _check(self._text[start : self._at])
        return self._text[start : self._at]

    def _branches(self, kind: str) -> Iterator[tuple[Text, list[Text | Block]]]:
        nothing = self._text[:0]
        if kind == "BEGIN":
            yield nothing, self.statements("EXCEPTION", "END")
            if self._keys[self._at] == "EXCEPTION":
                yield self._heading("THEN"), self.statements("END")
        elif kind == "REPEAT":
            body = self.statements("UNTIL")
            yield self._until("END")[1:], body
        elif kind in ("IF", "CASE"):
            if kind == "CASE":  # Its first branch is the value that the others are compared with.
                yield self._heading("WHEN"), []
            follows = "ELSEIF"
            while follows != "END":
                yield (
                    nothing if follows == "ELSE" else self._heading("THEN"),
                    self.statements("ELSEIF", "WHEN", "ELSE", "END"),
                )
                follows, self._at = self._keys[self._at], self._at + 1
        else:
            yield nothing if kind == "LOOP" else self._heading("DO"), self.statements("END")

    def _heading(self, key: str) -> Text:
        text = self._until(key)
        self._at += 1
        return text

    def _until(self, *keys: str) -> Text:
        start, depth = self._at, 0
        while (key := self._keys[self._at]) not in keys or depth > 0:
            if not key:
                raise Unsupported(f"a script in which {keys[0]} does not come where it is expected")
            depth += (key in _CLOSERS and ";" not in keys) - (key in _CLOSERS.values())
            self._at += 1
        return self._text[start : self._at]


@dataclass
class _Level:
    """The inside of a pair of brackets or of a CASE."""

    closer: str
    clause: str = ""
    """The clause of a query that has been reached."""


def _check(statement: Text) -> None:
    keys = [*statement.keys, "", ""]
    if not statement:
        raise Invalid("Syntax error: Unexpected end of statement")
    if keys[0] not in _FIRST_WORDS:
        statement.fail(f'Unexpected "{statement[:1]}"', 0)
    if keys[0] in ("GRANT", "REVOKE") or "|>" in keys or "{" in keys:  # Other grammars, with rules of their own.
        return
    levels = [_Level("")]
    for position, key in enumerate(keys[:-1]):
        if problem := _unexpected(keys, position, levels[-1]) or _unbalanced(key, levels):
            statement.fail(problem, position)
    if keys[0] in ("DELETE", "UPDATE") and len(statement.split("WHERE")) == 1:
        raise Invalid(f"{keys[0]} must have a WHERE clause")


def _unbalanced(key: str, levels: list[_Level]) -> str | None:
    if key in _CLOSERS:
        levels.append(_Level(_CLOSERS[key]))
        if len(levels) > _MOST_DEPTH:
            raise Unsupported(f"brackets nested over {_MOST_DEPTH} deep")
    elif key in ("", *_CLOSERS.values()) and (closer := levels.pop().closer) != key:
        return f"Expected {_shown(closer)} but got {_shown(key)}"
    return None


def _unexpected(keys: list[str], position: int, level: _Level) -> str | None:
    """Return what is wrong with a token where it stands, and note the clause that it starts."""
    before, key, after = keys[position - 1 if position else -1], keys[position], keys[position + 1]
    is_clause = key in _CLAUSES and before != "DISTINCT"
    if level.closer == "END" and (key == "," or is_clause) and not _in_type(keys, position):
        return f'Expected "END" but got {_shown(key)}'
    faults = (
        key in ("::", "%", "{{", "{%") or before == key == "=",
        (keys[position - 2], before) == ("INTERVAL", "?") and key in {*_ENDS, "AND", "OR", "AS", ","},  # No unit.
        before == "," and (key in (",", "SELECT") or (key in _ENDS and level.clause == "FROM")),
        before in _NEED_MORE and key in {*_ENDS, "AND", "OR", ","},
        before == "UNION" and key in ("SELECT", "("),
        key == "CREATE" and position > 0,
        key == "INTO" and position > 1 and before in ("INSERT", "MERGE"),
        # A select list in which an alias is followed by the next item, with no comma.
        level.clause == "SELECT"
        and keys[position - 2] == "AS"
        and before != "SELECT"
        and keys[position - 3] not in ("SELECT", "DISTINCT", "ALL")
        and key.isidentifier()
        and key not in _ENDS
        and after in ("(", ",", ".", "AS", "FROM")
        and key != "SELECT",
        is_clause and level.clause in _CLAUSES and _CLAUSES.index(key) <= _CLAUSES.index(level.clause),
    )
    if key == "SELECT" or (is_clause and (level.clause or (keys[0] == "DELETE" and not level.closer))):
        level.clause = key
    return f"Unexpected {_shown(key)}" if any(faults) else None


def _in_type(keys: list[str], position: int) -> bool:
    """Whether a comma may be in `STRUCT<...>`, whose brackets cannot be told from comparisons."""
    return keys[position] == "," and "STRUCT" in keys[:position]


def _shown(key: str) -> str:
    return f'"{key}"' if key else "end of statement"
