"""Reading several files: what each depends on, and which of them bear on one another."""

import io
import sys
import zipfile

import msgspec
import pytest

from dagqa.discovery import discover
from dagqa.facts.source import SourceFacts
from dagqa.findings import Place
from dagqa.source import read_around, read_project
from dagqa.source.library import MODELS
from dagqa.source.locate import keyword_line, text_line
from tests.support.projects import lint, write_project
from tests.support.reading import in_dag, in_task, module, read


def test_depends_on(tmp_path):
    text = """
        def later():
            from shop import deep
            return open(os.path.join(os.getenv("CONFIG"), "rates.json"))
        with DAG("a", template_searchpath="/opt/airflow/include"):
            for name in ["x"]:
                BashOperator(task_id=name, bash_command=f"{name}.sh")
            BashOperator(task_id="q", bash_command="sql/outer.sql")
    """
    needed = {
        "dags/config/rates.json": "{}",
        "dags/shop/__init__.py": "",
        "dags/shop/deep.py": "def f():\n    from . import deeper",
        "dags/shop/deeper.py": "",
        "dags/sql/inner.sql": "",
        "dags/sql/outer.sql": "{% include 'sql/inner.sql' %}",
        "include/x.sh": "",
    }
    others = {"dags/shop/unused.py": "", "dags/sql/unused.sql": ""}
    assert read(tmp_path, module(text), needed | others)[1].depends_on == tuple(needed)


def test_each_file_pays_for_a_shared_helper(tmp_path):
    files = {
        "dags/a.py": module("import shop"),
        "dags/b.py": module("import shop"),
        "plugins/shop.py": module("time.sleep(1)"),
    }
    facts, _ = read_project(discover(write_project(tmp_path, files)))
    assert [len(file.effects) for file in facts.values()] == [1, 1]


def test_a_skipped_file_is_listed_only_if_it_builds_a_dag(tmp_path):
    files = {
        "dags/make.py": module("def make():\n    return DAG('a')"),
        "dags/a.py": "from make import make\nx = make()",
    }
    facts, _ = read_project(discover(write_project(tmp_path, files | {"dags/util.py": "print()"})))
    assert list(facts) == ["dags/a.py", "dags/make.py"]


def test_zipped_dags(tmp_path):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr("a.py", module("from shop.ids import NAME\nd = DAG(NAME)"))
        archive.writestr("shop/ids.py", "NAME = 'zipped'")
    facts, _ = read_project(discover(write_project(tmp_path, {"dags/all.zip": buffer.getvalue()})))
    (dag,) = facts["dags/all.zip"].dags
    assert (dag.dag_id, dag.path, dag.trace) == ("zipped", "dags/all.zip", (Place("dags/all.zip/a.py", 3),))


def test_source_facts_survive_msgspec_and_leave_no_cache(tmp_path):
    text = in_task("print(Variable.get('k'))\nopen(f'{date.today()}.txt', 'a')") + "x = E(task_id='y')"
    (source,) = read_project(discover(write_project(tmp_path, {"dags/a.py": text})))[1].values()
    assert all([source.ruff, source.tasks[0].variables, source.tasks[0].logged, source.tasks[0].actions])
    assert msgspec.json.decode(msgspec.json.encode(source), type=SourceFacts) == source
    assert sorted(path.name for path in tmp_path.rglob("*")) == [".git", "a.py", "dags"]


def test_only_files_that_may_be_involved_are_read_around_one(tmp_path):
    files = {
        "dags/named.py": in_dag("E(task_id='a')", "orders"),
        "dags/same_id.py": in_dag("pass", "orders"),
        "dags/same_function.py": module("@dag(schedule=None)\ndef orders(): pass\norders()"),
        "dags/computed_id.py": module("d = DAG('ord' + 'ers')"),
        "dags/other.py": in_dag("pass", "stock"),
        "dags/other_function.py": module("@dag(schedule=None)\ndef stock(): pass\nstock()"),
        "dags/updates.py": in_dag("E(task_id='a', outlets=[Asset('x')])", "producer"),
    }
    project = discover(write_project(tmp_path, files))
    assert set(read_around(project, ["dags/named.py"])[0]) == set(list(files)[:4])


def test_locating(tmp_path):
    text = "@dag(\n    schedule=None,\n)\ndef f():\n    g(\n        a=1,\n        b='''x\n        y''',\n    )\n"
    write_project(tmp_path, {"a.py": text})
    assert keyword_line(tmp_path, Place("a.py", 1), "schedule").line == 2
    assert keyword_line(tmp_path, Place("a.py", 4), "schedule").line == 2
    assert keyword_line(tmp_path, Place("a.py", 6), "b").line == 7
    assert keyword_line(tmp_path, Place("a.py", 5), "schedule").line == 5
    assert text_line(tmp_path, Place("a.py", 5), "y").line == 8
    assert text_line(tmp_path, Place("gone.py", 3), "y") == Place("gone.py", 3)


def test_a_crash_of_the_reader_fails_only_that_file(tmp_path, monkeypatch):
    monkeypatch.setitem(MODELS, "os.getenv", lambda machine, call: 1 / 0)
    results = lint(tmp_path, {"dags/a.py": module("os.getenv('A')"), "dags/b.py": in_dag("E(task_id='a')")})
    assert [(finding.path, finding.rule, finding.severity) for finding in results.findings] == [
        ("dags/a.py", "partly-read", "error")
    ]
    assert [dag.path for dag in results.dags] == ["dags/b.py"]


@pytest.mark.skipif(sys.version_info >= (3, 12), reason="needs syntax that this Python lacks")
def test_newer_syntax_is_named_as_the_cause(tmp_path):
    assert "needs a later one" in read(tmp_path, module("type Name = str"))[0].failures[0].message
    assert "needs a later one" not in read(tmp_path, module("x = ("))[0].failures[0].message
