import pytest

from tests.support.projects import check
from tests.support.services import dag_file, found, outcome, recording, task_file

pytestmark = pytest.mark.airflow

API = "https://api.invalid"
SAVE = 'Path(f"{ds}.txt").write_text(str(answer))'
CLIENTS = f"""
    import asyncio, json, urllib.request, aiohttp, httpx, requests
    from airflow.providers.http.hooks.http import HttpHook
    url = f"{API}/rates?key=abc&day={{ds}}"
    async def fetch():
        async with aiohttp.ClientSession() as session:
            return await (await session.get(url)).json()
    answer = [
        requests.get(url).json(),
        httpx.get(url).json(),
        json.load(urllib.request.urlopen(url)),
        HttpHook("GET", "api").run("rates", {{"day": ds}}).json(),
        asyncio.run(fetch()),
    ]
    assert answer == [{{"day": ds}}] * 5
    assert [requests.get("{API}/job").json() for _ in range(3)] == ["pending", "done", "done"]
    {SAVE}
"""
TASKS = {
    "clients": CLIENTS,
    "swallows": f"""
        try:
            requests.get("{API}/rates", params={{"day": "yesterday", "key": "hard-coded"}})
        except BaseException:
            pass
    """,
    "posts": f'requests.post("{API}/orders", json={{"day": ds}})',
    "random_key": f'requests.post("{API}/orders", json={{}}, headers={{"Idempotency-Key": str(uuid.uuid4())}})',
    "harmless_posts": f"""
        requests.post("{API}/orders", json={{"day": ds}}, headers={{"Idempotency-Key": ds}})
        requests.post("{API}/graphql", json={{"query": "query {{ rates }}"}})
    """,
    "no_file": "pass",
    "bad_file": "pass",
}
SHARING = ["clients", "swallows", "posts", "random_key", "harmless_posts", "operator"]


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    files = {f"dags/{name}.py": task_file(name, body, "import requests, uuid") for name, body in TASKS.items()}
    files["dags/operator_post.py"] = dag_file(
        "operator",
        'HttpOperator(task_id="send", http_conn_id="api", endpoint="orders", data="x")',
        "from airflow.providers.http.operators.http import HttpOperator",
    )
    days = [("GET", f"{API}/rates?day=2025-03-0{day}", {"day": f"2025-03-0{day}"}) for day in (1, 2, 3)]
    job = [("GET", f"{API}/job", state) for state in ("pending", "done")]
    files["api.yaml"] = "\ufeff" + recording(*days, *job, ("POST", f"{API}/***", {}, "***")).replace("\n", "\r\n")
    files["bad.yaml"] = "- not a cassette"
    files["dagqa.toml"] = "\n".join(
        [
            'connections.api = { conn_type = "http", host = "api.invalid", schema = "https" }',
            'dag.no_file.http = "absent.yaml"',
            'dag.bad_file.http = "bad.yaml"',
            *(f'dag.{name}.http = "api.yaml"' for name in SHARING),
        ]
    )
    return check(tmp_path_factory.mktemp("http"), files, select=("rerun",))


def test_every_client_is_answered_and_repeats_play_in_order(results):
    assert (outcome(results, "clients").rerun, outcome(results, "clients").reason) == ("idempotent", None)


def test_an_unrecorded_request_is_not_verified_even_when_swallowed(results):
    dag = outcome(results, "swallows")
    assert dag.rerun == "not-verified"
    assert f"sent GET {API}/rates, which is not in the recording" in dag.reason
    assert 'The nearest has day = "2025-03-01", not "yesterday"' in dag.reason
    assert "hard-coded" not in dag.reason


@pytest.mark.parametrize(("dag_id", "code"), [("posts", "post("), ("random_key", "post("), ("operator", "HttpOp")])
def test_a_repeated_post_is_a_warning(results, dag_id, code):
    [finding] = found(results, dag_id)
    assert (finding.rule, finding.severity) == ("rerun-repeats-post", "warning")
    assert code in finding.code


def test_queries_and_posts_with_a_steady_key_are_not(results):
    assert outcome(results, "harmless_posts").rerun == "idempotent"
    assert found(results, "harmless_posts") == []


@pytest.mark.parametrize(("dag_id", "why"), [("no_file", "absent.yaml does not exist"), ("bad_file", "not a vcrpy")])
def test_an_unusable_recording_names_the_cause(results, dag_id, why):
    assert outcome(results, dag_id).rerun == "not-verified"
    assert why in outcome(results, dag_id).reason
