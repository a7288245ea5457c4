"""Run a DAG against its real HTTP services, and save what they answer for the checks and fixtures to replay.

The tasks stay in the sandbox: no file is changed, and nothing but their HTTP requests leaves it. Those are really
sent, POSTs included, for the date that the checks run and its two neighbours. Secrets are stripped from the recording.
"""

import contextlib
import sys
import threading
from argparse import ArgumentParser, Namespace
from typing import NoReturn

from dagqa.commands import add_project_option
from dagqa.commands.record.cassette import Exchange, Scrubber, cassette
from dagqa.config.loading import OWN_FILE, table_prefix
from dagqa.discovery import discover
from dagqa.errors import UsageError
from dagqa.phrases import count, printable
from dagqa.pool import Lost, Pool
from dagqa.pool.loading import Catalogue
from dagqa.pool.proving import prepare_to_run, task_job, why_lost, why_tasks_cannot_run
from dagqa.pool.upstream import may_be_fed
from dagqa.project import Project
from dagqa.services.http.relay import RelayServer, Request, Response
from dagqa.worker import jobs
from dagqa.worker.job import ProofRequest
from dagqa.writing import require_writable, write_atomically

EXAMPLES = """\
examples:
  dagqa record orders                              asks first
  AIRFLOW_VAR_API_KEY=... dagqa record orders      with a real key that the project does not hold
"""

_MOST_BYTES = 100 * 2**20
_OF_THE_CONNECTION = {"accept-encoding", "connection", "content-length", "transfer-encoding"}
_NO_LONGER_TRUE = {*_OF_THE_CONNECTION, "content-encoding"}  # An answer is kept unpacked.


def add_arguments(parser: ArgumentParser) -> None:
    parser.epilog = EXAMPLES
    parser.add_argument("dag_id", metavar="DAG_ID")
    parser.add_argument("-y", "--yes", action="store_true", help="send the requests without asking")
    add_project_option(parser)


def run(arguments: Namespace) -> int:
    project, dag_id = discover(arguments.project, to_load=True), arguments.dag_id
    configured = project.settings.of_dag(dag_id).http
    name = configured or f"tests/recordings/{dag_id}.yaml"
    exchanges: list[Exchange] = []
    with contextlib.closing(Pool(project)) as pool:
        dag = (catalogue := Catalogue(pool)).find(dag_id)
        links = catalogue.links_to(dag_id) if may_be_fed(dag, by_schedule=True) else ()
        request = ProofRequest(dag.path, dag_id, links=links)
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
    threading.Thread(target=_relay_requests, args=[pool.project, relay, exchanges], daemon=True).start()
    outcomes = pool.run(task_job(pool, jobs.record, request, request.path))
    return [("", why_lost(outcomes))] if isinstance(outcomes, Lost) else outcomes


def _setting(project: Project, dag_id: str, name: str) -> str:
    file = project.settings_file or OWN_FILE
    table = ".".join([*table_prefix(project.root / file), "dag", f'"{dag_id}"'])
    return f'To replay it, add this to {file}:\n\n[{table}]\nhttp = "{name}"'


def _relay_requests(project: Project, relay: RelayServer, exchanges: list[Exchange]) -> NoReturn:
    """Send, from outside the sandbox, the requests that the tasks make. Add those answered to `exchanges`."""
    scrubber = Scrubber(project)
    while True:
        request = relay.receive()
        response = _send(request, project.settings.limits.task_seconds)
        shown = scrubber.url(request.url.partition("?")[0])
        print(printable(f"  {request.method} {shown}  {response.status or 'no answer'}"), file=sys.stderr)
        if response.status:
            exchanges.append((request, response))
        relay.answer(response)


def _send(request: Request, seconds: float) -> Response:
    import requests

    headers = {name: value for name, value in request.headers.items() if name.lower() not in _OF_THE_CONNECTION}
    try:
        with requests.request(
            request.method,
            request.url,
            headers=headers,
            data=request.body,
            auth=lambda prepared: prepared,  # Not what ~/.netrc has: the task has chosen.
            allow_redirects=False,
            stream=True,
            timeout=seconds,
        ) as answer:
            body = bytearray()
            for chunk in answer.iter_content(2**16):
                body += chunk
                if len(body) > _MOST_BYTES:
                    return Response(0, f"Its answer is over {_MOST_BYTES >> 20} MB. Stub the task.")
            names = [name for name in answer.raw.headers if name.lower() not in _NO_LONGER_TRUE]
            received = {name: answer.raw.headers.getlist(name) for name in names}
            length = answer.headers.get("Content-Length", "0") if request.method == "HEAD" else str(len(body))
            return Response(
                answer.status_code, answer.reason or "", received | {"Content-Length": [length]}, bytes(body)
            )
    except (requests.RequestException, ValueError) as error:
        return Response(0, f"{type(error).__name__}: {error}")
