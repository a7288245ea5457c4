"""The supervisor's socket, for a task that starts another Python with Airflow in it."""

import contextlib
import os
import socket
import threading
from collections.abc import Iterator
from functools import cache
from typing import Any

import msgspec
from airflow.sdk.exceptions import AirflowRuntimeError
from airflow.sdk.execution_time import comms, context
from pydantic import TypeAdapter

from dagqa.rerun.obstacles import Blocked
from dagqa.worker.host.airflow3.supervisor import Supervisor
from dagqa.worker.host.execution import derives_from

_DESCRIPTOR = "__AIRFLOW_SUPERVISOR_FD"
_CONNECTION_FIELDS = ("conn_id", "conn_type", "host", "schema", "login", "password", "port", "extra")


def starts_python(task: Any) -> bool:
    return derives_from(task, "_BasePythonVirtualenvOperator")


@contextlib.contextmanager
def serving_children(supervisor: Supervisor) -> Iterator[None]:
    ours, theirs = socket.socketpair()
    theirs.set_inheritable(True)
    os.environ[_DESCRIPTOR] = str(theirs.fileno())
    thread = threading.Thread(target=_serve, args=(ours, supervisor), daemon=True)
    thread.start()
    try:
        yield
    finally:
        del os.environ[_DESCRIPTOR]
        theirs.shutdown(socket.SHUT_RDWR)
        theirs.close()
        thread.join()


def _serve(channel: socket.socket, supervisor: Supervisor) -> None:
    """Each frame is its length in four bytes, then a MessagePack list that starts with its id and its body."""
    with channel, channel.makefile("rb") as frames, contextlib.suppress(OSError, Blocked):
        while length := frames.read(4):
            number, body, *_ = msgspec.msgpack.decode(frames.read(int.from_bytes(length)))
            request, descriptors = _requests().validate_python(body), []
            if type(request).__name__ == "ResendLoggingFD":
                descriptors = [os.open(os.devnull, os.O_WRONLY)]
                answer = comms.SentFDs(fds=descriptors)
            else:
                answer = _answer(request, supervisor)
            frame = comms._ResponseFrame(id=number, body=answer and answer.model_dump(by_alias=True)).as_bytes()
            channel.sendall(frame[socket.send_fds(channel, [frame], descriptors) if descriptors else 0 :])
            for descriptor in descriptors:
                os.close(descriptor)


def _answer(request: Any, supervisor: Supervisor) -> Any:
    """Variables and Connections go where this process's own lookups go."""
    try:
        match type(request).__name__:
            case "GetVariable":
                return comms.VariableResult(key=request.key, value=context._get_variable(request.key, False))
            case "PutVariable":
                return context._set_variable(request.key, request.value)
            case "GetConnection":
                found = context._get_connection(request.conn_id)
                return comms.ConnectionResult(**{name: getattr(found, name) for name in _CONNECTION_FIELDS})
    except AirflowRuntimeError as missing:
        return missing.error
    except Exception as error:
        return comms.ErrorResponse(detail={"message": str(error)})
    return supervisor.send(request)


@cache
def _requests() -> TypeAdapter[Any]:
    return TypeAdapter(comms.ToSupervisor)
