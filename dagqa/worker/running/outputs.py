"""Takes the JSON that a run produced out of the sandbox, for validation."""

import json
import os
import re
import shutil
import uuid
from collections.abc import Iterator
from io import BytesIO
from typing import IO

from dagqa.config.contracts import XCOM
from dagqa.facts.runs import Output
from dagqa.sandbox.scratch import outbox_of
from dagqa.worker.running.lab import Lab
from dagqa.worker.running.records import Run

_LOOKS_LIKE_JSON = re.compile(r"\.(json|jsonl|ndjson)(\.gz)?$", re.I)


def export_outputs(lab: Lab, run: Run) -> Iterator[Output]:
    contracts = lab.project.contracts

    def covered(name: str) -> bool:
        return any(contract.covers(lab.dag_id, name) for contract in contracts)

    writers = {
        name: (record.instance.task_id, mark.trace)
        for record in run.tries
        if record.watch
        for mark in reversed(record.watch.marks)
        for name in mark.names
    }
    for name, copy in run.end.state.written().items():
        if _LOOKS_LIKE_JSON.search(name) or covered(name):
            with copy.open("rb") as content:
                yield Output(name, export(lab, content), *writers.get(name, ("", ())))
    for task_id, value in _returned_values(run).items():
        if covered(name := f"{XCOM}{lab.dag_id}/{task_id}"):
            if isinstance(value, list) and all(isinstance(page, list) for page in value):
                value = [record for page in value for record in page]  # Mapped instances that each give a page.
            yield Output(name, export(lab, BytesIO(json.dumps(value).encode())), task_id, ())


def _returned_values(run: Run) -> dict[str, object]:
    """A mapped task's values are listed in order, as a task downstream receives them."""
    values: dict[str, object] = {}
    lists: dict[str, list[object]] = {}
    for instance, xcoms in sorted(run.xcoms.items()):
        if "return_value" in xcoms and instance.map_index < 0:
            values[instance.task_id] = xcoms["return_value"]
        elif "return_value" in xcoms:
            lists.setdefault(instance.task_id, []).append(xcoms["return_value"])
    return values | lists


def export(lab: Lab, content: IO[bytes]) -> str:
    """Returns where the engine will find the copy."""
    name = uuid.uuid4().hex
    with open(os.open(name, os.O_WRONLY | os.O_CREAT, 0o600, dir_fd=lab.job.outbox), "wb") as copy:
        shutil.copyfileobj(content, copy)
    return str(outbox_of(lab.job.workspace.scratch) / name)
