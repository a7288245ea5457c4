"""The crashes that the source makes certain. Each case is a DAG file and the one rule, if any, that it breaks."""

import shutil
import subprocess

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from dagqa.checks.run.from_source import is_context_name
from dagqa.shell import syntax_error
from tests.support.projects import findings_in, lint, rules_in
from tests.support.reading import in_dag, in_task, module

NAME, KEY, ARGUMENT = "undefined-name", "missing-context-key", "missing-task-argument"
DATABASE, XCOM, BASH = "metadata-database-in-task", "unserializable-xcom", "bash-syntax-error"
NOT_TEXT, FALLBACK = "variable-value-not-text", "variable-fallback-never-runs"
FALLS_BACK = "try:\n    x = Variable.get('k'){}\nexcept {}:\n    x = 1"
FINDS_RUNS = "from airflow.models import DagRun\nDagRun.find(dag_id='a')"


def taking(parameters, body, decorator="task"):
    return in_dag(f"@{decorator}\ndef work({parameters}):\n    " + body.replace("\n", "\n    ") + "\nwork()")


def on_asset(parameters, body):
    return taking(parameters, body).replace("'@daily'", "[Asset('raw')]")


def calling(function, arguments="", then="pass"):
    return in_dag(f"t = PythonOperator(task_id='work', python_callable={function}, {arguments})\n{then}")


def bash(command):
    return in_dag(f"BashOperator(task_id='work', bash_command={command!r})")


CASES = {
    "misspelt": (in_task("records = [1]\nprint(recrods)"), NAME),
    "not imported": (in_task("if ds:\n    json.dumps(1)"), NAME),
    "local of another function": (in_task("print(rows)") + "def other():\n    rows = 1\n", NAME),
    "misspelt in a helper": (in_task("from shop import total\ntotal()"), NAME),
    "in a replaced function": (in_task("f()") + "def f():\n    print(rows)\ndef f():\n    pass\n", None),
    "defined later": (in_task("print(LATER)") + "LATER = 1\n", None),
    "set by another function": (in_task("print(ROWS)") + "def other():\n    global ROWS\n    ROWS = 1\n", None),
    "from a star": (in_task("print(pi)") + "from math import *\n", None),
    "name in a try": (in_task("try:\n    unicode\nexcept NameError:\n    pass"), None),
    "only an annotation": (in_task("x: Missing = 1"), None),
    "given by a virtualenv": (taking("", "print(virtualenv_string_args)", "task.virtualenv"), None),
    "removed key": (taking("**context", "print(context['execution_date'])"), KEY),
    "removed parameter": (calling("lambda execution_date: execution_date.year"), KEY),
    "misspelt key": (taking("**context", "print(context['ds_no_dash'])"), KEY),
    "date of an asset run": (on_asset("**context", "print(context['ds'])"), KEY),
    "required date": (on_asset("ds", "print(ds.strip())"), KEY),
    "date left at none": (on_asset("logical_date=None", "print(logical_date.strftime('%F'))"), KEY),
    "current context": (on_asset("", "from airflow.sdk import get_current_context\nget_current_context()['ds']"), KEY),
    "date of a timed run": (
        taking("ds, **context", "print(ds.strip(), context['outlet_events'], context['ts'])"),
        None,
    ),
    "date after a look": (on_asset("**context", "if 'ds' in context:\n    print(context['ds'])"), None),
    "date unless there are events": (on_asset("**c", "if not c.get('triggering_asset_events'):\n    c['ds']"), None),
    "rarer removed parameter": (taking("tomorrow_ds=None", "tomorrow_ds.strip()"), KEY),
    "passed through a wrapper": (
        calling("lambda *a, **k: (lambda conf, **c: conf['a'])(*a, **k)", "op_args=[{'a': 1}]"),
        None,
    ),
    "date with a fallback": (on_asset("**c", "c.get('ds', 'a').strip(), (c.get('ts') or 'a').strip()"), None),
    "date filled in": (on_asset("ds=None", "if ds is None:\n    ds = 'a'\nds.strip()"), None),
    "date set by the task": (on_asset("**c", "c.setdefault('ds', 'a')\nc['ts'] = 'b'\nc['ds'], c['ts']"), None),
    "date only printed": (on_asset("ds=None", "print({'ds': ds}['ds'])"), None),
    "key that is passed": (calling("lambda **c: c['table']", "op_kwargs={'table': 't'}"), None),
    "key from a hook": (calling("lambda **c: c['table']", "pre_execute=lambda c: c.update(table='t')"), None),
    "not filled": (calling("lambda table, ds: 1", "op_kwargs={'tabel': 't'}"), ARGUMENT),
    "context without stars": (calling("lambda context: 1"), ARGUMENT),
    "filled": (calling("lambda a, b, ti, templates_dict, c=1: 1", "op_args=[1], op_kwargs={'b': 2}"), None),
    "filled later": (calling("lambda a: 1", "op_kwargs={}", "t.op_kwargs['a'] = 1"), None),
    "filled from outside": (calling("lambda a: 1", "op_kwargs=dict.fromkeys(os.getenv('A', 'a'))"), None),
    "filled by default_args": (
        calling("lambda a: 1").replace("catchup", "default_args={'op_args': [1]}, catchup"),
        None,
    ),
    "filled by mapping": (in_dag("@task\ndef work(a): pass\nwork.expand(a=[1])"), None),
    "model": (in_task(FINDS_RUNS), DATABASE),
    "session": (
        in_task("from airflow.utils.session import create_session\nwith create_session():\n    pass"),
        DATABASE,
    ),
    "instances of the run": (taking("dag_run=None", "dag_run.get_task_instances()"), DATABASE),
    "model on old versions": (in_task("if os.getenv('OLD'):\n    " + FINDS_RUNS.replace("\n", "; ")), None),
    "own session": (in_task("from sqlalchemy.orm import Session\nSession()"), None),
    "open file": (in_task("return open(__file__)"), XCOM),
    "path": (in_task("return {'files': [Path('a') / 'b']}"), XCOM),
    "generator": (in_task("return (n for n in ds)"), XCOM),
    "yields": (in_task("yield Path('a')"), None),
    "nan": (in_task("return [float('nan')]"), XCOM),
    "object": (in_task("class Row:\n    pass\nreturn Row()"), XCOM),
    "plain values": (in_task("return str(Path('a')), {1}, date(2025, 1, 1), open(__file__).read(), {b'k': 1}"), None),
    "dataclass": (in_task("return Row(1)") + "import dataclasses as d\n@d.dataclass\nclass Row:\n    n: int\n", None),
    "not pushed": (calling("lambda: Path('a')", "do_xcom_push=False"), None),
    "number": (in_task("Variable.set('k', 42)"), NOT_TEXT),
    "as text or json": (in_task("Variable.set('k', str(42))\nVariable.set('j', [42], serialize_json=True)"), None),
    "misspelt keyword": (in_task("Variable.set('k', [], serialize=True)"), None),
    "except keyerror": (in_task(FALLS_BACK.format("", "KeyError")), FALLBACK),
    "except anything": (in_task(FALLS_BACK.format("", "(KeyError, Exception)")), None),
    "except for a key": (in_task(FALLS_BACK.format(" + os.environ['A']", "KeyError")), None),
    "apostrophe": (bash("echo today's {{ ds }}"), BASH),
    "no fi": (bash("echo a\nif true; then echo b"), BASH),
    "no do": (bash("for x in a b; echo $x; done"), BASH),
    "sound script": (
        bash("for x in {{ ds }}; do if true; then echo \"it's $(echo ')') done\"; fi; done # don't"),
        None,
    ),
    "here-document": (bash("cat <<END\nit's\nEND"), None),
    "either quote": (bash("echo {% if ds %}'a{% else %}'b{% endif %}'"), None),
    "in a callback": (module("d = DAG('a', on_failure_callback=lambda context: context['ds'].strip())"), None),
    "meant to fail": (in_task("raise ValueError('on purpose')\nprint(nothing)"), None),
}
FILES = {
    f"dags/{name.replace(' ', '_')}.py": text.replace("DAG('a'", f"DAG('d{n}'")
    for n, (name, (text, _)) in enumerate(CASES.items())
}
PATHS = dict(zip(CASES, FILES, strict=True))
FILES["dags/shop.py"] = "def total():\n    return prices\n"


def linted(root, version, files=FILES, select=("run", "removed-in-airflow-3")):
    return lint(root, files | {"dagqa.toml": f'airflow-version = "{version}"'}, select=select)


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    return linted(tmp_path_factory.mktemp("crashes"), "3.4.1")


@pytest.mark.parametrize("name", CASES)
def test_case(results, name):
    assert rules_in(results, PATHS[name]) == list(filter(None, CASES[name][1:]))
    assert all(each.dag_id and each.task_id == "work" for each in findings_in(results, PATHS[name]))


@pytest.mark.parametrize(
    ("name", "line", "words"),
    [
        ("misspelt", 6, "use `records`"),
        ("misspelt in a helper", 2, "`prices` is not defined"),
        ("misspelt key", 5, "use `ds_nodash`"),
        ("removed key", 5, "use `logical_date`"),
        ("required date", 4, "no `ds`"),
        ("not filled", 3, "pass `table` in place of `tabel`"),
        ("path", 5, "returns a Path"),
        ("no fi", 3, "`fi` is missing"),
    ],
)
def test_a_finding_names_the_line_and_the_cause(results, name, line, words):
    [finding] = findings_in(results, PATHS[name])
    assert finding.line == line and words in f"{finding.message} {finding.fix}"


def test_what_only_airflow_3_refuses_is_fine_on_airflow_2(tmp_path):
    files = {
        path: text.replace("airflow.sdk import DAG", "airflow.decorators import DAG") for path, text in FILES.items()
    }
    found = {finding.paths.pop(): finding.rule for finding in linted(tmp_path, "2.11.2", files).findings}
    assert set(found.values()) == {NAME, KEY, ARGUMENT, XCOM, BASH}
    assert [path for path, rule in found.items() if rule == KEY] == [PATHS["misspelt key"]]
    assert PATHS["nan"] not in found


@pytest.mark.parametrize("setting", ["XCOM_BACKEND=shop.Files", "ENABLE_XCOM_PICKLING=True"])
def test_a_project_may_store_xcoms_in_its_own_way(tmp_path, setting):
    text = module("from airflow.decorators import task\nwith DAG('a'):\n    task(lambda: Path('a'), task_id='t')()")
    files = {"dags/a.py": text.replace("airflow.sdk", "airflow.decorators")}
    assert rules_in(linted(tmp_path, "2.11.2", files), "dags/a.py") == [XCOM]
    assert linted(tmp_path, "2.11.2", {".env": f"AIRFLOW__CORE__{setting}"}).findings == []


@pytest.mark.airflow
def test_every_key_of_the_installed_airflows_context_is_known():
    import airflow

    home = "airflow.utils.context" if airflow.__version__ < "3" else "airflow.sdk.definitions.context"
    context = pytest.importorskip(home)
    keys = getattr(context, "KNOWN_CONTEXT_KEYS", None) or context.Context.__annotations__
    assert [key for key in keys if not is_context_name(key)] == []


WORDS = ["if", "then", "else", "fi", "for x in a", "while", "do", "done", "a", "!", "{", "}", "> f", "x=1"]
SIGNS = [" ", " ", "; ", "; ", "\n", "'", '"', "`", "\\", "#", "$(", "${", "(", ")", " && ", " | ", "$"]


@pytest.mark.skipif(not shutil.which("bash"), reason="needs Bash")
@settings(max_examples=200, deadline=None)
@given(st.lists(st.sampled_from([*(f"{word} " for word in WORDS), *SIGNS]), max_size=9).map("".join))
def test_bash_refuses_whatever_is_called_a_syntax_error(script):
    assume(syntax_error(script))
    assert subprocess.run(["bash", "-n", "-c", script], capture_output=True).returncode
