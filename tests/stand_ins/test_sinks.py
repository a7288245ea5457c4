"""The Slack and SMTP stand-ins, against their clients and against what Slack's manual and RFC 5321 say."""

import json
import smtplib
import urllib.request
from contextlib import closing
from email.message import EmailMessage
from urllib.error import HTTPError

import pytest
import requests

from dagqa.discovery import discover
from dagqa.facts.runs import Message
from dagqa.rerun.obstacles import Blocked
from dagqa.rerun.state import State
from dagqa.services import ServiceContext
from dagqa.services.registry import StandIns, messages_in
from tests.support.projects import check, write_project
from tests.support.services import dag_file, task_file

# Nothing is sent to these: the stand-in answers first, and `sent` refuses every socket.
WEBHOOK = "https://hooks.slack.com/services/T0/B0/none"
API = "https://slack.com/api/"


@pytest.fixture
def sent(tmp_path, monkeypatch):
    for name in ("getaddrinfo", "create_connection"):
        monkeypatch.setattr(f"socket.{name}", lambda *_, **__: pytest.fail("It reached for the network."))
    project = discover(write_project(tmp_path, {"dags/a.py": task_file("a", "pass")}))
    with closing(StandIns(ServiceContext(project, tmp_path, -1))) as stand_ins, stand_ins.serving():
        yield lambda: messages_in(State.of([stand_ins]))


@pytest.mark.parametrize(
    ("options", "status", "answer", "texts"),
    [
        ({"json": {"text": "grüß"}}, 200, "ok", ["grüß"]),
        ({"data": {"payload": json.dumps({"text": "a&b"})}}, 200, "ok", ["a&b"]),
        ({"json": {"blocks": [{"type": "section", "text": {"type": "mrkdwn", "text": "in"}}]}}, 200, "ok", ["in"]),
        ({"json": {"channel": "#a"}}, 400, "no_text", []),
        ({"data": "{'text': 'python'}"}, 400, "invalid_payload", []),
    ],
)
def test_a_webhook(sent, options, status, answer, texts):
    response = requests.post(WEBHOOK, **options)
    assert (response.status_code, response.text, [message.text for message in sent()]) == (status, answer, texts)


def test_urllib_raises_on_a_refusal(sent):
    assert urllib.request.urlopen(WEBHOOK, b'{"text": "a"}').read() == b"ok"
    with pytest.raises(HTTPError, match="400"):
        urllib.request.urlopen(urllib.request.Request(WEBHOOK, b"{}"))


def test_the_web_api(sent):
    slack = pytest.importorskip("slack_sdk")
    client = slack.WebClient("xoxb-none")
    first = client.chat_postMessage(channel="#ops", text="done")
    client.chat_update(channel=first["channel"], ts=first["ts"], text="done!")
    client.files_upload_v2(channel="C1", content=b"a,b", filename="rows.csv", initial_comment="rows")
    assert sent() == [
        Message("slack", ("#ops",), "", "done", {}),
        Message("slack", ("C1",), "", "rows", {"rows.csv": b"a,b"}),
    ]
    assert requests.post(f"{API}chat.postMessage", json={"text": "a"}).json()["error"] == "channel_not_found"
    with pytest.raises(Blocked, match="does not answer"):
        client.users_list()


@pytest.mark.parametrize("client", [smtplib.SMTP, smtplib.SMTP_SSL])
def test_mail_arrives_whole(sent, client):
    mail = EmailMessage()
    mail["From"], mail["To"], mail["Bcc"], mail["Subject"] = "a@x.invalid", "b@x.invalid", "c@x.invalid", "Grüße"
    mail.set_content("one\n.\n.two\n")
    mail.add_attachment(b"\0\xff", maintype="application", subtype="octet-stream", filename="a.bin")
    with client("mail.invalid", 587) as server:
        server.starttls()
        server.login("me", "secret")
        server.send_message(mail)
    assert sent() == [Message("smtp", ("b@x.invalid", "c@x.invalid"), "Grüße", "one\n.\n.two\n", {"a.bin": b"\0\xff"})]


def test_mail_needs_a_recipient(sent):
    with smtplib.SMTP("mail.invalid") as server:
        with pytest.raises(smtplib.SMTPRecipientsRefused):
            server.sendmail("a@x.invalid", [""], "text")
        assert server.docmd("DATA")[0] == 503
    assert sent() == []


NOTIFIERS = """
    from airflow.providers.slack.notifications.slack_webhook import SlackWebhookNotifier
    from airflow.providers.slack.operators.slack import SlackAPIPostOperator
    from airflow.providers.smtp.operators.smtp import EmailOperator

    @task
    def save(ds=None):
        Path(f"{ds}.txt").write_text("done")
"""
DAGS = {
    "tells": """
        mail = EmailOperator(task_id="mail", to="b@x.invalid", subject="s", html_content="c", files=["{{ ds }}.txt"])
        save() >> [mail, SlackAPIPostOperator(task_id="chat", slack_conn_id="team", channel="#ops", text="done")]
    """,
    "calls_back": 'save.override(on_success_callback=SlackWebhookNotifier(text="done"))()',
}


@pytest.mark.airflow
def test_a_message_is_reported_as_repeated_unless_a_callback_sends_it(tmp_path):
    pytest.importorskip("slack_sdk")
    results = check(
        tmp_path,
        {f"dags/{name}.py": dag_file(name, body, NOTIFIERS) for name, body in DAGS.items()},
        select=("rerun", "run"),
    )
    assert [(dag.rerun, dag.reason, dag.stubbed) for dag in results.dags] == [("idempotent", None, [])] * 2
    assert sorted((finding.task_id, finding.message) for finding in results.findings) == [
        ("chat", "Running it again sends its Slack message again."),
        ("mail", "Running it again sends its mail again."),
    ]
