"""Where each Airflow looks for Variables and Connections.

The innermost functions are replaced, so that Airflow's own code still checks arguments, applies defaults and raises
its own errors. The outermost ones are wrapped, since only they know that the caller gave no default.
"""

import functools
import inspect
import json
from collections.abc import Callable, Iterator
from typing import Any, Protocol

from airflow.exceptions import AirflowNotFoundException
from airflow.models.connection import Connection
from airflow.models.variable import Variable

from dagqa.patching import Patch
from dagqa.worker import placeholders
from dagqa.worker.host.version import AIRFLOW_3, VERSION


class Store(Protocol):
    """Answers the look-ups. `dagqa.worker.store` has the one that is used."""

    def read(self, key: str) -> str | None: ...
    def keys(self, prefix: str | None) -> list[str]: ...
    def write(self, key: str, text: str) -> None: ...
    def delete(self, key: str) -> bool: ...
    def connection(self, conn_id: str) -> str | dict[str, Any] | None: ...
    def forgives(self, kind: Any, key: str) -> bool: ...


Current = Callable[[], Store]
Function = Callable[..., Any]


def redirections(store: Current) -> list[Patch]:
    """Return the patches that send every look-up to the current store."""
    patches = [*_model_variables(store), *_connections(store, Connection, "get_connection_from_secrets")]
    if AIRFLOW_3:
        from airflow import sdk

        return [*patches, *_sdk_functions(store), *_sdk_variables(store), *_connections(store, sdk.Connection, "get")]
    from airflow.utils.context import ConnectionAccessor

    def get(self: Any, key: str, default_conn: Any = None) -> Any:
        found = store().connection(key)
        return default_conn if found is None else _build(Connection, key, found)

    return [*patches, (ConnectionAccessor, "get", get)]


def _model_variables(store: Current) -> Iterator[Patch]:
    def read(key: str, **_: Any) -> str | None:
        return store().read(key)

    def write(key: str, value: Any, serialize_json: bool = False, **_: Any) -> None:
        store().write(key, json.dumps(value, indent=2) if serialize_json else str(value))

    def update(key: str, **rest: Any) -> None:
        if store().read(key) is None and not store().forgives("variable-read", key):
            raise KeyError(f"Variable {key} does not exist")
        write(key, **rest)

    def delete(key: str, **_: Any) -> int:
        return int(store().delete(key))

    actions: dict[str, Function] = {"get_variable_from_secrets": read, "set": write, "update": update, "delete": delete}
    for name, action in actions.items():
        yield Variable, name, staticmethod(_with_signature(getattr(Variable, name), action))
    yield Variable, "get", classmethod(_forgiving(store, Variable.get.__func__, KeyError))


def _sdk_functions(store: Current) -> Iterator[Patch]:
    from airflow import sdk
    from airflow.sdk.exceptions import AirflowRuntimeError, ErrorType
    from airflow.sdk.execution_time import context
    from airflow.sdk.execution_time.comms import ErrorResponse, PutVariable

    def get_variable(key: str, deserialize_json: bool) -> Any:
        text = store().read(key)
        if text is None:
            detail = {"message": f"Variable {key} not found"}
            raise AirflowRuntimeError(ErrorResponse(error=ErrorType.VARIABLE_NOT_FOUND, detail=detail))
        value = json.loads(text) if deserialize_json else text
        _mask(value, key)
        return value

    def set_variable(key: str, value: Any, description: str | None = None, serialize_json: bool = False) -> None:
        text = json.dumps(value, indent=2) if serialize_json else value
        request = PutVariable(key=key, value=text, description=description)  # Refuses what is not text.
        store().write(key, request.value or "")

    def delete_variable(key: str) -> None:
        store().delete(key)

    def get_variable_keys(prefix: str | None = None) -> list[str]:
        return store().keys(prefix)

    def get_connection(conn_id: str) -> Any:
        found = store().connection(conn_id)
        if found is None and VERSION < (3, 1):
            raise AirflowRuntimeError(ErrorResponse(error=ErrorType.CONNECTION_NOT_FOUND, detail={"conn_id": conn_id}))
        if found is None:
            raise _undefined(conn_id)
        return _build(sdk.Connection, conn_id, found)

    functions: list[Function] = [get_variable, set_variable, delete_variable, get_variable_keys, get_connection]
    for function in functions:
        for name, variant in (f"_{function.__name__}", function), (f"_async_{function.__name__}", _awaitable(function)):
            if hasattr(context, name):
                yield context, name, variant


def _sdk_variables(store: Current) -> Iterator[Patch]:
    from airflow import sdk
    from airflow.sdk.exceptions import AirflowRuntimeError
    from airflow.sdk.execution_time.context import VariableAccessor

    get = _forgiving(store, sdk.Variable.get.__func__, AirflowRuntimeError)
    yield sdk.Variable, "get", classmethod(get)
    if hasattr(sdk.Variable, "aget"):
        yield sdk.Variable, "aget", classmethod(_awaitable(get))

    def attribute(self: Any, key: str) -> Any:
        if key.startswith("__"):
            raise AttributeError(key)
        return get(sdk.Variable, key, deserialize_json=self._deserialize_json)

    yield VariableAccessor, "__getattr__", attribute


def _connections(store: Current, kind: Any, method: str) -> Iterator[Patch]:
    def get(conn_id: str, **_: Any) -> Any:
        found = store().connection(conn_id)
        if found is None and not store().forgives("connection", conn_id):
            raise _undefined(conn_id)
        return _build(kind, conn_id, placeholders.connection_for(conn_id) if found is None else found)

    yield kind, method, staticmethod(_with_signature(getattr(kind, method), get))
    if hasattr(kind, "async_get"):
        yield kind, "async_get", staticmethod(_awaitable(_with_signature(kind.async_get, get)))

    real_extras = kind.extra_dejson.fget

    def extras(self: Any) -> Any:
        return placeholders.Extras() if str(self.host).startswith(placeholders.PREFIX) else real_extras(self)

    yield kind, "extra_dejson", property(extras)


def _forgiving(store: Current, get: Function, not_found: type[Exception]) -> Function:
    signature = inspect.signature(get)

    @functools.wraps(get)
    def forgiving_get(*args: Any, **kwargs: Any) -> Any:
        try:
            return get(*args, **kwargs)
        except not_found:
            given = signature.bind(*args, **kwargs).arguments
            if not store().forgives("variable-read", given["key"]):
                raise
        text = placeholders.text_for(given["key"])
        return placeholders.Json(text) if given.get("deserialize_json") else text

    return forgiving_get


def _with_signature(original: Function, action: Function) -> Function:
    """Accept exactly the arguments that Airflow's function does, and pass them on by name."""
    signature = inspect.signature(original)

    @functools.wraps(original)
    def checked(*args: Any, **kwargs: Any) -> Any:
        try:
            given = signature.bind(*args, **kwargs).arguments
        except TypeError as error:
            raise TypeError(f"{original.__qualname__}() {error}") from None
        return action(**given)

    return checked


def _awaitable(function: Function) -> Function:
    @functools.wraps(function)
    async def call(*args: Any, **kwargs: Any) -> Any:
        return function(*args, **kwargs)

    return call


def _build(kind: Any, conn_id: str, found: str | dict[str, Any]) -> Any:
    if not hasattr(kind, "from_json"):  # The SDK's class lacks it before 3.1.
        kind = Connection
    if isinstance(found, dict):
        fields = {name: value for name, value in found.items() if name != "conn_id"}
        connection = kind.from_json(json.dumps(fields), conn_id=conn_id)
    elif hasattr(kind, "from_uri"):
        connection = kind.from_uri(found, conn_id=conn_id)
    else:
        connection = Connection(conn_id, uri=found)
    if AIRFLOW_3 and connection.password:
        _mask(connection.password)
    return connection


def _undefined(conn_id: str) -> Exception:
    error: Exception = AirflowNotFoundException(f"The conn_id `{conn_id}` isn't defined")
    return error


def _mask(value: Any, key: str | None = None) -> None:
    try:
        from airflow.sdk.log import mask_secret
    except ImportError:
        from airflow.sdk.execution_time.secrets_masker import mask_secret
    mask_secret(value, key)
