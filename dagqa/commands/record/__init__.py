"""Run a DAG against its real HTTP services, and save what they answer for the checks and fixtures to replay.

The tasks stay in the sandbox: no file is changed, and nothing but their HTTP requests leaves it. Those are really
sent, POSTs included, for the date that the checks run and its two neighbours. Secrets are stripped from the recording.
"""

import contextlib
import threading
from argparse import ArgumentParser, Namespace

from dagqa.commands.arguments import add_project_option
from dagqa.commands.record.cassette import Exchange, Scrubber, cassette
from dagqa.commands.record.sending import relay_requests
from dagqa.config.loading import OWN_FILE, table_prefix
from dagqa.discovery import discover
from dagqa.errors import UsageError
from dagqa.phrases import count, printable
from dagqa.pool import Lost, Pool
from dagqa.pool.loading import Catalogue
from dagqa.pool.proving import prepare_to_run, task_job, unverified, why_tasks_cannot_run
from dagqa.project import Project
from dagqa.services.http.relay import RelayServer
from dagqa.worker import jobs
from dagqa.worker.job import ProofRequest
from dagqa.writing import require_writable, write_atomically

EXAMPLES = """\
examples:
  dagqa record orders                              asks first
  AIRFLOW_VAR_API_KEY=... dagqa record orders      with a real key that the project does not hold
"""


def add_arguments(parser: ArgumentParser) -> None:
    parser.epilog = EXAMPLES
    parser.add_argument("dag_id", metavar="DAG_ID")
    parser.add_argument("-y", "--yes", action="store_true", help="send the requests without asking")
    add_project_option(parser)


def run(arguments: Namespace) -> int:
    project, dag_id = discover(arguments.project), arguments.dag_id
    configured = project.settings.of_dag(dag_id).http
    name = configured or f"tests/recordings/{dag_id}.yaml"
    exchanges: list[Exchange] = []
    with contextlib.closing(Pool(project)) as pool:
        request = ProofRequest(Catalogue(pool).find(dag_id).path, dag_id)
        if reason := why_tasks_cannot_run(pool):
            raise UsageError(reason)
        require_writable(project.root / name)
        if not arguments.yes:
            _ask(dag_id, name, replaces=(project.root / name).exists())
        (_, failure), *others = _record(pool, request, exchanges)
    scrubber = Scrubber(project, exchanges)
    for problem in filter(None, [failure, *(f"{label}: {problem}" for label, problem in others if problem)]):
        print(printable(scrubber.text(problem)))
    if failure or not exchanges:
        print(f"{'The run did not finish' if failure else 'It sent no HTTP request'}, so nothing was saved.")
        return 1
    write_atomically(project.root / name, cassette(project, exchanges))
    print(f"Saved {count(len(exchanges), 'request')} in {name}. Read it before you commit it: it holds real data.")
    if not configured:
        print(_setting(project, dag_id, name))
    return 0


def _ask(dag_id: str, name: str, replaces: bool) -> None:
    print(f"This runs {dag_id} for up to three dates and really sends its HTTP requests, POSTs included.")
    print(f"The answers {'replace' if replaces else 'go to'} {name}.")
    try:
        answer = input("Go on? [y/N] ")
    except EOFError:
        answer = ""
    if answer.strip().lower() not in ("y", "yes"):
        raise UsageError("Nothing was sent. Answer y, or pass --yes.")


def _record(pool: Pool, request: ProofRequest, exchanges: list[Exchange]) -> list[tuple[str, str | None]]:
    prepare_to_run(pool)
    relay = RelayServer(pool.interpreter.outbox)
    threading.Thread(target=relay_requests, args=[pool.project, relay, exchanges], daemon=True).start()
    order = task_job(pool, jobs.record, request, request.path)
    outcomes = pool.run(order)
    return [("", unverified(request, outcomes).reason)] if isinstance(outcomes, Lost) else outcomes


def _setting(project: Project, dag_id: str, name: str) -> str:
    file = project.settings_file or OWN_FILE
    table = ".".join([*table_prefix(project.root / file), "dag", f'"{dag_id}"'])
    return f'To replay it, add this to {file}:\n\n[{table}]\nhttp = "{name}"'
