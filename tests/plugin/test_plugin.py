import json
import os
import re
import socket
import subprocess
import sys
from xml.etree import ElementTree

import pytest

from dagqa.findings import CHECKS
from tests.support.gate import dag, team_project
from tests.support.projects import run_module, write_project

pytestmark = pytest.mark.airflow


def with_task(dag_id, body):
    lines = ["from airflow.decorators import task", "@task(dag=dag)", "def work():", f"    {body}", "work()"]
    return dag(dag_id, *lines)


FILES = {
    "dags/appends.py": with_task("appends", "open('log.txt', 'a').write('x')"),
    "dags/fails.py": with_task("fails", "raise ConnectionError('no warehouse')"),
    "dags/test_dag.py": with_task("named_like_a_test", "pass")
    + "import sys\nassert 'pytest' not in sys.argv[0]\nIFFY = 1\n",
    "dags/bad.py": with_task("bad", "pass") + "BAD = 1\n",
    "dags/helper.py": "# Of use to an airflow dag.\n",
    "dags/ignored.py": dag("ignored", "BAD = 1"),
    "dags/.airflowignore": "ignored.py",
    "tests/test_own.py": "def test_own():\n    assert 'dagqa'\n",
    "pytest.ini": "[pytest]\ntestpaths = tests\n",
}
SETTINGS = "[dag.renamed]\n[[data]]\ndag = 'bad'\nfiles = 'nowhere.json'\nnot-null = ['a']"


def pytest_in(root, *arguments, env=None):
    """Other plugins take most of pytest's start-up."""
    env = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", **(env or {})}
    return run_module(root, "pytest", "-p", "dagqa.plugin", "-p", "xdist.plugin", *arguments, env=env)


def outcomes(root, name="junit.xml"):
    cases = ElementTree.parse(root / name).iter("testcase")
    return {f"{case.get('classname')}::{case.get('name')}": case[0].tag if len(case) else "passed" for case in cases}


def report(root, name):
    document = json.loads((root / name).read_text())
    for file in document["files"]:
        del file["parse_seconds"]
    return document


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    return team_project(tmp_path_factory.mktemp("project"), FILES, SETTINGS)


@pytest.fixture(scope="module")
def whole(project):
    home = {"AIRFLOW_HOME": str(project / "home")}
    return pytest_in(project, "--dagqa", "-rs", "--junitxml=junit.xml", "--dagqa-report=whole.json", env=home)


@pytest.mark.smoke
def test_there_is_an_item_for_each_file_and_check_beside_the_users_tests(project, whole):
    found = outcomes(project)
    assert whole.returncode == 1
    assert {name for name, outcome in found.items() if outcome == "failure"} == {
        "dags.appends::rerun",
        "dags.bad::top-level",
        "dags.bad::data",
    }
    assert (found["dags.fails::rerun"], found["dags.test_dag::rerun"]) == ("skipped", "passed")
    assert found["tests.test_own::test_own"] == "passed"
    assert len(found) == 4 * len(CHECKS) + 1
    assert not (project / "home").exists()


def test_failures_skips_and_warnings_read_well(whole):
    assert "dags/bad.py:8  error  says-bad\n  8 | BAD = 1\n  It says BAD.\n  Fix: unsay it.\n" in whole.stdout
    assert "Again: pytest --dagqa dags/appends.py --dagqa-select rerun\n" in whole.stdout
    assert "dags/fails.py:1: not verified: " in whole.stdout
    assert "warning  says-iffy" in whole.stdout
    assert "Rerun: 2 idempotent, 1 not idempotent, 1 not verified." in whole.stdout
    assert "dagqa/plugin" not in whole.stdout


def test_last_failed(project, whole):
    assert "3 failed" in pytest_in(project, "--dagqa", "--lf", "-q").stdout.splitlines()[-1]


def test_tasks_run_only_for_the_items_that_remain(project):
    arguments = ["dags/appends.py::rerun", "dags/test_dag.py", "dags/bad.py", "-k", "appends or cycles"]
    done = pytest_in(
        project, "--dagqa", *arguments, "--junitxml=few.xml", "--dagqa-report=few.json", "-p", "no:cacheprovider"
    )
    assert set(outcomes(project, "few.xml")) == {"dags.appends::rerun", "dags.bad::cycles", "dags.test_dag::cycles"}, (
        done.stdout
    )
    verdicts = [dag["rerun"] for dag in report(project, "few.json")["dags"]]
    assert verdicts == ["not-idempotent", "not-verified", "not-verified"]


def test_a_finding_that_belongs_to_no_item_fails_the_run(tmp_path):
    team_project(tmp_path, {"dags/a.py": with_task("a", "pass")}, 'require-verified = ["gone"]')
    done = pytest_in(tmp_path, "--dagqa", "--dagqa-select=load", "--junitxml=junit.xml")
    assert (done.returncode, outcomes(tmp_path)) == (1, {"dags.a::load": "passed", "dagqa.toml::load": "failure"})
    assert "1 failed, 1 passed" in done.stdout


@pytest.mark.parametrize(
    ("files", "option", "message"),
    [
        ({}, "-q", "No DAG files found. Looked in"),
        ({}, "-n2", "No DAG files found. Looked in"),
        ({"dagqa.toml": "dag_folder = 1"}, "-q", "unknown key `dag_folder`"),
        ({"dags/a.py": dag("a")}, "--dagqa-report=x.txt", "gives no format"),
    ],
)
def test_nothing_to_check_or_bad_usage_is_one_message(tmp_path, files, option, message):
    done = pytest_in(write_project(tmp_path, {"test_own.py": "def test_own(): assert 1", **files}), "--dagqa", option)
    assert (done.returncode, message in done.stderr, "Traceback" in done.stdout + done.stderr) == (4, True, False)


def test_without_the_flag_it_loads_next_to_nothing(tmp_path):
    test = """
        import sys
        def test_modules():
            assert "dagqa.plugin" in sys.modules
            assert not {"airflow", "great_expectations", "msgspec", "dagqa.engine"} & set(sys.modules)
    """
    done = run_module(write_project(tmp_path, {"test_it.py": test, "dags/a.py": dag("a")}), "pytest")
    assert "1 passed" in done.stdout


@pytest.fixture
def gateway(tmp_path):
    """execnet's own socket server with a checkout of its own, as a remote machine would have."""
    team_project(tmp_path, FILES, SETTINGS)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        serve = "from execnet.script import socketserver as s; import execnet, socket, sys;"
        serve += "s.execmodel = execnet.gateway_base.get_execmodel('main_thread_only');"
        serve += "s.startserver(socket.socket(fileno=int(sys.argv[1])), loop=False)"
        command = [sys.executable, "-c", serve, str(listener.fileno())]
        env = {**os.environ, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
        server = subprocess.Popen(
            command, cwd=tmp_path, pass_fds=[listener.fileno()], env=env, stdout=subprocess.DEVNULL
        )
        yield f"socket=127.0.0.1:{listener.getsockname()[1]}//chdir={tmp_path}"
        server.kill()
        server.wait()


def test_local_and_remote_workers_give_the_same_report(project, whole, gateway):
    workers = ["-d", "--tx", "popen", "--tx", gateway, "-v", "-p", "no:cacheprovider"]
    done = pytest_in(project, "--dagqa", *workers, "--junitxml=spread.xml", "--dagqa-report=spread.json")
    assert outcomes(project, "spread.xml") == outcomes(project), done.stdout
    assert report(project, "spread.json") == report(project, "whole.json")
    given = set(re.findall(r"^\[(gw\d)\] .* (dags/\w+)\.py::", done.stdout, re.MULTILINE))
    assert ({worker for worker, _ in given}, len(given)) == ({"gw0", "gw1"}, 4)


def test_a_lost_worker_fails_the_run_and_the_report(tmp_path):
    conftest = """
        import os
        def pytest_runtest_call(item):
            os._exit(0)
    """
    write_project(tmp_path, {"dags/a.py": dag("a"), "conftest.py": conftest})
    done = pytest_in(tmp_path, "--dagqa", "--dagqa-select=cycles", "-n1", "--dagqa-report=r.json")
    assert (done.returncode, report(tmp_path, "r.json")["passed"]) == (1, False)
    assert "1 of the checks have no result" in done.stdout
