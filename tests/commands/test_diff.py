import hashlib
import os
import re
from textwrap import dedent, indent

import pytest
from markdown_it import MarkdownIt

from dagqa.commands.diff.checkout import OldCheckout
from tests.support.gate import commit_all, git
from tests.support.projects import run_module, write_project

HEAD = """
import json, sqlite3, uuid
from datetime import datetime
from pathlib import Path
from airflow import DAG
from airflow.decorators import task
from airflow.operators.bash import BashOperator
from airflow.operators.empty import EmptyOperator
HERE = Path(__file__).parent
"""


def dag(name, body, arguments='schedule="@daily", catchup=False'):
    return f'{HEAD}with DAG("{name}", start_date=datetime(2025, 1, 1), {arguments}):\n{indent(dedent(body), "    ")}'


SALES = """
    @task
    def price(ds=None):
        from shop.prices import gross
        rows = [json.loads(line) for line in open("inbox/orders.jsonl")]
        rows += [json.loads(line) for line in open("untracked.jsonl")]
        Path("out").mkdir()
        lines = ({"id": r["id"], "total": gross(r["net"]), "run": str(uuid.uuid4()), "by": __file__} for r in rows)
        Path(f"out/{ds}.jsonl").write_text("\\n".join(map(json.dumps, lines)))
        Path("out/same.json").write_text(json.dumps({"at": datetime.now().isoformat(), "rows": len(rows)}))
        with sqlite3.connect("out/shop.db") as shop:
            shop.executescript((HERE / "load.sql").read_text())
    price()
"""
STEPS = """
    settings = json.loads((HERE / "steps.json").read_text())
    first = BashOperator(task_id="first", bash_command="first.sh", retries=settings["retries"], env={"API_TOKEN": "%s"})
"""
STEADY = """
    @task
    def work(token, folder):
        return 1  # %s
    work(str(uuid.uuid4()), [str(HERE), __name__, __import__("tempfile").gettempdir()])
    work.partial(folder="a").expand(token=[1, 2])
"""
FAILS = """
    from airflow.models import Variable
    blocked = task(lambda: Variable.get("not_given"), task_id="blocked")()
    blocked >> BashOperator(task_id="a", bash_command="true")
"""
OLD = {
    ".gitignore": "inbox/\n",
    "inbox/orders.jsonl": '{"id": 1, "net": 100}\n',
    "src/shop/prices.py": "RATE = 20\ndef gross(net):\n    return net + net * RATE // 100\n",
    "dags/sales.py": dag("sales", SALES),
    "dags/load.sql": "CREATE TABLE days (day TEXT);\nINSERT INTO days VALUES ('mon');\n",
    "dags/steps.py": dag(
        "steps",
        STEPS % "old-secret-value"
        + '    first >> BashOperator(task_id="tell", bash_command="echo told") >> EmptyOperator(task_id="gone")',
    ),
    "dags/steps.json": '{"retries": 1}',
    "dags/first.sh": "echo start\necho {{ ds }}\n",
    "dags/moved.py": dag("weekly", 'BashOperator(task_id="a", bash_command="echo a")'),
    "dags/timed.py": dag("timed", 'EmptyOperator(task_id="a")', 'schedule="0 6 * * *", catchup=False'),
    "dags/steady.py": dag("steady", STEADY % "A comment."),
    "dags/breaks.py": dag("breaks", 'EmptyOperator(task_id="a")'),
    "dags/dropped.py": dag("dropped", 'EmptyOperator(task_id="z")'),
    "dags/fails.py": dag("fails", FAILS),
    "dags/harmful.py": dag("harmful", 'EmptyOperator(task_id="a")\nopen(__import__("os").environ["VICTIM"], "w")'),
    "dagqa.toml": 'sandbox = "off"',
}
NEW = {
    "untracked.jsonl": '{"id": 2, "net": 0}\n',
    "src/shop/prices.py": OLD["src/shop/prices.py"].replace("20", "25"),
    "dags/load.sql": OLD["dags/load.sql"] + "INSERT INTO days VALUES ('tue');\n",
    "dags/steps.py": dag(
        "steps",
        STEPS % "new-secret-value"
        + '    first >> [BashOperator(task_id="announce", bash_command="echo told"),\n'
        + '        BashOperator(task_id="extra", bash_command="echo \'<script>```\'")]',
    ),
    "dags/steps.json": '{"retries": 3}',
    "dags/first.sh": "echo start\necho {{ macros.ds_add(ds, -1) }}\n",
    "dags/moved.py": OLD["dags/moved.py"].replace("weekly", "weekly_v2").replace("False", "True"),
    "dags/timed.py": OLD["dags/timed.py"].replace("0 6 * * *", "30 7 * * 1"),
    "dags/steady.py": dag("steady", STEADY % "Another."),
    "dags/breaks.py": "import no_such_package\n" + OLD["dags/breaks.py"],
    "dags/fails.py": OLD["dags/fails.py"].replace("true", "if then"),
    "dags/harmful.py": dag("harmful", 'EmptyOperator(task_id="a")'),
    "dags/fresh.py": dag("fresh", 'BashOperator(task_id="make", bash_command="echo 1 > $AIRFLOW_HOME/made.txt")'),
    "dagqa.toml": "",
}


def contents(root):
    return {file: hashlib.sha256(file.read_bytes()).digest() for file in root.rglob("*") if file.is_file()}


@pytest.fixture(scope="module")
def reviewed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("diff")
    commit_all(root := write_project(folder / "project", OLD))
    write_project(root, NEW)
    (root / "dags/dropped.py").unlink()
    (folder / "victim").write_text("whole")
    before = contents(folder)
    env = {"PYTHONPATH": str(root / "src"), "VICTIM": str(folder / "victim")}
    reports = tmp_path_factory.mktemp("reports")
    options = "--data", "--date", "2025-03-03", "--report", reports / "a.md", "--report", reports / "a.html"
    done = run_module(root, "dagqa", "diff", "main", *options, env=env)
    assert done.returncode == 1 and not done.stderr, done.stdout + done.stderr
    assert contents(folder) == before
    blocks = {block.split()[0]: block for block in done.stdout.split("\n\n")}
    return blocks, done.stdout, (reports / "a.md").read_text(), (reports / "a.html").read_text()


@pytest.mark.airflow
@pytest.mark.parametrize(
    ("block", "pattern"),
    [
        ("sales", r"~ price › RATE: 20 → 25"),
        ("sales", r"~ dags/load.sql, which its code names\n(.*\n)*  \+ +INSERT INTO days VALUES \('tue'\);"),
        (
            "sales",
            r'~ out/2025-03-03.jsonl: 2 records, with other values of total\n.*"id": 1, "total": 120.*\n.*"total": 125',
        ),
        ("sales", r'~ table days of out/shop.db: 1 row → 2\n  \+ +{"day": "tue"}'),
        ("steps", r"! Risky: The task tell is now announce"),
        ("steps", r"\+ task extra \(BashOperator\)\n  \+ +bash_command: echo"),
        ("steps", r"- task gone \(EmptyOperator\)"),
        ("steps", r"- edge announce → gone\n  \+ edge first → extra"),
        ("steps", r"~ first › retries: 1 → 3"),
        ("steps", r"~ first › env: .*\*\*\*.* → .*\*\*\*"),
        ("steps", r"~ first › bash_command\n +echo start\n  - +echo 2025-03-03\n  \+ +echo 2025-03-02"),
        ("weekly_v2", r"renamed .*\n  ! Risky: It was weekly\..*\n  ! Risky: .* a backlog of [\d,]+ runs since 2025"),
        ("timed", r"~ schedule: 0 6 \* \* \* → 30 7 \* \* 1\n  ~ next runs\n(  - .* 06:00 .*\n){3}  \+ +Mon .* 07:30"),
        ("dropped", r"removed"),
        ("fresh", r"added(.*\n)*  \+ made.txt: now written \(1 line\)"),
        ("fails", r"~ task a: success → failed\n  \+ .*syntax error"),
        ("Not", r"The run of fails did not finish in either version: blocked .* needs the Variable not_given"),
        ("Not", r"dags/breaks.py does not load in this checkout: ModuleNotFoundError"),
        ("Not", r"Note: sales: left out, as it differs from run to run: run in out/2025-03-03.jsonl, at in out/same"),
        ("Not", r"no effect seen on a DAG: .*dags/steady.py"),
    ],
)
def test_each_change_is_shown(reviewed, block, pattern):
    assert re.search(pattern, reviewed[0][block])


@pytest.mark.airflow
def test_what_is_the_same_or_unknown_is_not_shown_as_a_change(reviewed):
    blocks, *_ = reviewed
    assert blocks.keys().isdisjoint({"steady", "breaks", "weekly"})
    assert "same.json" not in blocks["sales"]


@pytest.mark.airflow
def test_reports_hold_no_secret_and_no_markup_of_the_project(reviewed):
    _, terminal, markdown, html = reviewed
    assert not any("secret-value" in text for text in (terminal, markdown, html))
    assert "<script>" not in MarkdownIt().render(markdown) + html
    assert "RATE: 20 → 25" in markdown and "RATE: 20 → 25" in html
    assert re.search(r'class="node is-removed"[^>]*><title>gone', html)
    assert html.count('class="edge is-added"') == html.count('class="edge is-removed"') == 1


def test_the_old_checkout_is_the_commit_with_what_git_ignores(tmp_path):
    files = {"kept": "1", "edited": "old", "gone": "old", "was_file": "old", "in/deep/é x": "old", ".gitignore": "data"}
    root = write_project(tmp_path / "shop", files | {".gitattributes": "kept export-ignore", "data/a": "input"})
    (tmp_path / "outside").mkdir()
    (root / "link").symlink_to(tmp_path / "outside")
    commit_all(root)
    for name in ("gone", "was_file", "link"):
        (root / name).unlink()
    write_project(
        root, {"edited": "new", "was_file/a": "", "link/a": "", "in/deep/é x": "new", "staged": "", "new": ""}
    )
    git(root, "add", "staged")
    os.utime(root / "kept")
    before = contents(root)
    checkout = OldCheckout(root, "HEAD", tmp_path / "old", may_link=True)
    found = {str(file.relative_to(checkout.top)): file.read_text() for file in contents(checkout.top)}
    assert found == files | {".gitattributes": "kept export-ignore", "data/a": "input"}
    checkout.share(checkout.untracked)
    assert (checkout.top / "new").exists() and not any((tmp_path / "outside").iterdir())
    assert contents(root) == before


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["no-such-ref"], "git cannot tell what changed since no-such-ref"),
        (["main", "--report", "a.pdf"], "Use .md or .html"),
        (["main", "--param", "a=1"], "--data"),
    ],
)
def test_bad_usage(tmp_path, arguments, message):
    commit_all(write_project(tmp_path, {"dags/a.py": OLD["dags/timed.py"]}))
    done = run_module(tmp_path, "dagqa", "diff", *arguments)
    assert done.returncode == 2 and message in done.stderr


def test_old_settings_that_cannot_be_read_do_not_make_every_dag_new(tmp_path):
    commit_all(write_project(tmp_path, {"dags/a.py": OLD["dags/timed.py"], "dagqa.toml": "no-such-key = 1"}))
    (tmp_path / "dagqa.toml").unlink()
    done = run_module(tmp_path, "dagqa", "diff", "main")
    assert "unknown key `no-such-key`" in done.stdout and "DAGs: 1 unchanged." in done.stdout
