"""Names from outside the project whose values are known."""

import re
from datetime import UTC
from typing import Any

from dagqa.source.python.machine import Machine
from dagqa.source.python.values import Unknown

_CONSTANTS: dict[str, Any] = {
    "typing.TYPE_CHECKING": False,
    "typing_extensions.TYPE_CHECKING": False,
    "os.sep": "/",
    "os.path.sep": "/",
    "os.pardir": "..",
    **dict.fromkeys(("datetime.UTC", "datetime.timezone.utc", "pendulum.UTC", "pytz.UTC", "pytz.utc"), UTC),
}
_ENUMERATED = re.compile(r"\.(TriggerRule|WriteDisposition)\.([A-Z_]+)$")


def foreign_value(machine: Machine, name: str) -> Any:
    """What a dotted name stands for."""
    if name in _CONSTANTS:
        return _CONSTANTS[name]
    if match := _ENUMERATED.search(name):
        return match[2].lower() if match[1] == "TriggerRule" else match[2]
    if name.startswith("airflow.") and name.endswith(".DAGS_FOLDER"):
        return str(machine.codebase.deployment.dags)
    return machine.builder.decorator(name) or Unknown(name)
