"""Models functions of common packages that copy, wrap or hand back their argument."""

import textwrap
from typing import Any

from dagqa.source.library import containers, models
from dagqa.source.python.access import forget_contents
from dagqa.source.python.machine import Machine, Modelled
from dagqa.source.python.values import MISSING, SCALARS, Call, Unknown, from_text, text_of


@models("textwrap", "dedent")
def _dedent(machine: Machine, call: Call) -> Any:
    return from_text(textwrap.dedent(text_of(call.get(0))), call.args)


@models("sqlalchemy", "text sql.text")
@models("psycopg2", "sql.SQL")
@models("contextlib", "closing")
def _same(machine: Machine, call: Call) -> Any:
    return call.get(0)


@models("typing", "cast")
def _cast(machine: Machine, call: Call) -> Any:
    return call.get(1)


@models("copy", "copy deepcopy")
def _copy(machine: Machine, call: Call) -> Any:
    def deep(value: Any) -> Any:
        machine.spend(1)
        copied = containers.copy(machine, value)
        if isinstance(copied, dict):
            copied.update({key: deep(each) for key, each in copied.items()})
        elif isinstance(copied, list):
            copied[:] = map(deep, copied)
        return copied

    return MISSING if isinstance(call.get(0), Modelled) else deep(call.get(0))


@models("dataclasses", "field")
@models("pydantic", "Field")
def _field(machine: Machine, call: Call) -> Any:
    default = call.get(None, "default", default=MISSING)
    return default if isinstance(default, SCALARS) else Unknown()


@models("random", "shuffle")
def _shuffle(machine: Machine, call: Call) -> None:
    if machine.task is None:
        machine.notes.chance = machine.trace
    forget_contents(call.get(0))


@models("google.cloud.bigquery", "LoadJobConfig job.LoadJobConfig")
def _load_job(machine: Machine, call: Call) -> Unknown:
    """Return a value whose text is the job's write disposition."""
    given = call.get(None, "write_disposition")
    return Unknown("", text=given if isinstance(given, str) else None)
