"""Runs GoogleSQL's procedural language: variables, blocks, loops, procedures and transactions."""

from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from typing import Any

from sqlglot import exp

from dagqa.services.bigquery import schemas
from dagqa.services.bigquery.catalog import ROUTINE, entry_of
from dagqa.services.bigquery.queries import Session, parse
from dagqa.services.bigquery.schemas import Field, as_literal, new_field
from dagqa.services.bigquery.statements import Outcome, run_statement
from dagqa.services.bigquery.syntax import Block, Invalid, Text, parse_script, tokenize
from dagqa.services.gcs.rest import ApiError, Unsupported

MOST_STEPS = 1000


class _Jump(Exception):
    """BREAK, CONTINUE or RETURN."""

    def __init__(self, kind: str, label: str = "") -> None:
        self.kind, self.label = kind, label


class Script:
    """Runs the statements of one job, and keeps its variables."""

    def __init__(self, session: Session) -> None:
        self._session, self._storage = session, session.storage
        self._types: dict[str, Field] = {}
        self._steps = 0
        self._handled: ApiError | None = None
        self._last = Outcome("SCRIPT")
        self._commands: dict[str, Callable[[Text], None]] = {
            "DECLARE": self._declare,
            "SET": self._set,
            "ASSERT": self._assert,
            "RAISE": self._raise,
            "EXECUTE": self._execute_immediate,
            "CALL": self._call,
            **dict.fromkeys(("BEGIN", "COMMIT", "ROLLBACK"), self._transact),
            **dict.fromkeys(("BREAK", "LEAVE", "CONTINUE", "ITERATE", "RETURN"), self._jump),
        }

    def run(self, sql: str) -> Outcome:
        """Return the outcome of a lone statement, or of a script with the result of its last query."""
        statements = parse_script(sql)
        if not statements:
            raise Invalid("Syntax error: Unexpected end of script")
        try:
            self._run_routine(statements)
        finally:
            self._storage.transaction = None  # One that is left open is rolled back.
        kinds = [each.keys[:3] if isinstance(each, Text) else [] for each in statements]
        alone = (
            sum(kind not in (["CREATE", "TEMP", "FUNCTION"], ["CREATE", "TEMPORARY", "FUNCTION"]) for kind in kinds)
            == 1
        )
        return self._last if alone and kinds[-1] else Outcome("SCRIPT", self._last.result)

    def _run_routine(self, statements: list[Text | Block]) -> None:
        try:
            self._run_all(statements)
        except _Jump as jump:
            if jump.kind != "RETURN":
                raise Invalid(f"{jump.kind} is only allowed inside of a loop body") from None

    def _run_all(self, statements: list[Text | Block]) -> None:
        self._steps += 1
        if self._steps > MOST_STEPS:
            raise Unsupported(f"a script that runs over {MOST_STEPS:,} blocks")
        for statement in statements:
            self._session.now = datetime.now(UTC) if self._storage.transaction is None else self._session.now
            if isinstance(statement, Block):
                self._run_block(statement)
            elif command := self._commands.get(statement.keys[0]):
                command(statement)
            else:
                self._last = run_statement(self._session, parse(statement))
                self._session.values["@@row_count"] = str(sum(self._last.counts.values()))

    def _run_block(self, block: Block) -> None:
        try:
            if block.kind == "BEGIN":
                self._run_begin(block)
            elif block.kind == "PROCEDURE":
                self._create_procedure(block)
            elif block.kind in ("IF", "CASE"):
                subject = f"({block.branches[0][0]}) = " if block.kind == "CASE" and block.branches[0][0] else ""
                branches = block.branches[block.kind == "CASE" :]
                self._run_all(
                    next((body for when, body in branches if not when or self._holds(f"{subject}({when})")), [])
                )
            else:
                self._run_loop(block)
        except _Jump as jump:
            is_loop = block.kind not in ("BEGIN", "IF", "CASE")
            if jump.kind != "BREAK" or not (jump.label == block.label if jump.label else is_loop):
                raise

    def _run_begin(self, block: Block) -> None:
        outer = set(self._types)
        try:
            self._run_all(block.branches[0][1])
        except ApiError as error:
            if isinstance(error, Unsupported) or len(block.branches) == 1:
                raise
            self._handled = error
            details = {"message": str(error), "statement_text": "", "formatted_stack_trace": ""}
            self._session.values |= {
                f"@@error.{name}": as_literal(text, new_field("", "STRING")) for name, text in details.items()
            }
            self._run_all(block.branches[1][1])
        finally:
            for name in self._types.keys() - outer:
                del self._types[name], self._session.values[name]

    def _run_loop(self, block: Block) -> None:
        for _ in self._rounds(block.kind, block.branches[0][0]):
            try:
                self._run_all(block.branches[0][1])
            except _Jump as jump:
                if jump.kind != "CONTINUE" or jump.label not in ("", block.label):
                    raise

    def _rounds(self, kind: str, heading: Text) -> Iterator[None]:
        if kind == "FOR":
            found = self._session.query(parse(heading[2:]))
            for row in self._storage.rows(found):
                self._session.values[_name(heading[:1])] = as_literal(row, new_field("", "RECORD", fields=found.fields))
                yield
            return
        if kind == "REPEAT":
            yield
        while kind == "LOOP" or self._holds(heading) == (kind == "WHILE"):
            yield

    def _holds(self, condition: object) -> bool:
        return bool(self._session.evaluate(condition)[0])

    def _assign(self, name: str, value: Any, field: Field) -> None:
        if name.startswith("@@"):
            self._set_system_variable(name, value)
        elif name not in self._types:
            raise Invalid(f"Undeclared variable: {name}")
        else:
            wanted = self._types[name]
            kind = schemas.googlesql_type(wanted)
            if schemas.googlesql_type(field) != kind and value is not None:
                value, _ = self._session.evaluate(f"CAST({as_literal(value, field)} AS {kind})")
            self._session.values[name] = as_literal(value, wanted)

    def _set_system_variable(self, name: str, value: Any) -> None:
        project, dataset = self._session.dataset or (self._session.project, "")
        if name == "@@dataset_id":
            self._session.dataset = project, value
        elif name == "@@dataset_project_id":
            self._session.dataset = value, dataset
        elif name not in ("@@query_label", "@@location", "@@reservation") and (name, value) != ("@@time_zone", "UTC"):
            raise Unsupported(f"SET {name}")

    def _declare(self, statement: Text) -> None:
        head, default = statement[1:].partition("DEFAULT")
        count = next(n for n in range(1, len(head.keys) + 1, 2) if head.keys[n : n + 1] != [","])
        value, found = self._session.evaluate(default or "NULL")
        kind = exp.DataType.build(str(head[count:]), dialect="bigquery") if head[count:] else None
        for name in map(_name, head[:count].split(",")):
            self._types[name] = schemas.field_from_sql(name, kind) if kind else found
            self._assign(name, value, found)

    def _set(self, statement: Text) -> None:
        target, expression = statement[1:].partition("=")
        value, found = self._session.evaluate(expression)
        if target.keys[0] != "(":
            self._assign(_name(target), value, found)
            return
        for name, each in zip(target[1:-1].split(","), found["fields"], strict=True):
            self._assign(_name(name), (value or {}).get(each["name"]), each)

    def _assert(self, statement: Text) -> None:
        condition, message = statement[1:].partition("AS")
        if not self._holds(condition):
            raise ApiError(self._session.evaluate(message)[0] if message else "Assertion failed", reason="invalidQuery")

    def _raise(self, statement: Text) -> None:
        if message := statement.partition("=")[1]:
            raise ApiError(str(self._session.evaluate(message)[0]), reason="invalidQuery")
        raise self._handled or Invalid("Cannot re-raise an existing exception outside of an exception handler")

    def _jump(self, statement: Text) -> None:
        kind, *label = statement.keys
        raise _Jump({"LEAVE": "BREAK", "ITERATE": "CONTINUE"}.get(kind, kind), *label)

    def _transact(self, statement: Text) -> None:
        begins, written = statement.keys[0] == "BEGIN", self._storage.transaction
        if begins == (written is not None):
            problem = (
                "Transactions cannot be nested"
                if begins
                else f"Cannot {statement.keys[0]} without an active transaction"
            )
            raise ApiError(problem, reason="invalidQuery")
        self._storage.transaction = {} if begins else None
        if statement.keys[0] == "COMMIT":
            self._storage.ledger.write(written or {})

    def _execute_immediate(self, statement: Text) -> None:
        head, given = statement[2:].partition("USING")
        sql, targets = head.partition("INTO")
        arguments = [each.partition("AS") for each in given.split(",") if each]
        literals = [(_name(name), as_literal(*self._session.evaluate(value))) for value, name in arguments]
        text = with_positional(self._session.evaluate(sql)[0], [literal for name, literal in literals if not name])
        outer = self._session.values
        self._session.values = {f"@{name}": literal for name, literal in literals} | {
            k: v for k, v in outer.items() if "@@" in k
        }
        try:
            self._run_all(parse_script(text))
        finally:
            self._session.values = outer
        if targets and (found := self._last.result):
            row = next(iter(self._storage.rows(found)), {})
            for name, each in zip(targets.split(","), found.fields, strict=True):
                self._assign(_name(name), row.get(each["name"]), each)

    def _create_procedure(self, block: Block) -> None:
        heading, (body,) = block.branches[0]
        words, (name, parameters) = heading.keys, _call_parts(heading.partition("PROCEDURE")[1])
        exists = "EXISTS" in name.keys[:3]
        routine_id = self._session.locate([str(name[3 * exists :]).replace("`", "")])
        if self._storage.resource(ROUTINE, routine_id) is None or words[1] == "OR":
            definition = {"parameters": [*map(str, parameters)], "procedure": str(body)}
            self._storage.put(ROUTINE, routine_id, entry_of(definition))
        elif not exists:
            raise ApiError(f"Already Exists: Procedure {routine_id}", 409, "duplicate")

    def _call(self, statement: Text) -> None:
        name, arguments = _call_parts(statement[1:])
        routine = self._session.routine([str(name).replace("`", "")])
        if not routine or "procedure" not in routine:
            raise Unsupported(f"the procedure {name}, which no seed declares")
        parameters = [*map(tokenize, routine["parameters"])]
        if len(parameters) != len(arguments):
            raise Invalid(f"Procedure {name} expects {len(parameters)} argument(s) but {len(arguments)} provided")
        given = [self._session.evaluate(each) for each in arguments]
        names = [each[each.keys[0] in ("IN", "OUT", "INOUT") :] for each in parameters]
        outer = self._types, self._session.values
        self._types, self._session.values = {}, {k: v for k, v in outer[1].items() if "@@" in k}
        try:
            for each, value in zip(names, given, strict=True):
                self._types[_name(each[:1])] = schemas.field_from_sql(
                    "", exp.DataType.build(str(each[1:]), dialect="bigquery")
                )
                self._assign(_name(each[:1]), *value)
            self._run_routine(parse_script(routine["procedure"]))
            results = [self._session.evaluate(each[:1]) for each in names]
        finally:
            self._types, self._session.values = outer
        for parameter, argument, result in zip(parameters, arguments, results, strict=True):
            if parameter.keys[0] in ("OUT", "INOUT"):
                self._assign(_name(argument), *result)


def with_positional(sql: str, literals: list[str]) -> str:
    """Put literals in place of the question marks."""
    marks = [token for token in tokenize(sql).tokens if sql[token.start : token.end] == "?"] if literals else []
    for token, literal in reversed([*zip(marks, literals, strict=False)]):
        sql = sql[: token.start] + literal + sql[token.end :]
    return sql


def _name(text: Text) -> str:
    return str(text).strip("`").lower()


def _call_parts(text: Text) -> tuple[Text, list[Text]]:
    """Return the name in `name(a, b)`, and what is in the brackets. Commas in `STRUCT<...>` are not provided for."""
    name, rest = text.partition("(")
    return name, [*filter(None, rest.partition(")")[0].split(","))]
