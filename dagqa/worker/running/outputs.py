"""Takes a run's outputs out of the sandbox, for the data check."""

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
from dagqa.rerun.runs import Run
from dagqa.sandbox.paths import outbox_of
from dagqa.worker.running.runner import DagRunner

_LOOKS_LIKE_JSON = re.compile(r"\.(json|jsonl|ndjson)(\.gz)?$", re.I)


def export_outputs(runner: DagRunner, run: Run) -> Iterator[Output]:
    contracts = runner.project.contracts

    def covered(name: str) -> bool:
        return any(contract.covers(runner.dag_id, name) for contract in contracts)

    writers = {
        item.name: (record.instance.task_id, change.trace)
        for record in run.tries
        if record.traced
        for change in reversed(record.traced.changes)
        for item in change.items
    }
    for name, copy in run.end.state.written().items():
        if _LOOKS_LIKE_JSON.search(name) or covered(name):
            with copy.open("rb") as content:
                yield Output(name, export(runner, content), *writers.get(name, ("", ())))
    for task_id, value in _returned_values(run).items():
        if covered(name := f"{XCOM}{runner.dag_id}/{task_id}"):
            if isinstance(value, list) and all(isinstance(page, list) for page in value):
                value = [record for page in value for record in page]  # Mapped instances that each give a page.
            yield Output(name, export(runner, BytesIO(json.dumps(value).encode())), task_id, ())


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


def export(runner: DagRunner, content: IO[bytes]) -> str:
    """Returns where the engine will find the copy."""
    name = uuid.uuid4().hex
    with open(os.open(name, os.O_WRONLY | os.O_CREAT, 0o600, dir_fd=runner.job.outbox), "wb") as copy:
        shutil.copyfileobj(content, copy)
    return str(outbox_of(runner.job.workspace.scratch) / name)
