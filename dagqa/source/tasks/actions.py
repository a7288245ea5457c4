"""Records what a task's calls do to files, tables and XComs."""

import ast
import re
from typing import Any

from dagqa.facts.source import UNKNOWN_PART, VARYING_PART, Action, ActionKind, Pull
from dagqa.source.library.effects import opened
from dagqa.source.python.functions import Function
from dagqa.source.python.machine import Machine
from dagqa.source.python.values import Call, Unknown, is_incomplete, parts, taints_of, text_of, varying

_RUNS_SQL = re.compile(
    r"execute|executemany|executescript|exec_driver_sql|execute_values|execute_batch|query|sql|run|copy_expert|command"
    r"|get_records|get_first|get_pandas_df|get_df|read_sql|read_sql_query|read_gbq|run_query|query_and_wait"
)
_SQL = re.compile(r"\b(?:select|insert|delete|update|create|drop|truncate|merge|copy|call|alter|exec)\s", re.IGNORECASE)
_WRITES_FRAME = re.compile(r"to_(?:csv|json|parquet|excel|pickle|feather)|write_(?:csv|parquet|json)")
_ON_ARGUMENT: dict[str, ActionKind] = {
    **dict.fromkeys(("os.remove", "os.unlink", "os.rmdir", "shutil.rmtree"), "remove"),
    **dict.fromkeys(("os.path.exists", "os.path.isfile", "os.path.isdir", "os.listdir", "glob.glob"), "read"),
}
_ON_RECEIVER: dict[str, ActionKind] = {
    **dict.fromkeys(("write_text", "write_bytes"), "replace"),
    **dict.fromkeys(("unlink", "rmdir", "rename"), "remove"),
    **dict.fromkeys(("exists", "is_file", "is_dir", "read_text", "read_bytes"), "read"),
}
_BY_MODE: dict[str, ActionKind] = {"a": "append", "x": "create", "r": "read"}
_BY_IF_EXISTS: dict[str, ActionKind] = {"append": "append", "fail": "create"}
_MOVES = ("os.rename", "os.replace", "shutil.move")
_COPIES = ("shutil.copy", "shutil.copy2", "shutil.copyfile")
_STORES = re.compile(r"blob|Object|load_(?:string|file|bytes|file_obj)|upload\w*|f?put_object|get_object|read_key")
_EMPTIES = re.compile(r"(?<![a-z])(?:truncate|delete|drop_?(?:table|all)|purge)")
_OBJECT_NAMES = ("key", "Key", "object_name", "blob_name", "bucket_key", "dest_bucket_key", "remote_path")
_SELECTS_BY = re.compile(r"(?i)date|day|since|until|after|before|^(?:start|end|from|to)(?:_?time|_at)?$")
_DATE_IN_URL = re.compile(rf"(?i)(?:(?:date|day|since|until|after|before|start|end|from|to)\w*=|/){VARYING_PART}")
_INSTANCE = re.compile(r"(?:context\.(?:ti|task_instance|task)|.*get_current_context\(\)(?:\[\]|\.get\(\))?)$")
_NOT_A_DICT = re.compile(r"(?:int|str|float|bool|None|[lL]ist)\b")


def note_action(machine: Machine, name: str, call: Call, receiver: Any) -> None:
    method = name.rpartition(".")[2]
    if file := opened(name, call, receiver):
        _write(machine, *file)
    elif _WRITES_FRAME.fullmatch(method) and (path := call.get(0, "path", "path_or_buf")) is not None:
        _write(machine, path, call.get(None, "mode", default="w"))
    elif name.endswith("open().write") and machine.task and varying(call.args) and not _in_loop(machine):
        # One line with the present time makes the file a log, to which each try is meant to add.
        actions = machine.task.actions
        actions[-1:] = [action for action in actions[-1:] if action.kind != "append" or action.on_table]
    elif name.startswith("subprocess.") or name == "os.system":
        if isinstance(command := call.get(0), str | Unknown):
            _add(machine, "shell", command)
    elif _RUNS_SQL.fullmatch(method):
        _sql(machine, method, call)
    elif name.startswith(("requests.", "httpx.")) and method == "get":
        _request(machine, call)
    else:
        _on_files(machine, name, method, call, receiver)
        _on_tables(machine, method, call)


def _add(
    machine: Machine, kind: ActionKind, target: Any, *, on_table: bool = False, by: Any = None, many: bool = False
) -> None:
    """Record an action. `by` holds what makes it vary, when that is not the target."""
    if not machine.task or any(taint.kind == "temporary" for taint in taints_of(target)):
        return
    certain = not machine.in_branch
    if kind in ("create", "sql", "shell"):
        certain = certain and not machine.guards and not (kind == "create" and machine.may_have_returned)
    taint = varying([target, by])
    cause, origin = (taint.names[0], taint.place) if taint else (None, None)
    text = text_of(target).replace(f"{machine.codebase.root}/", "")
    action = Action(kind, text, machine.trace, on_table, certain, cause, origin, many or _in_loop(machine))
    if action not in machine.task.actions:
        machine.task.actions.append(action)


def _in_loop(machine: Machine) -> bool:
    return machine.loop_branches is not None


def _write(machine: Machine, path: Any, mode: Any) -> None:
    _add(machine, _BY_MODE.get(mode[:1], "replace") if isinstance(mode, str) else "replace", path)


def _on_files(machine: Machine, name: str, method: str, call: Call, receiver: Any) -> None:
    if name in _ON_ARGUMENT:
        _add(machine, _ON_ARGUMENT[name], call.get(0))
    elif name in _MOVES or name in _COPIES:
        _add(machine, "remove" if name in _MOVES else "read", call.get(0))
        _add(machine, "replace", call.get(1, "dst"))
    elif method in ("mkdir", "makedirs") and name.startswith(("os.", "pathlib.", ".")):
        if call.get(2, "exist_ok", default=False) is False:
            _add(machine, "create", call.get(0) if name.startswith("os.") else receiver)
    elif method in _ON_RECEIVER and (name.startswith("pathlib.") or getattr(receiver, "text", None)):
        _add(machine, _ON_RECEIVER[method], receiver)
    elif name.startswith("pandas.read_"):
        _add(machine, "read", call.get(0))
    elif _STORES.fullmatch(method):
        position = {"blob": 0, "read_key": 0, "upload_file": 2}.get(method, 1)
        key = call.get(None, *_OBJECT_NAMES, default=call.get(position))
        if varying(key):
            _add(machine, "varying", key)
        if method not in ("blob", "Object", "get_object", "read_key"):
            _add(machine, "upload", Unknown() if key is None or "_from_" in method else key)


def _on_tables(machine: Machine, method: str, call: Call) -> None:
    if method in ("to_sql", "to_gbq"):
        table = call.get(0, "name", "destination_table")
        if_exists = text_of(call.get(None, "if_exists", default="fail"))
        # `method` is how an upsert is given to pandas.
        if isinstance(call.get(None, "method"), str | None):
            _add(machine, _BY_IF_EXISTS.get(if_exists, "replace"), table, on_table=True)
    elif method in ("insert_rows", "bulk_load") and call.get(None, "replace", default=False) is False:
        if isinstance(table := call.get(0, "table"), str | Unknown):
            _add(machine, "append", table, on_table=True)
    elif method.startswith("load_table_from_"):
        config = call.get(None, "job_config")
        disposition = "WRITE_APPEND" if config is None else getattr(config, "text", None)
        _add(
            machine, "append" if disposition == "WRITE_APPEND" else "replace", call.get(1, "destination"), on_table=True
        )
    elif _EMPTIES.search(method):
        _add(machine, "remove", Unknown(), on_table=True)


def _sql(machine: Machine, method: str, call: Call) -> None:
    position = 1 if method in ("execute_values", "execute_batch") else 0
    given = call.get(position, "sql", "query", "operation")
    parameters = call.get(position + 1, "parameters", "params", "vars") if "read_" not in method else None
    many = method in ("executemany", "execute_values", "execute_batch")
    for statement in given if isinstance(given, list | tuple) else [given]:
        if isinstance(statement, Unknown) and (statement.text is None or not _SQL.search(statement.text)):
            # It may be the DELETE that makes a load safe.
            if method.startswith(("exec", "run")):
                _add(machine, "sql", Unknown())
        elif isinstance(statement, str | Unknown) and _SQL.search(text_of(statement)):
            _add(machine, "sql", statement, by=parameters or call.get(None, "params"), many=many)


def _request(machine: Machine, call: Call) -> None:
    url, query = call.get(0, "url"), call.get(1, "params")
    chosen = [value for key, value in query.items() if _SELECTS_BY.search(str(key))] if isinstance(query, dict) else []
    if any(map(varying, parts(chosen))) or _DATE_IN_URL.search(text_of(url)):
        # The URL may hold a key, so it is not kept.
        _add(machine, "varying", "the request", by=[url, chosen])


def note_xcoms(machine: Machine, name: str, call: Call) -> None:
    if not machine.task:
        return
    if name.endswith((".xcom_push", "XCom.set")):
        machine.task.pushed.append(text_of(call.get(0, "key", default=Unknown())))
    elif name.endswith(".xcom_pull"):
        # A task's id means another task when a DAG's id is given.
        if machine.surely_runs and call.get(1, "dag_id") is None:
            ids = (part for part in parts(call.get(0, "task_ids")) if isinstance(part, str))
            machine.task.pulls += [Pull(task_id, machine.trace) for task_id in ids]
    elif any(isinstance(part, Unknown) and _INSTANCE.match(part.name) for part in parts(call.values())):
        machine.task.pushed.append(UNKNOWN_PART)  # Code that is not followed can push what it likes.


def returned_keys(result: Any, given: dict[str, Any]) -> list[str]:
    if result is None:
        return []
    function = given.get("python_callable")
    annotation = getattr(function.node, "returns", None) if isinstance(function, Function) else ast.Name("dict")
    if not given.get("multiple_outputs") and (annotation is None or _NOT_A_DICT.match(ast.unparse(annotation))):
        return ["return_value"]
    return [
        "return_value",
        *(map(text_of, result) if isinstance(result, dict) and not is_incomplete(result) else [UNKNOWN_PART]),
    ]
