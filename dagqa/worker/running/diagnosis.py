"""Works out from an exception what kind of fault it shows, and which missing input could also have caused it."""

import ast
import itertools
import os
import re
import sqlite3
import subprocess
import sys
from collections.abc import Iterable, Iterator, Mapping
from types import FrameType, ModuleType, SimpleNamespace, TracebackType
from typing import NamedTuple

from dagqa.facts.runs import FaultKind
from dagqa.frames import is_project_file, nodes_of, source_of
from dagqa.phrases import is_misspelling, nearest
from dagqa.project import Project
from dagqa.services.postgres import sqlstate
from dagqa.services.registry import StandIns, causes
from dagqa.source.tasks.crashes import unbound_globals
from dagqa.source.versions import CONTEXT_NAMES, REMOVED_NAMES
from dagqa.sql import parse_sql
from dagqa.worker.host.errors import AirflowRefusal, airflow_fault, is_airflow_core
from dagqa.worker.running.lacks import DATA_LIBRARIES, Grade, package_of

_OF_VALUES = (
    *(TypeError, AttributeError, LookupError, ValueError, ArithmeticError, NameError, SyntaxError),
    *(StopIteration, RecursionError, NotImplementedError, re.error),
)
# Python names the operands of a failed operation only in its message.
_NOTHING_THERE = re.compile(r"NoneType|\bNone\b|\bempty\b|zero-size|not enough values|No objects|\bNaN\b|\bNaT\b")
_SQLITE_SYNTAX = re.compile(r"syntax error$|^incomplete input|^unrecognized token")
# A parser that stops at anything else may have met the gap that an empty value left.
_STOPS_AT_WORD = re.compile(r'near "(?!(?:and|or|on|as|from|where|set|group|order|limit|values|none)")\w+"', re.I)
# A column that is not grouped, an ambiguous column or alias, an alias given twice, and a misplaced window function.
_UNSOUND_STATES = {"42803", "42702", "42P09", "42712", "42P20"}
_UNDEFINED_COLUMN = "42703"
# The same in SQLite and DuckDB, which give them no codes.
_UNSOUND = re.compile(
    r"^ambiguous column name|^misuse of (aggregate|window)|^\d+ values for \d+ columns|Ambiguous reference to"
    r"|must appear in the GROUP BY clause|clause cannot contain (aggregates|window functions)"
)
_MOST_KEYS = 1000


class Diagnosis(NamedTuple):
    """The fault that an error shows, unless its task lacked something."""

    kind: FaultKind
    unless: Grade | None
    """The least lack that could also explain the error. None if none could."""
    guess: str | None = None
    """The name or key that was probably meant."""
    message: str | None = None
    """One that says more than the error's own."""


def summarize(error: BaseException, log: list[str]) -> tuple[str, str]:
    """Return an error's name, and a message on one line that is the same in every run. `log` is its try's."""
    shown = error.__cause__ if isinstance(error.__cause__, AirflowRefusal) else error
    message = re.sub(r", PID: \d+$| at 0x[0-9a-f]+", "", " ".join(str(shown).split()))
    if isinstance(error, subprocess.CalledProcessError):  # Its own message is the whole command line.
        said = [line for line in log if not line.startswith("Task failed")]
        last = f" Last output: {said[-1]}" if "Output:" in said[:-1] else ""
        message = f"exit status {error.returncode}.{last}"
    # A shell's own complaint is in the log, just before its exit status.
    ends = [number for number, line in enumerate(log) if line.startswith("Command exited with return code")]
    if ends and ends[-1] > 0 and log[ends[-1] - 1] != "Output:":
        message += f" Last output: {' '.join(log[ends[-1] - 1].split())}"
    return "RuntimeError" if isinstance(error, AirflowRefusal) else type(error).__name__, message


def diagnose(project: Project, error: BaseException, stand_ins: StandIns) -> Diagnosis | None:
    """Return None for an error that says nothing against the DAG: a missing file, a quality gate that closed."""
    chain = list(causes(error))
    for link in chain:
        if _may_be_for_another_database(project, link):
            return None
        if stand_ins.is_invalid_sql(link) or _is_sql_syntax_error(link):
            return Diagnosis("sql", _could_break_sql(project, link))
        if found := _of_unsound_sql(link):
            return found
    if found := _of_one(project, error):
        is_a_consequence = any(isinstance(link, OSError | ImportError) for link in chain[1:])
        return found._replace(unless=Grade.SAMPLE) if found.unless and is_a_consequence else found
    # Code that catches everything and raises its own error hides no plain bug.
    wrapped = (_of_one(project, link) for link in chain[1:])
    return next((found for found in wrapped if found and found.unless in (None, Grade.MADE_UP)), None)


def _of_one(project: Project, error: BaseException) -> Diagnosis | None:
    steps = list(_steps(error))
    if not steps:
        return None
    own = next((step for step in reversed(steps) if _is_own(project, step)), None)
    frames = [step.tb_frame for step in steps]
    if kind := airflow_fault(error, frames):
        return _of_airflow(kind, error)
    if complaint := _bash_complaint(frames):
        return Diagnosis("bash", Grade.ABSENT, message=complaint)
    if isinstance(error, SyntaxError | ImportError) and _is_in_own_module(project, error):
        return Diagnosis("import", None if isinstance(error, SyntaxError) else Grade.ABSENT)
    return _of_python(error, steps, own)


def _of_python(error: BaseException, steps: list[TracebackType], own: TracebackType | None) -> Diagnosis | None:
    """`own` is the last step in the project's code."""
    frames, node = [step.tb_frame for step in steps], _failing_node(own) if own else None
    if isinstance(error, AttributeError) and isinstance(node, ast.Attribute) and node.attr == error.name:
        if error.obj is None and own and _is_missing_from_context(node.value, own.tb_frame):
            return Diagnosis("context", None)
        return _of_attribute(node.attr, error.obj, is_called=own is not None and _is_called(node, own.tb_frame))
    if isinstance(error, sqlite3.ProgrammingError) and own:  # Its interface was misused, as by `(day)` for `(day,)`.
        return Diagnosis("type", Grade.SAMPLE if " 0 supplied" in str(error) else Grade.MADE_UP)
    libraries = _libraries(frames, own and own.tb_frame)
    if not isinstance(error, _OF_VALUES) or isinstance(error, OSError) or not libraries <= DATA_LIBRARIES:
        return None
    is_plain = not libraries and (own is steps[-1] or package_of(frames[-1]) in sys.stdlib_module_names)
    if own is steps[-1] and isinstance(node, ast.Raise | ast.Assert):
        return Diagnosis("unfinished", Grade.ABSENT) if isinstance(error, NotImplementedError) else None
    if isinstance(error, NameError) and own is steps[-1] and error.name in _never_bound(frames[-1]):
        return Diagnosis("name", None, nearest(error.name or "", [*frames[-1].f_locals, *frames[-1].f_globals]))
    if isinstance(error, KeyError):
        return _of_key(error, own and own.tb_frame, node)
    if isinstance(error, TypeError) and is_plain:
        return _of_type(error, node)
    lacks_values = not isinstance(error, ValueError) or _NOTHING_THERE.search(str(error))
    return Diagnosis("value", Grade.SAMPLE if lacks_values or not is_plain else Grade.ABSENT)


def _libraries(frames: list[FrameType], own: FrameType | None) -> set[str]:
    """Return the packages between the project's last frame, or else the operator's, and the error."""
    starts = (frame for frame in frames if frame.f_code.co_name in ("execute", "render_templates"))
    start = own or next(starts, None) or next((frame for frame in reversed(frames) if is_airflow_core(frame)), None)
    below = frames[frames.index(start) + bool(own) :] if start else frames
    packages = {package_of(frame) for frame in below if not is_airflow_core(frame)} - sys.stdlib_module_names
    return packages if package_of(frames[-1]) == "dagqa" else packages - {"dagqa"}  # It wraps some functions.


def _of_airflow(kind: FaultKind, error: BaseException) -> Diagnosis:
    if kind in ("database", "xcom"):
        return Diagnosis(kind, None)
    if kind in ("map-length", "variable") and not _NOTHING_THERE.search(str(error)):
        return Diagnosis(kind, Grade.MADE_UP)
    return Diagnosis(kind, Grade.ABSENT if kind in ("timeout", "branch") else Grade.SAMPLE)


def _of_attribute(name: str, owner: object, is_called: bool) -> Diagnosis:
    if owner is None or (isinstance(owner, int | str | list | tuple | dict) and not owner):
        return Diagnosis("type", Grade.SAMPLE)
    guess = _misspelt(name, dir(owner))
    # Data decides which columns a frame has, and conditions which attributes the project's own objects have.
    fixed = (*sys.stdlib_module_names, "airflow", "pendulum", *(DATA_LIBRARIES if is_called else ()))
    is_fixed = type(owner).__module__.partition(".")[0] in fixed
    is_fixed &= not isinstance(owner, ModuleType | SimpleNamespace)
    return Diagnosis("type", Grade.MADE_UP if guess or is_fixed else Grade.SAMPLE, guess)


def _is_called(node: ast.expr, frame: FrameType) -> bool:
    called = (each.func for each in _nodes_in(frame) if isinstance(each, ast.Call))
    return any((each.end_lineno, each.end_col_offset) == (node.end_lineno, node.end_col_offset) for each in called)


def _is_missing_from_context(node: ast.expr, frame: FrameType) -> bool:
    """Tell whether a None is `context.get(key)`, or a variable named after the key, for a key that this run lacks."""
    match node:
        case ast.Call(func=ast.Attribute(attr="get"), args=[ast.Constant(value=key)]) | ast.Name(id=key):
            held = [_keys_of(value) for value in frame.f_locals.values() if isinstance(value, Mapping)]
            return key in REMOVED_NAMES and any(_is_context(keys) and key not in keys for keys in held)
    return False


def _is_context(keys: list[str]) -> bool:
    return {"dag_run", "ti"} <= set(keys)


def _of_type(error: TypeError, node: ast.AST | None) -> Diagnosis:
    """No missing row turns text into a number. It does give None, an empty container, or too few arguments."""
    unpacks = isinstance(node, ast.Call) and (
        any(isinstance(each, ast.Starred) for each in node.args) or any(not each.arg for each in node.keywords)
    )
    return Diagnosis("type", Grade.SAMPLE if unpacks or _NOTHING_THERE.search(str(error)) else Grade.MADE_UP)


def _of_key(error: KeyError, frame: FrameType | None, node: ast.AST | None) -> Diagnosis:
    key = node.slice.value if isinstance(node, ast.Subscript) and isinstance(node.slice, ast.Constant) else None
    if not (frame and isinstance(key, str) and isinstance(node, ast.Subscript)):
        return Diagnosis("key", Grade.SAMPLE)
    keys = _keys_of(_value_of(node.value, frame))
    if _is_context(keys):  # The context also holds the task's own arguments.
        return Diagnosis("context", None if key in CONTEXT_NAMES else Grade.ABSENT, nearest(key, keys))
    if guess := _misspelt(key, keys):
        return Diagnosis("key", Grade.MADE_UP, guess)
    return Diagnosis("key", Grade.ABSENT if keys else Grade.SAMPLE)


def _misspelt(name: str, known: Iterable[str]) -> str | None:
    return nearest(name, [other for other in known if is_misspelling(name, other)])


def _value_of(node: ast.expr, frame: FrameType) -> object:
    """Evaluate a name, or items of plain containers below one. That runs none of the project's code."""
    if isinstance(node, ast.Constant):
        return node.value
    if isinstance(node, ast.Name):
        return frame.f_locals.get(node.id, frame.f_globals.get(node.id))
    if isinstance(node, ast.Subscript) and isinstance(node.slice, ast.Constant):
        holder, key = _value_of(node.value, frame), node.slice.value
        if type(holder) is dict:
            return holder.get(key)
        return holder[key] if type(holder) is list and type(key) is int and key < len(holder) else None
    return None


def _keys_of(value: object) -> list[str]:
    is_keyed = (isinstance(value, Mapping) and value is not os.environ) or type(value).__name__ == "DataFrame"
    keys = value.keys() if is_keyed and hasattr(value, "keys") else ()
    return [key for key in itertools.islice(keys, _MOST_KEYS) if isinstance(key, str)]


def _is_sql_syntax_error(error: BaseException) -> bool:
    """Of a database that runs within the task. SQLite gives these no code of their own."""
    kind = type(error)
    if kind is sqlite3.OperationalError:
        return bool(_SQLITE_SYNTAX.search(str(error)))
    return "duckdb" in kind.__module__ and kind.__name__ == "ParserException"


def _may_be_for_another_database(project: Project, error: BaseException) -> bool:
    """The settings may point a Connection at SQLite, which then refuses SQL that production's database takes."""
    if not (isinstance(error, sqlite3.OperationalError) and project.settings.connections):
        return False
    hooks = (step.tb_frame for step in _steps(error) if package_of(step.tb_frame) == "airflow")
    sent = [frame.f_locals["sql_statement"] for frame in hooks if "sql_statement" in frame.f_locals]
    return any(parse_sql(str(sql), dialect) for sql in sent[-1:] for dialect in ("postgres", "mysql", "snowflake"))


def _of_unsound_sql(error: BaseException) -> Diagnosis | None:
    """Diagnose SQL that parses, but that no rows could make right, or that misspells a column."""
    kind, text = type(error), str(error)
    if state := sqlstate(error):
        is_unsound = state in _UNSOUND_STATES
    elif kind is sqlite3.OperationalError or ("duckdb" in kind.__module__ and kind.__name__ == "BinderException"):
        is_unsound = bool(_UNSOUND.search(text))
    else:
        return None
    if is_unsound:
        return Diagnosis("sql", None)
    # Postgres and DuckDB go on to list the columns that are like the one that is missing.
    missing = re.search(r'column(?: named)? "?(?:\w+\.)?(\w+)', text) if state in (None, _UNDEFINED_COLUMN) else None
    offered = re.findall(r'"(?:\w+\.)?(\w+)"', "".join(re.findall(r"(?:HINT|Candidate bindings):.*", text)))
    guess = missing and missing[1] not in offered and _misspelt(missing[1], offered)
    return Diagnosis("sql", Grade.MADE_UP, guess) if guess else None


def _could_break_sql(project: Project, error: BaseException) -> Grade | None:
    """An empty list makes `IN ()` of sound SQL, unless the statement is written out in the file."""
    own = [step for step in _steps(error) if _is_own(project, step)]
    if own and isinstance(call := _failing_node(own[-1]), ast.Call):
        frame, given = own[-1].tb_frame, [*call.args, *(each.value for each in call.keywords)]
        written = {node.value for node in _nodes_in(frame) if isinstance(node, ast.Constant)}
        has_values = len(given) > 1 and type(error).__module__ != "sqlite3"  # Other drivers put them into the text.
        if given and not has_values and isinstance(text := _value_of(given[0], frame), str) and text in written:
            return None
    return Grade.MADE_UP if _STOPS_AT_WORD.search(str(error)) else Grade.SAMPLE


def _bash_complaint(frames: list[FrameType]) -> str | None:
    names = frames[-1].f_locals if package_of(frames[-1]) == "airflow" else {}  # Others' objects may raise at a look.
    script = getattr(names.get("self"), "bash_command", None)
    if not isinstance(script, str) or getattr(names.get("result"), "exit_code", None) != 2:
        return None
    parsing = subprocess.run(["bash", "-n", "-O", "extglob"], input=script.encode(), capture_output=True)
    return parsing.stderr.decode(errors="replace").partition("\n")[0] if parsing.returncode == 2 else None


def _is_in_own_module(project: Project, error: SyntaxError | ImportError) -> bool:
    file = error.filename if isinstance(error, SyntaxError) else error.path
    return bool(file and file.endswith(".py") and is_project_file(project, file))


def _never_bound(frame: FrameType) -> set[str]:
    """Return the global names that no line of the frame's file binds, under any condition."""
    source = source_of(frame.f_code.co_filename, frame.f_globals)
    guards_star = re.search(r"^\s+from \S+ import \*", source, re.MULTILINE)
    return set() if guards_star or "globals()" in source else unbound_globals(source.encode())


def _failing_node(step: TracebackType) -> ast.AST | None:
    """Return the statement or expression whose instruction raised."""
    code = step.tb_frame.f_code
    position = next(itertools.islice(code.co_positions(), step.tb_lasti // 2, None), None)
    nodes = [n for n in _nodes_in(step.tb_frame) if isinstance(n, ast.stmt | ast.expr) and type(n) is not ast.Expr]
    exact = (n for n in nodes if position == (n.lineno, n.end_lineno, n.col_offset, n.end_col_offset))
    # The call of a method that is written over several lines starts at the method's name.
    same_end = (n for n in nodes if position and position[1::2] == (n.end_lineno, n.end_col_offset))
    return next(exact, None) or next((node for node in same_end if isinstance(node, ast.Call)), None)


def _nodes_in(frame: FrameType) -> list[ast.AST]:
    return nodes_of(source_of(frame.f_code.co_filename, frame.f_globals))


def _is_own(project: Project, step: TracebackType) -> bool:
    return is_project_file(project, step.tb_frame.f_code.co_filename)


def _steps(error: BaseException) -> Iterator[TracebackType]:
    step = error.__traceback__
    while step:
        yield step
        step = step.tb_next
