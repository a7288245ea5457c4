"""Takes a run's outputs out of the sandbox, for the data check."""

import json
import os
import uuid
from collections.abc import Iterable, Iterator, Mapping
from io import BytesIO
from pathlib import Path
from typing import IO

from dagqa.config.contracts import XCOM, TableKey, table_label
from dagqa.facts.runs import Item, Output, table_name
from dagqa.findings import Trace
from dagqa.records import head_of, plain
from dagqa.records.formats import format_by_name
from dagqa.records.tables import Rows, database_reader
from dagqa.rerun.comparison import count_new_rows
from dagqa.rerun.runs import Run
from dagqa.rerun.state import Changed, State
from dagqa.sandbox.paths import outbox_of
from dagqa.services.registry import tables_in
from dagqa.worker.running.runner import DagRunner

Writer = tuple[str, Trace]
"""A task and its line."""


def export_outputs(runner: DagRunner, run: Run, given: Mapping[str, Path]) -> Iterator[Output]:
    """Export all JSON files, and whatever else a contract covers, but for what a DAG upstream had `given`."""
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
        if given.get(name) != copy and (format_by_name(name) == "json" or covered(name)):
            with copy.open("rb") as content:
                yield Output(name, export(runner, content), *writers.get(name, ("", ())))
    for task_id, value in _returned_values(run).items():
        if covered(name := f"{XCOM}{runner.dag_id}/{task_id}"):
            if isinstance(value, list) and all(isinstance(page, list) for page in value):
                value = [record for page in value for record in page]  # Mapped instances that each give a page.
            yield Output(name, export(runner, BytesIO(json.dumps(value).encode())), task_id, ())
    if on_tables := [each for each in contracts if each.table and each.dag in (None, runner.dag_id)]:
        tables = tables_in(run.end.state) | _tables_in_files(run.end.state)
        named = (key for key in tables if any(each.tables_among(None, [key]) for each in on_tables))
        written = {key: writer for key in named if (writer := _writer_of(key, run))}
        for key in dict.fromkeys(key for each in on_tables for key in each.tables_among(None, written)):
            yield Output(table_label(key), export_table(runner, tables[key]), *written[key], table=key)


def _tables_in_files(state: State) -> dict[TableKey, Rows]:
    tables: dict[TableKey, Rows] = {}
    for item, version in state.versions.items():
        if version and version.file:
            with version.file.open("rb") as file:
                content = version.read() if database_reader(head_of(file)) else {}
            tables |= {(item.name, name): rows for name, rows in content.items() if rows.is_table}
    return tables


def _writer_of(key: TableKey, run: Run) -> Writer | None:
    """The last task that wrote to a table, by its SQL or else by the rows. A table that is only seeded has none."""
    for record in reversed(run.tries):
        if not (record.traced and record.before and record.after):
            continue
        task_id = record.instance.task_id
        writes = [each for each in record.traced.accesses if each.kind != "read" and _is_table(each.item, key)]
        if writes:
            return task_id, writes[-1].trace
        for change in record.before.changes_to(record.after):
            if _changes_table(change, key):
                return task_id, next((each.trace for each in record.traced.changes if change.item in each.items), ())
    return None


def _is_table(item: Item, key: TableKey) -> bool:
    """A stand-in's item may have the service's name before that of the database."""
    return table_name(item.table) == table_name(key[1]) and f" {item.name}".endswith(f" {key[0]}")


def _changes_table(change: Changed, key: TableKey) -> bool:
    if not (change.new and _is_table(Item(change.item.name, table=key[1]), key)):
        return False
    old, new = (version.read().get(key[1]) if version else None for version in (change.old, change.new))
    return bool(new and (not old or count_new_rows(old, new, 1) or count_new_rows(new, old, 1)))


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


def export_journalled(runner: DagRunner, state: State) -> Iterator[tuple[str, str]]:
    """Export each database that was left with a journal, which must lie beside its copy."""
    for item, version in state.versions.items():
        if version and version.file and version.journals:
            name = uuid.uuid4().hex
            for suffix, file in {**version.journals, "": version.file}.items():
                with file.open("rb") as content:
                    copy = export(runner, content, name + suffix)
            yield item.name, copy


def export_table(runner: DagRunner, rows: Rows) -> str:
    """Export a table as JSON Lines."""
    return _export(runner, (json.dumps(plain(row)).encode() + b"\n" for row in rows.read()))


def export(runner: DagRunner, content: IO[bytes], name: str = "") -> str:
    """Copy a file to the outbox, and return where the engine will find the copy."""
    return _export(runner, iter(lambda: content.read(2**20), b""), name)


def _export(runner: DagRunner, blocks: Iterable[bytes], name: str = "") -> str:
    name = name or uuid.uuid4().hex
    with open(os.open(name, os.O_WRONLY | os.O_CREAT, 0o600, dir_fd=runner.job.outbox), "wb") as copy:
        copy.writelines(blocks)
    return str(outbox_of(runner.job.workspace.scratch) / name)
