"""Validate JSON files that already exist, against a Great Expectations suite or the project's data contracts.

examples:
  dagqa data export.json --suite expectations/videos.json --report data.html
  dagqa data data/videos_*.json            each file against the contracts that match it
  dagqa data data/videos_*.json --draft    propose a contract from files that are known to be good
"""

import gc
import os
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from dagqa.config.contracts import Terms
from dagqa.config.loading import PYPROJECT, load_settings, table_prefix
from dagqa.errors import UsageError
from dagqa.facts import Facts
from dagqa.facts.data import Dataset
from dagqa.judging import judge
from dagqa.judging.masking import mask_secrets
from dagqa.options import Options
from dagqa.phrases import printable
from dagqa.project import Project
from dagqa.records import Refused
from dagqa.reports import check_writable, print_results, write_reports
from dagqa.reports.terminal import Progress


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("files", nargs="+", type=Path, metavar="FILE", help="JSON or JSON Lines, gzipped or not")
    choice = parser.add_mutually_exclusive_group().add_argument
    choice("--suite", type=Path, metavar="FILE", help="a Great Expectations suite, in place of the project's contracts")
    choice("--draft", action="store_true", help="print a contract that these files meet")
    choice("--profile", action="store_true", help="only check that the files are well-formed, and profile them")
    add("--records", metavar="NAME", help='the list of records in an envelope, such as data.items; "." for the object')
    add("--allow-empty", action="store_true", help="let a file with zero records pass")
    reports = "write a report; repeatable. The name gives the format: .html, .json, .gx.json, .md, .xml, .sarif"
    add("--report", action="append", default=[], metavar="FILE", help=reports)
    add("-v", "--verbose", action="store_true", help="show every finding in full, however many")


def run(arguments: Namespace) -> int:
    if arguments.draft and arguments.report:
        raise UsageError("--draft prints a contract and writes no report.")
    if arguments.suite and not arguments.suite.is_file():
        raise UsageError(f"The suite {arguments.suite} is not a file.")
    inputs = {path.resolve() for path in (*arguments.files, arguments.suite) if path}
    for report in arguments.report:
        if Path(report).resolve() in inputs:
            raise UsageError(f"The report would overwrite {report}, which is to be read. Give it another name.")
    check_writable(arguments.report)
    project = _project()
    names = list(dict.fromkeys(_name_of(project, path) for path in arguments.files))
    if arguments.draft:
        return _draft(project, names, arguments.records)
    facts = Facts(project, files={}, source={}, datasets=_validate(project, names, arguments))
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


def _validate(project: Project, names: Sequence[str], arguments: Namespace) -> list[Dataset]:
    plan = [(name, terms) for name in names for terms in _terms_for(project, name, arguments)]
    from dagqa.data.validation import Validator

    datasets = []
    with Progress(sys.stderr) as progress:
        for done, (name, terms) in enumerate(plan):
            progress("Validating data", done, len(plan))
            datasets.append(Validator(terms, project.root, progress).validate(name, project.root / name))
    gc.freeze()  # Or Python spends a third of a second at exit on collecting Great Expectations' classes.
    return datasets


def _terms_for(project: Project, name: str, arguments: Namespace) -> list[Terms | None]:
    if arguments.profile:
        return [None]
    contracts: list[Terms] = [contract for contract in project.contracts if contract.covers(None, name)]
    if arguments.suite:
        contracts = [Terms(suite=_name_of(project, arguments.suite))]
    if not contracts and not (project.root / name).is_file():
        raise UsageError(f"{name} is not a file.")
    if not contracts:
        raise UsageError(
            f"No data contract matches {name}. Give --suite FILE, propose a contract with --draft, "
            "or check only that it is well-formed with --profile."
        )
    return [
        replace(
            terms, records=arguments.records or terms.records, allow_empty=arguments.allow_empty or terms.allow_empty
        )
        for terms in contracts
    ]


def _draft(project: Project, names: Sequence[str], records: str | None) -> int:
    from dagqa.data.draft import Draft

    draft = Draft(records)
    for name in names:
        try:
            draft.learn(name, project.root / name)
        except Refused as refusal:
            print(printable(f"dagqa: {name} {refusal}, so no contract was drafted."), file=sys.stderr)
            return 1
    table = ".".join([*table_prefix(project.root / (project.settings_file or PYPROJECT)), "data"])
    print(mask_secrets(draft.as_toml(table), project))
    return 0
