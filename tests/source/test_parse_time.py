"""What runs when a file is parsed, and what does not."""

import pytest

from dagqa.findings import Place
from tests.support.reading import in_dag, module, read

GET = "Variable.get('k')"
RUNS = {
    "module": GET,
    "alias": "from airflow.models import Variable as V\nfetch = V.get\nfetch('k')",
    "dotted": "import airflow.models\nairflow.models.variable.Variable.get(key='k')",
    "star": "del Variable\nfrom airflow.models import *\nimport airflow\nairflow.models.Variable.get('k')",
    "fallback import": "try:\n    from airflow.sdk import Variable as V\nexcept ImportError:\n    V = None\nV.get('k')",
    "class body": f"class C:\n    x = {GET}",
    "default": f"def f(x={GET}): pass",
    "decorator": f"@task(retries={GET})\ndef f(): pass",
    "dag body": f"@dag\ndef f():\n    {GET}\nf()",
    "group body": f"@task_group\ndef g():\n    {GET}\nwith DAG('a'):\n    g()",
    "init": "class O(BaseOperator):\n    def __init__(self, **k):\n"
    f"        super().__init__(**k)\n        {GET}\nO(task_id='a')",
    "property": f"class C:\n    @property\n    def x(self):\n        return {GET}\nC().x",
    "inherited": f"class A:\n    @classmethod\n    def f(cls):\n        {GET}\nclass B(A): pass\nB.f()",
    "post init": "import dataclasses\n"
    f"@dataclasses.dataclass\nclass C:\n    def __post_init__(self):\n        {GET}\nC()",
    "cached": f"import functools\n@functools.lru_cache(maxsize=1)\ndef f():\n    return {GET}\nf()",
    "own decorator": f"def d(f):\n    def w(*a):\n        return f(*a)\n    return w\n@d\ndef f():\n    {GET}\nf()",
    "partial": "from functools import partial\npartial(Variable.get, 'k')()",
    "lambda": f"(lambda: {GET})()",
    "unknown loop": f"[{GET} for _ in os.environ]",
    "unknown branch": f"if os.getenv('A'):\n    {GET}",
    "swallowed": f"try:\n    {GET}\nexcept Exception:\n    pass",
    "while": f"while True:\n    if {GET}:\n        break",
    "match": f"match os.name:\n    case 'posix':\n        {GET}",
    "after a guard": f"if not os.getenv('A'):\n    raise ValueError\n{GET}",
    "generator that is used up": f"rows = ({GET} for _ in 'ab')\ndef f():\n    return sum(rows)\nf()",
    "what a generator walks": f"rows = (row for row in {GET})",
    "generator function": f"def f():\n    yield {GET}\nfor _ in f():\n    pass",
    "generator in a test": f"def f():\n    yield {GET}\n'a' in f()",
    "map that is used up": "', '.join(map(Variable.get, ['k']))",
    "context manager": f"import contextlib\n@contextlib.contextmanager\ndef f():\n    yield {GET}\nwith f():\n    pass",
    "subclass": "class V(Variable): pass\nV.get('k')",
}
DOES_NOT_RUN = {
    "task": f"@task\ndef f():\n    {GET}\nwith DAG('a'):\n    f()",
    "task kind": "@task.virtualenv(requirements=[])\n"
    f"def f():\n    {GET}\nwith DAG('a'):\n    f.override(task_id='b')()",
    "dag's task": f"d = DAG('a')\n@d.task\ndef f():\n    {GET}\nf()",
    "callable": f"with DAG('a'):\n    PythonOperator(task_id='a', python_callable=lambda: {GET})",
    "callback": f"def f(c):\n    {GET}\nd = DAG('a', on_failure_callback=f)",
    "execute": f"class O(BaseOperator):\n    def execute(self, c):\n        {GET}\nO(task_id='a', dag=DAG('a'))",
    "main": f"if __name__ == '__main__':\n    {GET}",
    "type checking": f"import typing\nif typing.TYPE_CHECKING:\n    {GET}",
    "known branch": f"def f(live=False):\n    if live:\n        {GET}\nf()",
    "short circuit": f"x = 'given' or {GET}",
    "after return": f"def f(x):\n    if x is not None:\n        return x\n    return {GET}\nf(1)",
    "empty loop": f"for _ in []:\n    {GET}",
    "handler": f"try:\n    x = 1\nexcept Exception:\n    {GET}",
    "idle generator": f"rows = ({GET} for _ in 'ab')",
    "idle generator function": f"def f():\n    yield {GET}\nrows = f()",
    "idle map": "rows = map(Variable.get, ['k'])",
    "generator for a task": f"x = ({GET} for _ in 'ab')\nwith DAG('a'):\n    task(lambda: list(x), task_id='t')()",
    "own class": f"class Variable:\n    def get(k): pass\n{GET}",
    "foreign decorator": f"import astro\n@astro.transform\ndef f():\n    {GET}\nf()",
}


@pytest.mark.parametrize("text", RUNS.values(), ids=RUNS)
def test_runs(tmp_path, text):
    facts, _ = read(tmp_path, module(text))
    assert {(effect.kind, effect.subject) for effect in facts.effects} == {("variable-read", "k")}
    assert not facts.failures


@pytest.mark.parametrize("text", DOES_NOT_RUN.values(), ids=DOES_NOT_RUN)
def test_does_not_run(tmp_path, text):
    facts, _ = read(tmp_path, module(text))
    assert (facts.effects, facts.failures) == ([], [])


HOOK = "from airflow.providers.postgres.hooks.postgres import PostgresHook as H\n"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("requests.Session().get('http://user:pw@localhost:1/x?key=s').json()", ["network localhost:1"]),
        ("requests.Session().headers.update(a=1)", []),
        ("import boto3\nboto3.client('s3').list_buckets()", ["network client.list_buckets"]),
        ("import boto3\nboto3.client('s3')", []),
        (HOOK + "H('db').get_records('select 1')", ["database PostgresHook.get_records"]),
        (HOOK + "H.get_connection('db').host", ["connection db"]),
        (HOOK + "H('db')", []),
        ("import sqlalchemy\nsqlalchemy.create_engine('sqlite://')", []),
        ("import sqlite3\nsqlite3.connect(':memory:')", []),
        ("os.system('git pull --token s')", ["subprocess git"]),
        ("os.system('PGPASSWORD=s /usr/bin/psql -l')", ["subprocess psql"]),
        ("time.sleep(1)", ["sleep time.sleep"]),
        ("open('out.txt', mode='a')", ["file-write out.txt"]),
        ("(Path(__file__).parent / 'x').write_text('')", ["file-write dags/x"]),
        ("open('in.txt').read()", []),
        ("Variable.set('k', 1)", ["variable-write k"]),
        ("import pandas as pd\ndef f() -> pd.DataFrame:\n    return pd.DataFrame()", ["heavy-import pandas"]),
        ("import pandas as pd\npd.DataFrame()", []),
        ("for i in range(10**9):\n    x = i", ["computation a loop of 1,000,000,000 passes"]),
        ("for i in range(10**9):\n    if os.getenv(str(i)):\n        break", []),
        ("next(i for i in range(10**9) if i > 3)", []),
    ],
)
def test_effects(tmp_path, text, expected):
    assert [f"{effect.kind} {effect.subject}" for effect in read(tmp_path, module(text))[0].effects] == expected


def test_the_trace_leads_through_helpers(tmp_path):
    files = {
        "plugins/shop/__init__.py": "from .settings import *",
        "plugins/shop/settings.py": "from . import store\n\ndef rate():\n    return store.fetch('rate')",
        "plugins/shop/store.py": "from airflow.sdk import Variable\ndef fetch(key):\n    return Variable.get(key)",
    }
    (effect,) = read(tmp_path, module("import shop\nshop.rate()"), files)[0].effects
    assert effect.subject == "rate"
    assert effect.trace == (
        Place("dags/a.py", 3),
        Place("plugins/shop/settings.py", 4),
        Place("plugins/shop/store.py", 3),
    )


ON_2 = {"requirements.txt": "apache-airflow==2.10.0"}
HELPER = {"dags/helper.py": "x = 1"}


@pytest.mark.parametrize(
    ("text", "files", "expected"),
    [
        ("x = (", {}, "syntax SyntaxError dags/a.py:2"),
        ("E(task_id='a', task_id='b')", {}, "syntax SyntaxError dags/a.py:2"),
        ("import helper", {"dags/helper.py": b"\n  x = 1"}, "syntax IndentationError dags/helper.py:2"),
        ("x = 1", ON_2, "import ModuleNotFoundError dags/a.py:1"),
        ("from airflow.utils.dates import days_ago", {}, "import ImportError dags/a.py:2"),
        ("import airflow.operators.python_operator", {}, "import ModuleNotFoundError dags/a.py:2"),
        ("try:\n    import airflow.contrib\nexcept ImportError:\n    pass", {}, None),
        ("from airflow.sensors.time_sensor import TimeSensor", {}, None),
        ("from helper import y", HELPER, "import ImportError dags/a.py:2"),
        ("from helper import y", {"dags/helper.py": "from other import *"}, None),
        ("from helper import y", {"dags/helper.py": "for n in input():\n    globals()[n] = 1"}, None),
        ("from .helper import x", HELPER, "import ImportError dags/a.py:2"),
        ("DAG('a',\n    schedule_interval=None)", {}, "exception TypeError dags/a.py:3"),
        ("print(missing)", {}, "exception NameError dags/a.py:2"),
        ("for name in os.environ:\n    last = name\nprint(last)", {}, None),
        ("def f():\n    global late\n    late = 1\nf()\nprint(late)", {}, None),
        ("def f():\n    global late\n    late = 1\nimport other\nother.run(f)\nprint(late)", {}, None),
        ("[last := name for name in 'ab']\nprint(last)", {}, None),
        ("datetime(2025, 2, 30)", {}, "exception ValueError dags/a.py:2"),
        (
            "import pendulum\npendulum.datetime(2025, 1, 1, tz='Europe/Pari')",
            {},
            "exception InvalidTimezone dags/a.py:3",
        ),
        ("[E(task_id='a')] >> [E(task_id='b')]", {}, "exception TypeError dags/a.py:2"),
        ("import sys\nsys.exit(1)", {}, "exit SystemExit dags/a.py:3"),
        ("if not os.getenv('A'):\n    raise SystemExit", {}, None),
        ("if not Path('secrets.json').exists():\n    raise ValueError", {}, None),
    ],
)
def test_failures(tmp_path, text, files, expected):
    facts, _ = read(tmp_path, module(text), {"requirements.txt": "apache-airflow>=3"} | files)
    assert [f"{each.kind} {each.error} {each.trace[-1]}" for each in facts.failures] == ([expected] if expected else [])


@pytest.mark.parametrize(
    "encode",
    [
        lambda text: text.encode("utf-8-sig"),
        lambda text: text.replace("\n", "\r\n").encode(),
        lambda text: text.replace("#", "# coding: latin-1", 1).encode("latin-1"),
    ],
)
def test_files_as_people_save_them(tmp_path, encode):
    text = "#\n" + in_dag("E(task_id='café')")
    assert read(tmp_path / "odd", encode(text)) == read(tmp_path / "plain", text)


def test_checked_code_is_never_run(tmp_path):
    read(tmp_path, module(f"Path({str(tmp_path / 'made')!r}).write_text('x')\nos.remove(__file__)"))
    assert sorted(path.name for path in tmp_path.rglob("*")) == [".git", "a.py", "dags"]
