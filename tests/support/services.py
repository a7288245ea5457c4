"""What tests of stand-ins share: DAG files for either Airflow, and recordings."""

import json
import threading
from contextlib import contextmanager
from http.server import HTTPServer
from textwrap import dedent, indent

import pytest
import yaml

from dagqa.services.postgres.cluster import INSTALL, find_programs

HEADER = """\
from datetime import datetime
from pathlib import Path
try:
    from airflow.sdk import DAG, BaseOperator, Param, Variable, task
except ImportError:
    from airflow.decorators import task
    from airflow.models import DAG, BaseOperator, Param, Variable
"""


def dag_file(dag_id, body, top="", options=""):
    """A daily DAG whose checked run is 2025-03-02. `body` goes inside `with DAG`."""
    opening = f'with DAG("{dag_id}", schedule="@daily", start_date=datetime(2025, 3, 1), catchup=False, {options}):'
    return f"{HEADER}{dedent(top)}\n{opening}\n{indent(dedent(body), '    ')}\n"


def task_file(dag_id, body, top=""):
    """The same with the one task `work`, which has `ds`."""
    return dag_file(dag_id, f"@task\ndef work(ds=None):\n{indent(dedent(body), '    ')}\nwork()", top)


def recording(*exchanges):
    """Each is a method, a URL, the JSON of the answer, and optionally the request's body."""
    interactions = [
        {
            "request": {"method": method, "uri": url, "body": next(iter(body), None), "headers": {}},
            "response": {
                "status": {"code": 200, "message": "OK"},
                "headers": {"Content-Type": ["application/json"]},
                "body": {"string": json.dumps(answer)},
            },
        }
        for method, url, answer, *body in exchanges
    ]
    return yaml.safe_dump({"version": 1, "interactions": interactions})


@contextmanager
def listening(handler):
    with HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


def outcome(results, dag_id):
    return next(dag for dag in results.dags if dag.dag_id == dag_id)


def found(results, dag_id):
    return [finding for finding in results.findings if finding.dag_id == dag_id]


needs_postgres = pytest.mark.skipif(find_programs() is None, reason=f"There is no initdb here. {INSTALL}")
