"""Validate files and tables that already exist, against a Great Expectations suite or the project's data contracts.

examples:
  dagqa data export.json --suite expectations/videos.json --report data.html
  dagqa data data/videos_*.json            each file against the contracts that match it
  dagqa data orders.csv --draft            propose a contract from files that are known to be good
  dagqa data shop.db --table orders --profile --report data.html
"""

import gc
import os
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import replace

from dagqa.config.contracts import Layout, TableKey, Terms, table_label
from dagqa.config.loading import PYPROJECT, load_settings, table_prefix
from dagqa.data.production import table_named
from dagqa.errors import UsageError
from dagqa.facts import Facts
from dagqa.facts.data import Dataset
from dagqa.judging import judge
from dagqa.judging.masking import mask_secrets
from dagqa.options import Options
from dagqa.phrases import printable
from dagqa.project import Project
from dagqa.records import Refused
from dagqa.records.formats import Source
from dagqa.records.tables import tables_of
from dagqa.reports import check_writable, print_results, write_reports
from dagqa.reports.terminal import Progress


class Input(NamedTuple):
    name: str
    source: Source
    table: TableKey | None = None


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "files",
        nargs="+",
        type=Path,
        metavar="FILE",
        help="JSON, CSV or Parquet, compressed or not; a folder of Parquet; a SQLite or DuckDB file",
    )
    choice = parser.add_mutually_exclusive_group().add_argument
    choice("--suite", type=Path, metavar="FILE", help="a Great Expectations suite, in place of the project's contracts")
    choice("--draft", action="store_true", help="print a contract that these files meet")
    choice("--profile", action="store_true", help="only check that the files are well-formed, and profile them")
    add("--records", metavar="NAME", help='the list of records in an envelope, such as data.items; "." for the object')
    add("--table", metavar="NAME", help="of a database file, only this table")
    add("--delimiter", metavar="CHARACTER", help="what stands between the cells of a CSV file")
    add("--quote", metavar="CHARACTER", help='what encloses a cell of a CSV file; "" for nothing')
    add("--decimal", metavar="CHARACTER", help='"," for a CSV file with decimal commas')
    add("--header", type=_header, metavar="LINE|NAMES", help="the line of a CSV file's header, or names such as id,day")
    add("--encoding", metavar="NAME", help="such as cp1252, for text that is not UTF-8, UTF-16 or UTF-32")
    add("--allow-empty", action="store_true", help="let a file with zero records pass")
    reports = "write a report; repeatable. The name gives the format: .html, .json, .gx.json, .md, .xml, .sarif"
    add("--report", action="append", default=[], metavar="FILE", help=reports)
    add("-v", "--verbose", action="store_true", help="show every finding in full, however many")


def run(arguments: Namespace) -> int:
    if arguments.draft and arguments.report:
        raise UsageError("--draft prints a contract and writes no report.")
    if arguments.suite and not arguments.suite.is_file():
        raise UsageError(f"The suite {arguments.suite} is not a file.")
    read = {path.resolve() for path in (*arguments.files, arguments.suite) if path}
    for report in arguments.report:
        if Path(report).resolve() in read:
            raise UsageError(f"The report would overwrite {report}, which is to be read. Give it another name.")
    check_writable(arguments.report)
    project = _project()
    names = list(dict.fromkeys(_name_of(project, path) for path in arguments.files))
    inputs = [each for name in names for each in _inputs(project, name, arguments.table)]
    if arguments.draft:
        return _draft(project, inputs, _layout(arguments))
    facts = Facts(project, files={}, source={}, datasets=_validate(project, inputs, arguments))
    notes = ["No contract was applied: the files were only checked for being well-formed."] if arguments.profile else []
    results = judge(facts, Options(select=("data",)), notes)
    write_reports(results, arguments.report)
    print_results(results, arguments.verbose)
    return results.exit_status


def _project() -> Project:
    """DAGs are optional here. Where there are some, their Variables and Connections say what to mask."""
    root, settings, settings_file = load_settings(Path.cwd())
    if settings_file or (root / "dags").is_dir():
        from dagqa.discovery import discover

        with suppress(UsageError):
            return Project(root, settings, settings_file, discover(root).deployments, files={})
    return Project(root, settings, settings_file, deployments=(), files={})


def _name_of(project: Project, path: Path) -> str:
    return project.name_of_output(Path(os.path.abspath(path)))


def _header(text: str) -> int | list[str]:
    return int(text) if text.isdecimal() else text.split(",")


def _given_layout(arguments: Namespace) -> dict[str, Any]:
    return {key: value for key in Layout.__struct_fields__ if (value := getattr(arguments, key)) is not None}


def _layout(arguments: Namespace) -> Layout:
    try:
        return msgspec.convert(_given_layout(arguments), Layout)
    except msgspec.ValidationError as error:
        raise UsageError(f"An option is not valid: {str(error).replace('$.', '--')}") from None


def _inputs(project: Project, name: str, table: str | None) -> list[Input]:
    """A database stands for its tables."""
    file = project.root / name
    try:
        tables = tables_of(file)
        names = [table_named(tables, table)] if table else list(tables or ())
    except Refused as refusal:
        raise UsageError(f"{name} {refusal}.") from None
    if not (tables and names):
        return [Input(name, file)]
    return [Input(table_label((name, each)), tables[each], (name, each)) for each in names]


def _validate(project: Project, inputs: Sequence[Input], arguments: Namespace) -> list[Dataset]:
    layout = _layout(arguments)
    plan = [(each, terms) for each in inputs for terms in _terms_for(project, each, inputs, arguments)]
    covered = {each.table[0] if each.table else each.name for each, _ in plan}
    for name in (each.table[0] if each.table else each.name for each in inputs):
        if name not in covered and not (project.root / name).exists():
            raise UsageError(f"{name} is not a file.")
        if name not in covered:
            raise UsageError(
                f"No data contract matches {name}. Give --suite FILE, propose a contract with --draft, "
                "or check only that it is well-formed with --profile."
            )
    from dagqa.data import gx
    from dagqa.data.validation import Validator

    if not arguments.profile:
        gx.load_without_connectors()
    datasets = []
    with Progress(sys.stderr) as progress:
        for done, (each, terms) in enumerate(plan):
            progress("Validating data", done, len(plan))
            datasets.append(Validator(terms, project.root, progress).validate(each.name, each.source, layout))
            datasets[-1].file = each.table[0] if each.table else None
    gc.freeze()  # Or Python spends a third of a second at exit on collecting Great Expectations' classes.
    return datasets


def _terms_for(project: Project, one: Input, inputs: Sequence[Input], arguments: Namespace) -> list[Terms | None]:
    if arguments.profile:
        return [None]
    contracts: list[Terms]
    if arguments.suite:
        contracts = [Terms(suite=_name_of(project, arguments.suite))]
    elif one.table:
        beside = [each.table for each in inputs if each.table and each.table[0] == one.table[0]]
        contracts = [each for each in project.contracts if one.table in each.tables_among(None, beside)]
    else:
        name = f"{one.name}/" if (project.root / one.name).is_dir() else one.name
        contracts = [each for each in project.contracts if each.covers(None, name)]
    given = _given_layout(arguments) | ({"allow_empty": True} if arguments.allow_empty else {})
    return [replace(terms, **given) for terms in contracts]


def _draft(project: Project, inputs: Sequence[Input], layout: Layout) -> int:
    """One contract for the files, and one for each table."""
    from dagqa.data.draft import Draft

    drafts: dict[str | None, Draft] = {}
    for each in inputs:
        table = each.table[1] if each.table else None
        try:
            drafts.setdefault(table, Draft(layout, table)).learn(each.name, each.source)
        except Refused as refusal:
            print(printable(f"dagqa: {each.name} {refusal}, so no contract was drafted."), file=sys.stderr)
            return 1
    heading = ".".join([*table_prefix(project.root / (project.settings_file or PYPROJECT)), "data"])
    print(mask_secrets("\n\n".join(draft.as_toml(heading) for draft in drafts.values()), project))
    return 0
