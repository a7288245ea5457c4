"""Show what this checkout changes in the DAGs since it left a git ref, however indirectly.

Both versions are loaded in the sandbox, and with --data run on the same input. The working tree and git's own files
are only read.
"""

import dataclasses
import sys
import tempfile
from argparse import ArgumentParser, Namespace
from contextlib import ExitStack, closing
from datetime import UTC, datetime
from pathlib import Path

from msgspec.structs import replace

from dagqa.commands import add_project_option, add_run_options
from dagqa.commands.diff import formats
from dagqa.commands.diff.checkout import OldCheckout
from dagqa.commands.diff.review import Review
from dagqa.commands.diff.reviewing import Reviewer
from dagqa.commands.diff.versions import ProjectVersion
from dagqa.commands.git import explaining_errors, merge_base
from dagqa.config.loading import OWN_FILE, PYPROJECT, load_settings, repository_top
from dagqa.discovery import discover
from dagqa.errors import NoDagFound, UsageError
from dagqa.judging.masking import Masker, supplied_secrets
from dagqa.project import Deployment, Project
from dagqa.reports.terminal import Style, wants_colour
from dagqa.sandbox.paths import remove
from dagqa.secrets import secrets_in
from dagqa.worker import jobs
from dagqa.writing import require_writable, write_atomically

EXAMPLES = """\
examples:
  dagqa diff HEAD                                          what is not committed yet
  dagqa diff origin/main --report diff.md                  for a pull request
  dagqa diff origin/main --data --dag orders               the rows and files that differ

exit status: 0 compared, 1 a file no longer loads or a task newly fails, 2 bad usage
"""


def add_arguments(parser: ArgumentParser) -> None:
    parser.epilog = EXAMPLES
    parser.add_argument("ref", metavar="REF", help="a branch, tag or commit")
    parser.add_argument("--data", action="store_true", help="also run both versions, and compare what they write")
    parser.add_argument("--dag", action="append", default=[], metavar="DAG_ID", help="only this DAG; repeatable")
    add_run_options(parser)
    parser.add_argument(
        "--report", action="append", type=Path, default=[], metavar="FILE", help="write a .md or .html file; repeatable"
    )
    add_project_option(parser)


def run(arguments: Namespace) -> int:
    for path in arguments.report:
        if path.suffix.lower() not in formats.BY_SUFFIX:
            raise UsageError(f"The name of the report {path} gives no format. Use .md or .html.")
        require_writable(path)
    if arguments.param and not arguments.data:
        raise UsageError("--param is for the runs that --data makes.")
    with ExitStack() as stack:
        review = _review(arguments, stack)
    for path in arguments.report:
        write_atomically(path, formats.BY_SUFFIX[path.suffix.lower()](review))
    print(formats.terminal(review, Style(wants_colour(sys.stdout))))
    return int(review.broken)


def _review(arguments: Namespace, stack: ExitStack) -> Review:
    project = discover(arguments.project, to_load=True)
    top = repository_top(project.root)
    if not (top / ".git").exists():
        raise UsageError(f"{project.root} is in no git repository, so there is nothing to compare with.")
    with explaining_errors(arguments.ref):
        commit = merge_base(top, arguments.ref)
        new = stack.enter_context(closing(ProjectVersion(project)))
        stack.callback(remove, folder := tempfile.mkdtemp(prefix="dagqa-diff-"))
        checkout = OldCheckout(top, commit, Path(folder).resolve(), may_link=project.settings.sandbox != "off")
    review = Review(f"{arguments.ref} ({commit[:8]})")
    old = stack.enter_context(closing(ProjectVersion(_old_project(project, checkout, review))))
    old.pool.interpreter.call(jobs.import_from_copy, checkout.original, checkout.top)
    now = datetime.now(UTC)
    new.load(now, {}, arguments.date)
    old.load(now, {dag_id: side.dag.date for dag_id, side in new.dags.items() if side.dag.date}, arguments.date)
    reviewer = Reviewer(review, old, new, checkout, arguments.dag)
    reviewer.compare_structure()
    if arguments.data:
        reviewer.compare_data(arguments.date, dict(arguments.param))
    found = (secret for version in (old, new) for file in version.files.values() for secret in file.secrets)
    secrets = {*found, *reviewer.secrets, *secrets_in(dict(arguments.param)), *supplied_secrets(old.project)}
    return reviewer.finished(Masker(project, secrets))


def _old_project(project: Project, checkout: OldCheckout, review: Review) -> Project:
    """It has its own DAG folders, Variables and Connections, and this checkout's sandbox, limits and stand-ins."""
    root = checkout.copy_of(project.root)
    if not checkout.is_inside(root / ".git"):
        raise UsageError(f"In the old version, {project.root} is a file, or a link that leaves the repository.")
    root.mkdir(parents=True, exist_ok=True)
    (root / ".git").mkdir(exist_ok=True)  # Its root is the same folder, whether or not it had settings then.
    try:
        load_settings(root)
    except UsageError as error:
        why = str(error).replace(f"{root}/", "")
        review.gaps.append(f"The old version's settings, in whose place this checkout's were used: {why}")
        checkout.share([project.root / OWN_FILE, project.root / PYPROJECT])
    try:
        old = discover(root, to_load=True)
    except UsageError as error:
        if not isinstance(error, NoDagFound):
            review.gaps.append(f"No DAG of the old version is known. {str(error).replace(f'{root}/', '')}")
        return Project(root, project.settings, None, (Deployment(root, root, ()),), {})
    ours, theirs = project.settings, old.settings
    dags = theirs.dag | {
        name: replace(dag, stubs=theirs.of_dag(name).stubs | dag.stubs) for name, dag in ours.dag.items()
    }
    return dataclasses.replace(old, settings=replace(ours, dag=dags, stubs=theirs.stubs | ours.stubs))
