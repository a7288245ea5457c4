"""Gives a DAG made-up input where its first run found a declared table empty, or a declared file missing."""

import sqlite3
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from dagqa.facts.runs import Item, table_name
from dagqa.inputs import Columns, Database, MissingFile, SqlFailed
from dagqa.rerun.runs import Checkpoint, Run, RunSpec
from dagqa.rerun.scenarios import START_DELAY, Scenarios
from dagqa.rerun.state import Statement
from dagqa.rerun.writes import TaskWrites, idle_writes
from dagqa.sql import parse_sql
from dagqa.worker.running.runner import DagRunner

_MOST_ROUNDS = 6
_MOST_TABLES = 60


def begin_scenarios(
    runner: DagRunner, spec: RunSpec, neighbours: Sequence[RunSpec], writes: Mapping[str, TaskWrites]
) -> Scenarios:
    """Make the first run. If it lacked input, make some for it and for its neighbours, and begin again from there."""

    def begin(start: Checkpoint) -> Scenarios:
        maker.go_back(start)
        return runner.past_obstacles(lambda: Scenarios(runner, spec, start, neighbours))

    untouched = runner.checkpoint()
    scenarios = runner.past_obstacles(lambda: Scenarios(runner, spec, untouched, neighbours))
    first, maker = scenarios.first, _InputMaker(runner, untouched)
    passed = not (_has_failed(first) or runner.unrun.learnt)
    # A table may be meant to be empty, such as one of rejects. That is so if the run did all its work regardless.
    did_all = passed and not runner.unrun.met and any(task.writes for task in first.evidence.tasks)
    if (did_all and not idle_writes(runner.project.root, writes, [first])) or not maker.supply(spec, 0, first):
        return scenarios
    for number, neighbour in enumerate(neighbours, 1):
        maker.supply(neighbour, number)
    scenarios = begin(maker.start)
    if passed and _has_failed(scenarios.first) and not _has_failed(scenarios.first, by_fault=True):
        runner.made_up.clear()
        return begin(untouched)
    return scenarios


def _has_failed(run: Run, *, by_fault: bool = False) -> bool:
    return any(
        task.state == "failed" and (not by_fault or (task.error and task.error.fault)) for task in run.evidence.tasks
    )


@dataclass
class _Lessons:
    """What the runs for one date have shown so far."""

    statements: dict[Statement, None] = field(default_factory=dict)
    files: dict[str, MissingFile] = field(default_factory=dict)
    declarations: dict[str, Database] = field(default_factory=dict)


class _InputMaker:
    """Adds made-up rows and files to the state from which runs start."""

    def __init__(self, runner: DagRunner, start: Checkpoint) -> None:
        self._runner = runner
        self.start = start
        self._filled: set[Item] = set()
        self._written: set[Item] = set()

    def go_back(self, start: Checkpoint) -> None:
        """Return to a start, with no task left unrun for what it lacked before."""
        self._runner.restore(start)
        self._runner.unrun.forget(self._runner.stubbed)

    def supply(self, spec: RunSpec, number: int, run: Run | None = None) -> bool:
        """Add to the start what the run for a date needs, and say whether it needed any.

        Input lets more tasks run, which may ask for more, so it is run until it gets to its end or asks for no more.
        """
        base, lessons, done = self.start, _Lessons(), list[str]()
        for _ in range(_MOST_ROUNDS):
            run = run or self._try(spec)
            steps = self._plan(run, lessons, number)
            if [*steps] == done:
                break
            self._runner.restore(base)
            for step in steps.values():
                with suppress(SqlFailed):  # A constraint may refuse a row. The others may still do.
                    step()
            self.start, done = self._runner.checkpoint(), [*steps]
            if not self._runner.unrun.met and all(state == "success" for state in run.states.values()):
                break
            run = None
        return bool(done)

    def _try(self, spec: RunSpec) -> Run:
        self.go_back(self.start)
        return self._runner.past_obstacles(lambda: self._runner.run(spec, spec.run_after + START_DELAY, traced=True))

    def _plan(self, run: Run, lessons: _Lessons, number: int) -> dict[str, Callable[[], object]]:
        """Return the steps that make the input, by their SQL. The state must be as the run left it."""
        runner = self._runner
        events = (event for record in run.tries if record.traced for event, _ in record.traced.events.values())
        lessons.statements |= dict.fromkeys(event for event in events if isinstance(event, Statement))
        for service in runner.stand_ins.open.values():
            for database, wanted in service.take_wanted():
                if isinstance(wanted, str):
                    lessons.declarations[wanted] = database
                elif not _may_be_misnamed(wanted, run):
                    lessons.files[wanted.name] = wanted
        steps: dict[str, Callable[[], object]] = {
            sql: partial(database.execute, sql) for sql, database in lessons.declarations.items()
        }
        sources, by_database = self._sources(run), defaultdict(list)
        lessons.statements |= {file.load: None for file in lessons.files.values()}
        for statement in lessons.statements:
            by_database[statement.database, statement.dialect].append(statement.text)
        for (item, dialect), texts in by_database.items():
            files = [file for file in lessons.files.values() if file.load.database == item]
            # BigQuery's statements are of no one project.
            own = [source for source in sources if source.name.startswith(item.name)]
            if (files or own) and (served := self._database(item, dialect)):
                steps |= self._fill(served, texts, own, files, run.spec, number)
        return steps

    def _sources(self, run: Run) -> list[Item]:
        """Return the tables that runs read, and to which none adds."""
        read: dict[Item, None] = {}
        for access in (access for task in run.evidence.tasks for access in task.accesses if access.item.table):
            if access.kind == "read":
                read[access.item] = None
            elif access.kind in ("append", "update") or access.item not in read:
                self._written.add(access.item)
        return [item for item in read if item not in self._written][:_MOST_TABLES]

    def _fill(
        self,
        database: Database,
        texts: list[str],
        sources: list[Item],
        files: list[MissingFile],
        spec: RunSpec,
        number: int,
    ) -> dict[str, Callable[[], object]]:
        from dagqa.inputs.conditions import Conditions, name_of, only_excludes, tables_in
        from dagqa.inputs.rows import RowMaker, columns_of

        trees = [tree for text in texts for tree in parse_sql(text, database.dialect)]
        nodes = {name_of(table, database.dialect): table for tree in trees for table in tables_in(tree)}
        read = {name: item for name, node in nodes.items() if (item := _source_named(node, sources, self._written))}
        # Rows in a table that is only there to rule others out would rule out the other made-up rows.
        wanted = {
            name_of(node, database.dialect) for tree in trees for node in tables_in(tree) if not only_excludes(node)
        }
        empty = [
            name
            for name, item in read.items()
            if name in wanted and (item in self._filled or _is_empty(database, name))
        ]
        if not (empty or files):
            return {}
        schemas: dict[str, Columns] = {name: columns_of(database, name) for name in [*nodes][:_MOST_TABLES]}
        schemas |= {file.table: file.columns for file in files}
        conditions = Conditions(database.dialect, schemas)
        for tree in trees:
            conditions.read(tree)
        maker = RowMaker(database, schemas, conditions, read.keys() - empty, spec.moment, number)
        steps: dict[str, Callable[[], object]] = {}
        for name in {read[name]: name for name in empty if schemas.get(name)}.values():
            self._filled.add(read[name])
            rows = maker.rows(name)
            # The DAG may make the table itself, unless it is there.
            columns = ", ".join(f"{_quoted(column, database.dialect)} {kind}" for column, kind in schemas[name])
            sql = f"CREATE TABLE IF NOT EXISTS {name} ({columns})"
            steps[sql] = partial(database.execute, sql)
            for sql in (f"INSERT INTO {name} ({', '.join(row)}) VALUES ({', '.join(row.values())})" for row in rows):
                steps[sql] = partial(self._make, read[name].table, database.execute, sql)
        for file in files:
            selects = (", ".join(f"{value} AS {name}" for name, value in row.items()) for row in maker.rows(file.table))
            sql = " UNION ALL ".join(f"SELECT {each}" for each in selects)
            steps[f"{file.name}: {sql}"] = partial(self._make, "" if number else file.name, file.write, sql)
        return steps

    def _make(self, name: str, make: Callable[[str], object], sql: str) -> None:
        make(sql)
        if name and name not in self._runner.made_up:
            self._runner.made_up.append(name)

    def _database(self, item: Item, dialect: str) -> Database | None:
        if dialect in ("sqlite", "duckdb"):
            path = self._runner.project.root / item.name
            return Database(dialect, partial(_execute_in_file, dialect, str(path))) if path.is_file() else None
        return next(filter(None, (each.database(item) for each in self._runner.stand_ins.open.values())), None)


def _quoted(name: str, dialect: str) -> str:
    from sqlglot import exp

    return exp.to_identifier(name, quoted=True).sql(dialect)


def _source_named(node: Any, sources: list[Item], written: set[Item]) -> Item | None:
    """Return the source that a table in a query is. A name without a schema may be found on the search path."""
    name = table_name(".".join(part.name for part in node.parts))
    known = [*sources, *written]
    exact = [item for item in known if name in (item.table, f"{item.name.rpartition(' ')[2].lower()}.{item.table}")]
    anywhere = [item for item in known if item.table.endswith(f".{name}")]
    return next((item for item in exact or anywhere if item in sources), None)


def _is_empty(database: Database, table: str) -> bool:
    try:
        return not database.execute(f"SELECT 1 FROM {table} LIMIT 1")
    except SqlFailed:
        return False


def _may_be_misnamed(file: MissingFile, run: Run) -> bool:
    """Tell whether the run wrote an object to the same bucket that nothing read, which may be the one that is meant."""
    bucket = "/".join(file.name.split("/")[:3]) + "/"
    uses: Iterator[tuple[str, str]] = (
        (each.item.name, each.kind) for task in run.evidence.tasks for each in task.accesses
    )
    last = dict(uses)
    return any(name.startswith(bucket) and kind not in ("read", "remove") for name, kind in last.items())


def _execute_in_file(dialect: str, path: str, sql: str) -> list[Any]:
    if dialect == "duckdb":
        import duckdb as driver
    else:
        driver = sqlite3
    try:
        with closing(driver.connect(path)) as connection:
            rows = list(connection.execute(sql).fetchall())
            connection.commit()
            return rows
    except driver.Error as error:
        raise SqlFailed(str(error)) from None
