import gzip
import json
import subprocess
import sys
from http.server import BaseHTTPRequestHandler
from types import SimpleNamespace

import pytest

from dagqa.commands.record.cassette import Scrubber
from dagqa.discovery import discover
from dagqa.services.http.relay import Request, Response
from tests.support.projects import check, run_module, write_project
from tests.support.services import dag_file, listening, outcome, task_file

KEY, TOKEN, COOKIE = "real-key-123", "issued/token+456", "session-cookie-7890123"
TASK = """
    api, key = Variable.get("api"), Variable.get("exchange_key")
    token = requests.post(f"{api}/login", data={"user": "etl", "password": "hard-coded"}).json()["access_token"]
    day = Path(f"{ds}.day").read_text()
    page = requests.get(f"{api}/{key}/rates", {"day": day, "pageToken": "two"}, headers={"Authorization": token})
    Path(f"{ds}.json").write_text(page.text)
"""
WAITING = """
    from airflow.sensors.external_task import ExternalTaskSensor
    ExternalTaskSensor(task_id="wait", external_dag_id="days") >> work()
"""
DAYS = """
    write = task(lambda ds: Path(f"{ds}.day").write_text(ds), task_id="write")
    post = task(lambda: requests.post(Variable.get("api") + "/not-agreed-to", "sent").ok, task_id="post")
    write() >> post()
"""


class Api(BaseHTTPRequestHandler):
    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        self.answer({"access_token": TOKEN})

    def do_GET(self):
        self.answer({"path": self.path, "echo": self.headers["Authorization"], "nextPageToken": "three"})

    def answer(self, value):
        self.server.seen.append(f"{self.command} {self.path}")
        self.send_response(200)
        self.send_header("Set-Cookie", f"id={COOKIE}")
        self.send_header("Content-Encoding", "gzip")
        self.end_headers()
        self.wfile.write(gzip.compress(json.dumps(value).encode()))


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    with listening(Api) as server:
        server.seen = []
        settings = f'variables = {{ api = "http://127.0.0.1:{server.server_port}", exchange_key = "dummy" }}\n'
        rates = task_file("rates", TASK, "import requests").removesuffix("    work()\n") + WAITING
        files = {"dags/rates.py": rates, "dags/days.py": dag_file("days", DAYS, "import requests")}
        files["dagqa.toml"] = settings
        root = write_project(tmp_path_factory.mktemp("record"), files)
        command = [sys.executable, "-m", "dagqa", "record", "rates"]
        declined = subprocess.run(command, cwd=root, stdin=subprocess.DEVNULL, capture_output=True, text=True)
        before = list(server.seen)
        env = {"AIRFLOW_VAR_EXCHANGE_KEY": KEY, "no_proxy": "127.0.0.1"}
        done = run_module(root, "dagqa", "record", "rates", "--yes", env=env)
    assert done.returncode == 0, done.stdout + done.stderr
    return SimpleNamespace(root=root, declined=declined, before=before, done=done, seen=server.seen)


@pytest.mark.airflow
def test_nothing_is_sent_without_consent(recorded):
    assert (recorded.declined.returncode, recorded.before) == (2, [])
    assert "really sends" in recorded.declined.stdout


@pytest.mark.airflow
def test_each_request_of_the_three_dates_is_sent_once_and_no_file_is_changed(recorded):
    assert recorded.seen == ["POST /login", *(f"GET /{KEY}/rates?day=2025-03-0{n}&pageToken=two" for n in (2, 3, 1))]
    assert sorted(path.name for path in recorded.root.iterdir()) == [".git", "dagqa.toml", "dags", "tests"]


@pytest.mark.airflow
def test_no_secret_is_saved_or_shown(recorded):
    text = (recorded.root / "tests/recordings/rates.yaml").read_text() + recorded.done.stdout + recorded.done.stderr
    assert [secret for secret in (KEY, TOKEN, COOKIE, "hard-coded") if secret in text] == []
    assert "pageToken=two" in text
    assert "three" in text


@pytest.mark.airflow
def test_the_printed_setting_verifies_the_dag_without_the_server_or_the_key(recorded):
    settings = (recorded.root / "dagqa.toml").read_text() + recorded.done.stdout.partition("dagqa.toml:")[2]
    dag = outcome(check(recorded.root, {"dagqa.toml": settings}, select=("rerun",)), "rates")
    assert (dag.rerun, dag.reason) == ("idempotent", None)


@pytest.mark.parametrize(
    ("text", "kept"),
    [
        ("https://a.invalid/x?api_key=abc&day=1", "https://a.invalid/x?api_key=***&day=1"),
        ("client_secret=abc&scope=all", "client_secret=***&scope=all"),
        ('{"refreshToken": "a\\"b", "key": "ORD-1"}', '{"refreshToken": "***", "key": "ORD-1"}'),
        ("<s:Password>abc</s:Password><Id>1</Id>", "<s:Password>***</s:Password><Id>1</Id>"),
        ("https://a.invalid/api/webhooks/123456789/abcdefghij", "https://a.invalid/api/webhooks/***"),
        ('{"next_page_token": "abc", "tokens": "12"}', '{"next_page_token": "abc", "tokens": "12"}'),
        ('{"order_key": "0f3a9c1e77b2d4", "pin": "560001"}', '{"order_key": "0f3a9c1e77b2d4", "pin": "560001"}'),
    ],
)
def test_credentials_are_known_by_their_names(tmp_path, text, kept):
    project = discover(write_project(tmp_path, {"dags/a.py": task_file("a", "pass")}))
    assert Scrubber(project).text(text) == kept


def test_an_address_that_is_a_secret_keeps_only_its_host(tmp_path):
    files = {"dags/a.py": task_file("a", "pass"), "dagqa.toml": 'variables.chat_webhook = "https://a.invalid/T1/B2"'}
    scrubber = Scrubber(discover(write_project(tmp_path, files)))
    assert scrubber.url("https://a.invalid/T1/B2") == "https://a.invalid/***"
    assert scrubber.url("https://me:pw@a.invalid/x") == "https://a.invalid/x"


def test_a_key_that_a_request_carries_is_hidden_where_it_shows_again(tmp_path):
    project = discover(write_project(tmp_path, {"dags/a.py": task_file("a", "pass")}))
    url = "https://a.invalid/x?shop_key=0f3a9c1e77&sort_key=created_at"
    request = Request("POST", url, {"X-Shop-Key": "7b2d40f3a9"}, b'{"feed_key": "9c1e77b2d4"}')
    scrubber = Scrubber(project, [(request, Response(200, "OK"))])
    assert scrubber.text("0f3a9c1e77 7b2d40f3a9 9c1e77b2d4 created_at") == "*** *** *** created_at"
